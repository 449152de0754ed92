"""Arrow streams and files, and the folders that `save_to_disk` writes."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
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
from tests.container_writers import read_arrow, save_to_disk, token_table, write_arrow, write_state
from tests.readers import snapshot
from tests.writers import EOT, append, as_bytes, cut, documents, flat, patch, write_json, write_raw

PATH, ROWS = "data/a.arrow", DOCS[:40]
SAVED = CONTAINERS["arrow"]


def rows_of(folder):
    return read_arrow(f"{folder}/a.arrow")["input_ids"].to_pylist()


def listed_rows(folder):
    """What `load_from_disk` gives."""
    assert Path(folder, "dataset_info.json").exists()
    files = json.loads(Path(folder, "state.json").read_text())["_data_files"]
    tables = [read_arrow(Path(folder, each["filename"])) for each in files]
    return [row for table in tables for row in table["input_ids"].to_pylist()]


@pytest.fixture
def starts():
    """Writes four batches, and gives where each begins, and the end marker."""
    with pa.OSFile(write_arrow(PATH, token_table(ROWS))) as file:
        reader = pa.ipc.open_stream(file)
        return [file.tell(), *(file.tell() for _ in reader)][:5]


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("as_file", [False, True])
def test_a_lone_file_keeps_its_layout(as_file, compression):
    write_arrow(PATH, token_table(spoilt(ROWS, 12)), as_file=as_file, compression=compression)
    head, rows = repaired(lambda at: (Path(at, "a.arrow").read_bytes()[:6], rows_of(at)))
    assert (head == b"ARROW1", rows) == (as_file, without(ROWS, 12))


def test_the_content_tells_under_another_name():
    write_arrow("data/a.bin", token_table(ROWS))
    assert healthy_rows() == ROWS


def test_ids_that_begin_like_a_stream_or_spell_its_end():
    write_raw("raw.bin", [65535, 65535, 64, 0, *flat(ROWS)])
    assert tokshard.scan("raw.bin").shards[0].format == "raw"
    rows = [[5, 6, -1, 0, -1, 8, EOT], *ROWS]
    write_arrow(PATH, token_table(rows))
    assert scan(allow_id=[-1]).findings == ()


def test_a_batch_without_rows_is_healthy():
    table = token_table(ROWS)
    first, second = table.to_batches(20)
    with pa.ipc.new_stream("a.arrow", table.schema) as writer:
        for batch in first[:0], first, first[:0], second[:7], second[7:], first[:0]:
            writer.write_batch(batch)
    assert healthy_rows("a.arrow") == ROWS


@pytest.mark.parametrize("batches", [4, 2])
def test_a_missing_end_marker(starts, batches):
    os.truncate(PATH, starts[batches])
    for report in scan(), scan(quick=True):
        assert f"cut after {10 * batches} rows" in only(report, "truncated").message
    assert repaired(rows_of) == ROWS[: 10 * batches]


@pytest.mark.parametrize("inside", [3, 40, 500])
def test_a_cut_inside_a_batch(starts, inside):
    os.truncate(PATH, starts[3] + inside)
    assert "after 30 rows" in only(scan(), "truncated").message
    with pytest.raises(tokshard.TokshardError, match="truncated"):
        tokshard.open(PATH)
    assert repaired(rows_of) == ROWS[:30]


@pytest.mark.parametrize("beyond_the_schema", [-20, 0, 200])
def test_a_cut_that_leaves_no_batch(starts, beyond_the_schema):
    os.truncate(PATH, starts[0] + beyond_the_schema)
    assert only(scan(), "truncated").fix == "none"
    declined()


def test_a_file_that_has_lost_its_footer():
    cut(write_arrow(PATH, token_table(ROWS), as_file=True), 20)
    assert "footer" in only(scan(), "truncated").message
    assert repaired(rows_of) == ROWS


@pytest.mark.parametrize("whole", [False, True], ids=["its first bytes", "all of it"])
def test_a_zeroed_batch(starts, whole):
    patch(PATH, starts[1], bytes(starts[2] - starts[1] if whole else 8))
    assert len(read_arrow(PATH)) == 10  # pyarrow stops there, and says nothing
    assert only(scan(), "bad-index").examples[0].byte_offset == starts[1]
    assert repaired(rows_of) == ROWS[:10] + ROWS[20:]


def test_zeros_from_inside_a_batch_to_the_end(starts):
    patch(PATH, starts[3] - 300, bytes(starts[4] + 8 - starts[3] + 300))
    assert "20 rows can be read" in only(scan(), "bad-index").message
    assert repaired(rows_of) == ROWS[:20]


@pytest.mark.parametrize("offset", [0, -5, 1 << 30])
def test_bad_offsets(starts, offset):
    offsets = as_bytes(np.cumsum([0, *map(len, ROWS[10:20])]), "int32")
    patch(PATH, Path(PATH).read_bytes().index(offsets) + 16, as_bytes([offset], "int32"))
    finding = only(scan(), "bad-index")
    assert (finding.count, finding.examples[0].document) == (10, 10)
    assert repaired(rows_of) == ROWS[:10] + ROWS[20:]


def test_bytes_after_the_end(starts):
    append(PATH, bytes(100))
    assert only(scan(), "trailing-data").examples[0].byte_offset == starts[4] + 8
    assert repaired(rows_of) == ROWS


def test_two_streams_joined_with_cat_are_not_cut_apart(starts):
    append(PATH, Path(write_arrow("b.arrow", token_table(DOCS[40:]))).read_bytes())
    assert "cat" in only(scan(), "trailing-data").message
    declined()


def test_a_repair_leaves_the_other_files_and_changes_the_fingerprint():
    save_to_disk("data", token_table(spoilt(DOCS, 40)), 3)
    before = snapshot("data")
    after = repaired(lambda at: {n: data for n, data in snapshot(at).items() if "state" not in n})
    assert [name for name in after if after[name] != before[name]] == ["data-00001-of-00003.arrow"]
    old, new = (json.loads(Path(at, "state.json").read_text()) for at in ("data", "out"))
    assert [key for key in old if old[key] != new[key]] == ["_fingerprint"]


def test_a_listed_file_is_missing():
    os.remove(SAVED.make()[1])
    finding = only(scan(), "missing-data")
    assert finding.path == "data/state.json"
    assert "data-00001-of-00003.arrow" in finding.message
    assert repaired(listed_rows) == DOCS[:30] + DOCS[60:]


def test_every_listed_file_is_missing():
    save_to_disk("data/train", token_table(DOCS))
    os.remove(*save_to_disk("data/test", token_table(documents(9, 1))))
    write_json("data/dataset_dict.json", {"splits": ["train", "test"]})
    assert "test" in str(only(scan(), "missing-data"))


def test_a_file_is_not_listed():
    first, second, third = SAVED.make()
    write_state("data", [*map(os.path.basename, (first, third))])
    finding = only(scan(), "bad-index", "warning")
    assert (finding.path, "state.json does not list it" in finding.message) == (second, True)
    assert repaired(listed_rows, fix="bad-index") == DOCS


def test_a_file_is_listed_twice():
    names = [*map(os.path.basename, SAVED.make())]
    write_state("data", [*names, names[0]])
    assert names[0] in only(scan(), "bad-index").message
    assert repaired(listed_rows, is_lossy=False) == DOCS


def test_files_may_be_listed_in_any_order():
    write_state("data", [*map(os.path.basename, SAVED.make(spoilt(DOCS, 0))[::-1])])
    assert repaired(listed_rows) == DOCS[60:] + DOCS[30:60] + DOCS[1:30]


@pytest.mark.parametrize(
    ("text", "rule"), [(None, "missing-index"), ("", "missing-index"), ('{"_data_f', "bad-index")]
)
def test_a_lost_state(text, rule):
    SAVED.make()
    os.remove("data/state.json") if text is None else Path("data/state.json").write_text(text)
    assert only(scan(), rule).path == "data/state.json"
    declined()


def test_the_folder_of_load_dataset_needs_no_state():
    write_arrow("data/json-train-00000-of-00001.arrow", token_table(ROWS))
    write_json("data/dataset_info.json", {})
    assert healthy_rows() == ROWS


def test_a_cache_of_map_is_skipped():
    SAVED.make()
    cache = write_arrow("data/cache-0123456789abcdef.arrow", token_table(ROWS))
    assert healthy_rows() == DOCS
    assert "--format arrow" in refusal(cache)
    assert healthy_rows(cache, format="arrow") == ROWS


def test_the_splits_of_a_dataset_dict():
    test = documents(9, 1)
    save_to_disk("data/train", token_table(spoilt(DOCS, 5)), 2)
    save_to_disk("data/test", token_table(test))
    write_json("data/dataset_dict.json", {"splits": ["train", "test"]})
    assert healthy_rows("data/test") == test
    splits = repaired(lambda at: [listed_rows(f"{at}/{each}") for each in ("train", "test")])
    assert splits == [without(DOCS, 5), test]
    written = tokshard.convert("out", to="parquet", out="converted", name="all", **STATED).shards
    assert [each.tokens for each in written] == [len(flat(test)), len(flat(without(DOCS, 5)))]


def test_splits_of_any_name_stay_apart():
    splits = {"holdout": DOCS[:9], "train": DOCS[9:60], "train_gen": DOCS[60:]}
    for name, docs in splits.items():
        save_to_disk(f"data/{name}", token_table(docs))
    write_json("data/dataset_dict.json", {"splits": [*splits]})
    written = tokshard.convert("data", to="parquet", out="out", **STATED).shards
    assert {each.path: each.tokens for each in written} == {
        f"out/data_{name}_000000.parquet": len(flat(docs)) for name, docs in splits.items()
    }


def test_the_files_of_an_earlier_save_are_not_listed_again():
    save_to_disk("data", token_table(DOCS), 3), save_to_disk("data", token_table(ROWS), 2)
    assert [(each.rule, each.fix) for each in scan().findings] == [("bad-index", "none")] * 3
    tokshard.repair("data", fix="bad-index", allow_loss=True, in_place=True, **STATED)
    assert listed_rows("data") == ROWS


def test_a_copy_of_one_listed_file_is_refused():
    first, *_ = SAVED.make(spoilt(DOCS, 5))
    with pytest.raises(tokshard.TokshardError, match="name its whole folder"):
        tokshard.repair(first, allow_loss=True, out="out", **STATED)
    assert not os.path.exists("out")


def test_a_file_lacks_a_column():
    *_, last = save_to_disk("data", token_table(DOCS, labels=DOCS), 3)
    write_arrow(last, token_table(DOCS[60:]))
    assert only(scan(), "mixed-shards", "warning").path == last


def test_a_conversion_names_every_column_that_it_leaves():
    write_arrow(PATH, token_table(ROWS, label=[0, 1] * 20))
    assert "label" in tokshard.convert("data", to="llmc", out="out", **STATED).left_behind


def test_a_split_is_missing():
    save_to_disk("data/train", token_table(DOCS)), save_to_disk("data/test", token_table(ROWS))
    write_json("data/dataset_dict.json", {"splits": ["train", "test"]})
    shutil.rmtree("data/test")
    finding = only(scan(), "missing-data")
    assert (finding.path, "test" in finding.message) == ("data/dataset_dict.json", True)
    declined()
