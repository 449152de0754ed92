"""Flags for tokens, kept as their runs, so that a question about a row need not read the row."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from tokshard.tokens.offsets import Offsets, Tokens, edges_of

Bools = NDArray[np.bool_]


class Flags:
    def __init__(self, values: Bools) -> None:
        self.values, size = values, len(values)
        changes = np.flatnonzero(np.diff(values, prepend=False, append=False))
        self.starts, self.stops = changes[::2], changes[1::2]
        self._before = edges_of(self.stops - self.starts)
        # With a run beyond either end, every search finds one.
        self._next_starts = np.append(self.starts, size + 1)
        self._last_stops = np.append(-1, self.stops)

    @property
    def total(self) -> int:
        return int(self._before[-1])

    def count(self, starts: Offsets, stops: Offsets) -> Offsets:
        return (self._count_before(stops) - self._count_before(starts)).clip(0)

    def first_from(self, offsets: Offsets) -> Offsets:
        """The first set flag at or after each; beyond the end if there is none."""
        starts: Offsets = self._next_starts[self.stops.searchsorted(offsets, "right")]
        return starts.clip(offsets)

    def last_before(self, offsets: Offsets) -> Offsets:
        """Negative if there is none."""
        stops: Offsets = self._last_stops[self.starts.searchsorted(offsets)]
        return (stops - 1).clip(None, offsets - 1)

    def run_from(self, offsets: Offsets) -> Offsets:
        """How many flags in a row are set, from each offset on."""
        stops: Offsets = self._last_stops[self.starts.searchsorted(offsets, "right")]
        return (stops - offsets).clip(0)

    def run_before(self, offsets: Offsets) -> Offsets:
        starts: Offsets = self._next_starts[self.stops.searchsorted(offsets)]
        return (offsets - starts).clip(0)

    def _count_before(self, offsets: Offsets) -> Offsets:
        whole: Offsets = self._before[self.starts.searchsorted(offsets, "right")]
        return whole - self.run_from(offsets)


def among(values: Tokens, ids: Collection[int]) -> Bools:
    """For a few ids, this is many times faster than `np.isin`."""
    matches = np.zeros(len(values), bool)
    for token in ids:
        matches |= values == token
    return matches


def firsts(ascending: Offsets) -> Offsets:
    """Where each value first occurs. `np.unique` would sort them again."""
    return np.flatnonzero(np.append(True, ascending[1:] != ascending[:-1]))


def rows_at(edges: Offsets, offsets: Offsets) -> Offsets:
    return edges.searchsorted(offsets, "right") - 1


def per_row(edges: Offsets, offsets: Offsets) -> Offsets:
    """How many of these ascending offsets lie in each row."""
    return np.diff(offsets.searchsorted(edges))


def near(values: Tokens, offsets: Offsets) -> Tokens:
    """The value at each offset, or else at the nearest end."""
    return values.take(offsets, mode="clip")
