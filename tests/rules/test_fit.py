"""Sound shards against a tokenizer, a model and a trainer."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only, place, rules_of
from tests.hub import BERT, GPT2, SMOLLM, T5, XLMR, hub_folder
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    llmc_header,
    start_of,
    words,
    write,
    write_json,
    write_llmc,
    write_megatron,
    write_raw,
    write_tokenizer,
)

NOT_TEXT = "tokenizer-mismatch"  # the ids of these tests are random


def opened(docs, token=EOT):
    return flat([token, *doc[:-1]] for doc in docs)


def numbers(size, eot=None, path="tokenizer.bin"):
    """A tokenizer that spells id n as " n"."""
    return write_tokenizer(path, [b" %d" % n for n in range(size)], eot or size - 1)


def model(rows, **more):
    return write_json("model/config.json", {"vocab_size": rows, **more}).parent


def test_llmc_dies_without_its_tokenizer_file(cli):
    write_llmc("data/train_000001.bin", opened(documents()))
    scan = "scan", "data", "--vocab", VOCAB, "--trainer", "llmc", "--run-dir", "."
    result = cli(*scan)
    assert result.status == 1
    assert "Token out of vocabulary" in result.out
    assert "tokshard tokenizer gpt2 --export-llmc gpt2_tokenizer.bin" in result.out
    assert cli("tokenizer", hub_folder(GPT2), "--export-llmc", "gpt2_tokenizer.bin").status == 0
    assert cli(*scan, "--strict").status == 0


def test_tokens_were_added_and_the_embedding_was_not_resized(cli):
    shutil.copytree(hub_folder(SMOLLM), "llama")
    write_json("llama/added_tokens.json", {"<|tool|>": 49152, "<|unused|>": 49153, "<|me|>": 49154})
    docs = documents(below=49152, after=[2])
    docs[3][1] = docs[9][0] = docs[9][2] = 49152
    docs[20][5] = 49154
    write_megatron("sft.bin", docs)
    finding = only(
        tokshard.scan("sft", tokenizer="llama", model="llama", ignore=NOT_TEXT),
        "tokenizer-exceeds-model",
    )
    assert finding.count == 4
    assert '49152 "<|tool|>" 3 times, 49154 "<|me|>" 1 time' in finding.message
    assert "resize_token_embeddings(49155)" in finding.advice
    offset = start_of(docs, 3) + 1
    assert place(finding.examples[0]) == (offset, 2 * offset, 3, 49152)
    assert "»<|tool|>" in finding.examples[0].context
    assert (
        cli(
            "scan",
            "sft",
            "--tokenizer",
            "llama",
            "--model",
            model(49155),
            "--strict",
            "--ignore",
            NOT_TEXT,
        ).status
        == 0
    )


def test_sequences_too_long_for_pegasus(cli):
    pegasus = model(96103, model_type="pegasus", max_position_embeddings=512)
    rows = [[*words(n - 1, n, 96000), 1] for n in (100, 512, 1024, 513, 40)]
    write_megatron("data/a.bin", rows, "int32")
    finding = only(tokshard.scan("data", model=pegasus, max_len="model"), "too-long")
    assert (finding.count, "the longest has 1,024" in finding.message) == (2, True)
    places = [(e.sequence, e.token_offset, e.length) for e in finding.examples]
    assert places == [(2, 612, 1024), (3, 1636, 513)]
    only(tokshard.scan("data", model=pegasus), "too-long", "note")
    for how in ("split", "truncate", "drop"):
        flags = "--model", pegasus, "--max-len", "model"
        repair = "repair", "data", *flags, "--too-long", how
        assert cli(*repair, "--out", f"{how}-declined").status == (how != "split")
        assert cli(*repair, "--allow-loss", "--out", how).status == 0
        assert cli("scan", how, *flags, "--strict").status == 0


def test_a_bart_set_whose_owner_cannot_tell_what_is_at_fault(cli):
    base = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(5, 51200))]
    write("bart/vocab.txt", "\n".join(base).encode())
    write_json("bart/added_tokens.json", {f"<extra{n}>": 51200 + n for n in range(71)})
    sentences = [words(30, n, 21128).tolist() for n in range(300)]
    sentences[123] = [77]
    write_megatron("zh_text_sentence.bin", sentences, document_indices=range(0, 301, 3))
    flags = "zh_text_sentence", "--tokenizer", "bart"

    assert all(size in cli("tokenizer", "bart").out for size in ("51,200", "71", "51,271"))
    scan = cli("scan", *flags, "--model", model(51328))
    assert f"the data uses ids {flat(sentences).min()} to {flat(sentences).max()}" in scan.out
    assert "tokenizer-mismatch" in scan.out
    suggested = "tokshard show zh_text_sentence.bin --seq 123 --tokenizer bart  # 1 token"
    assert suggested in cli("stats", *flags).out
    shown = cli("show", *flags, "--seq", 123).out
    assert ("sequence 123, document 41" in shown, "| w77" in shown) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("repo", "size", "rows", "eos"),
    [
        (GPT2, 50257, 50257, 50256),
        (BERT, 30522, 30522, 102),
        (XLMR, 250002, 250002, 2),
        (T5, 32100, 32128, 1),
    ],
)
def test_real_tokenizers_and_configs(repo, size, rows, eos):
    folder, docs = (
        hub_folder(repo),
        [[t + 200 for t in d] + [eos] for d in documents(below=size - 300, after=[])],
    )
    write_raw("a.bin", flat(docs), "uint32" if size > 2**16 else "uint16")
    report = tokshard.scan(
        "a.bin", tokenizer=folder, model=folder, ignore=NOT_TEXT, strict=True
    ).to_dict()
    assert (report["findings"], report["totals"]["documents"]) == ([], 50)
    assert report["shards"][0]["eot"] == {"id": eos, "source": "tokenizer", "position": "end"}
    assert report["vocab"] == {"size": rows, "source": "model" if rows > size else "tokenizer"}
    docs[4][0] = rows
    write_raw("a.bin", flat(docs), "uint32" if size > 2**16 else "uint16")
    only(tokshard.scan("a.bin", tokenizer=folder, model=folder, ignore=NOT_TEXT), "out-of-vocab")


class TestTokenizerAgainstModel:
    DOCS = documents(below=999, after=[999])

    def scan(self, rows, *ids, size=1000, **stated):
        write_megatron("a.bin", [*self.DOCS, [20, *ids, 999]])
        return tokshard.scan("a", tokenizer=numbers(size, 999), model=model(rows), **stated)

    def test_unused_extra_ids_is_a_warning_about_the_set(self):
        finding = only(self.scan(1000, size=1003), "tokenizer-exceeds-model", "warning")
        assert (finding.path, finding.count) == (None, 3)

    def test_a_marker_without_a_row_is_an_error_even_if_unused(self):
        report = self.scan(1000, size=1003, pad=1002)
        assert "the pad" in only(report, "tokenizer-exceeds-model").message

    def test_an_id_that_neither_has_is_out_of_vocab(self):
        report = self.scan(1000, 1000, 1003, size=1003)
        assert rules_of(report) == [("out-of-vocab", "error"), ("tokenizer-exceeds-model", "error")]
        assert [finding.count for finding in report.findings] == [1, 1]

    def test_a_stated_vocabulary_wins(self):
        report = self.scan(1024, 1010, vocab=1000)
        assert only(report, "out-of-vocab").count == 1
        assert report.to_dict()["vocab"] == {"size": 1000, "source": "stated"}

    def test_a_stated_vocabulary_does_not_excuse_the_model(self):
        write_megatron("a.bin", self.DOCS)
        finding = only(tokshard.scan("a", vocab=1000, model=model(900)), "tokenizer-exceeds-model")
        assert finding.count == np.count_nonzero(flat(self.DOCS) >= 900)
        assert tokshard.scan("a", vocab=1024, model=model(1000)).findings == ()

    def test_ids_in_the_embeddings_padding(self):
        finding = only(self.scan(1024, 1000, 1023, 1000), "unassigned-id", "warning")
        assert (finding.count, "id 1000 2 times, id 1023 1 time" in finding.message) == (3, True)
        assert self.scan(1024, 1000, allow_id=1000).findings == ()
        assert self.scan(1024, 1000, pad=1000).findings == ()

    def test_padding_above_uint16_is_no_overflow(self):
        assert self.scan(65664).findings == ()
        assert tokshard.scan("a", model=model(65664)).findings == ()
        only(tokshard.scan("a", model=model(128256)), "vocab-overflow")


def test_gaps_in_a_tiktoken_encoding(monkeypatch):
    monkeypatch.setattr("tokshard.judge.verdict.with_context", lambda findings, _: findings)
    docs = documents(below=100000, after=[100257])
    write_raw("a.bin", flat(docs), "uint32")
    assert tokshard.scan("a.bin", tokenizer="cl100k_base").findings == ()
    docs[7][2], docs[8][0], docs[9][0] = 100256, 100276, 100261  # the second is <|endofprompt|>
    write_raw("a.bin", flat(docs), "uint32")
    finding = only(tokshard.scan("a.bin", tokenizer="cl100k_base"), "unassigned-id", "warning")
    assert [(e.document, e.token) for e in finding.examples] == [(7, 100256), (9, 100261)]


class TestMarkersOfTheTokenizer:
    @pytest.fixture(autouse=True)
    def _tokenizer(self):
        write(
            "t/vocab.txt",
            "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *map(str, range(996))]).encode(),
        )

    @pytest.mark.parametrize(
        ("writer", "before", "after", "chosen"),
        [
            (write_llmc, [2], [], 2),
            (write_llmc, [2], [3], 2),
            (write_raw, [2], [3], 3),
            (write_raw, [2], [], 2),
        ],
    )
    def test_the_delimiter_is_the_one_that_occurs(self, writer, before, after, chosen):
        writer("a.bin", flat(documents(below=1000, before=before, after=after)))
        report = tokshard.scan("a.bin", tokenizer="t")
        assert (report.findings, report.shards[0].eot.id, report.totals.documents) == (
            (),
            chosen,
            50,
        )

    def test_pairs_and_chats_have_it_after_each_part(self):
        parts = documents(100, below=1000, after=[3])
        write_megatron("a.bin", [[2, *parts[n], *parts[n + 1]] for n in range(0, 100, 2)])
        write_raw("b.bin", flat([*part, 9] for part in parts))
        for path in ("a", "b.bin"):
            assert tokshard.scan(path, tokenizer="t").findings == ()

    def test_its_pad_may_follow_the_delimiter(self):
        rows = [[*doc, *[0] * (60 - len(doc))] for doc in documents(below=1000, after=[3])]
        write_megatron("a.bin", rows)
        assert tokshard.scan("a", tokenizer="t", eot=3).findings == ()

    def test_but_excuses_no_hole(self):
        tokens = flat(documents(200, below=1000, after=[3]))
        tokens[1000:3048] = 0
        write_raw("a.bin", tokens)
        only(tokshard.scan("a.bin", tokenizer="t"), "zero-fill")
        assert tokshard.scan("a.bin", tokenizer="t", pad=0).findings == ()


def test_too_few_tokens_say_nothing_about_the_tokenizer():
    write_megatron("a.bin", documents(50, below=400, after=[]))
    assert tokshard.scan("a", tokenizer=numbers(1000)).findings == ()
    write_megatron("a.bin", documents(200, below=400, after=[]))
    only(tokshard.scan("a", tokenizer=numbers(1000)), "tokenizer-mismatch", "warning")
    assert tokshard.scan("a", tokenizer=numbers(700)).findings == ()


def test_context_is_text_and_cannot_drive_the_terminal(cli):
    write_tokenizer("t.bin", [b"\x1b[2J", "\u202e".encode(), b"\n", b"\x9b", b"a"], 4)
    write_llmc("a.bin", [4, 0, 1, 2, 77, 3, 0])
    finding = only(tokshard.scan("a.bin", tokenizer="t.bin"), "out-of-vocab")
    assert finding.examples[0].context == "a\x1b[2J\u202e\n»⟦77⟧\ufffd\x1b[2J"
    for command in (["scan"], ["stats"], ["show", "--doc", 0]):
        out = cli(*command, "a.bin", "--tokenizer", "t.bin").out
        assert ("\\x1b[2J" in out, out.replace("\n", "").isprintable()) == (True, True)


@pytest.mark.parametrize("side", ["start", "end"])
def test_too_long_without_an_index(side):
    texts = [words(n, n).tolist() for n in (64, 63, 70, 10, 64)]
    write_raw("a.bin", flat([EOT, *t] if side == "start" else [*t, EOT] for t in texts))
    finding = only(tokshard.scan("a.bin", vocab=VOCAB, max_len=64), "too-long")
    assert [(e.document, e.length) for e in finding.examples] == [(0, 65), (2, 71), (4, 65)]
    assert finding.fix == "none"
    assert tokshard.scan("a.bin", vocab=VOCAB, max_len=71).findings == ()
    report = tokshard.scan("a.bin", vocab=60000, max_len=64, strict=True)
    assert (report.shards[0].not_checked, report.ok) == (("length",), False)


def test_too_small():
    write_llmc("a.bin", opened(documents())[:1025])
    assert tokshard.scan("a.bin", min_shard_tokens=1025).findings == ()
    only(tokshard.scan("a.bin", min_shard_tokens="1,026", quick=True), "too-small")


@pytest.mark.parametrize(
    ("count", "split", "empty"),
    [
        (1000, "969,30,1", None),
        (400, "969,30,1", "test"),
        (10, "969,30,1", "validation and test"),
        (1, "100,0,0", None),
        (100, "99/1", None),
    ],
)
def test_a_split_that_leaves_a_part_empty(count, split, empty):
    write_megatron("a.bin", documents(count))
    messages = [finding.message for finding in tokshard.scan("a", split=split).findings]
    assert messages == ([f"--split leaves {empty} none of its {count} sequences"] if empty else [])


class TestTrainers:
    def limits(self, path, trainer):
        report = tokshard.scan(path, trainer=trainer, quick=True)
        return [f.message for f in report.findings if f.rule == "trainer-limit"]

    def test_formats_and_types(self):
        tokens = opened(documents())
        write_llmc("narrow.bin", tokens), write_llmc("wide.bin", tokens, "uint32")
        write_megatron("pair.bin", documents(), "int32")
        write_megatron("paddle.bin", documents(), "uint32"), write_raw("raw.bin", tokens)
        for trainer, loadable in (("llmc", "narrow.bin"), ("megatron", "pair.bin")):
            paths = map(str, Path().glob("*.bin"))
            assert [path for path in paths if not self.limits(path, trainer)] == [loadable]

    @pytest.mark.parametrize("surplus", [0, 1])
    def test_llmc_reads_two_gibibytes(self, surplus):
        count = (2**31 - 1024) // 2 + surplus
        with open("a.bin", "wb") as file:
            file.write(llmc_header(20240520, 1, count))
            file.truncate(1024 + 2 * count)
        assert len(self.limits("a.bin", "llmc")) == surplus

    def test_the_tokenizer_file(self):
        write_llmc("a.bin", opened(documents(below=999), 999))

        def scan(**stated):
            return tokshard.scan("a.bin", trainer="llmc", eot=999, **stated)

        only(scan(), "tokenizer-file", "note")
        file = numbers(1000, path="run/gpt2_tokenizer.bin")
        assert scan(run_dir="run", vocab=1000).findings == ()
        assert scan(run_dir="run", vocab=1024).findings == ()
        assert (
            "has 1,000 tokens" in only(scan(run_dir="run", vocab=VOCAB), "tokenizer-file").message
        )
        cut(file, 3)
        assert "ends after 999" in only(scan(run_dir="run"), "tokenizer-file").message


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--tokenizer", "./nowhere"], "nowhere"),
        (["--model", "./nowhere"], "nowhere"),
        (["--tokenizer", "a.bin"], "a.bin"),
        (["--max-len", "model"], "needs --model"),
        (["--max-len", "0"], "at least 1"),
        (["--run-dir", "nowhere"], "no such folder"),
        (["--split", "0,0,0"], "969,30,1"),
        (["--split", "1,nan"], "969,30,1"),
        (["--labels", "*.lbl"], "matches none"),
    ],
)
def test_bad_settings_give_one_line(cli, flags, said):
    write_llmc("a.bin", opened(documents()))
    status, out, err = cli("scan", "a.bin", *flags)
    assert (status, out, err.count("\n"), said in err) == (2, "", 1, True)


def test_the_suggested_repair_keeps_the_flags(cli):
    write_megatron("a.bin", [[*np.arange(1, 30), 999]] * 5)
    out = cli("scan", "a", "--tokenizer", numbers(1000, path="my tok.bin"), "--max-len", 9).out
    assert "next: tokshard repair a --tokenizer 'my tok.bin' --max-len 9 " in out
    assert (
        json.loads(cli("scan", "a", "--model", model(1000), "--json").out)["model"]["rows"] == 1000
    )
