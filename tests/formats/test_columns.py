"""What Arrow and Parquet share: which column holds the ids, and what may lie beside it."""

import datetime
import decimal
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokshard
from tests import container_writers as stored
from tests.conftest import only
from tests.container_cases import (
    DOCS,
    FLAGS,
    STATED,
    declined,
    healthy_rows,
    refusal,
    scan,
    spoilt,
    without,
)
from tests.container_writers import token_table
from tests.readers import read_megatron
from tests.writers import EOT, VOCAB, documents, flat, write_llmc

ROWS = [doc[-20:] for doc in DOCS[:30]]
TEXT = [f"text {n}" for n in range(30)]


class Tables(NamedTuple):
    format: str

    def write(self, table, name="a"):
        write = getattr(stored, f"write_{self.format}")
        return write(f"data/{name}.{self.format}", table)

    def read(self, folder):
        # Older ParquetFile.read cannot join row groups that have a dictionary inside a list.
        read = stored.read_arrow if self.format == "arrow" else pq.read_table
        table = read(f"{folder}/a.{self.format}")
        return table.schema, table.to_pylist()


@pytest.fixture(params=["arrow", "parquet"])
def tables(request):
    return Tables(request.param)


def check_repair(tables, *dropped, **settings):
    schema, rows = tables.read("data")
    assert (
        tokshard.repair("data", out="out", allow_loss=True, **STATED | settings).scan.findings == ()
    )
    new_schema, new_rows = tables.read("out")
    assert new_schema.equals(schema, check_metadata=True)
    assert new_rows == without(rows, *dropped)


@pytest.mark.slow
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("sign", ["int", "uint"])
def test_each_integer_type(tables, sign, bits):
    docs = documents(30, below=100, after=[100])
    docs[17][4] = -3 if sign == "int" else np.iinfo(f"uint{bits}").max
    with tokshard.open(tables.write(token_table(docs, f"{sign}{bits}"))) as shard:
        assert (shard.dtype, [row.tolist() for row in shard.documents]) == (f"{sign}{bits}", docs)
    [finding] = scan(vocab=101, eot=100).findings
    assert [(each.document, each.token) for each in finding.examples] == [(17, docs[17][4])]
    check_repair(tables, 17, vocab=101, eot=100)


LISTS = {
    "list": pa.list_(pa.int32()),
    "large": pa.large_list(pa.int64()),
    "fixed": pa.list_(pa.int32(), 20),
    "not null": pa.list_(pa.field("id", pa.uint16(), nullable=False)),
    "view": pa.list_view(pa.int32()),
    "large view": pa.large_list_view(pa.int32()),
}


@pytest.mark.parametrize(
    ("format", "kind"),
    [("arrow", kind) for kind in LISTS] + [("parquet", k) for k in LISTS if "view" not in k],
)
def test_each_kind_of_list(format, kind):
    tables = Tables(format)
    tables.write(pa.table({"input_ids": pa.array(ROWS, LISTS[kind])}))
    assert healthy_rows() == ROWS
    tables.write(pa.table({"input_ids": pa.array(spoilt(ROWS, 9, 14), LISTS[kind])}))
    check_repair(tables, 9, 14)


NUMBERS = range(30)
AWKWARD = {
    "string": pa.array(TEXT),
    "large binary": pa.array(TEXT, pa.large_binary()),
    "fixed binary": pa.array([b"abc"] * 30, pa.binary(3)),
    "null": pa.nulls(30),
    "bool": pa.array([n % 3 == 0 if n % 5 else None for n in NUMBERS]),
    "time": pa.array([datetime.datetime(2020, 1, 1 + n) for n in NUMBERS]),
    "decimal": pa.array([decimal.Decimal(n) / 4 for n in NUMBERS]),
    "struct": pa.array([{"input_ids": [n], "b": {"c": str(n)}} for n in NUMBERS]),
    "messages": pa.array([[{"role": "user", "content": text}] * 2 for text in TEXT]),
    "nested": pa.array([[[n], [], None] for n in NUMBERS]),
    "map": pa.array([[("a", n)] for n in NUMBERS], pa.map_(pa.string(), pa.int8())),
    "dictionary": pa.array(TEXT).dictionary_encode(),
    "dictionary of lists": pa.ListArray.from_arrays(
        [*range(31)], pa.array(TEXT).dictionary_encode()
    ),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((30, 2, 2), "f4")),
}
ONLY_IN_ARROW = {
    "string view": pa.array([text * 3 for text in TEXT], pa.string_view()),
    "list view": pa.array([[n] for n in NUMBERS], pa.list_view(pa.float32())),
    "runs": pa.RunEndEncodedArray.from_arrays([12, 30], ["web", "code"]),
    "sparse union": pa.UnionArray.from_sparse(
        pa.array([n % 2 for n in NUMBERS], pa.int8()), [pa.array(TEXT), pa.array(NUMBERS)]
    ),
}


@pytest.mark.parametrize(
    ("format", "kind"),
    [(format, kind) for format in ("arrow", "parquet") for kind in AWKWARD]
    + [("arrow", kind) for kind in ONLY_IN_ARROW],
)
def test_another_column_comes_first(format, kind):
    tables, other = Tables(format), (AWKWARD | ONLY_IN_ARROW)[kind]
    table = token_table(spoilt(ROWS, 14), after=other).add_column(0, "before", other)
    with tokshard.open(tables.write(table.replace_schema_metadata({"by": "me"}))) as shard:
        assert [row.tolist() for row in shard.documents] == spoilt(ROWS, 14)
    check_repair(tables, 14)


@pytest.mark.parametrize("name", ["input_ids", "token_ids", "tokens", "ids"])
def test_the_usual_names(tables, name):
    tables.write(pa.table({"scores": [[1, 2]] * 30, name: ROWS}))
    assert healthy_rows() == ROWS


def test_words_named_tokens_and_numbers_named_ids(tables):
    columns = {"tokens": [text.split() for text in TEXT], "ids": [*NUMBERS]}
    tables.write(pa.table(columns))
    assert "no column of token ids; it has tokens, ids" in refusal()
    tables.write(pa.table(columns | {"token_ids": ROWS}))
    assert healthy_rows() == ROWS


def test_a_column_of_another_name(tables, cli):
    tables.write(pa.table({"chosen.ids": ROWS, "rejected": spoilt(ROWS, 4), "text": TEXT}))
    assert all(
        each in refusal() for each in (f"a.{tables.format}", "chosen.ids, rejected", "--column")
    )
    assert healthy_rows(column="chosen.ids") == ROWS
    assert "no column of integers named text" in refusal(column="text")
    assert "no column of integers named choosen" in refusal(column="choosen")
    assert cli("scan", "data", "--column", "rejected", *FLAGS).status == 1
    check_repair(tables, 4, column="rejected")


def test_the_scan_cache_tells_columns_apart(tables):
    tables.write(token_table(ROWS, other=pa.array(spoilt(ROWS, 4), pa.list_(pa.int32()))))
    assert scan(scan_cache="cache").findings == ()
    only(scan(scan_cache="cache", column="other"), "out-of-vocab")


def test_a_stated_type_must_be_the_schemas(tables):
    tables.write(token_table(ROWS))
    assert healthy_rows(dtype="int32") == ROWS
    [finding] = scan(dtype="uint16").findings
    assert "int32" in finding.message
    assert declined(dtype="uint16")


def test_a_flat_column(tables):
    ids = flat(DOCS[:12])
    tables.write(pa.table({"tokens": ids}))
    assert healthy_rows() == DOCS[:12]
    [written] = tokshard.convert("data", to="megatron", out="out", **STATED).shards
    assert read_megatron(written.path) == DOCS[:12]
    tables.write(pa.table({"place": range(len(ids)), "id": flat(spoilt(DOCS[:12], 5))}))
    assert only(scan(column="id"), "out-of-vocab").examples[0].document == 5
    assert "a row is one id" in declined(column="id")


def test_padding_is_no_reason_to_restore_a_flat_column(tables):
    padding = [VOCAB + 1] * 3000
    tables.write(pa.table({"tokens": [*flat(DOCS), *padding, *flat(documents(90, seed=1))]}))
    finding = only(scan(vocab=VOCAB + 2), "constant-run", "warning")
    assert (finding.fix, f"pass --pad {VOCAB + 1}" in finding.advice) == ("none", True)
    assert scan(vocab=VOCAB + 2, pad=VOCAB + 1).findings == ()


@pytest.mark.parametrize("has_pyarrow", [True, False])
def test_raw_text_is_skipped_unless_it_is_all_there_is(tables, has_pyarrow, monkeypatch, cli):
    path = tables.write(pa.table({"text": TEXT, "token_count": [*NUMBERS]}))
    if not has_pyarrow:
        monkeypatch.setitem(sys.modules, "pyarrow", None)
    result = cli("scan", "data")
    assert (result.status, path in result.out, "no column of token ids" in result.out) == (2, 1, 1)
    write_llmc("data/train.bin", flat(DOCS))
    report = scan(strict=True)
    assert (report.ok, report.findings, report.shards[0].status) == (True, (), "skipped")
    assert "no column of token ids" in report.shards[0].reason


@pytest.mark.parametrize("values", [[[0.5]], [[[1, 2]]], ["1 2"]], ids=["floats", "nested", "text"])
def test_ids_of_a_type_that_is_not_read_are_not_passed_over_in_silence(tables, values):
    path = tables.write(pa.table({"input_ids": values}))
    write_llmc("data/train.bin", flat(DOCS))
    [skipped] = scan().passed_over
    assert (skipped.path, "input_ids" in skipped.reason) == (path, True)


@pytest.mark.parametrize("row", [None, [5, None, EOT]], ids=["a row", "an id"])
def test_nulls(tables, row):
    tables.write(token_table([row if n in (0, 14, 29) else ROWS[n] for n in NUMBERS], text=TEXT))
    finding = only(scan(), "missing-data")
    assert (finding.count, [each.document for each in finding.examples]) == (3, [0, 14, 29])
    assert "input_ids" in finding.message
    check_repair(tables, 0, 14, 29)


def test_nulls_in_another_column_are_healthy(tables):
    tables.write(token_table(ROWS, images=[None if n % 2 else [n] for n in NUMBERS]))
    assert healthy_rows() == ROWS


def test_empty_rows(tables):
    tables.write(token_table([[] if n in (0, 9, 10, 29) else ROWS[n] for n in NUMBERS], text=TEXT))
    [finding] = scan().findings
    assert (finding.rule, finding.count) == ("empty-document", 4)
    assert [each.document for each in finding.examples] == [0, 9, 10, 29]
    check_repair(tables, 0, 9, 10, 29, fix="empty-document")


@pytest.mark.parametrize(("rows", "cause"), [([], "no rows"), ([[], []], "every row is empty")])
def test_a_table_without_tokens(tables, rows, cause):
    tables.write(token_table(rows))
    assert cause in only(scan(), "empty-shard").message


def test_a_conversion_says_that_it_leaves_labels_behind(tables, cli):
    labels = [[-100] * 5 + row[5:] for row in ROWS]
    tables.write(token_table(ROWS, labels=labels, text=TEXT))
    result = cli("convert", "data", "--to", "parquet", "--out", "out", *FLAGS)
    assert (result.status, "labels" in result.out + result.err) == (0, True)
    [path] = Path("out").glob("*.parquet")
    assert stored.read_parquet(path).to_pydict() == {"input_ids": ROWS}
    assert tokshard.convert("data", to="llmc", out="llmc", **STATED).left_behind == (
        "labels",
        "text",
    )
