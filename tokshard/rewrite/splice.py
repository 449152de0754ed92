"""Cutting tokens out of a stream and putting delimiters in, a chunk at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import TokenType
from tokshard.formats.stream import Offsets, Rows, Tape, Tokens, between, numpy_type

NOWHERE: Offsets = np.empty(0, np.int64)


class Spans(NamedTuple):
    """Ascending token ranges that do not overlap."""

    starts: Offsets = NOWHERE
    stops: Offsets = NOWHERE

    @classmethod
    def at(cls, offsets: Offsets) -> "Spans":
        return cls(offsets, offsets + 1)

    @property
    def token_count(self) -> int:
        return int((self.stops - self.starts).sum())

    def joined(self, other: "Spans") -> "Spans":
        return Spans(*(np.sort(np.concatenate(pair)) for pair in zip(self, other, strict=True)))

    def within(self, start: int, stop: int) -> "Spans":
        here = slice(
            np.searchsorted(self.stops, start, "right"), np.searchsorted(self.starts, stop)
        )
        return Spans(self.starts[here].clip(start, stop), self.stops[here].clip(start, stop))

    def touch(self, edges: Offsets) -> NDArray[np.bool_]:
        """For each range between these edges, whether it shares a token with a span."""
        begun = np.searchsorted(self.starts, edges[1:])
        ended = np.searchsorted(self.stops, edges[:-1], "right")
        return (begun > ended) & (edges[1:] > edges[:-1])

    def outside(self, start: int, stop: int) -> NDArray[np.bool_]:
        """For each token of a range that holds all the spans."""
        lengths = np.diff(np.column_stack(self).ravel(), prepend=start, append=stop)
        return np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)


class Splices(NamedTuple):
    cuts: Spans = Spans()
    insertions: Offsets = NOWHERE  # ascending; the delimiter goes before each of these offsets
    delimiter: int = 0
    # Finds, in a chunk and its offset, the places of tokens to drop or else to replace.
    find_bad: Callable[[int, Tokens], Offsets] | None = None
    replacement: int | None = None

    def for_mask(self, tape: Tape) -> "Splices":
        """The same for a loss mask of these tokens. A new delimiter is to be learnt."""
        find_bad = self.find_bad
        if find_bad is None or self.replacement is not None:
            return Splices(self.cuts, self.insertions, 1)

        def find_in_tokens(offset: int, flags: Tokens) -> Offsets:
            return find_bad(*next(tape.chunks(offset, offset + len(flags))))

        return Splices(self.cuts, self.insertions, 1, find_in_tokens)


def spliced(tape: Tape, rows: Rows, splices: Splices, dtype: TokenType) -> Iterator[memoryview]:
    start, stop = int(rows.sequence_edges[0]), int(rows.sequence_edges[-1])
    for offset, stored in tape.chunks(start, stop):
        end = offset + len(stored)
        tokens = stored.astype(numpy_type(dtype), copy=False)
        cuts = splices.cuts.within(offset, end)
        insertions = splices.insertions[between(splices.insertions, offset, end)] - offset
        bad = splices.find_bad(offset, stored) if splices.find_bad else NOWHERE
        if len(cuts.starts) or len(insertions) or len(bad):
            keep = cuts.outside(offset, end)
            if splices.replacement is None:
                keep[bad] = False
            else:
                tokens = tokens.copy()
                tokens[bad] = splices.replacement
            if len(insertions):
                tokens = np.insert(tokens, insertions, splices.delimiter)
                keep = np.insert(keep, insertions, True)
            tokens = tokens[keep]
        yield tokens.data
    if at_the_end := np.count_nonzero(splices.insertions == stop):
        yield np.full(at_the_end, splices.delimiter, numpy_type(dtype)).data


def text_starts(tape: Tape, edges: Offsets, ignored: list[int]) -> Offsets:
    """Where each document's first other id is; its start if it has none."""
    starts = edges[1:].copy()
    ignored = [token for token in ignored if tape.dtype.holds(token)]
    for offset, tokens in tape.chunks(int(edges[0]), int(edges[-1])):
        text = np.append(offset + np.flatnonzero(~np.isin(tokens, ignored)), edges[-1])
        np.minimum(starts, text[np.searchsorted(text, edges[:-1])], out=starts)
    return np.where(starts < edges[1:], starts, edges[:-1])


def text_stops(tape: Tape, edges: Offsets, ignored: list[int]) -> Offsets:
    """Where each document ends once these ids are taken off its end."""
    if not (ignored := [token for token in ignored if tape.dtype.holds(token)]):
        return edges[1:]
    stops = edges[:-1].copy()
    for offset, tokens in tape.chunks(int(edges[0]), int(edges[-1])):
        if len(text := offset + np.flatnonzero(~np.isin(tokens, ignored))):
            here = slice(
                np.searchsorted(edges[1:], text[0], "right"),
                np.searchsorted(edges[:-1], text[-1], "right"),
            )
            last = text[np.searchsorted(text, edges[1:][here]) - 1]
            stops[here] = np.maximum(stops[here], last + 1)
    return stops


def edges_of(lengths: Offsets) -> Offsets:
    """Where each begins if they lie end to end, and where the last ends."""
    return np.concatenate([[0], np.cumsum(lengths)])


def per_sequence(rows: Rows, offsets: Offsets) -> Offsets:
    """How many of these tokens lie in each sequence."""
    return np.bincount(rows.sequence_at(offsets), minlength=len(rows.sequence_edges) - 1)
