"""OLMo-core's fine-tuning layout: ids, a loss mask and a table of chats, which stay in step."""

import os

import numpy as np
import pytest

import tokshard
from tests.conftest import only
from tests.container_cases import (
    DOCS,
    STATED,
    declined,
    healthy_rows,
    repaired,
    scan,
    spoilt,
    without,
)
from tests.format_writers import ends_of, read_datatrove, read_table, write_table
from tests.readers import read_megatron
from tests.writers import append, cut, documents, flat, patch, write, write_raw

TOKENS, MASK = "data/token_ids_part_0000.npy", "data/labels_mask_part_0000.npy"
MASKS = [[0] * (3 + n % 7) + [1] * (len(doc) - 3 - n % 7) for n, doc in enumerate(DOCS)]


def write_part(docs=DOCS, masks=MASKS, number=0, dtype="uint16"):
    path, ends = f"data/token_ids_part_{number:04}.npy", ends_of(docs)
    write_raw(path, flat(docs), dtype), write_table(path, zip([0, *ends], ends, strict=False))
    write_raw(path.replace("token_ids", "labels_mask"), flat(masks), "uint8")


def read_part(folder):
    """The chats, and the mask of each."""
    path = f"{folder}/token_ids_part_0000.npy"
    arrays = np.fromfile(path, "<u2"), np.fromfile(path.replace("token_ids", "labels_mask"), "u1")
    spans = read_table(path)
    assert len(arrays[0]) == len(arrays[1]) == spans[-1][1]
    return tuple([array[start:end].tolist() for start, end in spans] for array in arrays)


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_the_three_files_are_one_shard(dtype):
    write_part(dtype=dtype), write("data/dataset_statistics.json", b"{}")
    assert [(each.path, each.dtype) for each in scan().shards] == [(TOKENS, dtype)]
    assert healthy_rows() == healthy_rows(MASK) == DOCS


@pytest.mark.parametrize("bos", [None, 1])
def test_a_chat_that_crosses_into_the_next_part_is_healthy(bos):
    docs = [[bos or doc[0], *doc[1:]] for doc in DOCS]
    write_part([*docs[:45], docs[45][:20]], [*MASKS[:45], MASKS[45][:20]])
    only(scan(bos=bos), "eot-missing")  # as long as no part follows
    write_part([docs[45][20:], *docs[46:]], [MASKS[45][20:], *MASKS[46:]], 1)
    assert scan(bos=bos).findings == tokshard.scan("data").findings == ()


@pytest.mark.usefixtures("_any_chunks")
def test_chats_are_dropped_from_all_three():
    write_part(spoilt(DOCS, 0, 40, 89))
    assert repaired(read_part) == (without(DOCS, 0, 40, 89), without(MASKS, 0, 40, 89))


def test_cut_ids_take_their_mask_along():
    write_part(), cut(TOKENS, 11)
    only(scan(), "truncated")
    assert repaired(read_part) == (DOCS[:-1], MASKS[:-1])


@pytest.mark.parametrize(
    "damage",
    [
        lambda: cut(MASK, 1),
        lambda: append(MASK, b"\0"),
        lambda: patch(MASK, 700, b"\2"),
        lambda: write(MASK, b""),
    ],
    ids=["shorter", "longer", "not 0 or 1", "empty"],
)
def test_a_mask_out_of_step(damage):
    write_part(), damage()
    assert os.path.basename(MASK) in only(scan(), "bad-sidecar").message
    declined()


@pytest.mark.parametrize("count", [80, 99])
def test_a_table_out_of_step(count):
    ends = ends_of(documents(count))
    write_part(), write_table(TOKENS, zip([0, *ends], ends, strict=False))
    assert "table" in only(scan(), "bad-sidecar").message
    declined()


@pytest.mark.parametrize("lost", [MASK, TOKENS])
def test_one_file_of_a_part_is_missing(lost):
    write_part(), write_part(documents(90, seed=1), number=1), os.remove(lost)
    assert os.path.basename(lost) in only(scan(), "missing-data").message
    declined()


@pytest.mark.parametrize("name", ["_tokens", "_labels", "_boundaries"])
def test_an_unfinished_conversion(name):
    write_part(), write(f"data/{name}.partial.bin", bytes(range(64)))
    finding = only(scan(), "truncated")
    assert (finding.path, "did not finish" in finding.message) == (f"data/{name}.partial.bin", True)
    declined()


def test_a_conversion_does_not_leave_the_mask_behind():
    write_part()
    with pytest.raises(tokshard.TokshardError, match=f"move {os.path.basename(MASK)} away"):
        tokshard.convert("data", to="megatron", out="out", **STATED)
    os.remove(MASK)
    [written] = tokshard.convert("data", to="megatron", out="out", **STATED).shards
    assert read_megatron(written.path) == DOCS


def test_a_conversion_names_the_target_that_keeps_the_mask():
    write_part()
    with pytest.raises(tokshard.TokshardError, match="--to datatrove keeps it"):
        tokshard.convert("data", to="olmo", out="refused", **STATED)
    [written] = tokshard.convert("data", to="datatrove", out="out", **STATED).shards
    assert read_datatrove(written.path) == DOCS
    assert read_datatrove(written.path, ".loss") == MASKS


def test_a_mistaken_dtype_is_no_reason_to_restore_a_part_without_a_table():
    write_part(dtype="uint32"), os.remove("data/token_ids_part_0000.csv.gz")
    finding = only(scan(format="olmo", dtype="uint16"), "wrong-width", "warning")
    assert (finding.fix, "pass --dtype uint32" in finding.advice) == ("none", True)
    assert scan(format="olmo", dtype="uint32").findings == ()


def test_at_a_url(web):
    write_part()
    assert (scan(web.upload("data")).findings, scan(web.url).totals.documents) == ((), 90)
    cut(MASK, 1)
    only(scan(web.upload("data")), "bad-sidecar")


def test_a_set_without_any_mask_gets_only_a_note():
    write_part(), os.remove(MASK)
    assert "labels_mask_part_0000.npy" in only(scan(), "bad-sidecar", "note").message
    assert scan(strict=True).exit_status == 0
