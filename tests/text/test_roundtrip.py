"""Did this tokenizer write these ids?"""

import json
import random

import numpy as np
import pytest

import tokshard
from tests.conftest import ROOT, only
from tests.text.corpus import ASIAN, CODE, NAMES, PROSE, SAME_IDS, SENTENCES, writer
from tests.writers import flat, write_llmc, write_megatron, write_raw

BPE = ["gpt2", "smollm", "tiktoken"]


def mismatches(report):
    return [each for each in report.findings if each.rule == "tokenizer-mismatch"]


def scan_stream(tokens, name, **more):
    write_raw("a.bin", tokens, "uint32")
    return tokshard.scan("a.bin", tokenizer=writer(name).name, dtype="uint32", **more)


def assert_is_its_text(report):
    assert [f for f in mismatches(report) if "would not have written" in f.message] == []
    assert [shard.path for shard in report.shards if "text" in shard.not_checked] == []


@pytest.mark.slow
@pytest.mark.parametrize("reader", NAMES)
@pytest.mark.parametrize("name", NAMES)
def test_each_tokenizer_reads_each(name, reader):
    tokens = flat(writer(name).documents(PROSE + CODE))
    # Without the ids that the reader lacks, which the range would show.
    size = tokshard.scan(write_raw("size.bin", [5]), tokenizer=writer(reader).name).vocab
    report = scan_stream(tokens[tokens < size], reader)
    if name == reader or {name, reader} in SAME_IDS:
        assert_is_its_text(report)
    else:
        [finding] = mismatches(report)
        assert "would not have written" in finding.message


def chats(encode, eos):
    roles = [encode("User: "), encode("Assistant: ")]
    turns = (
        [*roles[n % 2], *encode(s), *encode("\n"), *encode("\n")] for n, s in enumerate(SENTENCES)
    )
    return [token for turn in turns for token in turn]


def packed(encode, eos):
    tokens = [token for text in PROSE for token in (*encode(text), eos)]
    return [token for n in range(0, len(tokens), 530) for token in tokens[n : n + 512]]


def sorted_words(encode, eos):
    words = sorted({word.lower() for text in PROSE for word in text.split() if word.isalpha()})
    return [*encode(" ".join(words)), eos]


HEALTHY = {
    "a sorted list of words": sorted_words,
    "counting": lambda encode, eos: [*encode(" ".join(map(str, range(1000)))), eos],
    "code": lambda encode, eos: [n for text in CODE for n in (*encode(text), eos)],
    "Chinese, Japanese, Korean and emoji": lambda encode, eos: [
        n for t in ASIAN + PROSE[:9] for n in (*encode(t), eos)
    ],
    "code, line by line": lambda encode, _: [
        n for t in CODE[:20] for line in t.splitlines(True) for n in encode(line)
    ],
    "sentences without a delimiter": lambda encode, _: [
        n for s in SENTENCES for n in (*encode(s), *encode("."))
    ],
    "chats, turn by turn": chats,
    "packed rows with gaps": packed,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", HEALTHY)
@pytest.mark.parametrize("name", NAMES)
def test_no_false_alarm(name, kind):
    assert_is_its_text(scan_stream(HEALTHY[kind](*writer(name)[1:]), name, deep=True))


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_rows_that_an_index_cuts_in_mid_word(name):
    text = " ".join(SENTENCES)
    write_megatron("a.bin", [writer(name).encode(text[n : n + 97]) for n in range(0, 60_000, 97)])
    assert_is_its_text(tokshard.scan("a.bin", tokenizer=writer(name).name))


def test_special_tokens_and_padding():
    encode = writer("smollm").encode
    rows = [[1, *encode(f"user\n{s}"), 2, *encode("\n")][:96] for s in SENTENCES]
    write_megatron("a.bin", [row + [-100] * (96 - len(row)) for row in rows], "int32")
    assert_is_its_text(tokshard.scan("a.bin", tokenizer=writer("smollm").name, allow_id=-100))


def test_the_sentinels_of_span_corruption():
    tokens = np.array(flat(writer("t5").documents(PROSE)))
    tokens[::10] = 32099 - np.arange(len(tokens[::10])) % 100
    assert_is_its_text(scan_stream(tokens, "t5"))


class TestCauses:
    @pytest.mark.parametrize(
        ("offset", "said"), [(1, "1 too high"), (4, "4 too high"), (-1, "1 too low")]
    )
    @pytest.mark.parametrize("name", BPE)
    def test_an_offset(self, name, offset, said):
        tokens = flat(writer(name).encode(text) for text in PROSE) + offset
        [finding] = mismatches(scan_stream(tokens[tokens >= 0], name))
        assert (finding.severity, said in finding.message) == ("error", True)

    @pytest.mark.parametrize("between", ["", " "])
    @pytest.mark.parametrize("name", BPE)
    def test_word_by_word(self, name, between):
        encode = writer(name).encode
        tokens = [
            n for word in " ".join(SENTENCES[:400]).split() for n in encode(word) + encode(between)
        ]
        assert "split into words" in mismatches(scan_stream(tokens, name))[0].message

    @pytest.mark.parametrize("name", ["gpt2", "t5", "xlmr"])
    def test_random_legal_ids(self, name):
        tokens = random.Random(0).choices(range(5, 32000), k=100_000)
        [finding] = mismatches(scan_stream(tokens, name))
        assert (finding.severity, "look random" in finding.message) == ("error", True)

    def test_another_well_known_tokenizer_and_a_quote(self):
        tokens = flat(writer("gpt2").encode(text) for text in PROSE + CODE)
        [finding] = mismatches(scan_stream(tokens, "xlmr"))
        assert "GPT-2" in finding.message
        assert len(finding.message.split("they read")[1]) > 20


class TestPlaces:
    def tokens(self, name, number=0):
        texts = random.Random(number).sample(PROSE + CODE, 60)
        return flat([50256, *writer(name).encode(text)] for text in texts)[:24_000]

    def scan(self, **more):
        return tokshard.scan(".", tokenizer=writer("gpt2").name, **more)

    def test_two_foreign_shards_in_six(self):
        for n in range(6):
            write_llmc(f"t_{n}.bin", self.tokens("smollm" if n in (2, 4) else "gpt2", n))
        assert [each.path for each in self.scan().findings] == ["./t_2.bin", "./t_4.bin"]

    def test_the_last_quarter(self):
        write_llmc("t.bin", np.append(self.tokens("gpt2"), self.tokens("smollm")[:8000]))
        finding = only(self.scan(), "tokenizer-mismatch")
        start = int(finding.message.split("from about token ")[1].split()[0].replace(",", ""))
        assert 23_700 < start < 24_600
        assert all(each.token_offset > 23_900 for each in finding.examples)

    def test_a_doubt_in_a_thin_sample_gets_a_second_look(self, monkeypatch):
        monkeypatch.setattr("tokshard.judge.text._WINDOWS", 8)
        for n in range(8):
            write_llmc(f"t_{n}.bin", self.tokens("smollm" if n == 5 else "gpt2", n))
        assert only(self.scan(), "tokenizer-mismatch").path == "./t_5.bin"

    def test_shards_beyond_the_budget_are_listed(self, monkeypatch, cli):
        monkeypatch.setattr("tokshard.judge.text._WINDOWS", 2)
        for n in range(6):
            write_llmc(f"t_{n}.bin", self.tokens("gpt2", n))
        assert ["text" in each.not_checked for each in self.scan().shards] == [0, 1, 1, 0, 1, 1]
        assert (
            "text sampled in 2 shards" in cli("scan", ".", "--tokenizer", writer("gpt2").name).out
        )
        assert_is_its_text(self.scan(deep=True))

    def test_the_scan_cache_keeps_the_sample(self, monkeypatch):
        write_llmc("t.bin", self.tokens("smollm"))
        first = self.scan(scan_cache=".cache")
        monkeypatch.setattr("tokshard.text.sample.Sampler.window", None)
        assert self.scan(scan_cache=".cache").findings == first.findings != ()


class TestWhatIsNotChecked:
    DATA = ROOT / "fixtures/healthy/llmc"

    def test_without_a_tokenizer(self, cli):
        assert "text not checked" in cli("scan", self.DATA, "--vocab", 50257).out

    def test_a_tokenizer_that_cannot_encode(self):
        write_raw("a.bin", [40, 41, 42] * 100)
        report = tokshard.scan("a.bin", tokenizer=self.DATA / "byte_tokenizer.bin")
        assert "text" in report.shards[0].not_checked

    def test_labels_are_not_text(self):
        rows = writer("gpt2").documents(PROSE)
        write_megatron("a_text_document.bin", rows, "int32")
        write_megatron(
            "a_label_document.bin",
            [[7, 9] * (len(r) // 2) + [7] * (len(r) % 2) for r in rows],
            "int32",
        )
        assert_is_its_text(tokshard.scan(".", tokenizer=writer("gpt2").name))


@pytest.mark.parametrize("name", ["gpt2", "smollm", "t5", "bert"])
def test_info_ranks_the_writer_first(name, cli):
    write_megatron("a.bin", writer(name).documents(PROSE + CODE))
    names = [writer(each).name for each in ("bart", "bert", "t5", "smollm", "gpt2")]
    flags = [word for each in names for word in ("--try-tokenizer", each)]
    best, *others = json.loads(cli("info", "a.bin", *flags, "--json").out)["shards"][0][
        "candidates"
    ]
    assert (best["name"], best["fits"]) == (writer(name).name, True)
    assert [each["fits"] for each in others] == [False] * 4
    assert f"the best first:\n  {writer(name).name} " in cli("info", "a.bin", *flags).out
