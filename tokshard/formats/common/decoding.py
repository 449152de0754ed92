"""Columns that pyarrow decodes, a block at a time: those of Parquet, and some of Arrow."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokshard.core.dtypes import TOKEN_TYPES, UINT8
from tokshard.core.errors import MisreadError, UnreadableError
from tokshard.core.shard import FileState
from tokshard.core.wording import counted, first_line
from tokshard.formats.common.blocks import as_ranges, misread
from tokshard.formats.common.columns import IntegerColumn
from tokshard.formats.common.tables import BlockSize, ColumnLayout, RowFaults
from tokshard.storage.decoded import decoded
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.storage.streams import DecodedFile
from tokshard.tokens.offsets import NOWHERE, Offsets, edges_of

# A block's place among the decoded bytes depends on no other block, which may be unreadable.
_BLOCK_SPACING = 1 << 36


_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


ReadArrays = Callable[[File, int, str], Iterator[Any]]  # of one block of one column


@contextmanager
def decoding(path: str) -> Iterator[None]:
    """Turns what pyarrow makes of damage into a `MisreadError`."""
    try:
        yield
    except MemoryError as error:
        advice = "lower --jobs, or write the table again with smaller row groups"
        raise UnreadableError(path, "cannot be decoded in the memory left", advice) from error
    except (pa.ArrowException, OSError, ValueError) as error:
        raise misread(path, f"cannot be decoded ({first_line(error)})") from error


def integer_columns(schema: Any) -> dict[str, IntegerColumn | None]:
    def column(field: Any) -> IntegerColumn | None:
        is_list = isinstance(field.type, _LISTS)
        is_bits = is_list and pa.types.is_boolean(field.type.value_type)
        name = str(field.type.value_type if is_list else field.type)
        dtype = UINT8 if is_bits else TOKEN_TYPES.get(name)
        if dtype is None or len(schema.get_all_field_indices(field.name)) > 1:
            return None
        return IntegerColumn(field.name, dtype, not is_list, is_bits)

    return {field.name: column(field) for field in schema}


class _Values(NamedTuple):
    """One block of one column."""

    parts: list[memoryview]  # as pyarrow made them, since joining them would double the memory
    byte_edges: list[int]
    row_edges: Offsets
    null_rows: Offsets  # or rows with a null in them

    @property
    def nbytes(self) -> int:
        return self.byte_edges[-1] + self.row_edges.nbytes


@dataclass(frozen=True)
class ColumnDecoder:
    column: IntegerColumn
    read_arrays: ReadArrays
    expects_nulls: bool = False

    def __call__(self, state: FileState) -> File:
        return _ColumnFile(self, reopen(state))

    def values(self, file: File, block: int) -> _Values:
        values = decoded(self.column, (file.state, block), lambda: self._decode(file, block))
        if len(values.null_rows) and not self.expects_nulls:
            raise misread(file.path, f"its column {self.column.name} holds nulls")
        return values

    def row_edges(self, file: File, block: int) -> Offsets:
        return self.values(file, block).row_edges

    def size(self, block: int, rows: int, tokens: int) -> BlockSize:
        return BlockSize(rows, tokens, block * _BLOCK_SPACING)

    def _decode(self, file: File, block: int) -> _Values:
        parts, lengths, null_rows, row = [], [NOWHERE], [NOWHERE], 0
        with decoding(file.path):
            for array in self.read_arrays(file, block, self.column.name):
                ids, counts, nulls = _flattened(array, is_flat=self.column.is_flat)
                parts.append(ids.view(np.uint8).data)
                lengths.append(counts)
                null_rows.append(row + nulls)
                row += len(array)
        byte_edges = [0, *accumulate(map(len, parts))]
        return _Values(
            parts, byte_edges, edges_of(np.concatenate(lengths)), np.concatenate(null_rows)
        )


def _flattened(array: Any, *, is_flat: bool) -> tuple[Any, Offsets, Offsets]:
    """Its ids, the length of each row, and the rows that are or hold a null."""
    ids, lengths, nulls = array, NOWHERE, NOWHERE
    if not is_flat:
        ids, lengths = array.flatten(), row_lengths(array)
        ids = ids.cast(pa.uint8()) if pa.types.is_boolean(ids.type) else ids
    if array.null_count or ids.null_count:
        places = np.flatnonzero(_numbers(ids.is_null().cast(pa.int8())))
        nulls = places if is_flat else edges_of(lengths)[1:].searchsorted(places, "right")
        nulls = np.union1d(nulls, np.flatnonzero(_numbers(array.is_null().cast(pa.int8()))))
    return _numbers(ids), lengths, nulls


def row_lengths(lists: Any) -> Any:
    return _numbers(pc.list_value_length(lists))


def _numbers(array: Any) -> Any:
    """With 0 for a null. `to_numpy` would import pandas."""
    array = array.fill_null(0) if array.null_count else array
    dtype = np.dtype(str(array.type))
    return np.frombuffer(
        array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize
    )


class _ColumnFile(DecodedFile):
    def __init__(self, decoder: ColumnDecoder, file: File) -> None:
        super().__init__(file.state, 1 << 62)
        self._decoder, self._file = decoder, file
        self._latest: tuple[int, _Values] | None = None

    def close(self) -> None:
        self._latest = None
        self._file.close()

    def read_into(self, memory: memoryview, byte_offset: int) -> int:
        block, start = divmod(byte_offset, _BLOCK_SPACING)
        if self._latest is None or self._latest[0] != block:
            self._latest = None  # so that its memory is free for the next
            self._latest = block, self._decoder.values(self._file, block)
        parts, edges, _, _ = self._latest[1]
        if start + len(memory) > edges[-1]:
            raise misread(self.path, "holds fewer ids than it declares")
        filled, number = 0, bisect_right(edges, start) - 1
        while filled < len(memory):
            part = parts[number][start + filled - edges[number] :][: len(memory) - filled]
            memory[filled : filled + len(part)] = part
            filled, number = filled + len(part), number + 1
        return filled


def decode_all(
    file: File,
    column: IntegerColumn,
    read: ReadArrays,
    row_counts: Sequence[int],
    faults: RowFaults,
    block_name: str,
) -> ColumnLayout:
    """Measures each block by decoding it, and notes what is wrong with it."""
    decoder, blocks = ColumnDecoder(column, read, expects_nulls=True), []
    for block, (first, count) in enumerate(
        zip(accumulate([0, *row_counts]), row_counts, strict=False)
    ):
        place, tokens = f"{column.name} in {block_name} {block:,}", 0
        try:
            tokens, rows, nulls = _measured(decoder.values(file, block), column)
            if rows != count:
                raise misread(file.path, f"has {counted(rows, 'row')}, not {count:,}")
            faults.add("missing-data", f"{place} holds nulls", as_ranges(first + nulls))
        except MisreadError as error:
            rule, cause, tokens = "bad-index", error.cause, 0
            if "CRC checksum" in cause:
                rule, cause = "bad-checksum", "has a page that fails its checksum"
            faults.add(rule, f"{place} {cause}", [range(first, first + count)])
        blocks.append(decoder.size(block, count, tokens))
    return ColumnLayout(blocks, decoder.row_edges, decoder)


def _measured(values: _Values, column: IntegerColumn) -> tuple[int, int, Offsets]:
    tokens = values.byte_edges[-1] // column.dtype.width
    return tokens, tokens if column.is_flat else len(values.row_edges) - 1, values.null_rows


def kept_rows(batch: Any, kept: NDArray[np.bool_]) -> Any:
    """By slices, since `filter` does not take every type."""
    if kept.all():
        return batch
    return pa.concat_batches(
        batch[rows.start : rows.stop] for rows in as_ranges(np.flatnonzero(kept))
    )
