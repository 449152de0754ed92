"""Where a column's tokens lie in each sample (streaming/base/format/mds/encodings.py).

A sample is a uint32 length for each column of variable size, and then all the columns. An array
whose encoding does not fix its shape begins with a byte of 4 * rank + w, and each dimension in 2^w
bytes. Before that is a byte for its type, if the encoding does not fix that either.
"""

import json
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokshard.core.dtypes import INT64, TOKEN_TYPES, TokenType
from tokshard.core.findings import Finding
from tokshard.core.shard import FileState
from tokshard.formats.common.chunks import Unpacking, read_offsets, unusable
from tokshard.formats.common.columns import IntegerColumn
from tokshard.formats.common.gather import GatheredFile, Pieces, gather
from tokshard.formats.common.sized import cut_in_header
from tokshard.storage.decoded import decoded
from tokshard.storage.local import File
from tokshard.tokens.offsets import NOWHERE, Offsets, edges_of

_LONGEST_CONFIG = 1 << 20


class SampleTable(NamedTuple):
    offsets: Offsets
    config: dict[str, Any]
    size: int  # of the bytes that there are

    @classmethod
    def read(cls, contents: File) -> "SampleTable | Finding":
        if isinstance(offsets := read_offsets(contents), Finding):
            return offsets
        start = 4 * len(offsets) + 4
        try:
            config = json.loads(contents.read(start, min(int(offsets[0]) - start, _LONGEST_CONFIG)))
            for name, encoding, size in _columns(config):
                if not (
                    isinstance(name, str)
                    and isinstance(encoding, str)
                    and (size is None or 0 <= operator.index(size) < 1 << 32)
                ):
                    raise TypeError
        except (ValueError, LookupError, TypeError, RecursionError):
            if start < contents.size < offsets[0] == offsets.min():
                return cut_in_header(contents, int(offsets[0]))
            return unusable(
                contents,
                "the description of its columns is damaged, or its count of samples",
                start,
            )
        return cls(offsets, config, contents.size)

    @property
    def whole_samples(self) -> int:
        """Those before a cut. If the offsets are damaged, the others may lie anywhere."""
        is_cut = self.offsets[-1] > self.size and (np.diff(self.offsets) >= 0).all()
        return int((self.offsets[1:] <= self.size).sum()) if is_cut else len(self.offsets) - 1

    def integer_columns(
        self, contents: File, stated: TokenType | None
    ) -> dict[str, IntegerColumn | None]:
        def dtype_of(number: int, encoding: str) -> TokenType | None:
            kind, _, rest = encoding.partition(":")
            if kind == "bytes":  # llm-foundry's older sets, which it reads as int64
                return stated or INT64
            if kind != "ndarray":
                return None
            return (
                TOKEN_TYPES.get(rest.partition(":")[0])
                if rest
                else self._first_type(contents, number)
            )

        dtypes = {
            name: dtype_of(n, encoding)
            for n, (name, encoding, _) in enumerate(_columns(self.config))
        }
        return {name: dtype and IntegerColumn(name, dtype) for name, dtype in dtypes.items()}

    def _first_type(self, contents: File, number: int) -> TokenType | None:
        first = self._replace(offsets=self.offsets[:2])
        starts, _, is_sound = _column_spans(contents, first, number)
        code = (
            contents.read(int(starts[0]), 1)[0]
            if is_sound.any() and starts[0] < self.size
            else None
        )
        return next((each for each in TOKEN_TYPES.values() if _type_code(each) == code), None)


class SampleRows(NamedTuple):
    pieces: Pieces
    broken: Offsets  # the numbers of the samples that contradict themselves

    @property
    def nbytes(self) -> int:
        return self.pieces.nbytes


@dataclass(frozen=True)
class SampleColumn:
    """Opens a shard as the tokens of this column alone."""

    column: IntegerColumn
    unpacking: Unpacking

    def __call__(self, state: FileState) -> File:
        pieces = self.rows(state).pieces
        return GatheredFile(self.unpacking(state), pieces)

    def row_edges(self, file: File, _: int) -> Offsets:
        return self.rows(file.state).pieces.edges // self.column.dtype.width

    def rows(self, state: FileState) -> SampleRows:
        return decoded(("samples", self.column), (state, self), lambda: self._locate(state))

    def _locate(self, state: FileState) -> SampleRows:
        with self.unpacking(state) as contents:
            layout = SampleTable.read(contents)
            assert isinstance(layout, SampleTable)
            layout = layout._replace(offsets=layout.offsets[: layout.whole_samples + 1])
            number = layout.config["column_names"].index(self.column.name)
            head = _Head.of(layout.config["column_encodings"][number], self.column.dtype)
            if not self.unpacking.thoroughly and (pieces := _from_the_offsets(layout, head)):
                return SampleRows(pieces, NOWHERE)
            starts, sizes, is_sound = _column_spans(contents, layout, number)
            if head.has_shape:
                skipped, is_sound = head.measure(contents, starts, sizes, is_sound)
                starts, sizes = starts + skipped, sizes - skipped
        is_sound &= sizes % self.column.dtype.width == 0
        if (sizes * is_sound).sum() > layout.size:  # so they overlap
            is_sound[:] = False
        return SampleRows(Pieces(starts, edges_of(sizes * is_sound)), np.flatnonzero(~is_sound))


class _Head(NamedTuple):
    """What comes before an array's values."""

    dtype: TokenType
    has_type: bool
    has_shape: bool

    @classmethod
    def of(cls, encoding: str, dtype: TokenType) -> "_Head":
        return cls(
            dtype, encoding == "ndarray", encoding.startswith("ndarray") and encoding.count(":") < 2
        )

    def measure(
        self, contents: File, starts: Offsets, sizes: Offsets, is_sound: Any
    ) -> tuple[Offsets, Any]:
        """Its size in each sample, and whether it describes just the values that follow."""
        longest = self.has_type + 1 + 8  # a row, or a batch of one row
        wanted = np.minimum(sizes, longest) * is_sound
        heads = np.zeros((len(starts), longest), np.int64)
        heads[np.arange(longest) < wanted[:, None]] = gather(contents, starts, wanted)
        if self.has_type:
            is_sound, heads = is_sound & (heads[:, 0] == _type_code(self.dtype)), heads[:, 1:]
        rank, width = heads[:, 0] >> 2, 1 << (heads[:, 0] & 3)
        dimensions, places = np.zeros((2, len(starts)), np.int64), np.arange(8)
        for number, dimension in enumerate(dimensions):
            shifts = places - (number * width)[:, None]
            is_its = (shifts >= 0) & (shifts < np.minimum(width, 4)[:, None])
            dimension[:] = (heads[:, 1:] * is_its << 8 * shifts.clip(0, 3)).sum(1)
        count = dimensions[0] * np.where(rank == 2, dimensions[1], 1)
        size = self.has_type + 1 + rank * width
        is_known = (rank > 0) & (rank < 3) & (rank * width <= 8)
        return size, is_sound & is_known & (size + count * self.dtype.width == sizes)


def _from_the_offsets(layout: SampleTable, head: _Head) -> Pieces | None:
    """Where a sample is one short row, its size tells what its head must be.

    The kernel checks that as it passes, which saves a pass over the file.
    """
    sizes, width = np.diff(layout.offsets), head.dtype.width
    if layout.config["column_sizes"] != [None] or head.has_type or not len(sizes):
        return None
    values, word, head_bytes = sizes - 4, sizes - 4, np.full(len(sizes), 4)
    if head.has_shape:
        is_long = sizes >= 4 + 2 + 256 * width
        values, head_bytes = values - 2 - is_long, head_bytes + 2 + is_long
        word = word | (4 + is_long) << 32 | values // width << 40
        if values.max() >= width << 16:
            return None
    if values.min() <= 0 or (values % width).any() or layout.offsets[-1] > layout.size:
        return None
    shifts = 64 - 8 * head_bytes
    return Pieces(
        layout.offsets[:-1] + head_bytes, edges_of(values), (word << shifts, -1 << shifts)
    )


def _column_spans(contents: File, layout: SampleTable, number: int) -> tuple[Offsets, Offsets, Any]:
    """In each sample: its start and its size, and whether the columns add up to the sample."""
    starts, stops = layout.offsets[:-1], layout.offsets[1:]
    fixed: list[int | None] = layout.config["column_sizes"]
    table_bytes = 4 * fixed.count(None)
    is_sound = (
        (starts >= layout.offsets[0]) & (starts + table_bytes <= stops) & (stops <= layout.size)
    )
    if is_sound.sum() * table_bytes > layout.size:  # so they overlap
        is_sound[:] = False
    stored = gather(contents, starts, table_bytes * is_sound).view("<u4")
    lengths = iter(stored.reshape(int(is_sound.sum()), table_bytes // 4).T)
    end, span = starts + table_bytes, (starts, starts)
    for place, size in enumerate(fixed):
        sizes = np.zeros(len(starts), np.int64)
        sizes[is_sound] = next(lengths) if size is None else size
        span, end = (end, sizes) if place == number else span, end + sizes
    return *span, is_sound & (end == stops)


def _columns(config: Any) -> Iterator[tuple[Any, Any, Any]]:
    return zip(
        config["column_names"], config["column_encodings"], config["column_sizes"], strict=True
    )


def _type_code(dtype: TokenType) -> int:
    return 8 * dtype.width + dtype.signed
