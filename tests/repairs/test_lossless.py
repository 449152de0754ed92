"""A fix is lossless only where the evidence allows one original."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only
from tests.format_writers import write_automodel, write_datatrove
from tests.readers import read_llmc, read_megatron, snapshot
from tests.writers import (
    EOT,
    VOCAB,
    append,
    as_bytes,
    documents,
    flat,
    patch,
    start_of,
    write_llmc,
    write_megatron,
    write_raw,
)

pytestmark = pytest.mark.usefixtures("_any_chunks")

N = 150
DOCS, BARE = documents(N), documents(N, after=[])
OPENED = documents(900, before=[EOT], after=[])
LENGTHS, POINTERS, ENTRIES = 34, 34 + 4 * N, 34 + 12 * N
either = pytest.mark.parametrize("docs", [DOCS, BARE], ids=["delimited", "bare"])


def flip(byte_offset, bit):
    patch("a.idx", byte_offset, bytes([Path("a.idx").read_bytes()[byte_offset] ^ bit]))


def repair(**options):
    return tokshard.repair(".", vocab=VOCAB, in_place=True, **options)


@either
def test_a_sector_of_zeros_across_the_pointers_and_the_documents(docs):
    write_megatron("a.bin", docs)
    original = snapshot()
    patch("a.idx", 1536, bytes(512))
    assert (repair().ok, snapshot()) == (True, original)


def test_the_same_among_sentences_that_no_delimiter_groups():
    write_megatron("a.bin", BARE, document_indices=range(0, N + 1, 2))
    patch("a.idx", 1536, bytes(512))
    assert "--allow-loss" in repair().shards[0].declined[0].reason
    assert "any document may be" in repair(allow_loss=True).shards[0].notes[0]


@pytest.mark.parametrize(
    ("store", "index", "byte_offset"),
    [(write_megatron, "a.idx", ENTRIES), (write_datatrove, "a.ds.index", 0)],
)
def test_zeros_that_still_rise(store, index, byte_offset):
    store("a.bin" if index == "a.idx" else "a.ds", DOCS)
    original = snapshot()
    patch(index, byte_offset, bytes(512))
    only(tokshard.scan(".", eot=EOT), "bad-document-index")
    assert (repair(eot=EOT).ok, snapshot()) == (True, original)


def test_empty_texts_and_spelt_delimiters_are_no_such_zeros():
    docs = [[], [], *DOCS[:9], [5, EOT, 6, EOT], [7, EOT, 8, EOT], *DOCS[9:]]
    write_megatron("a.bin", docs)
    assert {each.rule for each in tokshard.scan(".", eot=EOT).findings} == {
        "eot-inside",
        "empty-document",
    }


@either
@pytest.mark.parametrize("pointer", [1, 38, 39, 40, 41, 88, N - 1])
@pytest.mark.parametrize("bit", [2, 64])
def test_a_flipped_length_and_a_flipped_pointer(docs, pointer, bit):
    write_megatron("a.bin", docs)
    original = snapshot()
    flip(LENGTHS + 4 * 39, 64), flip(POINTERS + 8 * pointer, bit)
    damaged, report = snapshot(), repair()
    assert snapshot() == (original if report.ok else damaged)
    assert report.ok or (docs is BARE and 38 <= pointer <= 41)


@pytest.mark.parametrize(
    "damage", [lambda: flip(POINTERS + 8 * 88, 64), lambda: os.truncate("a.idx", POINTERS + 40)]
)
def test_the_delimiter_before_a_chats_line_break_moves_no_boundary(damage):
    write_megatron("a.bin", [[*doc, 198] for doc in DOCS])
    original = snapshot()
    damage()
    assert (repair().ok, snapshot()) == (True, original)


def test_pointers_that_nothing_confirms():
    write_megatron("a.bin", BARE)
    patch("a.idx", LENGTHS + 4 * 20, bytes(40))
    assert not repair().ok
    [shard] = repair(allow_loss=True).shards
    assert (read_megatron("a.bin"), "sequences 20 to 29 may" in shard.notes[0]) == (BARE, True)


def test_two_lengths_whose_errors_cancel():
    lengths = np.array([len(doc) for doc in BARE])
    write_megatron("a.bin", BARE)
    patch("a.idx", LENGTHS + 4 * 9, struct.pack("<i", lengths[9] + 4))
    patch("a.idx", LENGTHS + 4 * 70, struct.pack("<i", lengths[70] - 4))
    assert "are both plausible" in repair(allow_loss=True).shards[0].declined[0].reason


@either
@pytest.mark.parametrize(("empty", "excess"), [(0, 1), (0, 2), (1, 0), (2, 0)])
def test_a_cut_index_keeps_the_empty_sequences_that_it_had_and_gains_none(docs, empty, excess):
    write_megatron("a.bin", docs + [[]] * empty)
    original = snapshot()
    patch("a.idx", 18, struct.pack("<Q", N + empty + excess))
    os.truncate("a.idx", POINTERS + 8 * 100)
    assert (repair().ok, snapshot()) == (True, original)


def test_full_stops_are_no_delimiter_just_for_being_as_many():
    docs = [[*doc, 13] for doc in BARE]
    docs[3][-2:] = 13, 77
    write_megatron("a.bin", docs)
    os.truncate("a.idx", 60)
    assert not repair().ok


@pytest.mark.parametrize("ending", [13, EOT])
def test_an_id_that_ends_every_sentence_does_not_make_each_a_document(ending):
    write_megatron("a.bin", [[*doc, ending] for doc in BARE], document_indices=range(0, N + 1, 2))
    flip(ENTRIES + 8 * 9 + 5, 1)
    assert not repair().ok


class TestAWipedHeader:
    SIZE = 6000

    def write_series(self):
        parts = np.split(flat(OPENED)[: 3 * self.SIZE], 3)
        return [write_llmc(f"t_{n}.bin", part) for n, part in enumerate(parts)]

    @pytest.mark.parametrize("zeros", [512, 1024])
    def test_alone_is_lossless(self, zeros):
        paths, original = self.write_series(), snapshot()
        patch(paths[1], 0, bytes(zeros))
        assert (repair().ok, snapshot()) == (True, original)

    @pytest.mark.parametrize("zeros", [1536, 4096, 8192])
    def test_with_tokens_is_lossy_and_leaves_no_zeros(self, zeros):
        paths = self.write_series()
        patch(paths[1], 0, bytes(zeros))
        assert "--allow-loss" in repair().shards[0].declined[0].reason
        assert repair(allow_loss=True).ok
        lost = range(self.SIZE, self.SIZE + (zeros - 1024) // 2)
        starts = [start_of(OPENED, n) for n in range(len(OPENED))]
        before, after = (
            max(s for s in starts if s < lost[0]),
            min(s for s in starts if s > lost[-1]),
        )
        expected = np.delete(flat(OPENED)[: 3 * self.SIZE], range(before, after))
        assert flat(map(read_llmc, paths)).tolist() == expected.tolist()

    def test_named_alone_it_does_not_become_a_headerless_file(self):
        patch(self.write_series()[1], 0, bytes(4096))
        [shard] = tokshard.repair("t_1.bin", vocab=VOCAB, allow_loss=True).shards
        assert (shard.changes, "whole series" in shard.declined[0].reason) == ((), True)

    def test_garbage_may_go_on_into_the_tokens(self):
        patch(self.write_series()[1], 0, bytes(range(1, 101)) * 11)
        assert not repair().ok

    def test_nemos_comes_back_as_nemos(self):
        write_automodel("t_0.bin", OPENED[:99]), write_automodel("t_1.bin", OPENED[98::-1])
        original = snapshot()
        patch("t_1.bin", 0, bytes(512))
        assert (repair().ok, snapshot()) == (True, original)

    @pytest.mark.parametrize("count", [SIZE - 1024, SIZE + 2**20])
    def test_a_damaged_count_costs_no_token(self, count):
        paths, original = self.write_series(), snapshot()
        patch(paths[1], 8, struct.pack("<i", count))
        assert (repair().ok, snapshot()) == (True, original)

    @pytest.mark.parametrize(
        "rest", [[0] * SIZE, flat(OPENED)[:SIZE]], ids=["zeros", "stale tokens"]
    )
    def test_a_last_shard_that_is_filled_up_has_no_damaged_count(self, rest):
        self.write_series()
        append(write_llmc("t_2.bin", flat(OPENED)[:4000]), as_bytes(rest[4000:], "uint16"))
        assert not repair().ok
        assert repair(allow_loss=True).shards[0].tokens_dropped == self.SIZE - 4000

    def test_of_the_validation_shard(self):
        parts = np.split(flat(OPENED)[: 2 * self.SIZE], 2)
        (
            patch(write_llmc("t_val_0.bin", parts[0]), 0, bytes(4096)),
            write_llmc("t_train_1.bin", parts[1]),
        )
        assert "--format llmc" in repair(allow_loss=True).shards[0].declined[0].reason
        assert repair(allow_loss=True, format="llmc").ok
        assert 0 not in read_llmc("t_val_0.bin")


def test_legal_ids_at_the_edge_of_a_burst_go_too():
    garbage = [60_001, 7, 61_000, 62_000, 9, 63_000, 11, 12, 13]
    write_megatron("a.bin", BARE)
    patch("a.bin", 2 * (start_of(BARE, 50) - 7), as_bytes(garbage, "uint16"))
    assert repair(allow_loss=True).ok
    assert all(doc in BARE for doc in read_megatron("a.bin"))


def test_a_burst_does_not_reach_past_a_delimiter():
    write_raw("a.bin", flat(DOCS))
    patch("a.bin", 2 * start_of(DOCS, 50) + 4, as_bytes([60_001, 61_000, 62_000, 63_000], "uint16"))
    assert repair(allow_loss=True).shards[0].documents_dropped == 1
