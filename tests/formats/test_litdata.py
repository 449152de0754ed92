"""litdata's chunks. test_chunk_lists.py has what they share with MDS shards."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import only
from tests.container_cases import (
    CONTAINERS,
    DOCS,
    STATED,
    declined,
    healthy_rows,
    refusal,
    repaired,
    scan,
    spoilt,
    without,
)
from tests.container_writers import (
    LITDATA_TYPES,
    chunk_bytes,
    parts_of,
    read_index,
    read_litdata,
    write_index,
    write_litdata,
    zstd,
)
from tests.writers import EOT, as_bytes, cut, documents, flat, patch, write, write_raw

PLAIN, PACKED = CONTAINERS["litdata"], CONTAINERS["litdata-zstd"]


def configure(**changes):
    index = read_index("data")
    write_index("data", index | {"config": index["config"] | changes})


def with_lengths(*leaves):
    """An item as the default loader has it."""
    return as_bytes([*map(len, leaves)], "uint32") + b"".join(leaves)


@pytest.mark.parametrize("dtype", LITDATA_TYPES)
def test_the_index_gives_the_type(dtype):
    write_litdata("data", parts_of(spoilt(DOCS, 50), 2), dtype)
    assert {each.dtype for each in scan().shards} == {dtype}
    assert repaired(read_litdata) == without(DOCS, 50)


def test_an_item_may_be_edited():
    PLAIN.make(spoilt(DOCS, 40))
    expected = [*DOCS[:40], [DOCS[40][0], *DOCS[40][2:]], *DOCS[41:]]
    assert repaired(read_litdata, bad_tokens="drop-token") == expected


def test_litgpts_items_open_with_a_bos_and_have_no_eos():
    docs = documents(90, below=32000, before=[1], after=[])
    PLAIN.make(docs)
    report = tokshard.scan("data", vocab=32000, strict=True)
    assert (report.findings, report.totals.documents) == ((), 90)


def test_the_index_has_the_wrong_type():
    write_litdata("data", [DOCS], "int64")
    index = read_index("data")
    index["chunks"][0]["dim"] *= 2
    write_index("data", index), configure(data_format=[LITDATA_TYPES["int32"]])
    assert "int64" in only(scan(), "wrong-width", "warning").message
    declined()


def test_damaged_offsets():
    path = PLAIN.make()[1]
    original = Path(path).read_bytes()
    patch(path, 20, bytes(12))
    assert only(scan(), "bad-index").path == path
    assert repaired(lambda at: Path(at, "chunk-0-1.bin").read_bytes(), is_lossy=False) == original


@pytest.mark.parametrize("own", ["0.index.json", "0-index.json"])
def test_an_unfinished_optimize(own):
    PLAIN.make()
    os.rename("data/index.json", f"data/{own}")
    finding = only(scan(), "missing-index")
    assert (finding.path, "optimize did not finish" in finding.advice) == ("data/index.json", True)


def test_a_new_index_needs_the_type():
    PLAIN.make()
    os.remove("data/index.json")
    assert "--dtype" in only(scan(), "missing-index").advice
    assert "--dtype" in declined()


def test_a_new_index_is_not_written_with_a_wrong_type():
    PLAIN.make()
    os.remove("data/index.json")
    declined(dtype="uint16")


def test_a_new_index_orders_ranks_and_chunks_as_numbers():
    names = ["chunk-2-9.bin", "chunk-2-10.bin", "chunk-10-0.bin"]
    for path, name in zip(PLAIN.make(), names, strict=True):
        os.rename(path, f"data/{name}")
    os.remove("data/index.json")
    tokshard.repair("data", in_place=True, allow_loss=True, dtype="int32", **STATED)
    assert read_litdata("data") == DOCS


@pytest.mark.parametrize("has_index", [True, False])
def test_items_for_the_default_loader(has_index):
    [path] = PLAIN.make(files=1)
    write(path, chunk_bytes([with_lengths(as_bytes(doc, "int32")) for doc in DOCS]))
    configure(item_loader="PyTreeLoader") if has_index else os.remove("data/index.json")
    [finding] = [each for each in scan().findings if each.path == path]
    assert (finding.rule, "item_loader=TokensLoader()" in finding.advice) == ("bad-index", True)
    declined(dtype="int32")


def test_an_item_whose_first_id_is_its_length_is_healthy():
    docs = [[4 * len(DOCS[0]), *DOCS[0]], *DOCS[1:]]
    PLAIN.make(docs)
    assert healthy_rows() == docs


def test_a_last_chunk_of_one_such_item_is_healthy():
    docs = [*DOCS, [4 * len(DOCS[0]), *DOCS[0]]]
    write_litdata("data", [docs[:-1], docs[-1:]])
    assert [each for each in scan().findings if each.severity == "error"] == []


@pytest.mark.parametrize("has_index", [True, False])
def test_a_pytree_is_refused_by_name(has_index):
    [path] = PLAIN.make(files=1)
    items = [with_lengths(as_bytes(doc, "int32"), struct.pack("<q", 7)) for doc in DOCS]
    write(path, chunk_bytes(items))
    configure(item_loader="PyTreeLoader", data_format=["no_header_tensor:16", "int"])
    if not has_index:
        os.remove("data/index.json")
    assert "a litdata pytree chunk, which tokshard does not read" in refusal()


def test_encryption_is_refused_by_name():
    PLAIN.make(), configure(encryption={"algorithm": "fernet", "level": "chunk"})
    assert "an encrypted litdata chunk" in refusal()


def test_other_shards_may_have_a_chunks_name():
    write_raw("data/chunk-0-0.bin", flat(DOCS))
    assert (scan().shards[0].format, scan().findings) == ("raw", ())


def test_a_cut_compressed_chunk_keeps_the_items_that_come_out():
    docs = [[*ids.tolist(), EOT] for ids in np.random.default_rng(0).integers(9, EOT, (90, 999))]
    cut(*PACKED.make(docs, files=1), 10)
    only(scan(), "truncated")
    inflated = zstd.ZstdDecompressor().decompress(Path("data/chunk-0-0.zstd.bin").read_bytes())
    whole = (len(inflated) - 4 * 92) // 4000
    assert repaired(read_litdata) == docs[:whole] != []
