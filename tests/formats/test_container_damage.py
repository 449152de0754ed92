"""Damage to containers that a flipped bit in one small shard does not reach, or not every time."""

import random
import shutil
import struct
from pathlib import Path

import pyarrow as pa
import pytest

import tokshard
from tests import container_writers as writers
from tests.conftest import only, rules_of
from tests.container_sets import CONTAINERS
from tests.readers import snapshot
from tests.writers import EOT, VOCAB, append, as_bytes, cut, documents, patch, write

DOCS, BAD = documents(6), [7, 8, 60000, EOT]


def scan(path="data"):
    return tokshard.scan(path, vocab=VOCAB, jobs=1)


def repair(path="data", **choices):
    where = {} if "out" in choices else {"in_place": True}
    choices = {"allow_loss": True, "max_loss": 1} | where | choices
    return tokshard.repair(path, vocab=VOCAB, jobs=1, **choices)


def assert_stays_as_it_is():
    before = snapshot()
    assert not repair().ok
    assert snapshot() == before


def swap(path, old, new):
    content = Path(path).read_bytes()
    assert old in content
    write(path, content.replace(old, new, 1))


def test_a_parquet_schema_that_its_statistics_contradict():
    """Asked for that column's metadata, pyarrow aborts the process."""
    [path] = CONTAINERS["parquet"].make("data", [DOCS])
    swap(path, b"\x25\x02\x18\x07element", b"\x25\x00\x18\x07element")  # optional, to required
    only(scan(), "bad-index")


def test_a_parquet_page_with_a_value_too_few():
    path = writers.write_parquet(
        "data/a.parquet", writers.token_table([DOCS[0]]), data_page_version="1.0"
    )
    count = len(DOCS[0])  # which Thrift doubles, and the encoding of the values follows
    swap(path, b"\x15%c\x15\x10" % (2 * count), b"\x15%c\x15\x10" % (2 * count - 2))
    assert writers.read_parquet(path)["input_ids"].to_pylist() == [DOCS[0][:-1]]
    assert "as many values as the footer says" in only(scan(), "bad-index").message


def test_an_arrow_batch_that_passes_for_a_dictionary():
    [path] = CONTAINERS["arrow-saved"].make("data", [DOCS])
    swap(path, b"\x00\x03\x04\x00", b"\x00\x02\x04\x00")
    only(scan(), "bad-index")


def test_a_compressed_arrow_buffer_with_a_wrong_size_is_damaged_and_not_too_large():
    path = writers.write_arrow("data/a.arrow", writers.token_table(DOCS), 3, compression="lz4")
    size = 4 * sum(map(len, DOCS[:3]))
    swap(path, struct.pack("<qB", size, 4), struct.pack("<qB", size + 2**40, 4))
    assert only(scan(), "bad-index").count == 3
    assert repair().ok
    assert writers.read_arrow(path)["input_ids"].to_pylist() == DOCS[3:]


def test_no_row_gets_the_values_of_an_older_dictionary():
    tables = [
        writers.token_table([doc], source=pa.array([f"site {n}"]).dictionary_encode())
        for n, doc in enumerate(DOCS[:3])
    ]
    content = Path(
        path := writers.write_arrow("data/a.arrow", pa.concat_tables(tables))
    ).read_bytes()
    patch(path, content.rindex(b"\xff" * 4, 0, content.index(b"site 1")), bytes(8))
    assert only(scan(), "bad-index").fix == "none"
    assert_stays_as_it_is()


def test_a_repair_that_meets_damage_in_an_unread_column_says_so():
    table = writers.token_table([*DOCS, BAD], text=["some words"] * 7)
    path = writers.write_parquet("data/a.parquet", table, write_page_checksum=True)
    swap(path, b"some words", b"some wards")
    before = snapshot(hidden=True)
    with pytest.raises(tokshard.TokshardError, match="a column that the scan does not read"):
        repair()
    assert snapshot(hidden=True) == before


@pytest.mark.parametrize(("name", "column"), [("arrow-saved", b"input_ids"), ("mds", b"ndarray")])
def test_a_listed_shard_that_has_no_ids_any_more(name, column):
    path, _ = CONTAINERS[name].make("data", [DOCS[:3], DOCS[3:]])
    swap(path, column, column.upper())
    assert only(scan(), "bad-index").path == path
    assert_stays_as_it_is()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("litdata", b"tensor:16", b"tensor:14"), ("mds-columns", b'"str"', b'"pkl"')],
)
def test_a_repair_does_not_guess_whether_the_index_has_the_right_type(name, old, new):
    CONTAINERS[name].make("data", [DOCS])
    swap("data/index.json", old, new)
    assert ("bad-index", "error") in rules_of(scan())
    assert_stays_as_it_is()


def test_a_count_that_is_no_number():
    CONTAINERS["litdata"].make("data", [DOCS])
    swap("data/index.json", b'"dim": %d' % sum(map(len, DOCS)), b'"dim": NaN')
    only(scan(), "bad-index")
    patch("data/chunk-0-0.bin", 8, bytes(4))
    only(scan(), "bad-index")


def test_a_name_that_has_become_its_neighbours_has_no_lossless_fix():
    CONTAINERS["litdata"].make("data", [DOCS[:3], DOCS[3:]])
    swap("data/index.json", b"chunk-0-0", b"chunk-0-1")
    before = snapshot()
    repair(allow_loss=False, max_loss=None)
    assert snapshot() == before


def test_a_shard_whose_own_columns_are_damaged_fails_its_hash():
    [path] = CONTAINERS["mds-hashed"].make("data", [DOCS])
    swap(path, b'"tokens"', b'"ids"   ')
    only(scan(), "bad-checksum")
    assert_stays_as_it_is()


def test_a_new_hash_comes_with_a_doubt():
    [path] = CONTAINERS["mds-hashed"].make("data", [DOCS])
    swap(path, as_bytes(DOCS[2][:1], "int32"), as_bytes([11], "int32"))
    append(path, b"junk")
    [shard] = repair().shards
    assert any("any document may be changed" in note for note in shard.notes)


def test_a_rebuilt_entry_does_not_take_damage_from_the_shard():
    [path] = CONTAINERS["mds"].make("data", [[*DOCS, BAD]])
    swap(path, b'"size_limit"', b'"size_limiT"')
    assert repair().ok
    assert CONTAINERS["mds"].load("data") == CONTAINERS["mds"].rows(DOCS)


def test_a_damaged_merged_index_is_not_rebuilt_from_one_group():
    CONTAINERS["mds-merged"].make("data", [DOCS[:3], DOCS[3:]])
    write("data/index.json", bytes(100))
    assert "merge_index" in only(scan("data/a"), "bad-index").advice
    assert_stays_as_it_is()


def test_the_index_of_something_else_above_a_set():
    CONTAINERS["mds"].make("data/a", [DOCS])
    write("data/index.json", b'{"pages": 3}')
    assert rules_of(scan()) == []


def test_a_stale_shard_is_reported_once_although_two_indexes_list_it():
    path, _ = CONTAINERS["mds-merged"].make("data", [DOCS[:3], DOCS[3:]])
    shutil.copy(*CONTAINERS["mds"].make("other", [DOCS[:2]]), path)
    only(scan(), "bad-index")


def test_a_cut_part_with_garbage_does_not_pass_for_narrow_ids_and_extra_data():
    [path] = CONTAINERS["olmo-masked"].make("data", [documents(40)])
    cut(patch(path, 512, random.Random(0).randbytes(512)), 2000)
    assert ("truncated", "error") in rules_of(scan())


def test_a_copy_of_one_group_is_not_held_to_the_merged_index():
    CONTAINERS["mds-merged"].make("data", [[*DOCS[:3], BAD], DOCS[3:]])
    assert repair("data/a", out="out").ok
    assert CONTAINERS["mds"].load("out") == CONTAINERS["mds"].rows(DOCS[:3])
