"""Which documents are selected, and why each of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokshard.tokens.documents import Batch, text_stops
from tokshard.tokens.offsets import Offsets, Spans, between

Mask = NDArray[np.bool_]
Picker = Callable[[Batch], Mask]  # for each document of the batch, whether it is selected


@dataclass(frozen=True)
class Selection:
    """It holds tests and no list of documents, so it may be of any size.

    A document that several tests pick has the reason of the first.
    """

    picks: tuple[tuple[str, Picker], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.picks)

    def then(self, reason: str, picker: Picker) -> "Selection":
        return Selection((*self.picks, (reason, picker)))

    def above_all(self, reason: str, picker: Picker) -> "Selection":
        return Selection(((reason, picker), *self.picks))

    def below_all(self, reason: str) -> "Selection":
        """This reason counts only for the documents that have no other."""
        return Selection(tuple(sorted(self.picks, key=lambda pick: pick[0] == reason)))

    def without(self, reason: str) -> "Selection":
        return Selection(tuple(pick for pick in self.picks if pick[0] != reason))

    def within(self, batch: Batch) -> Iterator[tuple[str, Mask]]:
        return ((reason, picker(batch)) for reason, picker in self.picks)


def touching(spans: Spans) -> Picker:
    return lambda batch: spans.touch(batch.edges)


def at_rows(rows: Sequence[int] | Offsets) -> Picker:
    numbers = np.unique(np.array(rows, np.int64))

    def pick(batch: Batch) -> Mask:
        picked = np.zeros(len(batch.edges) - 1, bool)
        picked[
            numbers[between(numbers, batch.first_row, batch.first_row + len(picked))]
            - batch.first_row
        ] = True
        return picked

    return pick


def in_ranges(rows: Sequence[range]) -> Picker:
    """They may overlap."""
    starts, stops = np.sort([each.start for each in rows]), np.sort([each.stop for each in rows])

    def pick(batch: Batch) -> Mask:
        numbers = batch.first_row + np.arange(len(batch.edges) - 1)
        return np.greater(
            starts.searchsorted(numbers, "right"), stops.searchsorted(numbers, "right")
        )

    return pick


def the_first(batch: Batch) -> Mask:
    return np.equal(batch.edges[:-1], 0)


def the_last(batch: Batch) -> Mask:
    return np.equal(batch.edges[1:], batch.source.token_count)


def unfinished(batch: Batch) -> Mask:
    """Those that an index has go on past the last token."""
    return batch.edges[1:] > batch.source.token_count


def without_text(markers: Sequence[int], *, spare_head: bool, spare_tail: bool) -> Picker:
    """The first or the last may have its text in a neighbouring shard."""

    def pick(batch: Batch) -> Mask:
        are_empty: Mask = text_stops(batch.source, batch.edges, [*markers]) == batch.edges[:-1]
        are_empty[0] &= not (spare_head and batch.first_row == 0)
        are_empty[-1] &= not (spare_tail and batch.is_last)
        return are_empty

    return pick
