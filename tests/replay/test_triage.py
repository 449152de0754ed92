"""100 steps of real text, with and without planted documents."""

import base64
import functools
import json
import random
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest

import tokshard
from tests.text.corpus import ASIAN, writer
from tests.writers import EOT, flat, start_of, write_cache, write_llmc, write_megatron, write_raw

T, G = 512, 4
SHAPE = f"--seq-len {T} --global-batch {G} --step 1:101"
LLMC = f"data --loader llmc-python --ranks 2 --micro-batch 2 {SHAPE}".split()
BLOB = base64.encodebytes(random.Random(0).randbytes(900)).decode()
LINE = "Click here to subscribe to our newsletter and never miss an update.\n" * 50


@functools.cache
def encoded(text):
    return [*writer("gpt2").encode(text), EOT]


@functools.cache
def real_text():
    """The language reference and the library's source, as documents."""
    prose = [text[n : n + 3000] for text in topics.values() for n in range(0, len(text), 3000)]
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-t]*.py"))
    texts = sorted({*prose, *(path.read_text("utf-8")[:2500] for path in files)})
    random.Random(0).shuffle(texts)
    return [*map(encoded, texts)]


def plain_prose():
    """Without its layout."""
    texts = sorted({" ".join(text.split())[:2500] for text in topics.values() if len(text) > 600})
    return [*map(encoded, texts)]


def planted(*extra):
    """Returns the documents, and the tokens of each that was planted."""
    docs, numbers = [*real_text()], range(40, 40 + 50 * len(extra), 50)
    for number, doc in zip(numbers, extra, strict=True):
        docs.insert(number, doc)
    return docs, [range(start_of(docs, n), start_of(docs, n + 1)) for n in numbers]


def in_it(row, tokens):
    return tokens.start - T <= row["token_offset"] < tokens.stop


@pytest.fixture
def tokenizer():
    return "--tokenizer", writer("gpt2").name


@pytest.fixture(params=["llmc", "megatron", "olmo-core"])
def run_on(request):
    def lay_out(docs):
        if request.param == "llmc":
            write_llmc("data/a.bin", np.roll(flat(docs), 1))
            return f"data --loader llmc --ranks 1 --micro-batch 4 {SHAPE}".split()
        if request.param == "olmo-core":
            write_raw("data/a.npy", flat(docs), "uint32")
            return f"data --loader olmo-core --seed 0 {SHAPE}".split()
        write_megatron("data/a.bin", docs)
        write_cache("cache", "data/a", [*map(len, docs)], T)
        return f"--data-cache cache {SHAPE}".split()

    return lay_out


def one_epoch(docs):
    """So much that the 100 steps read all of it."""
    return docs[: int(np.searchsorted(np.cumsum([*map(len, docs)]), 100 * G * T))]


@pytest.mark.parametrize("has_tokenizer", [True, False])
def test_base64_and_a_repeated_line_rank_in_the_top_ten(answer, run_on, tokenizer, has_tokenizer):
    docs, (blob, line) = planted(encoded(BLOB), encoded(LINE))
    run = run_on(one_epoch(docs))
    rows = answer("triage", *run, *(tokenizer if has_tokenizer else ("--vocab", 50257)))["rows"]
    assert len(rows) == 100 * G
    reason = "garbage" if has_tokenizer else "rare-ids"
    assert any(in_it(row, blob) and reason in row["reasons"] for row in rows[:10])
    assert any(in_it(row, line) and "repetition" in row["reasons"] for row in rows[:10])


def test_from_a_spike_to_a_dropped_document(cli, tokenizer):
    prose = plain_prose() * 7
    docs = [*prose[:30], encoded(BLOB), *prose[30:60], encoded(LINE), *prose[60:]]
    write_llmc("data/a.bin", np.roll(flat(docs), 1))
    status, out, _ = cli("triage", *LLMC, *tokenizer, "--places", "odd.jsonl")
    assert (status, "garbage: base64" in out, "Click here" in out) == (0, True, True)
    assert "does not show that the data caused" in out
    places = [json.loads(line) for line in Path("odd.jsonl").read_text().splitlines()]
    assert [(p["rule"], p["document"]) for p in places] == [("triage", 30), ("triage", 61)]
    [command] = [line for line in out.splitlines() if line.startswith("next: ")]
    assert cli(*command.split("  #")[0].split()[2:]).status == 0
    with tokshard.open("NEW_FOLDER", eot=EOT) as kept:
        assert [doc.tolist()[1:] for doc in kept.documents] == [doc[:-1] for doc in prose]


def test_it_says_when_nothing_stands_out(cli, answer, tokenizer):
    write_llmc("data/a.bin", flat(plain_prose()))
    assert "nothing stands out" in cli("triage", *LLMC, *tokenizer).out
    write_llmc("data/a.bin", flat(real_text()))  # with tables and indented code
    assert not any(step["stands_out"] for step in answer("triage", *LLMC, *tokenizer)["steps"])


@pytest.mark.parametrize(
    ("reason", "tokens"),
    [
        ("bad-ids", lambda: [*real_text()[0][:50], 60000, EOT]),
        ("long-run", lambda: [0] * 700 + [EOT]),
        ("tiny-documents", lambda: flat([[100 + n, 13, EOT] for n in range(300)]).tolist()),
        ("rare-ids", lambda: [*np.random.default_rng(0).integers(50000, size=700), EOT]),
        ("garbage", lambda: encoded(random.Random(0).randbytes(900).hex())),
    ],
)
def test_each_kind_is_named(answer, tokenizer, reason, tokens):
    docs, [place] = planted(tokens())
    write_llmc("data/a.bin", flat(docs))
    first = answer("triage", *LLMC, *tokenizer)["rows"][0]
    assert (in_it(first, place), first["reasons"][0]) == (True, reason)


def test_what_is_usual_in_the_set_is_not_odd(answer, tokenizer):
    tiny = [[100 + n, 13, EOT] * 300 for n in range(40)]
    docs = [*plain_prose() * 3, *map(encoded, ASIAN * 3), *tiny]
    random.Random(0).shuffle(docs)
    write_llmc("data/a.bin", flat(docs))
    assert [row for row in answer("triage", *LLMC, *tokenizer)["rows"] if row["reasons"]] == []


def test_one_document_that_fills_a_step(answer):
    book, step_tokens = [token for doc in real_text()[-60:] for token in doc[:-1]], 16 * T
    short = [[*doc[:-1][:150], EOT] for doc in real_text()] * 5
    write_llmc("data/a.bin", flat([*short[:300], [*book[: 3 * step_tokens], EOT], *short[300:]]))
    steps = "--global-batch", 16, "--step", "1:20"
    report = answer("triage", *LLMC, *steps, "--vocab", 50257, "--places", "odd.jsonl")
    first = start_of(short, 300) // step_tokens + 1
    filled = [step for step in report["steps"] if "one-document" in step["reasons"]]
    assert {first + 1, first + 2} <= {step["step"] for step in filled} <= {*range(first, first + 4)}
    assert all(step["stands_out"] for step in filled)
    places = map(json.loads, Path("odd.jsonl").read_text().splitlines())
    assert [each["document"] for each in places if "one-document" in each["reasons"]] == [300]


def test_one_source_that_fills_a_step(answer):
    tokens, step_tokens = flat(real_text()), 16 * 64
    write_llmc("data/a/train_0.bin", tokens[: 50 * step_tokens + 1])
    write_llmc("data/a/train_1.bin", tokens[-2 * step_tokens - 1 :])  # of the same source
    write_llmc("data/b/train_0.bin", tokens[90_000:][: 2 * step_tokens + 1])
    shape = "--ranks 1 --micro-batch 16 --seq-len 64 --global-batch 16 --step 1:55"
    steps = answer("triage", "data", "--loader", "llmc-python", *shape.split())["steps"]
    assert [step["step"] for step in steps if "one-source" in step["reasons"]] == [53, 54]


def test_names_and_text_stay_text(cli, tokenizer):
    docs, _ = planted(encoded("\x1b[2J\x07 ring the bell and clear the screen\n" * 80))
    write_llmc("data/a\x1b[31m.bin", flat(docs))
    out = cli("triage", *LLMC, *tokenizer, "--places", "odd.jsonl").out
    assert ("\x1b" in out, "\x07" in out, "ring the bell" in out) == (False, False, True)
