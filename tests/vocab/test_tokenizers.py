"""The expected ids and texts of real tokenizers are those of transformers' AutoTokenizer."""

import hashlib
import io
import json
import os
import shutil
import socket
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import sentencepiece
import tiktoken
from tiktoken_ext import openai_public

from tests.conftest import ROOT, python
from tests.hub import BART, BERT, GPT2, SMOLLM, T5, XLMR, hub_folder
from tests.writers import llmc_header, write, write_llmc
from tokshard import TokshardError
from tokshard.vocab.llmc import read_tokenizer_file
from tokshard.vocab.tokenizer import load_tokenizer

TEXT = "Hello wörld, tokenizers!"
WORDS = "[PAD]\n[UNK]\n[CLS]\n[SEP]\nhello\n##s\nworld\n"
BPE = {
    "vocab.json": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "<|endoftext|>": 4},
    "merges.txt": "#version: 0.2\na b\n",
}


def folder(files, name="t"):
    os.makedirs(name, exist_ok=True)
    for file, content in files.items():
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        Path(name, file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def copy_of(repo_id, *without):
    ignore = shutil.ignore_patterns("*.safetensors", *without)
    return shutil.copytree(hub_folder(repo_id), "t", ignore=ignore)


def markers(tokenizer):
    return tokenizer.eos, tokenizer.bos, tokenizer.pad, tokenizer.unk


def refusal(cli, *arguments):
    status, out, err = cli("tokenizer", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1), err
    assert "; " in err
    return err


@pytest.fixture(autouse=True)
def downloads(monkeypatch, tmp_path):
    """tiktoken starts with an empty cache, and cannot download."""
    asked = []

    def fail(url):
        asked.append(url)
        raise ConnectionError(url)

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "tiktoken"))
    monkeypatch.setattr("tiktoken.registry.ENCODINGS", {})
    monkeypatch.setattr("tiktoken.load.read_file", fail)
    return asked


@pytest.fixture
def gpt2_encoding(monkeypatch):
    """Hugging Face has OpenAI's very files, as tiktoken checks by their hashes."""
    files = {"vocab.bpe": "merges.txt", "encoder.json": "vocab.json"}
    source = hub_folder(GPT2)
    monkeypatch.setattr(
        "tiktoken.load.read_file", lambda url: (source / files[url.split("/")[-1]]).read_bytes()
    )
    return tiktoken.get_encoding("gpt2")


@pytest.fixture(scope="module")
def llama_model():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["hello world", "the world says hello"] * 20),
        model_writer=model,
        model_type="bpe",
        vocab_size=300,
        byte_fallback=True,
        minloglevel=2,
    )
    return model.getvalue()


REAL = {
    GPT2: (50257, "<|endoftext|>", (50256, 50256, None, None)),
    BERT: (30522, "##\uff5e", (102, 101, 0, 100)),
    XLMR: (250002, "<mask>", (2, 0, 1, 3)),
    T5: (32100, "<extra_id_0>", (1, None, 0, 2)),
    BART: (50265, "<mask>", (2, 0, 1, 3)),
    SMOLLM: (49152, "ectable", (2, 1, 2, 0)),
}
SPECIAL_IDS = {
    GPT2: {50256},
    BERT: set(range(999)),  # the five special tokens, and [unused0] to [unused993]
    XLMR: {0, 1, 2, 3, 250001},
    T5: {0, 1, 2, *range(32000, 32100)},
    BART: {0, 1, 2, 3, 50264},
    SMOLLM: set(range(17)),
}
ENCODED = {
    GPT2: ([15496, 266, 30570, 335, 11, 11241, 11341, 0], f"{TEXT}<|endoftext|>"),
    BERT: ([7592, 2088, 1010, 19204, 17629, 2015, 999], "hello world, tokenizers! [SEP]"),
    XLMR: ([35378, 148, 7118, 7344, 4, 47, 1098, 52825, 7, 38], f"{TEXT}</s>"),
    T5: ([8774, 3, 210, 4446, 40, 26, 6, 14145, 8585, 7, 55], f"{TEXT}</s>"),
    BART: ([31414, 885, 17920, 4779, 6, 19233, 11574, 328], f"{TEXT}</s>"),
    SMOLLM: ([19556, 267, 29989, 400, 28, 9624, 7927, 17], f"{TEXT}<|im_end|>"),
}


class TestRealTokenizers:
    @pytest.mark.slow
    @pytest.mark.parametrize("whole", [True, False], ids=["by name", "without tokenizer.json"])
    @pytest.mark.parametrize("repo_id", REAL)
    def test_ids_and_text(self, repo_id, whole):
        hub_folder(repo_id)
        tokenizer = load_tokenizer(repo_id if whole else copy_of(repo_id, "tokenizer.json"))
        (size, last, expected_markers), (ids, text) = REAL[repo_id], ENCODED[repo_id]
        assert (tokenizer.size, tokenizer.gaps, markers(tokenizer)) == (size, (), expected_markers)
        assert tokenizer.special_ids == SPECIAL_IDS[repo_id] - tokenizer.added.keys()
        codec = tokenizer.codec()
        assert codec.encode_plainly(TEXT) == ids
        assert codec.decode([*ids, tokenizer.eos]) == text
        assert codec.piece(size - 1) == last.removeprefix("##")
        assert codec.piece(ids[1]).startswith(" ")
        assert codec.decode([]) == ""

    def test_special_tokens_are_encoded_as_text(self, gpt2_encoding):
        expected = gpt2_encoding.encode_ordinary("a<|endoftext|>")
        for name in ("gpt2", GPT2):
            codec = load_tokenizer(name).codec()
            assert codec.encode_plainly("a<|endoftext|>") == expected
            assert codec.decode([64, 127, 50256]) == "a\ufffd<|endoftext|>"

    def test_special_tokens_without_ids_come_last(self):
        token_map = {
            "additional_special_tokens": ["<x>", "<a>"],
            "pad_token": "[PAD]",
            "bos_token": {"content": "<go>"},
        }
        copy_of(GPT2, "tokenizer.json")
        added = {"<b>": 50258, "<a>": 50257}
        folder({"added_tokens.json": added, "special_tokens_map.json": token_map})
        tokenizer = load_tokenizer("t")
        assert tokenizer.added == dict(enumerate(["<a>", "<b>", "<go>", "[PAD]", "<x>"], 50257))
        assert markers(tokenizer) == (50256, 50259, 50260, None)

    def test_xlmr_text_goes_on_after_a_marker(self):
        codec = load_tokenizer(copy_of(XLMR, "tokenizer.json")).codec()
        assert codec.decode([0, *ENCODED[XLMR][0], 2]) == f"<s> {TEXT}</s>"

    def test_ids_that_may_be_shifted_are_refused(self, cli):
        copy_of(T5, "tokenizer.json", "*config.json")
        folder({"special_tokens_map.json": {"mask_token": "<mask_2>"}})
        assert "may renumber" in refusal(cli, "t")
        folder({"config.json": {"model_type": "pegasus"}})
        assert "pegasus tokenizer may renumber" in refusal(cli, "t")
        shutil.copy("t/spiece.model", "t/plain.model")
        assert load_tokenizer("t/plain.model").size == 32000
        shutil.copy(hub_folder(XLMR) / "sentencepiece.bpe.model", ".")
        assert "may renumber" in refusal(cli, "sentencepiece.bpe.model")


class TestAddedTokens:
    @pytest.mark.parametrize(
        "files",
        [
            {"added_tokens.json": {"<new>": 300}},
            {"tokenizer_config.json": {"added_tokens_decoder": {"300": {"content": "<new>"}}}},
            {"tokenizer_config.json": {"extra_special_tokens": {"image_token": "<new>"}}},
            {"special_tokens_map.json": {"additional_special_tokens": [{"content": "<new>"}]}},
        ],
    )
    def test_to_llama(self, files, llama_model):
        config = {"model_type": "llama"}
        name = folder({"tokenizer.model": llama_model, "config.json": config, **files})
        tokenizer = load_tokenizer(name)
        assert (tokenizer.base_size, tokenizer.size, tokenizer.added) == (300, 301, {300: "<new>"})
        assert markers(tokenizer) == (2, 1, None, 0)
        hello = sentencepiece.SentencePieceProcessor(model_proto=llama_model).encode("hello")
        assert tokenizer.codec().decode([*hello, 300, *hello, 2]) == "hello<new> hello</s>"

    @pytest.mark.parametrize("text", [{}, {"model_type": "gemma3_text"}])
    def test_to_gemma_3(self, text, llama_model):
        config = {"model_type": "gemma3", "text_config": text}
        files = {"config.json": config, "added_tokens.json": {"<image_soft_token>": 300}}
        tokenizer = load_tokenizer(folder({"tokenizer.model": llama_model, **files}))
        assert (tokenizer.size, tokenizer.special_ids) == (301, {0, 1, 2})

    def test_keep_their_ids_across_gaps(self):
        pipeline = {
            "model": {"type": "WordLevel", "vocab": {"a": 0, "b": 2}, "unk_token": "a"},
            "added_tokens": [{"id": 7, "content": "<x>"}],
        }
        name = folder({"tokenizer.json": pipeline, "added_tokens.json": {"<y>": 9}})
        tokenizer = load_tokenizer(name)
        assert (tokenizer.base_size, tokenizer.size) == (3, 10)
        assert tokenizer.gaps == (range(1, 2), range(3, 7), range(8, 9))
        assert tokenizer.codec().decode([9, 7, 2]) == "<y> <x> b"

    def test_a_reserved_token_may_be_renamed(self):
        settings = {"added_tokens_decoder": {"6": {"content": "<end>"}}, "eos_token": "<end>"}
        tokenizer = load_tokenizer(folder({"vocab.txt": WORDS, "tokenizer_config.json": settings}))
        assert (tokenizer.size, tokenizer.eos, tokenizer.codec().piece(6)) == (7, 6, " <end>")
        assert tokenizer.special_ids == {0, 1, 2, 3, 6}

    def test_belong_to_files_of_their_prefix(self):
        folder({"vocab.txt": WORDS, "old-vocab.txt": WORDS, "added_tokens.json": {"x": 7}})
        names = "t", "t/vocab.txt", "t/old-vocab.txt"
        assert [load_tokenizer(name).size for name in names] == [8, 8, 7]


class TestVocabularies:
    def test_lines_are_ids(self):
        text = "[UNK]\na\n\u2028\n\x85\n\na\nb\n\n"
        tokenizer = load_tokenizer(folder({"vocab.txt": text}))
        assert (tokenizer.size, tokenizer.gaps) == (7, (range(1, 2), range(4, 5)))
        assert tokenizer.codec().encode_plainly("a b") == [5, 6]

    def test_a_pair_with_a_prefix(self):
        folder({f"tiny-{name}": content for name, content in BPE.items()})
        for name in ("t", "t/tiny-vocab.json"):
            tokenizer = load_tokenizer(name)
            assert (tokenizer.size, tokenizer.eos) == (5, 4)
            assert tokenizer.codec().encode_plainly("ab a") == [3, 2, 0]

    @pytest.mark.parametrize("files", [BPE, {"vocab.txt": WORDS}])
    def test_saved_on_windows(self, files):
        folder({**files, "added_tokens.json": {"x": 7}, "config.json": {"pad_token_id": 7}})
        clean = load_tokenizer("t")
        for path in Path("t").iterdir():
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        tokenizer = load_tokenizer("t")
        assert (tokenizer, tokenizer.pad) == (clean, 7)
        assert tokenizer.codec().decode([0, 3]) == clean.codec().decode([0, 3])

    @pytest.mark.parametrize(
        ("settings", "config", "eos"),
        [
            ({"eos_token": "a"}, {"eos_token_id": 1}, 0),
            ({"eos_token": None}, {"eos_token_id": 1}, None),
            ({}, {"text_config": {"eos_token_id": [1, 2]}}, 1),
            ({}, {"eos_token_id": [1, 2], "text_config": {"eos_token_id": None}}, 1),
            ({}, {"eos_token_id": 50256}, 4),
        ],
    )
    def test_where_markers_come_from(self, settings, config, eos):
        name = folder({**BPE, "tokenizer_config.json": settings, "config.json": config})
        assert load_tokenizer(name).eos == eos

    @pytest.mark.parametrize(
        ("files", "words"),
        [
            ({}, "holds no tokenizer.json"),
            ({"a-vocab.txt": WORDS, "b-vocab.txt": WORDS}, "name one file"),
            ({"tokenizer.json": '{"model": {"voc'}, "tokenizer.json: is not valid JSON"),
            ({"tokenizer.json": "[" * 100_000}, "is not valid JSON"),
            ({"tokenizer.json": {"model": 3}}, "is not laid out as"),
            ({"tokenizer.json": {"model": {"vocab": {}}}}, "holds no tokens"),
            ({"tokenizer.model": b""}, "is not a SentencePiece model"),
            ({"tokenizer.model": "IQ== 0\nIg== 1\n"}, "is not a SentencePiece model"),
            ({"vocab.txt": WORDS.encode("utf-16")}, "is not UTF-8"),
            ({"vocab.txt": "the 100\nof 90\n"}, "not a WordPiece vocabulary"),
            ({"vocab.json": {"a": 0}}, "has no merges.txt"),
            ({**BPE, "vocab.json": {"a": "0"}}, "gives 'a' the id '0'"),
            ({**BPE, "merges.txt": "a b\nb a\n"}, "merges.txt: line 2"),
            ({**BPE, "merges.txt": ""}, "merges.txt: is empty"),
            ({**BPE, "added_tokens.json": ["x"]}, "holds no JSON object"),
            ({**BPE, "added_tokens.json": {"x": 10**12}}, "from 0 to 16,777,215"),
            ({**BPE, "added_tokens.json": {"x": -1}}, "the id -1"),
            ({**BPE, "added_tokens.json": {"x": 1}}, "which belongs to 'b'"),
            ({**BPE, "tokenizer_config.json": {"eos_token": 4}}, "tokenizer_config.json: is not"),
            ({**BPE, "config.json": ""}, "config.json: is not valid JSON"),
        ],
    )
    def test_damage(self, files, words, cli):
        assert words in refusal(cli, folder(files))

    def test_what_is_no_tokenizer(self, cli):
        write_llmc("train.bin", [1, 2, 3])
        os.mkfifo("vocab.txt")
        with open("tokenizer.json", "wb") as file:
            file.truncate(1 << 30)
        assert "train.bin: is no tokenizer" in refusal(cli, "train.bin")
        assert "not a regular file" in refusal(cli, "vocab.txt")
        assert "above the limit of 128 MiB" in refusal(cli, "tokenizer.json")
        for name in ("./absent", "absent/vocab.json", "", "\x1b[2J"):
            assert "no such file or folder" in refusal(cli, name)

    def test_only_text_needs_the_library(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "tokenizers", None)
        tokenizer = load_tokenizer(folder(BPE))
        with pytest.raises(TokshardError, match=r"pip install '\.\[huggingface\]'"):
            tokenizer.codec()

    def test_a_pipeline_that_the_library_rejects(self):
        pipeline = {"model": {"type": "Novel", "vocab": {"a": 0}}}
        with pytest.raises(TokshardError, match="the tokenizers library rejects it"):
            load_tokenizer(folder({"tokenizer.json": pipeline})).codec()


class TestEncodings:
    @pytest.mark.parametrize("name", openai_public.ENCODING_CONSTRUCTORS)
    def test_the_table_agrees_with_tiktoken(self, name, monkeypatch):
        for loader in ("load_tiktoken_bpe", "data_gym_to_mergeable_bpe_ranks"):
            monkeypatch.setattr(openai_public, loader, lambda *_, **__: {})
        stated = openai_public.ENCODING_CONSTRUCTORS[name]()
        specials, tokenizer = stated["special_tokens"], load_tokenizer(name)
        assert tokenizer.size == stated.get("explicit_n_vocab", max(specials.values()) + 1)
        assert tokenizer.eos == specials["<|endoftext|>"]
        assert all(specials[piece] == token for token, piece in tokenizer.added.items())
        assert all(map(tokenizer.has, specials.values()))
        assert tokenizer.special_ids == set(specials.values()) - tokenizer.added.keys()

    def test_gaps(self):
        assert load_tokenizer("cl100k_base").gaps == (range(100256, 100257), range(100261, 100276))

    def test_sizes_import_no_library(self):
        result = python("-X", "importtime", "-m", "tokshard", "tokenizer", "o200k_base")
        imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
        assert "200,019 ids" in result.stdout
        assert not imported & {
            "tiktoken",
            "tokenizers",
            "huggingface_hub",
            "sentencepiece",
            "numpy",
        }

    def test_a_failed_download_is_tried_once(self, downloads):
        tokenizer = load_tokenizer("gpt2")
        for _ in range(2):
            with pytest.raises(TokshardError, match=f"cannot download .* use {GPT2}"):
                tokenizer.codec()
        assert len(downloads) == 1

    def test_a_stalled_download_is_given_up(self, monkeypatch):
        released = threading.Event()
        monkeypatch.setattr("tiktoken.get_encoding", lambda _: released.wait())
        monkeypatch.setattr("tokshard.vocab.encodings.PATIENCE_SECONDS", 0.05)
        with pytest.raises(TokshardError, match="no answer"):
            load_tokenizer("gpt2").codec()
        released.set()

    def test_only_a_folder_with_a_tokenizer_hides_an_encoding(self):
        assert load_tokenizer(folder({"train.bin": ""}, "gpt2")).size == 50257
        assert load_tokenizer(folder(BPE, "gpt2")).size == 5


class TestTheHub:
    def run(self, name, patience=10, **variables):
        """In a process of its own, because the hub reads its variables when it is imported."""
        script = (
            "import sys, tokshard.cli.main as main, tokshard.vocab.hub as hub;"
            f"hub.PATIENCE_SECONDS = {patience}; sys.exit(main.run())"
        )
        environment = os.environ | {"HF_HUB_CACHE": os.path.abspath("cache")} | variables
        return python("-c", script, "tokenizer", name, env=environment)

    def test_fetches_little_and_quietly_then_works_offline(self):
        hub_folder(BERT)
        for result in (self.run(BERT), self.run(BERT, HF_HUB_OFFLINE="1")):
            assert (result.returncode, result.stderr, "30,522 ids" in result.stdout) == (
                0,
                "",
                True,
            )
        fetched = {path.name for path in Path("cache").glob("*/snapshots/*/*")}
        assert fetched == {"config.json", "tokenizer.json", "tokenizer_config.json"}

    def test_an_unknown_name(self):
        class NotFound(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_error(404)

        with HTTPServer(("127.0.0.1", 0), NotFound) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            result = self.run("cl100k", HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}")
            server.shutdown()
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert "did you mean cl100k_base?" in result.stderr

    def test_a_hub_that_never_answers(self):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
            result = self.run("some/model", patience=0.2, HF_ENDPOINT=endpoint)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert "cannot be fetched" in result.stderr


def llmc_tokenizer(tokens, eot, version=2):
    body = b"".join(struct.pack("<B", len(token)) + token for token in tokens)
    return llmc_header(20240328, version, len(tokens), eot) + body


SMALL = llmc_tokenizer([b"a", b"b", b" ", b"ab", b"<|endoftext|>"], 4)
DAMAGED = {
    "ends inside its header": [b"", SMALL[:100], b"Entry not found\n"],
    "has magic 0": [bytes(4) + SMALL[4:], bytes(len(SMALL))],
    "has version 3": [llmc_tokenizer([b"ab"], 0, version=3)],
    "version 1 needs 50,257": [llmc_tokenizer([b"ab"], 0, version=1)],
    "ends after 4 of its 5 tokens": [SMALL[:-1], SMALL[:-14]],
    "gives token 1 a length of 0": [llmc_tokenizer([b"a", b"", b"b"], 0)],
    "has the EOT id 9": [llmc_tokenizer([b"a"], 9)],
    "above the limit": [llmc_header(20240328, 2, 2**31 - 1, 0)],
}


class TestLlmc:
    def test_export_equals_write_tokenizer(self, gpt2_encoding, cli):
        tokens = [gpt2_encoding.decode_bytes([i]) for i in range(gpt2_encoding.max_token_value + 1)]
        expected = hashlib.sha256(llmc_tokenizer(tokens, gpt2_encoding.eot_token)).digest()
        for name in ("gpt2", GPT2, copy_of(GPT2, "tokenizer.json"), "out.bin"):
            assert cli("tokenizer", name, "--export-llmc", "out.bin").status == 0
            assert hashlib.sha256(Path("out.bin").read_bytes()).digest() == expected
        assert read_tokenizer_file("out.bin").codec().decode(ENCODED[GPT2][0]) == TEXT

    def test_export_of_sentencepiece(self, llama_model, cli):
        cli("tokenizer", folder({"tokenizer.model": llama_model}), "--export-llmc", "out.bin")
        ids = sentencepiece.SentencePieceProcessor(model_proto=llama_model).encode("hello wörld")
        assert read_tokenizer_file("out.bin").codec().decode([*ids, 2]) == " hello wörld</s>"

    def test_version_1_and_trailing_bytes_load_as_in_llmc(self):
        write("old.bin", llmc_tokenizer([b"ab"] * 50257, 0, version=1) + b"more")
        assert load_tokenizer("old.bin").eos == 50256

    @pytest.mark.parametrize(
        ("cause", "data"),
        [(cause, data) for cause, files in DAMAGED.items() for data in files],
        ids=lambda value: value if isinstance(value, str) else len(value),
    )
    def test_damage_is_named_and_fixed(self, cause, data, cli):
        path = write("gpt2_tokenizer.bin", data)
        with pytest.raises(TokshardError, match=f"{path}: .*{cause}.*--export-llmc {path}"):
            read_tokenizer_file(str(path))
        assert cli("tokenizer", folder(BPE), "--export-llmc", path).status == 0
        assert Path(path).read_bytes() == SMALL

    def test_a_missing_file(self):
        with pytest.raises(TokshardError, match=r"is missing; write it.* --export-llmc absent"):
            read_tokenizer_file("absent")

    @pytest.mark.parametrize(
        ("path", "data"),
        [
            ("gpt2_tokenizer.bin", llmc_header(20240520, 1, 2) + b"abcd"),
            ("gpt2_tokenizer.bin", llmc_header(20240326, 3, 1024, 50257, 12, 12, 768)),
            ("gpt2_tokenizer.bin", struct.pack("<3H", 1, 2, 3)),
            ("train.bin", llmc_header(20240328, 1, 2) + b"abcd"),
            ("notes.txt", b"my notes"),
        ],
        ids=["shard", "checkpoint", "raw shard", "shard with a bad magic", "text"],
    )
    def test_other_files_are_left_alone(self, path, data, cli):
        write(path, data)
        assert "left alone" in refusal(cli, folder(BPE), "--export-llmc", path)
        assert Path(path).read_bytes() == data

    @pytest.mark.parametrize(
        ("files", "words"),
        [
            ({"added_tokens.json": {"x": 6}}, "has a gap in its ids at 5"),
            ({"added_tokens.json": {"é" * 128: 5}}, "token 5 has 256 bytes"),
            ({"tokenizer_config.json": {"eos_token": None}}, "has no end-of-text token"),
        ],
    )
    def test_what_the_format_cannot_hold(self, files, words, cli):
        assert words in refusal(cli, folder(BPE | files), "--export-llmc", "out.bin")
        assert os.listdir() == ["t"]


class TestTheCommand:
    def test_text_is_bounded_and_harmless(self, cli):
        added = {f"\x1b[2J{number}" + "x" * 999: 7 + 2 * number for number in range(500)}
        out = cli("tokenizer", folder({"vocab.txt": WORDS, "added_tokens.json": added}, "\x1b")).out
        assert ("\x1b" in out, len(out) < 2000, "and 490 more" in out) == (False, True, True)

    def test_json(self, cli):
        name = folder({"vocab.txt": WORDS.replace("[PAD]", "x"), "added_tokens.json": {"y": 9}})
        assert json.loads(cli("tokenizer", name, "--json").out) == {
            "schema": 1,
            "name": "t",
            "size": 10,
            "base_size": 7,
            "added": [{"id": 9, "token": "y"}],
            "markers": {
                "eos": {"id": 3, "token": "[SEP]"},
                "bos": {"id": 2, "token": "[CLS]"},
                "pad": None,
                "unk": {"id": 1, "token": "[UNK]"},
            },
            "gaps": [{"first": 7, "last": 8}],
            "files": ["t/vocab.txt", "t/added_tokens.json"],
            "exported": None,
        }

    def test_the_fixture(self):
        tokenizer = load_tokenizer(str(ROOT / "fixtures/healthy/llmc/byte_tokenizer.bin"))
        assert (tokenizer.size, tokenizer.codec().decode([39, 72])) == (256, "Hi")
