"""What litdata and MDS share: files of items, perhaps compressed, and an index.json of them."""

import os
import shutil
from pathlib import Path

import pytest

from tests.conftest import only, rules_of
from tests.container_cases import DOCS, containers, declined, healthy_rows, repaired, scan, spoilt
from tests.container_writers import read_index, write_index, zstd
from tests.writers import append, cut, documents, patch, write

plain, packed = containers("litdata", "mds"), containers("litdata-zstd", "mds-zstd")
either = containers("litdata", "mds-zstd")


def entries(folder="data"):
    index = read_index(folder)
    return index.get("chunks") or index["shards"]


def relist(*numbers):
    index, old = read_index("data"), entries()
    write_index(
        "data", index | {"chunks" if "chunks" in index else "shards": [old[n] for n in numbers]}
    )


def unpack(path):
    """As the loader does."""
    return write(path.replace(".zstd", ""), zstd.decompress(Path(path).read_bytes()))


@plain
@pytest.mark.parametrize(("byte_count", "lost"), [(1, 1), (200, 1), (300, 2)])
def test_a_cut_keeps_the_whole_items(container, byte_count, lost):
    cut(path := container.make()[1], byte_count)
    for report in scan(), scan(quick=True):
        finding = only(report, "truncated")
        assert (finding.path, f"{30 - lost} of its 30" in finding.message) == (path, True)
    assert repaired(container.read) == DOCS[: 60 - lost] + DOCS[60:]


@plain
@pytest.mark.parametrize("size", [2, 50, 130])
def test_a_cut_that_leaves_no_item(container, size):
    os.truncate(container.make()[1], size)
    assert only(scan(), "truncated").fix == "none"
    declined()


@plain
def test_trailing_data(container):
    append(container.make()[1], bytes(40))
    only(scan(), "trailing-data")
    assert repaired(container.read) == DOCS


@packed
def test_a_damaged_stream(container):
    patch(path := container.make()[1], 0, b"\0")
    assert only(scan(), "bad-checksum").path == path
    declined()


@either
@pytest.mark.parametrize("number", [1, 2])
def test_a_missing_file(container, number):
    os.remove(path := container.make()[number])
    for report in scan(), scan(quick=True):
        assert os.path.basename(path) in only(report, "missing-data").message
    assert repaired(container.read) == DOCS[: 30 * number] + DOCS[30 * number + 30 :]


@either
def test_an_unlisted_file(container):
    path, original = container.make()[1], entries()
    relist(0, 2)
    assert only(scan(), "bad-index", "warning").path == path
    assert repaired(entries, fix="bad-index") == original


@either
def test_a_file_that_is_listed_twice(container):
    path, original = container.make()[1], entries()
    relist(0, 1, 1, 2)
    assert os.path.basename(path) in only(scan(), "bad-index").message
    assert repaired(entries, is_lossy=False) == original


@either
def test_any_order_is_healthy_and_stays(container):
    container.make(spoilt(DOCS, 0)), relist(2, 0, 1)
    assert repaired(container.read) == DOCS[60:] + DOCS[1:60]


@either
def test_a_file_from_another_run(container):
    other = documents(75, seed=1)
    path = shutil.copy(container.make(other, "other")[1], container.make()[1])
    assert only(scan(), "bad-index").path == path
    assert repaired(container.read) == DOCS[:30] + other[25:50] + DOCS[60:]


@containers("litdata", "litdata-zstd", "mds", "mds-zstd")
@pytest.mark.parametrize(
    ("text", "rule"), [(None, "missing-index"), ("", "missing-index"), ('{"chu', "bad-index")]
)
def test_a_lost_index_is_rebuilt(container, text, rule):
    container.make()
    original, index = entries(), Path("data/index.json")
    index.unlink() if text is None else index.write_text(text)
    assert only(scan(), rule).path == str(index)
    assert repaired(container.read, dtype="int32") == DOCS
    assert entries("out") == original


@plain
def test_a_killed_writer_leaves_a_cut_file_and_no_index(container):
    cut(container.make()[2], 10), os.remove("data/index.json")
    assert sorted(rules_of(scan())) == [("missing-index", "error"), ("truncated", "error")]
    assert repaired(container.read, dtype="int32") == DOCS[:-1]


@packed
def test_the_loaders_unpacked_copy_is_not_counted(container):
    unpack(container.make()[1])
    assert healthy_rows() == DOCS


@packed
def test_the_loader_may_have_deleted_the_compressed_file(container):
    unpack(path := container.make()[1]), os.remove(path)
    assert healthy_rows() == DOCS


@packed
def test_an_unpacked_copy_that_differs(container):
    cut(copy := unpack(container.make()[1]), 4)
    assert f"delete {copy.name}" in only(scan(), "bad-sidecar").advice


@packed
def test_no_repair_leaves_an_old_copy_for_the_loader(container):
    copy = unpack(container.make(spoilt(DOCS, 40))[1])
    assert f"delete {copy.name}" in declined()
