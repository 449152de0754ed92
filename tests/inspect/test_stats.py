import json
from collections import Counter

import numpy as np
import pytest

from tests.writers import (
    EOT,
    TYPE_CODES,
    VOCAB,
    cut,
    flat,
    words,
    write_llmc,
    write_megatron,
    write_raw,
)

SIZES = [*np.random.default_rng(0).integers(2, 300, 200).tolist(), 1, 70_000, 9]
TEXTS = [(words(size, n) % 500 + 1).tolist() for n, size in enumerate(SIZES)]
CLOSED = [[*text, EOT] for text in TEXTS]


@pytest.fixture(params=[4096, 1 << 26], ids=["many ranges", "one range"])
def stats(cli, request, monkeypatch):
    monkeypatch.setattr("tokshard.scanner.shards.RANGE_BYTES", request.param)
    return lambda *arguments: json.loads(cli("stats", *arguments, "--json").out)


def as_llmc():
    tokens = flat([EOT, *text] for text in TEXTS)
    for number, start in enumerate(range(0, len(tokens), 20_000)):
        write_llmc(f"d/train_{number}.bin", tokens[start : start + 20_000])


@pytest.mark.parametrize(
    "write",
    [
        as_llmc,
        lambda: write_raw("d/a.bin", flat(CLOSED)),
        lambda: write_megatron("d/a.bin", CLOSED, "int32"),
    ],
    ids=["documents that cross files", "raw", "megatron"],
)
def test_equal_numpys(stats, cli, write):
    write()
    result, lengths = stats("d", "--vocab", VOCAB, "--top", 600), np.array(SIZES) + 1
    documents = result["documents"]
    assert (documents["count"], documents["min"], documents["max"]) == (203, 2, 70_001)
    assert (documents["count"], documents["mean"]) == (
        result["totals"]["documents"],
        lengths.mean(),
    )
    for percent, length in documents["percentiles"].items():
        assert length == np.percentile(lengths, int(percent), method="inverted_cdf")
    assert documents["histogram"] == np.bincount(np.log2(lengths).astype(int) + 1).tolist()
    counts = Counter(flat(CLOSED).tolist())
    assert {each["id"]: each["count"] for each in result["commonest"]} == counts
    assert result["vocab"] == {
        "size": VOCAB,
        "used": 501,
        "coverage": 501 / VOCAB,
        "tokens_outside": 0,
    }
    assert [short["tokens"] for short in documents["shortest"]] == sorted(lengths)[:5]
    for short in documents["shortest"]:
        shown = cli("show", short["path"], "--doc", short["document"], "--vocab", VOCAB, "--json")
        assert len(json.loads(shown.out)["excerpts"][0]["ids"]) == short["tokens"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
def test_ids_outside_the_vocabulary_are_counted_apart(stats, dtype):
    assert dtype in TYPE_CODES
    limits = np.iinfo(dtype)
    write_megatron("a.bin", [[*range(11, 99), 7, 7, limits.max, limits.min or 100]] * 30, dtype)
    for _ in range(2):  # the second starts from the tables that the first left
        result = stats("a", "--vocab", 100, "--top", 1)
        assert result["commonest"] == [{"id": 7, "count": 60, "text": None}]
        assert (result["vocab"]["used"], result["vocab"]["tokens_outside"]) == (89, 60)


def test_damage_is_shown_and_sets_the_status(cli):
    cut(write_llmc("a.bin", flat(CLOSED)), 100)
    status, out, _ = cli("stats", "a.bin")
    assert (status, "truncated" in out, "pass --eot" in out) == (1, True, True)
