"""Offsets past 2 and 4 GiB, in sparse files. Their holes are stated to be padding."""

import os

import numpy as np
import pytest

import tokshard
from tests.conftest import only, place
from tests.writers import VOCAB, as_bytes, index_bytes, llmc_header, patch, words, write

GIB = 2**30


def sparse(path, size, start=b""):
    os.truncate(write(path, start), size)
    return path


@pytest.mark.slow
def test_tokens_past_2_and_4_gib():
    count, offsets = GIB + 5000, [GIB // 2 - 1, GIB // 2, GIB - 256, GIB, GIB + 4999]
    sparse("a.bin", 1024 + 4 * count, llmc_header(20240801, 7, count) + as_bytes([7], "uint32"))
    for offset in offsets:
        patch("a.bin", 1024 + 4 * offset, as_bytes([2**31 + 1], "uint32"))
    patch("a.bin", 1024 + 4 * (GIB - 9), as_bytes([7], "uint32"))
    finding = only(tokshard.scan("a.bin", vocab=VOCAB, pad=0, eot=7), "out-of-vocab")
    assert [*map(place, finding.examples)] == [
        (offset, 1024 + 4 * offset, int(offset >= GIB), 2**31 + 1) for offset in offsets
    ]
    with tokshard.open("a.bin") as shard:
        assert shard.tokens[GIB] == 2**31 + 1


@pytest.mark.slow
def test_more_than_2_to_the_32_tokens():
    patch(sparse("a.bin", 4 * GIB + 100), 4 * GIB + 7, b"\x09")
    report = tokshard.scan("a.bin", dtype="uint8", vocab=9)
    fills, bad = (
        next(f for f in report.findings if f.rule == r) for r in ("zero-fill", "out-of-vocab")
    )
    assert (fills.examples[0].length, bad.examples[0].token_offset) == (4 * GIB + 7, 4 * GIB + 7)


LENGTHS = np.full(10, GIB // 4)
POINTERS = GIB // 2 * np.arange(10)


@pytest.mark.slow
def test_documents_past_4_gib():
    sparse("a.bin", 5 * GIB), write("a.idx", index_bytes(LENGTHS))
    patch("a.bin", 4 * GIB + 6, as_bytes([60000], "uint16"))
    finding = only(tokshard.scan("a", vocab=VOCAB, allow_id=0, eot="none"), "out-of-vocab")
    assert place(finding.examples[0]) == (2 * GIB + 3, 4 * GIB + 6, 8, 60000)
    with tokshard.open("a") as shard:
        assert shard.documents[8][3] == 60000


@pytest.mark.parametrize(("wrapped_as", "first"), [("int32", 4), ("uint32", 8)])
def test_pointers_wrapped_at_32_bits(wrapped_as, first):
    sparse("a.bin", 5 * GIB, as_bytes(words(999), "uint16"))
    write("a.idx", index_bytes(LENGTHS, pointers=POINTERS.astype(wrapped_as)))
    finding = only(tokshard.scan("a", quick=True), "bad-pointers")
    assert (finding.count, finding.examples[0].sequence) == (10 - first, first)
    assert "wrapped" in finding.message


def test_a_count_that_overflows_the_header():
    sparse("a.bin", 1024 + 4 * GIB, llmc_header(20240520, 1, 2**31))
    assert "overflows" in only(tokshard.scan("a.bin", quick=True), "trailing-data").message
