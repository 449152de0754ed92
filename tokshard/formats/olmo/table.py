"""STEM.csv.gz. A row has a document's start and end in tokens, its id, its source and its line.

The rows of a fine-tuning set have only the start and the end.
"""

import io
import os
import re
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from tokshard.core import limits
from tokshard.core.shard import FileState
from tokshard.formats.common.offsets import OffsetIndex, OffsetReader
from tokshard.storage.call import per_call
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.storage.streams import FileReader

SUFFIX = ".csv.gz"

_MORE_FIELDS = rb'(?:,[^"\r\n]*(?:"[^"]*"[^"\r\n]*)*)?'
# Any other line that is not blank matches too, with empty groups.
_ROW = rb"(?m)^(?:([0-9]{1,17}),([0-9]{1,17})(%b\r*\n)|[^\S\n]*\S)" % _MORE_FIELDS
_BLOCK_BYTES, _LONGEST_ROW_BYTES = 1 << 20, 1 << 24

TableRow = tuple[bytes, bytes, bytes]  # the start, the end, and the rest from its comma on


class BadTable(Exception):
    """Completes a sentence about the file."""


def table_path(shard_path: str) -> str:
    return os.path.splitext(shard_path)[0] + SUFFIX


def read_rows(state: FileState) -> Iterator[list[TableRow]]:
    rest = b""
    for block in _inflated(state):
        text = rest + block
        end = text.rfind(b"\n") + 1
        quotes = text.count(b'"', 0, end)
        while quotes % 2:  # that line break is within quotes
            end, later = text.rfind(b"\n", 0, text.rfind(b'"', 0, end)) + 1, end
            quotes -= text.count(b'"', end, later)
        rest = text[end:]
        if len(rest) > _LONGEST_ROW_BYTES:
            raise BadTable("has a row without an end")
        yield _parsed(text[:end])
    yield _parsed(rest and rest + b"\n")


def _parsed(text: bytes) -> list[TableRow]:
    rows: list[TableRow] = re.findall(_ROW, text)
    if (b"", b"", b"") in rows:
        raise BadTable("has a row that does not begin with two offsets")
    return rows


def _inflated(state: FileState) -> Iterator[bytes]:
    import gzip

    cut_short = BadTable("is cut short, as when its writer is killed")
    if not state.size:
        raise cut_short
    with reopen(state) as file:
        stream = gzip.GzipFile(fileobj=io.BufferedReader(FileReader(file), _BLOCK_BYTES))
        try:
            yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")
        except EOFError as error:
            raise cut_short from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise BadTable("is damaged, or is not a gzip file") from error


def document_ends(state: FileState) -> "array[int]":
    return _parsed_tables()(state)


def _read_ends(state: FileState) -> "array[int]":
    ends, previous = array("q"), b"0"
    for rows in filter(None, read_rows(state)):
        starts, stops = [row[0] for row in rows], [row[1] for row in rows]
        numbers = [int(previous), *map(int, stops)]
        if starts != [previous, *stops[:-1]] or numbers != sorted(numbers):
            for row, (start, before, end) in enumerate(zip(starts, numbers, stops, strict=False)):
                if not before == int(start) <= int(end):
                    raise BadTable(
                        f"has tokens {int(start):,} to {int(end):,} in row {len(ends) + row:,}, "
                        f"but should have those from {before:,} onwards"
                    )
        ends.extend(numbers[1:])
        limits.TABLE_ROWS.require(state.path, len(ends))
        previous = stops[-1]
    return ends


# Enough for the shards that are being read at once. A set's tables need not all fit in memory.
_parsed_tables = per_call(lambda: lru_cache(max(16, 2 * (os.cpu_count() or 1)))(_read_ends))


@dataclass(frozen=True, slots=True)
class TableIndex(OffsetIndex):
    """Its counts are 0 until the table has been checked."""

    @contextmanager
    def open(self) -> Iterator[OffsetReader]:
        with reopen(self.file) as file:
            yield _TableReader(self, file)


class _TableReader(OffsetReader):
    def __init__(self, index: OffsetIndex, file: File) -> None:
        super().__init__(index, file)
        self._ends = memoryview(document_ends(index.file))

    def ends(self, first: int, stop: int) -> bytes:
        return self._ends[first:stop].tobytes()

    def read_starts(self, first: int, starts: memoryview) -> None:
        starts[0] = self.edge(first)
        starts[1:] = self._ends[first : first + len(starts) - 1]
