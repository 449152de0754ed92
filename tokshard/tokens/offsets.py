"""Arrays of token offsets, and ranges of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[Any]
Offsets = NDArray[np.int64]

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


def edges_of(lengths: Offsets) -> Offsets:
    """Where each begins if they lie end to end, and where the last ends."""
    return np.concatenate([[0], np.cumsum(lengths)])


def between(offsets: Offsets, start: int, stop: int) -> slice:
    """Of ascending offsets."""
    return slice(*np.searchsorted(offsets, (start, stop)))


def document_lengths(lengths: Offsets, counts: Offsets) -> Offsets:
    """From the lengths of sequences, and how many of them each document has."""
    return np.diff(edges_of(lengths)[edges_of(counts)])


def positions_of(array: NDArray[Any], values: Offsets) -> Offsets:
    """Where it holds any of the values. It may be a map that is larger than memory."""
    step = 1 << 20
    found = (
        start + np.flatnonzero(np.isin(array[start : start + step], values))
        for start in range(0, len(array) if len(values) else 0, step)
    )
    return np.concatenate([NOWHERE, *found])
