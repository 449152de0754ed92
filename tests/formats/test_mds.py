"""MDS shards. test_chunk_lists.py has what they share with litdata's chunks."""

import gc
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only
from tests.container_cases import (
    DOCS,
    STATED,
    declined,
    healthy_rows,
    mds_rows,
    refusal,
    repaired,
    scan,
    spoilt,
    without,
)
from tests.container_writers import (
    COMPRESSORS,
    merge_mds,
    parts_of,
    read_index,
    read_mds,
    write_mds,
)
from tests.writers import EOT, as_bytes, cut, documents, flat, patch, words, write_llmc
from tokshard.storage.streams import DecodedFile

ROWS = [doc[-20:] for doc in DOCS[:30]]
ENCODINGS = {
    "ndarray:int32": list,
    "ndarray:uint16": list,
    "ndarray:int64": lambda row: [row],  # a batch of one, as a tokenizer returns it
    "ndarray:uint32:20": list,
    "ndarray:int32:1,20": lambda row: [row],
    "ndarray": lambda row: np.array(row, np.uint32),
    "bytes": lambda row: as_bytes(row, "int64"),
}
OTHERS = {"id": "int", "object": "pkl", "source": "str", "url": "str"}


def sample(number, **columns):
    return {"id": number, "object": b"no pickle", "source": "x" * number, "url": "", **columns}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("others", [{}, OTHERS], ids=["alone", "among others"])
def test_each_encoding(encoding, others):
    def make(folder, rows, *dropped):
        samples = [sample(n, tokens=ENCODINGS[encoding](row)) for n, row in enumerate(rows)]
        write_mds(folder, [without(samples, *dropped)], others | {"tokens": encoding})
        return Path(folder, "shard.00000.mds").read_bytes(), read_index(folder)

    make("data", ROWS)
    assert healthy_rows() == ROWS
    make("data", spoilt(ROWS, 0, 17))
    result = repaired(lambda at: (Path(at, "shard.00000.mds").read_bytes(), read_index(at)))
    assert result == make("expected", ROWS, 0, 17)


@pytest.mark.parametrize("lengths", [(1, 254, 255, 256, 257), (9, 65_535), (9, 65_536, 255)])
def test_rows_around_the_lengths_where_a_shape_widens(lengths):
    rows = [[*words(length - 1, length).tolist(), EOT] for length in lengths]
    with tokshard.open(*write_mds("data", [rows])) as shard:
        assert [row.tolist() for row in shard.documents] == rows
    assert (scan().ok, scan().totals.tokens) == (True, sum(lengths))


def test_llm_foundrys_packed_rows_are_healthy():
    rows = flat(documents(400))[: 48 * 256].reshape(48, 256).tolist()
    write_mds("data", parts_of(rows, 3))
    assert healthy_rows() == rows


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_each_compression(compression):
    write_mds("data", [spoilt(ROWS, 3)], compression=compression, hashes=["md5", "xxh32"])
    assert repaired(mds_rows) == without(ROWS, 3)
    assert [*read_index("out")["shards"][0]["zip_data"]["hashes"]] == ["md5", "xxh32"]


@pytest.mark.parametrize("compression", ["br", "snappy"])
def test_two_compressions_need_pyarrow(compression, monkeypatch):
    write_mds("data", [ROWS], compression=compression)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install '.[arrow]'" in refusal()


@pytest.mark.parametrize("dtype", ["int32", "uint16"])
def test_bytes_of_another_type(dtype):
    rows = [doc[-20:] for doc in documents(300)]
    write_mds("data", [[as_bytes(row, dtype) for row in rows]], {"tokens": "bytes"})
    assert "--dtype" in only(scan(), "wrong-width").advice
    assert healthy_rows(dtype=dtype) == rows


@pytest.mark.parametrize("rows", [DOCS, DOCS[::2]], ids=["some", "all"])
def test_rows_of_bytes_that_do_not_divide_into_int64_are_not_dropped(rows):
    write_mds("data", [[as_bytes(row, "int32") for row in rows]], {"tokens": "bytes"})
    assert "--dtype int32" in only(scan(), "wrong-width").advice
    declined()
    assert healthy_rows(dtype="int32") == rows


@pytest.mark.parametrize("hash", ["sha1", "xxh64"])
def test_a_changed_id_fails_the_hash(hash):
    path = write_mds("data", parts_of(DOCS, 3), hashes=[hash])[1]
    patch(path, os.path.getsize(path) - 8, as_bytes([DOCS[59][-2] ^ 1], "int32"))
    finding = only(scan(), "bad-checksum")
    assert (finding.path, hash in finding.message) == (path, True)
    declined()


def test_a_repair_does_not_give_a_new_hash_to_a_changed_shard():
    [path] = write_mds("data", [ROWS], hashes=["xxh64"])
    patch(path, os.path.getsize(path) - 8, as_bytes([60_000], "int32"))
    assert "bad-checksum" in [each.rule for each in scan().findings]
    declined()


def test_a_sample_whose_length_is_damaged():
    [path] = write_mds("data", [ROWS])
    patch(path, Path(path).read_bytes().index(as_bytes(ROWS[7], "int32")) - 6, b"\7")
    assert only(scan(), "bad-index").examples[0].document == 7
    assert repaired(mds_rows) == without(ROWS, 7)


def test_a_column_of_another_name():
    samples = [sample(n, prompt=row) for n, row in enumerate(ROWS)]
    write_mds("data", [samples], OTHERS | {"prompt": "ndarray:int32"})
    assert "prompt may hold token ids" in refusal()
    assert healthy_rows(column="prompt") == ROWS


def test_raw_text_is_skipped():
    write_mds("data/text", [[{"text": "some words", "id": 7}]], {"text": "str", "id": "int"})
    assert "no column of token ids" in refusal()
    write_llmc("data/train.bin", flat(DOCS))
    assert (scan(strict=True).ok, scan().findings) == (True, ())


def test_pickled_ids_are_refused_by_name():
    write_mds("data", [[{"input_ids": b"\x80\x04."}]], {"input_ids": "pkl"})
    assert "column input_ids is in pkl, which tokshard does not read" in refusal()


def test_a_conversion_leaves_labels_behind():
    samples = [{"input_ids": row, "labels": [-100] * 5 + row[5:]} for row in ROWS]
    write_mds("data", [samples], dict.fromkeys(samples[0], "ndarray:int32"))
    assert tokshard.convert("data", to="parquet", out="out", **STATED).left_behind == ("labels",)


def write_groups(docs):
    for name, part in zip("ab", parts_of(docs, 2), strict=True):
        write_mds(f"data/{name}", parts_of(part, 3), hashes=["xxh64"])
    merge_mds("data", "ab")


def test_merged_groups_are_counted_once():
    write_groups(DOCS)
    assert (healthy_rows(), healthy_rows("data/b")) == (DOCS, DOCS[45:])


def test_a_repair_keeps_both_indexes_true():
    write_groups(spoilt(DOCS, 50)), cut("data/a/shard.00002.mds", 9)
    rows = repaired(lambda at: [mds_rows(f"{at}/{group}") for group in (".", "a", "b")])
    assert rows == [without(DOCS, 44, 50), DOCS[:44], without(DOCS, 50)[45:]]


def test_a_repair_of_one_group_keeps_the_merged_index_true():
    write_groups(spoilt(DOCS, 50))
    assert tokshard.repair("data/b", in_place=True, allow_loss=True, **STATED).ok
    assert mds_rows("data") == without(DOCS, 50)
    tokshard.undo("data")
    assert mds_rows("data") == spoilt(DOCS, 50)


def test_groups_need_no_index_of_their_own():
    write_groups(spoilt(DOCS, 50)), os.remove("data/b/index.json")
    assert repaired(mds_rows) == without(DOCS, 50)


def test_a_group_is_missing():
    write_groups(DOCS), shutil.rmtree("data/a")
    assert only(scan(), "missing-data").count == 3
    assert repaired(mds_rows) == DOCS[45:]


def test_a_group_was_not_merged():
    write_groups(DOCS), merge_mds("data", "a")
    assert {(each.rule, os.path.dirname(each.path)) for each in scan().findings} == {
        ("bad-index", "data/b")
    }
    assert repaired(mds_rows, fix="bad-index") == DOCS


def test_a_group_was_merged_twice():
    write_groups(DOCS)
    original = read_mds("data")
    merge_mds("data", "abb")
    assert only(scan(), "bad-index").count == 3
    assert repaired(read_mds, is_lossy=False) == original


def test_an_unpacked_shard_is_freed_without_the_garbage_collector():
    write_mds("data", parts_of(DOCS, 3), compression="gz")
    gc.collect(), gc.disable()
    try:
        assert scan().exit_status == 0
        assert [each for each in gc.get_objects() if issubclass(type(each), DecodedFile)] == []
    finally:
        gc.enable()
