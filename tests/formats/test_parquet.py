"""Parquet files, as they are read, repaired and written."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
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
from tests.container_writers import read_parquet, token_table, write_parquet
from tests.writers import (
    EOT,
    append,
    cut,
    flat,
    patch,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)

PATH, ROWS = "data/a.parquet", DOCS[:40]
PLAIN = {"compression": "none", "use_dictionary": False}
rows_of = CONTAINERS["parquet"].read


def chunk_of(path, group, column=0):
    return pq.read_metadata(path).row_group(group).column(column)


def flip(path, group, column=0):
    """A low bit of one of the last values of a plain column."""
    chunk = chunk_of(path, group, column)
    place = chunk.data_page_offset + chunk.total_compressed_size - 16
    patch(path, place, bytes([Path(path).read_bytes()[place] ^ 1]))


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": each} for each in ("snappy", "zstd", "gzip", "brotli", "lz4")),
        PLAIN,
        {"data_page_version": "2.0", "data_page_size": 100, "write_page_index": True},
        {"use_compliant_nested_type": False},
        {"store_schema": False, "version": "1.0"},
        {
            "use_dictionary": False,
            "column_encoding": {"input_ids.list.element": "DELTA_BINARY_PACKED"},
        },
    ],
    ids=lambda options: ",".join(map(str, options.values())),
)
def test_a_repair_keeps_the_schema_and_the_compression(options):
    def described(folder):
        path = f"{folder}/a.parquet"
        chunks = [chunk_of(path, 0, n) for n in range(2)]
        return pq.read_schema(path), [(each.path_in_schema, each.compression) for each in chunks]

    rows = spoilt(ROWS, 5, *range(10, 20))
    write_parquet(PATH, token_table(rows, text=[*map(str, rows)]), **options)
    assert repaired(described, max_loss=0.5) == described("data")
    assert rows_of("out") == without(ROWS, 5, *range(10, 20))


@pytest.mark.parametrize("row", [[], None])
def test_without_statistics_only_decoding_shows_a_row_of_no_ids(row):
    write_parquet(PATH, token_table([*ROWS[:15], row, *ROWS[15:]]), write_statistics=False)
    report = scan()
    [finding] = report.findings
    assert finding.rule == ("missing-data" if row is None else "empty-document")
    assert (finding.examples[0].document, report.totals.tokens) == (15, len(flat(ROWS)))


def test_without_statistics_a_row_of_no_ids_does_not_stop_a_reader(cli):
    rows = [*ROWS[:15], [], *ROWS[15:]]
    with tokshard.open(write_parquet(PATH, token_table(rows), write_statistics=False)) as shard:
        assert [row.tolist() for row in shard.documents] == rows
    assert cli("show", PATH, "--doc", 19).status == 0


def test_only_the_ids_are_read(web):
    write_parquet(PATH, token_table(ROWS, image=[bytes([n]) * 300_000 for n in range(40)]), **PLAIN)
    assert scan(web.upload("data")).findings == ()
    fetched = sum(len(each.span) for each in web.front.requests if each.span)
    assert 0 < fetched < Path(PATH).stat().st_size / 4


def test_the_content_tells_under_another_name():
    write_parquet("data/a.bin", token_table(ROWS))
    assert healthy_rows() == ROWS


def test_ids_that_spell_the_magic():
    write_raw("data/a.bin", [0x4150, 0x3152, *flat(ROWS)])
    assert (scan().shards[0].format, scan().findings) == ("raw", ())


@pytest.mark.parametrize("damage", [lambda: cut(PATH, 1), lambda: cut(PATH, 3000)])
def test_a_lost_footer(damage):
    write_parquet(PATH, token_table(ROWS)), damage()
    for report in scan(), scan(quick=True):
        assert "footer" in only(report, "truncated").message
    declined()


def test_bytes_after_the_footer():
    append(write_parquet(PATH, token_table(ROWS)), b"\n")
    [finding] = scan().findings
    assert (finding.severity, "footer" in finding.message) == ("error", True)


def test_a_damaged_footer():
    size = Path(write_parquet(PATH, token_table(ROWS))).stat().st_size
    patch(PATH, size - 8 - pq.read_metadata(PATH).serialized_size, bytes(64))
    assert "footer" in only(scan(), "bad-index").message
    declined()


def test_an_encrypted_file_is_refused_by_name():
    data = Path(write_parquet(PATH, token_table(ROWS))).read_bytes()
    write(PATH, b"PARE" + data[4:-4] + b"PARE")
    assert "an encrypted Parquet file" in refusal()


@pytest.mark.parametrize("column", ["input_ids", "labels"])
def test_a_page_that_fails_its_checksum(column):
    table = token_table(ROWS, labels=ROWS)
    write_parquet(PATH, table, write_page_checksum=True, **PLAIN)
    assert healthy_rows() == ROWS
    flip(PATH, 2, table.column_names.index(column))
    finding = only(scan(), "bad-checksum")
    assert (finding.count, finding.examples[0].document) == (10, 20)
    assert f"{column} in row group 2" in finding.message
    assert repaired(rows_of) == ROWS[:20] + ROWS[30:]


def test_a_repair_does_not_give_a_new_checksum_to_a_damaged_page():
    rows = spoilt(ROWS, 5)
    table = token_table(rows, text=[*map(str, rows)])
    flip(write_parquet(PATH, table, write_page_checksum=True, **PLAIN), 2, column=1)
    damaged = Path(PATH).read_bytes()
    with pytest.raises(tokshard.TokshardError, match=r"a\.parquet.*checksum"):
        tokshard.repair("data", in_place=True, allow_loss=True, **STATED)
    assert Path(PATH).read_bytes() == damaged


def test_a_page_that_cannot_be_decoded():
    write_parquet(PATH, token_table(ROWS), use_dictionary=False)
    patch(PATH, chunk_of(PATH, 1).data_page_offset, bytes(100))
    assert "row group 1" in only(scan(), "bad-index").message
    assert repaired(rows_of) == ROWS[:10] + ROWS[20:]


@pytest.mark.parametrize("source", [write_megatron, lambda at, docs: write_llmc(at, flat(docs))])
def test_a_conversion_has_a_row_for_each_document(source, monkeypatch):
    monkeypatch.setattr("tokshard.formats.parquet.writer._GROUP_TOKENS", 300)
    monkeypatch.setattr("tokshard.tokens.source.CHUNK_TOKENS", 53)
    docs = [*ROWS, [*flat(DOCS[40:]) % EOT, EOT]]
    source("data/a.bin", docs if source is write_megatron else [[EOT, *d[:-1]] for d in docs])
    [written] = tokshard.convert("data", to="parquet", out="out", **STATED).shards
    assert rows_of("out") == healthy_rows("out") == docs
    assert pq.read_metadata(written.path).num_row_groups > 3
    assert pq.read_schema(written.path) == pa.schema({"input_ids": pa.list_(pa.uint16())})


def test_a_conversion_has_checksums():
    write_megatron("data/a.bin", ROWS)
    [written] = tokshard.convert("data", to="parquet", out="out", **STATED).shards
    patch(written.path, chunk_of(written.path, 0).data_page_offset - 20, b"\1\2")
    with pytest.raises(OSError, match="checksum"):
        read_parquet(written.path)


@pytest.mark.parametrize("field", [1, 2], ids=["unpacked", "stored"])
def test_a_page_header_cannot_claim_a_gigabyte(field):
    write_parquet(PATH, token_table(ROWS), compression="snappy")
    # After the magic come the type and the two sizes, each as 0x15 and a number of varying length.
    data = Path(PATH).read_bytes()
    number = [*re.finditer(rb"\x15([\x80-\xff]*[\0-\x7f])", data[:40])][field]
    patch(PATH, number.start(1), b"\x80\x80\x80\x80\x08" + data[number.end() :][:200])
    assert "has a page that is larger than the footer allows" in scan().findings[0].message
