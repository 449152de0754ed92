"""A Parquet file as its footer describes it. The scan's one decoding shows whether that is true."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tokshard.core import limits
from tokshard.core.errors import MisreadError
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.core.wording import FETCH_AGAIN
from tokshard.formats.common.blocks import misread
from tokshard.formats.common.columns import IntegerColumn, choose_columns
from tokshard.formats.common.decoding import (
    ColumnDecoder,
    decode_all,
    decoding,
    integer_columns,
    row_lengths,
)
from tokshard.formats.common.tables import ColumnLayout, RowFaults, finished, table_shard
from tokshard.formats.parquet.thrift import Chunk, RowGroup, page_sizes, row_groups
from tokshard.storage.decoded import decoded
from tokshard.storage.local import File
from tokshard.storage.streams import FileReader

_MAGIC = b"PAR1"
_READ_BYTES, _PAGE_HEADER_BYTES = 1 << 20, 1 << 14
_BATCH_VALUES = 1 << 18  # what pyarrow decodes at a time stays in the CPU's cache


class _Footer(NamedTuple):
    metadata: Any
    schema: Any
    groups: list[RowGroup]
    leaves: dict[str, int]  # the number of each top-level field's first column
    nbytes: int


def footer_of(file: File) -> _Footer:
    def parse() -> _Footer:
        with decoding(file.path):
            parquet = pq.ParquetFile(FileReader(file))
            paths = reversed([*enumerate(parquet.reader.column_paths)])
            leaves = {path[0]: number for number, path in paths}
            size = file.integer(file.size - 8, 4)
            groups = row_groups(file.read(file.size - 8 - size, size))
            # Parsed, it is several times as large.
            return _Footer(parquet.metadata, parquet.schema_arrow, groups, leaves, 8 * size)

    return decoded("footer", file.state, parse)


def read_batches(file: File, group: int, columns: list[str] | None = None) -> Iterator[Any]:
    """Of one row group. Each page is held to its checksum, if it has one."""
    footer = footer_of(file)
    row_group = footer.groups[group]
    leaves = [footer.leaves[name] for name in columns or footer.leaves]
    values = sum(row_group.chunks[leaf].values for leaf in leaves)
    for leaf in leaves if file.descriptor >= 0 else ():  # at a URL, each page would be a request
        _require_plausible_pages(file, row_group.chunks[leaf])
    parquet = pq.ParquetFile(
        FileReader(file),
        metadata=footer.metadata,
        page_checksum_verification=True,
        pre_buffer=False,
        buffer_size=_READ_BYTES,
    )
    rows = max(_BATCH_VALUES * row_group.rows // max(values, 1), 1)
    # By number, since a name with a dot in it would be taken for a path.
    indices = leaves if columns else None
    yield from parquet.reader.iter_batches(rows, [group], indices, use_threads=False)


def _require_plausible_pages(file: File, chunk: Chunk) -> None:
    """pyarrow takes all the memory that a damaged header asks for, up to 2 GiB."""
    at = chunk.stored.start
    while at in chunk.stored and (sizes := page_sizes(file.read(at, _PAGE_HEADER_BYTES))):
        unpacked, stored = sizes
        if max(unpacked - chunk.inflated_bytes, stored - len(chunk.stored)) > _READ_BYTES:
            raise misread(file.path, "has a page that is larger than the footer allows")
        if stored < 1:
            return
        at += stored


def _read_arrays(file: File, group: int, column: str) -> Iterator[Any]:
    """pyarrow does not notice a page that holds fewer values than the footer says."""
    footer = footer_of(file)
    left = footer.groups[group].chunks[footer.leaves[column]].values
    for batch in read_batches(file, group, [column]):
        left -= _stored_values(array := batch.column(0))
        if left < 0:
            break
        yield array
    if left:
        raise misread(file.path, "does not have as many values as the footer says")


def _stored_values(array: Any) -> int:
    """A row that is empty or null counts as one."""
    if pa.types.is_integer(array.type):
        return len(array)
    return int(row_lengths(array).clip(1).sum())


def open_parquet(
    file: File, base: Shard, kind: str, settings: Settings, *, thoroughly: bool
) -> Shard | Skipped:
    if file.read(max(file.size - 4, 0), 4) != _MAGIC or file.size < 12:
        message = "the file has lost its footer, without which no row can be found"
        return base.with_finding(_lost("truncated", file, message, file.size))
    try:
        with decoding(file.path):
            shard = _described(file, base, kind, settings, thoroughly=thoroughly)
    except MisreadError as error:
        return base.with_finding(
            _lost("bad-index", file, f"its footer {error.cause}", file.size - 8)
        )
    if isinstance(shard, Shard) and not file.head.startswith(_MAGIC):
        message = f"the file starts with {file.head[:4]!r}, not with {_MAGIC!r}"
        return shard.with_finding(replace(_lost("bad-magic", file, message, 0), fix="lossy"))
    return shard


def _lost(rule: str, file: File, message: str, byte_offset: int) -> Finding:
    return found(
        rule, file.path, message, FETCH_AGAIN, [Example(byte_offset=byte_offset)], fix="none"
    )


def _described(
    file: File, base: Shard, kind: str, settings: Settings, *, thoroughly: bool
) -> Shard | Skipped:
    footer = footer_of(file)
    chosen = choose_columns(file.path, kind, integer_columns(footer.schema), settings)
    if isinstance(chosen, Skipped):
        return chosen
    groups = footer.groups
    row_counts, faults = [group.rows for group in groups], RowFaults(file.path)
    if min(row_counts, default=0) < 0 or sum(row_counts) != footer.metadata.num_rows:
        raise misread(file.path, "has row groups that do not add up to its rows")
    if any(len(group.chunks) != footer.metadata.num_columns for group in groups):
        raise misread(file.path, "has a row group that lacks some of its columns")

    def layout(column: IntegerColumn) -> ColumnLayout:
        chunks = [group.chunks[footer.leaves[column.name]] for group in groups]
        counts = [
            _token_count(file, *each, column) for each in zip(chunks, row_counts, strict=True)
        ]
        if thoroughly or None in counts:
            return decode_all(file, column, _read_arrays, row_counts, faults, "row group")
        decoder = ColumnDecoder(column, _read_arrays)
        blocks = [decoder.size(n, rows, counts[n] or 0) for n, rows in enumerate(row_counts)]
        return ColumnLayout(blocks, decoder.row_edges, decoder)

    base = replace(base, header=(("row groups", len(groups)),))
    return finished(faults.noted_in(table_shard(base, file.state, chosen, layout)), settings)


def _token_count(file: File, chunk: Chunk, rows: int, column: IntegerColumn) -> int | None:
    """None if only decoding tells."""
    size = max(chunk.values * column.dtype.width, chunk.inflated_bytes)
    limits.DECODED_BYTES.require(file.path, max(size, 8 * rows * (not column.is_flat)))
    is_plausible = chunk.values == rows if column.is_flat else chunk.values >= rows
    return chunk.values if is_plausible and chunk.nulls == 0 else None
