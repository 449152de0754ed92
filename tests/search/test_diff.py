import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests import container_writers as containers
from tests import format_writers as formats
from tests.writers import EOT, VOCAB, cut, documents, flat, write_llmc, write_megatron, write_raw

TEXTS = documents(60, after=())


def closed(texts):
    return [[*text, EOT] for text in texts]


def as_stream(put, dtype, opens):
    def write(folder, texts, rng):
        tokens = np.roll(flat(closed(texts)), opens)
        for number, part in enumerate(
            np.split(tokens, sorted(rng.sample(range(300, len(tokens) - 300, 300), 3)))
        ):
            put(f"{folder}/t_{number}.{'npy' if put is formats.write_npy else 'bin'}", part, dtype)

    return write


WRITERS = {
    "llmc": as_stream(write_llmc, "uint16", 1),
    "npy": as_stream(formats.write_npy, "uint32", 1),
    "raw": as_stream(write_raw, "uint16", 0),
    "megatron": lambda at, texts, _: write_megatron(f"{at}/a.bin", closed(texts), "int64"),
    "opened": lambda at, texts, _: write_megatron(f"{at}/a.bin", [[EOT, *t] for t in texts]),
    "bare": lambda at, texts, _: write_megatron(f"{at}/a.bin", texts),
    "parquet": lambda at, texts, _: containers.write_parquet(
        f"{at}/a.parquet", containers.token_table(closed(texts))
    ),
    "mds": lambda at, texts, _: containers.write_mds(
        at, containers.parts_of(closed(texts), 3), compression="zstd"
    ),
}


def counts(report):
    return report.only_in_a, report.only_in_b, report.common, report.same_order, report.exit_status


@pytest.mark.parametrize("a", ["llmc", "megatron"])
@pytest.mark.parametrize("b", WRITERS)
def test_the_layout_does_not_matter_and_needs_no_flag(a, b):
    rng = random.Random(a + b)
    WRITERS[a]("a", TEXTS, rng)
    WRITERS[b]("b", TEXTS, rng)
    assert counts(tokshard.diff("a", "b")) == (0, 0, 60, True, 0)


@pytest.mark.parametrize("seed", range(16))
def test_the_counts_are_those_of_multisets(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr("tokshard.records.ledger.BATCH_ENTRIES", rng.choice([16, 1 << 19]))
    sides = [rng.choices(TEXTS, k=rng.randint(40, 70)) for _ in "ab"]
    for folder, texts in zip("ab", sides, strict=True):
        rng.choice([*WRITERS.values()])(folder, texts, rng)
    a, b = (Counter(map(tuple, texts)) for texts in sides)
    report = tokshard.diff("a", "b", vocab=VOCAB, places="p.jsonl")
    assert counts(report) == ((a - b).total(), (b - a).total(), (a & b).total(), False, 1)
    listed = Counter(json.loads(line)["side"] for line in Path("p.jsonl").read_text().splitlines())
    assert listed == {"a": report.only_in_a, "b": report.only_in_b}


def test_another_order(cli):
    WRITERS["llmc"]("a", TEXTS, random.Random(0))
    WRITERS["megatron"]("b", [*TEXTS[1:], TEXTS[0]], None)
    assert cli("diff", "a", "b")[:2] == (1, "the same in another order: 60 documents\n")
    assert cli("diff", "a", "a")[:2] == (0, "the same: 60 documents\n")


@pytest.mark.parametrize("place", [1, 400, 999, 1000, -1])
def test_any_changed_token_shows_and_can_be_dropped(place):
    tokens = np.roll(flat(closed(TEXTS)), 1)
    changed = tokens.copy()
    changed[place] ^= 1
    number = int((tokens[:place] == EOT).sum()) - 1
    for folder, own in (("a", tokens), ("b", changed)):
        for shard, part in enumerate(np.split(own, range(1000, len(own), 1000))):
            write_llmc(f"{folder}/t_{shard}.bin", part)
    assert counts(tokshard.diff("a", "b", places="p.jsonl")) == (1, 1, 59, False, 1)
    tokshard.convert("b", to="megatron", out="out", drop="p.jsonl", vocab=VOCAB)
    WRITERS["megatron"]("rest", TEXTS[:number] + TEXTS[number + 1 :], None)
    assert tokshard.diff("out", "rest").same_order


def test_a_cut_copy_differs_and_says_why():
    for folder in "ab":
        write_llmc(f"{folder}/t.bin", np.roll(flat(closed(TEXTS)), 1))
    cut("b/t.bin", 2)
    report = tokshard.diff("a", "b")
    assert (counts(report), "truncated" in report.notes[0]) == ((1, 1, 59, False, 1), True)
    with pytest.raises(tokshard.TokshardError, match="header promises"):
        tokshard.diff("b", "b")


def test_trouble_is_not_a_verdict(cli):
    write_raw("a.bin", flat(TEXTS))
    for other, advice in (("a.bin", "--eot"), ("nothing", "no such")):
        status, out, err = cli("diff", other, "a.bin")
        assert (status, out, advice in err) == (2, "", True)


def test_a_full_stop_is_no_marker():
    stopped = [[*text, 13] for text in TEXTS]
    for name, docs in (("bare", TEXTS), ("stopped", stopped), ("closed", closed(stopped))):
        write_megatron(f"{name}.bin", docs)
    assert counts(tokshard.diff("bare.bin", "stopped.bin", vocab=VOCAB))[:3] == (60, 60, 0)
    assert tokshard.diff("stopped.bin", "closed.bin", vocab=VOCAB).same_order
