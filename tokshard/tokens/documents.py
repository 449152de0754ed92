"""Where a shard's documents begin and end, and their numbers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tokshard.core.delimiter import Delimiter, Position
from tokshard.core.rows import Rows
from tokshard.core.shard import Shard
from tokshard.tokens.offsets import Offsets
from tokshard.tokens.source import TokenSource

_BLOCKS_PER_BATCH = 1024


class Batch(NamedTuple):
    """Some rows, and where they are in the shard."""

    source: TokenSource
    rows: Rows
    edges: Offsets  # of its documents
    first_row: int
    first_sequence: int

    @property
    def is_last(self) -> bool:
        return bool(self.edges[-1] == self.source.token_count)

    def rows_at(self, offsets: Offsets) -> Offsets:
        """The place in the batch of the document that holds each token."""
        return np.searchsorted(self.edges[1:], offsets, "right")

    def rows_of(self, sequences: Offsets) -> Offsets:
        return np.searchsorted(self.rows.first_sequences[1:], sequences, "right")

    def per_sequence(self, offsets: Offsets) -> Offsets:
        """How many of these tokens lie in each sequence."""
        count = len(self.rows.sequence_edges) - 1
        return np.bincount(self.rows.sequence_at(offsets), minlength=count)


class Documents(NamedTuple):
    """An index marks them, or else the delimiter does, or nothing does.

    They are numbered from 0 in each shard. Where the delimiter comes first, the tokens before the
    first one are a row too, but they end a document of the previous shard.
    """

    source: TokenSource
    indexed_rows: Callable[[], Iterator[Rows]] | None = None
    delimiter: Delimiter | None = None
    block_tokens: int | None = None  # of a row where nothing marks them; by default all

    @classmethod
    def of(cls, shard: Shard, delimiter: Delimiter | None = None) -> "Documents":
        """For a shard whose index has been checked."""
        return cls(TokenSource.of(shard), shard.index.rows if shard.index else None, delimiter)

    @property
    def first_number(self) -> int:
        """That of the first row: -1 if it belongs to the previous shard."""
        if self.indexed_rows or self.delimiter is None:
            return 0
        return self.delimiter.document_of(self.source.token_at(0), delimiters_before=0)

    def rows(self) -> Iterator[Rows]:
        """Every token is in one row, also those of a head or a tail that lacks the delimiter."""
        if self.indexed_rows:
            return self.indexed_rows()
        if self.delimiter:
            return delimited_rows(self.source, self.delimiter.id, self.delimiter.position)
        return _blocks(self.source.token_count, self.block_tokens or self.source.token_count)

    def batches(self) -> Iterator[Batch]:
        row = sequence = 0
        for rows in self.rows():
            yield Batch(self.source, rows, rows.edges, row, sequence)
            row += len(rows.first_sequences) - 1
            sequence += len(rows.sequence_edges) - 1

    def edges(self) -> Iterator[Offsets]:
        """For each batch, the start of each numbered document, and the end of the last."""
        skipped = -self.first_number
        for rows in self.rows():
            yield rows.edges[skipped:]
            skipped = 0


def delimited_rows(source: TokenSource, delimiter: int, position: Position) -> Iterator[Rows]:
    previous = 0
    for offsets in source.find(delimiter):
        cuts = offsets + (position == "end")
        if len(cuts := cuts[cuts > previous]):
            yield _one_sequence_each(np.concatenate([[previous], cuts]))
            previous = int(cuts[-1])
    if previous < source.token_count:
        yield _one_sequence_each(np.array([previous, source.token_count]))


def longest_delimited(source: TokenSource, delimiter: int) -> int:
    batches = delimited_rows(source, delimiter, "end")
    return max((int(np.diff(rows.edges).max()) for rows in batches), default=0)


def _blocks(token_count: int, length: int) -> Iterator[Rows]:
    step = length * _BLOCKS_PER_BATCH
    for start in range(0, token_count, step):
        stop = min(start + step, token_count)
        yield _one_sequence_each(np.append(np.arange(start, stop, length), stop))


def _one_sequence_each(edges: Offsets) -> Rows:
    return Rows(edges, np.arange(len(edges), dtype=np.int64))


def text_starts(source: TokenSource, edges: Offsets, ignored: list[int]) -> Offsets:
    """Where each document's first other id is; its start if it has none."""
    starts = edges[1:].copy()
    ignored = [token for token in ignored if source.dtype.holds(token)]
    for offset, tokens in source.chunks(int(edges[0]), int(edges[-1])):
        text = np.append(offset + np.flatnonzero(~np.isin(tokens, ignored)), edges[-1])
        np.minimum(starts, text[np.searchsorted(text, edges[:-1])], out=starts)
    return np.where(starts < edges[1:], starts, edges[:-1])


def text_stops(source: TokenSource, edges: Offsets, ignored: list[int]) -> Offsets:
    """Where each document ends once these ids are taken off its end."""
    if not (ignored := [token for token in ignored if source.dtype.holds(token)]):
        return edges[1:]
    stops = edges[:-1].copy()
    for offset, tokens in source.chunks(int(edges[0]), int(edges[-1])):
        if len(text := offset + np.flatnonzero(~np.isin(tokens, ignored))):
            here = slice(
                np.searchsorted(edges[1:], text[0], "right"),
                np.searchsorted(edges[:-1], text[-1], "right"),
            )
            last = text[np.searchsorted(text, edges[1:][here]) - 1]
            stops[here] = np.maximum(stops[here], last + 1)
    return stops
