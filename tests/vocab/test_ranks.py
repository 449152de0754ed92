"""The expected ids and texts are those of mistral-common 1.13 and megatron-core 0.16."""

import json
from base64 import b64encode
from pathlib import Path

import pytest

from tests.vocab.test_tokenizers import BPE, folder, markers, refusal
from tokshard import TokshardError
from tokshard.vocab.tokenizer import load_tokenizer

MERGED = [b"he", b"ll", b"hell", b" w", b"aB", b"12", b"):", b"  ", b"\xe4\xbd", b"\xe4\xbd\xa0"]
TOKENS = [*(bytes([byte]) for byte in range(256)), *MERGED, b"):\n", b"or"]
CONFIG = {
    "pattern": r" ?\p{L}+|\s+|.",
    "default_vocab_size": 297,  # which leaves out the last entry
    "default_num_special_tokens": 30,
    "version": "v3",
}


def entries(tokens=TOKENS):
    return [
        {"rank": rank, "token_bytes": b64encode(data).decode(), "token_str": None}
        for rank, data in enumerate(tokens)
    ]


def tekken(vocab=None, specials=None, **config):
    content = {"config": CONFIG | config, "vocab": vocab or entries()}
    listed = [{"rank": rank, "token_str": piece} for rank, piece in enumerate(specials or [])]
    return content | ({"special_tokens": listed} if specials else {})


@pytest.mark.parametrize(
    ("text", "mistral", "megatron"),
    [
        ("hello world", [288, 141, 289, 141, 144, 138, 130], [1258, 1111, 1259, 1267, 1108, 1100]),
        (
            "f(aB):\n   12",
            [132, 70, 290, 71, 88, 40, 293, 62, 79, 80],
            [1102, 1040, 1097, 1066, 1266, 1263, 1032, 1049, 1050],
        ),
        ("你好", [295, 259, 195, 219], [1265, 1229, 1165, 1189]),
    ],
    ids=["English", "code", "Chinese"],
)
def test_text(text, mistral, megatron):
    folder({"tekken.json": tekken(), "vocab.json": entries()})
    for name, ids in (("t/tekken.json", mistral), ("t/vocab.json", megatron)):
        codec = load_tokenizer(name).codec()
        assert (codec.encode_plainly(text), codec.decode(ids)) == (ids, text)


class TestTekken:
    @pytest.mark.parametrize("file", ["tekken.json", "tekken_240911.json"])
    def test_special_tokens_come_first(self, file):
        folder({file: tekken(), "params.json": {}})
        for name in ("t", f"t/{file}"):
            tokenizer = load_tokenizer(name)
            assert (tokenizer.size, markers(tokenizer)) == (297, (2, 1, 11, 0))
            assert tokenizer.special_ids == set(range(30))
        text = "<s>[INST][TOOL_CONTENT]<SPECIAL_20><SPECIAL_29></s>"
        assert tokenizer.codec().decode([1, 3, 19, 20, 29, 2]) == text
        assert tokenizer.codec().encode_plainly("</s>") == [90, 77, 145, 92]

    def test_special_tokens_of_its_own(self):
        content = tekken(specials=["<unk>", "</s>", "[THINK]", "<s>"], version="v13")
        tokenizer = load_tokenizer(folder({"tekken.json": content}))
        assert markers(tokenizer) == (1, 3, None, 0)
        assert tokenizer.codec().decode([2, 4]) == "[THINK]<SPECIAL_4>"

    def test_yields_to_other_vocabularies(self):
        assert load_tokenizer(folder({"tekken.json": tekken(), **BPE})).size == 5

    @pytest.mark.parametrize("hub", [{"repository": "maker/model"}], indirect=True)
    def test_from_the_hub(self, hub):
        remote = Path(folder({"tekken.json": tekken(), "consolidated.safetensors": b""}, "remote"))
        for file in remote.iterdir():
            hub.put_at(file.name, file.read_bytes())
        assert load_tokenizer("maker/model").size == 297
        assert [path.name for path in Path().glob("*/*/snapshots/*/*")] == ["tekken.json"]

    def test_export_keeps_parts_of_characters(self, cli):
        cli("tokenizer", folder({"tekken.json": tekken()}), "--export-llmc", "out.bin")
        assert load_tokenizer("out.bin").codec().decode([295, 259, 195, 219, 2]) == "你好</s>"

    @pytest.mark.parametrize("pattern", ["(", "x*"], ids=["invalid", "matches nothing"])
    def test_a_bad_pattern_harms_only_text(self, pattern):
        tokenizer = load_tokenizer(folder({"tekken.json": tekken(pattern=pattern)}))
        with pytest.raises(TokshardError, match=r"tekken\.json: the tiktoken library rejects it"):
            tokenizer.codec().encode_plainly("hello")


class TestMegatron:
    @pytest.mark.parametrize("file", ["vocab.json", "mix.128k.vocab.json", "tiktoken.json"])
    def test_under_any_name(self, file):
        folder({file: "\ufeff\r\n" + json.dumps(entries())})
        tokenizer = load_tokenizer(f"t/{file}")
        assert (tokenizer.size, markers(tokenizer)) == (1268, (2, 1, 4, 0))
        assert tokenizer.special_ids == set(range(1000))
        assert tokenizer.codec().decode([3, 6, 7, 999]) == "<mask><sep><SPECIAL_7><SPECIAL_999>"

    def test_a_long_list_is_cut(self):
        tokens = [*TOKENS, *(b"#%d" % number for number in range(131072))]
        assert load_tokenizer(folder({"vocab.json": entries(tokens)})).size == 131072


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("tekken.json", json.dumps(tekken())[:999], "is not valid JSON"),
        ("tekken.json", {"vocab": []}, "is not laid out as a tekken.json"),
        ("tekken.json", tekken(default_vocab_size=999), "has 268 of the 969 tokens"),
        ("tekken.json", tekken(default_vocab_size="297"), "default_vocab_size is '297'"),
        ("tekken.json", tekken(default_num_special_tokens=10**9), "default_num_special_tokens is"),
        (
            "tekken.json",
            tekken(default_num_special_tokens=3, default_vocab_size=260),
            "has 20 special tokens",
        ),
        ("tekken.json", tekken(pattern=None), "has no pattern"),
        ("tekken.json", tekken(version="v13"), "lists no special_tokens"),
        ("tekken.json", tekken(specials=["<s>", "<s>"]), "special tokens 0 and 1 are both '<s>'"),
        ("tekken.json", tekken(specials=[7]), "is not laid out as"),
        ("vocab.json", json.dumps(entries())[:999], "is not valid JSON"),
        ("vocab.json", ["a", "b"], "is not laid out as Megatron's"),
        ("vocab.json", [], "does not start with the 256 bytes"),
        ("vocab.json", entries(TOKENS[1:]), "does not start with the 256 bytes"),
        ("vocab.json", entries()[1:], "has a token of rank 1 where rank 0 should be"),
        ("vocab.json", entries([*TOKENS, b"he"]), "ranks 256 and 268 are both b'he'"),
        ("vocab.json", [{"rank": 0, "token_bytes": "A?=="}], "rank 0 has token_bytes 'A?=='"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_damage(file, content, words, cli):
    assert f"{file}: {words}" in refusal(cli, folder({file: content}))
