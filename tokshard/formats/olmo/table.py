"""STEM.csv.gz. A row has a document's start and end in tokens, its id, its source and its line.

The rows of a fine-tuning set have only the start and the end.
"""

import ctypes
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
from tokshard.kernels.abi import BAD_ROW, BLOCK_BYTES, TableJob
from tokshard.kernels.calls import run_in_memory, thread_buffer
from tokshard.storage.call import per_call
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.storage.streams import FileReader

SUFFIX = ".csv.gz"

_MORE_FIELDS = rb'(?:,[^"\r\n]*(?:"[^"]*"[^"\r\n]*)*)?'
# Any other line that is not blank matches too, with empty groups.
_ROW = rb"(?m)^(?:([0-9]{1,17}),([0-9]{1,17})(%b\r*\n)|[^\S\n]*\S)" % _MORE_FIELDS
_BLOCK_BYTES, _LONGEST_ROW_BYTES = 1 << 20, 1 << 24
_SHORTEST_ROW = b"0,0\n"
_NO_OFFSETS = "has a row that does not begin with two offsets"

TableRow = tuple[bytes, bytes, bytes]  # the start, the end, and the rest from its comma on


class BadTable(Exception):
    """Completes a sentence about the file."""


def table_path(shard_path: str) -> str:
    return os.path.splitext(shard_path)[0] + SUFFIX


def read_rows(state: FileState) -> Iterator[list[TableRow]]:
    return (_parsed(text[:end]) for text, end in _whole_rows(state))


def _whole_rows(state: FileState) -> Iterator[tuple[bytes, int]]:
    """Texts, each with the end of its last whole row. Zeros follow, which a kernel may load."""
    rest, margin = b"", bytes(BLOCK_BYTES)
    for block in _inflated(state):
        text = b"".join([rest, block, margin])
        end = text.rfind(b"\n") + 1
        quotes = text.count(b'"', 0, end) if b'"' in text else 0
        while quotes % 2:  # that line break is within quotes
            end, later = text.rfind(b"\n", 0, text.rfind(b'"', 0, end)) + 1, end
            quotes -= text.count(b'"', end, later)
        rest = text[end : -len(margin)]
        if len(rest) > _LONGEST_ROW_BYTES:
            raise BadTable("has a row without an end")
        yield text, end
    yield rest + b"\n" + margin, len(rest) + 1


def _parsed(text: bytes) -> list[TableRow]:
    rows: list[TableRow] = re.findall(_ROW, text)
    if (b"", b"", b"") in rows:
        raise BadTable(_NO_OFFSETS)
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
    ends = array("q")
    for text, end in _whole_rows(state):
        room = thread_buffer("table", 8 * (end // len(_SHORTEST_ROW) + 1))
        job = TableJob(
            text=ctypes.c_void_p.from_buffer(ctypes.c_char_p(text)).value,
            text_bytes=end,
            ends=room.address,
            previous=ends[-1] if ends else 0,
        )
        run_in_memory("index", "read_table", job)
        if job.fault == BAD_ROW:
            raise BadTable(_NO_OFFSETS)
        if job.fault:
            raise BadTable(
                f"has tokens {job.start:,} to {job.end:,} in row {len(ends) + job.row_count:,}, "
                f"but should have those from {job.previous:,} onwards"
            )
        ends.frombytes(room.memory[: 8 * job.row_count])
        limits.TABLE_ROWS.require(state.path, len(ends))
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
