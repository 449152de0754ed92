"""A shard as NumPy chunks and batches of documents, for all but a plain scan."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import UINT8, TokenType
from tokshard.core.shard import Extent, Position, Shard
from tokshard.formats.base import Unmendable
from tokshard.formats.slices import read_extents

Tokens = NDArray[Any]
Offsets = NDArray[np.int64]

CHUNK_TOKENS = 1 << 20
BATCH_DOCUMENTS = 1 << 16


def numpy_type(dtype: TokenType) -> np.dtype[Any]:
    return np.dtype(dtype.name).newbyteorder("<")


class Rows(NamedTuple):
    """Whole documents that follow each other. It holds no tokens, so they may be of any length."""

    sequence_edges: Offsets  # the token offset of each sequence, and the end of the last
    first_sequences: Offsets  # of each document, and the number of sequences
    modes: NDArray[np.int8] | None = None  # of each sequence; only 0 is text

    @classmethod
    def of_documents(cls, edges: Offsets) -> "Rows":
        return cls(edges, np.arange(len(edges), dtype=np.int64))

    @property
    def edges(self) -> Offsets:
        return self.sequence_edges[self.first_sequences]

    def sequence_at(self, offsets: Offsets) -> Offsets:
        return np.searchsorted(self.sequence_edges, offsets, "right") - 1


class Tape:
    """Extents read as tokens with pread. It keeps the last few chunks, and no file open."""

    def __init__(self, extents: Sequence[Extent], dtype: TokenType, id_bias: int = 0) -> None:
        self.extents, self.dtype, self._id_bias = extents, dtype, id_bias
        self._byte_edges = [0, *accumulate(extent.byte_count for extent in extents)]
        self.token_count = self._byte_edges[-1] // dtype.width
        self._chunk = lru_cache(4)(self._read_chunk)

    @classmethod
    def of(cls, shard: Shard) -> "Tape":
        assert shard.dtype is not None
        return cls(shard.extents, shard.dtype, shard.id_bias)

    @classmethod
    def of_masks(cls, shards: Sequence[Shard]) -> "Tape":
        """As far as their tokens go."""
        return cls([Extent(each.mask, 0, each.token_count) for each in shards if each.mask], UINT8)

    def chunks(self, start: int, stop: int) -> Iterator[tuple[int, Tokens]]:
        """Each with its offset, as far as the tokens go. They are read-only."""
        stop = min(stop, self.token_count)
        while start < stop:
            number, within = divmod(start, CHUNK_TOKENS)
            tokens = self._chunk(number)[within : within + stop - start]
            yield start, tokens
            start += len(tokens)

    def equals(self, offsets: Offsets, token: int) -> NDArray[np.bool_]:
        """Whether the token is at each of some ascending offsets, which may lie outside."""
        matches = np.zeros(len(offsets), bool)
        if len(offsets) and self.dtype.holds(token):
            for start, tokens in self.chunks(max(int(offsets[0]), 0), int(offsets[-1]) + 1):
                here = between(offsets, start, start + len(tokens))
                matches[here] = tokens[offsets[here] - start] == token
        return matches

    def count(self, token: int) -> int:
        chunks = self.chunks(0, self.token_count if self.dtype.holds(token) else 0)
        return sum(int(np.count_nonzero(tokens == token)) for _, tokens in chunks)

    def token_at(self, offset: int) -> int:
        width = self.dtype.width
        return self.dtype.decode(self.read(offset * width, (offset + 1) * width)) - self._id_bias

    def _read_chunk(self, number: int) -> Tokens:
        start, stop = number * CHUNK_TOKENS, min((number + 1) * CHUNK_TOKENS, self.token_count)
        width = self.dtype.width
        stored = np.frombuffer(self.read(start * width, stop * width), numpy_type(self.dtype))
        return stored - self._id_bias if self._id_bias else stored

    def read(self, start: int, stop: int) -> bytes:
        """By byte offsets."""
        first, last = (
            bisect_right(self._byte_edges, start) - 1,
            bisect_right(self._byte_edges, stop),
        )
        skipped = self._byte_edges[first]
        return read_extents(self.extents[first:last], start - skipped, stop - skipped)


def between(offsets: Offsets, start: int, stop: int) -> slice:
    """Of ascending offsets."""
    return slice(*np.searchsorted(offsets, (start, stop)))


def rows_by_delimiter(tape: Tape, delimiter: int, position: Position) -> Iterator[Rows]:
    """A head or tail that lacks its delimiter is a row too."""
    previous = 0
    for start, tokens in tape.chunks(0, tape.token_count if tape.dtype.holds(delimiter) else 0):
        cuts = np.flatnonzero(tokens == delimiter) + start + (position == "end")
        if len(cuts := cuts[cuts > previous]):
            yield Rows.of_documents(np.concatenate([[previous], cuts]))
            previous = int(cuts[-1])
    if previous < tape.token_count:
        yield Rows.of_documents(np.array([previous, tape.token_count]))


def delimited_rows(tape: Tape, delimiter: int) -> tuple[Callable[[], Iterator[Rows]], int, bool]:
    """In place of a lost index: the rows, their number, and whether the last is complete."""
    is_closed = tape.token_at(tape.token_count - 1) == delimiter
    opens = tape.token_at(0) == delimiter and not is_closed
    rows = partial(rows_by_delimiter, tape, delimiter, "start" if opens else "end")
    count = sum(len(batch.first_sequences) - 1 for batch in rows())
    if count == 1 and not (is_closed or opens):
        raise Unmendable(f"the delimiter {delimiter} never occurs, so nothing shows the documents")
    return rows, count, is_closed or opens


def open_end(tape: Tape, delimiter: int) -> str | None:
    """The doubt about rows that were rebuilt from a delimiter which comes first."""
    if tape.token_at(0) == delimiter != tape.token_at(tape.token_count - 1):
        return "the last document may be incomplete, since no delimiter closes it"
    return None


def longest_delimited(tape: Tape, delimiter: int) -> int:
    batches = rows_by_delimiter(tape, delimiter, "end")
    return max((int(np.diff(rows.edges).max()) for rows in batches), default=0)


def document_lengths(lengths: Offsets, counts: Offsets) -> Offsets:
    """From the lengths of sequences, and how many of them each document has."""
    edges: Offsets = np.append(0, np.cumsum(lengths))[np.append(0, np.cumsum(counts))]
    return edges[1:] - edges[:-1]


def rows_of_length(tape: Tape, length: int) -> Iterator[Rows]:
    """For tokens in which nothing marks documents."""
    step = length * max(CHUNK_TOKENS // length, 1)
    for start in range(0, tape.token_count, step):
        stop = min(start + step, tape.token_count)
        yield Rows.of_documents(np.append(np.arange(start, stop, length), stop))
