"""Tables of several chunks and ranges, through kernels whose buffers end at a guard page."""

from unittest import mock

import numpy as np
import pytest

import tokshard
from tests.conftest import only
from tests.format_writers import (
    write_automodel,
    write_datatrove,
    write_fairseq,
    write_olmo,
    write_tntidx,
)
from tests.guard_pages import guarded_buffers
from tests.writers import EOT, VOCAB, as_bytes, patch, words
from tokshard.formats import automodel
from tokshard.formats.common import index_kernels
from tokshard.kernels.abi import CHUNK_ENTRIES

COUNT = 5 * CHUNK_ENTRIES + 3
DOCS = [[token] * (1 + token % 5) + [EOT] for token in words(COUNT).tolist()]
EDGES = [0, CHUNK_ENTRIES // 2, 2 * CHUNK_ENTRIES - 1, 2 * CHUNK_ENTRIES, 20_000, COUNT - 2]


@pytest.fixture(autouse=True)
def _guarded(monkeypatch):
    monkeypatch.setattr(index_kernels, "RANGE_ENTRIES", 20_000)
    monkeypatch.setattr(index_kernels, "thread_buffer", guarded_buffers("end"))


def scan():
    return tokshard.scan(".", vocab=VOCAB, eot=EOT, jobs=1)


@pytest.mark.parametrize(
    ("write_set", "name"),
    [
        (write_datatrove, "a.ds"),
        (write_olmo, "a.npy"),
        (write_fairseq, "a.bin"),
        (write_tntidx, "a.bin"),
    ],
)
def test_every_document_is_where_its_table_says(write_set, name):
    write_set(name, [doc[:-1] if n in EDGES[1:] else doc for n, doc in enumerate(DOCS)])
    assert [example.document for example in only(scan(), "eot-missing").examples] == EDGES[1:]


@pytest.mark.parametrize("table", [0, 2], ids=["dim_offsets", "sizes"])
def test_every_entry_of_a_legacy_index_counts(table):
    healthy = write_tntidx("a.bin", DOCS).with_suffix(".idx").read_bytes()
    for entry in EDGES[table == 0 :]:  # the first dim_offset tells the variant
        patch("a.idx", 48 + 8 * (table * (COUNT + 1) + entry), as_bytes([-7], "int64"))
        assert only(scan(), "bad-lengths").count == 1 + (table == 0)
        patch("a.idx", 0, healthy)


def test_every_byte_of_a_mask_counts():
    write_datatrove("a.ds", DOCS, masks=[np.ones(len(doc)) for doc in DOCS])
    for offset in (sum(map(len, DOCS)) - 1, 160_000, 159_999, 16 * CHUNK_ENTRIES, 0):
        patch("a.ds.loss", offset, b"\x80")
        assert only(scan(), "bad-sidecar").examples[0].byte_offset == offset


@pytest.mark.parametrize(("dtype", "in_bytes"), [("uint16", True), ("uint32", False)])
def test_a_list_of_markers(monkeypatch, dtype, in_bytes):
    monkeypatch.setattr(automodel, "_WINDOW_BYTES", 4092)
    write_automodel("a.bin", [doc[::-1] for doc in DOCS], dtype, in_bytes)
    with mock.patch.object(automodel, "_first_misfit", wraps=automodel._first_misfit) as in_python:
        assert [each.rule for each in scan().findings] == ["bos-in-bytes"] * in_bytes
    assert {call.args[1] for call in in_python.call_args_list} == {COUNT - 1}
    entries = np.fromfile("a.bos.idx", "<i4")
    for entry in EDGES:
        patch("a.bos.idx", 4 * entry, as_bytes([entries[entry] + 1 + in_bytes], "int32"))
        assert only(scan(), "bad-sidecar").examples[0].byte_offset == 4 * entry
        entries.tofile("a.bos.idx")
