"""Which tokens of a shard are read as text. The places depend on nothing but its size."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from tokshard.core.delimiter import Delimiter
from tokshard.core.shard import Boundaries, Shard
from tokshard.tokens.source import TokenSource

WINDOW_TOKENS = 128
_OPENING_TOKENS = 48
_SEARCHED_TOKENS = 1 << 13  # for the next delimiter


class Segment(NamedTuple):
    """Tokens that were encoded in one go, as far as an index shows."""

    start: int
    ids: list[int]


def window_starts(token_count: int, windows: int) -> list[int]:
    """The middles of equal parts, so that no part of that size goes unseen."""
    windows = max(min(windows, token_count // WINDOW_TOKENS), 1)
    middles = ((2 * n + 1) * token_count // (2 * windows) for n in range(windows))
    return [max(middle - WINDOW_TOKENS // 2, 0) for middle in middles]


class Sampler:
    """For a shard whose index has been checked."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self.source = shard, TokenSource.of(shard)
        self._index: Boundaries | None = None

    @contextmanager
    def opened(self) -> Iterator["Sampler"]:
        with self.source, self.shard.index.open() if self.shard.index else nullcontext() as index:
            self._index = index
            yield self

    def window(self, start: int) -> list[Segment]:
        ids = self.source.ids(start, start + WINDOW_TOKENS)
        if (index := self._index) is None:
            return [Segment(start, ids)]
        sequences, stop = range(index.index.sequence_count), start + len(ids)
        starts = (index.sequence_span(n)[0] for n in sequences[self._sequence_after(start) :])
        cuts = [start, *takewhile(lambda cut: cut < stop, islice(starts, WINDOW_TOKENS)), stop]
        return [Segment(a, ids[a - start : b - start]) for a, b in pairwise(cuts) if a < b]

    def openings(
        self, count: int, delimiter: Delimiter | None
    ) -> Iterator[tuple[Segment, int | None]]:
        """The first tokens of some documents, each with its number if an index gives it."""
        if index := self._index:
            total = index.index.document_count
            for number in sorted({n * total // count for n in range(count) if total}):
                start, stop = index.start_of(number), index.start_of(number + 1)
                yield (
                    Segment(start, self.source.ids(start, min(stop, start + _OPENING_TOKENS))),
                    number,
                )
        elif delimiter:
            places = (n * self.shard.token_count // count for n in range(count))
            for start in sorted({self._after(delimiter.id, place) for place in places} - {0}):
                yield Segment(start, self.source.ids(start, start + _OPENING_TOKENS)), None

    def _sequence_after(self, offset: int) -> int:
        index = self._index
        assert index is not None
        sequences = range(index.index.sequence_count)
        return bisect_right(sequences, offset, key=lambda n: index.sequence_span(n)[0])

    def _after(self, token: int, place: int) -> int:
        """The offset that follows its next occurrence, or 0 if none is near."""
        width = self.source.dtype.width
        if not self.shard.can_hold(token):
            return 0
        wanted = self.shard.stored(token).to_bytes(width, "little", signed=token < 0)
        data, hit = self.source.read(place * width, _SEARCHED_TOKENS * width), -1
        while (hit := data.find(wanted, hit + 1)) >= 0:
            if hit % width == 0:
                return place + hit // width + 1
        return 0
