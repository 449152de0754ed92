"""An index of rows that are stored in blocks, such as batches or row groups."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tokshard.core.errors import MisreadError
from tokshard.core.rows import Rows, batches_of
from tokshard.core.shard import Boundaries, FileState
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.tokens.offsets import Offsets

# Takes a block's number. Gives the token offset in it of each row, and the end of the last.
ReadEdges = Callable[[File, int], Offsets]


def misread(path: str, cause: str) -> MisreadError:
    return MisreadError(path, cause, "tokshard scan tells what is damaged")


def are_edges(offsets: Offsets, total: int) -> bool:
    """Whether they divide so many tokens into rows."""
    return bool(offsets[0] == 0 and offsets[-1] == total and (offsets[1:] >= offsets[:-1]).all())


def as_ranges(numbers: Offsets) -> list[range]:
    """Of ascending numbers."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [range(run[0], run[-1] + 1) for run in runs if len(run)]


@dataclass(frozen=True, slots=True)
class BlockIndex:
    """Each row is a document of one sequence."""

    file: FileState
    first_rows: tuple[int, ...]  # of each block, and the number of all
    first_tokens: tuple[int, ...]
    read_edges: ReadEdges
    usual_length: int = 0  # that the rows have if they are packed; 0 if only reading them tells

    @classmethod
    def of(
        cls, file: FileState, sizes: Sequence[tuple[int, int]], read_edges: ReadEdges
    ) -> "BlockIndex":
        """`sizes` has each block's rows and tokens."""
        rows, tokens = ((0, *accumulate(size[n] for size in sizes)) for n in (0, 1))
        means = [-(-count // rows) for rows, count in sizes if count] if len(sizes) > 1 else [0]
        return cls(file, rows, tokens, read_edges, next(iter(means), 0))

    @property
    def document_count(self) -> int:
        return self.first_rows[-1]

    @property
    def sequence_count(self) -> int:
        return self.first_rows[-1]

    @property
    def text_only(self) -> bool:
        return True

    @contextmanager
    def open(self) -> Iterator["BlockReader"]:
        with reopen(self.file) as file:
            yield BlockReader(self, file)

    def rows(self) -> Iterator[Rows]:
        with self.open() as reader:
            for block in range(len(self.first_rows) - 1):
                edges = reader.edges(block)
                for first, stop in batches_of(len(edges) - 1):
                    yield Rows(edges[first : stop + 1], np.arange(stop - first + 1, dtype=np.int64))


class BlockReader(Boundaries):
    """It reads no block whose edges alone answer the question."""

    index: BlockIndex

    def __init__(self, index: BlockIndex, file: File) -> None:
        self.index, self._file = index, file
        self._latest: tuple[int, Offsets] | None = None

    def edges(self, block: int) -> Offsets:
        """Of its rows, as offsets in the shard."""
        if self._latest is None or self._latest[0] != block:
            index = self.index
            start, stop = index.first_tokens[block : block + 2]
            count = index.first_rows[block + 1] - index.first_rows[block]
            edges = np.zeros(count + 1, np.int64)
            if start < stop:
                edges = index.read_edges(self._file, block)
            # These become offsets in a kernel's memory.
            if len(edges) != count + 1 or not are_edges(edges, stop - start):
                raise misread(self._file.path, "its rows do not have the lengths that it declares")
            self._latest = block, start + edges
        return self._latest[1]

    def start_of(self, document: int) -> int:
        first_rows = self.index.first_rows
        block = bisect_right(first_rows, document) - 1
        if document == first_rows[block]:
            return self.index.first_tokens[block]
        return int(self.edges(block)[document - first_rows[block]])

    def span_of(self, document: int) -> tuple[int, int]:
        return self.start_of(document), self.start_of(document + 1)

    def sequence_span(self, sequence: int) -> tuple[int, int]:
        return self.span_of(sequence)

    def first_sequence(self, document: int) -> int:
        return document

    def document_of(self, sequence: int) -> int:
        return sequence

    def document_at(self, token_offset: int) -> int:
        first_rows = self.index.first_rows
        block = bisect_right(self.index.first_tokens, max(token_offset, 0)) - 1
        if block == len(first_rows) - 1:
            return first_rows[-1]
        return first_rows[block] + int(self.edges(block)[1:].searchsorted(token_offset, "right"))

    def documents_in(self, start: int, stop: int, token_count: int) -> range:
        """A row of no tokens at the edge of two blocks belongs to its own block."""
        first_rows, first_tokens = self.index.first_rows, self.index.first_tokens
        before, after = (bisect_left(first_tokens, offset) for offset in (start, stop))
        first = first_rows[before] if first_tokens[before] == start else self.document_at(start)
        if stop == token_count:
            return range(first, first_rows[-1])
        return range(
            first, first_rows[after] if first_tokens[after] == stop else self.document_at(stop) + 1
        )

    def usual_length(self) -> int:
        return self.index.usual_length or super().usual_length()

    def probed_documents(self) -> int:
        block = bisect_right(self.index.first_tokens, 0)
        return self.index.first_rows[min(block, len(self.index.first_rows) - 1)]

    def read_starts(self, first: int, starts: memoryview) -> None:
        first_rows, wanted = self.index.first_rows, np.frombuffer(starts, np.int64)
        last = first + len(wanted) - 1
        for block in range(bisect_right(first_rows, first) - 1, bisect_left(first_rows, last)):
            base = first_rows[block]
            part = self.edges(block)[max(first - base, 0) : last - base + 1]
            wanted[max(base - first, 0) :][: len(part)] = part
