"""Megatron's order. A top-level index picks a sample's part, and that part's cache its tokens."""

import math
import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from tokshard.core.errors import DamagedDataError, TokshardError, UnreadableError
from tokshard.core.shard import Boundaries, Shard
from tokshard.tokens.offsets import Offsets, positions_of
from tokshard.trainers.blend import WeightedIndex, normalised
from tokshard.trainers.megatron_cache import Piece, SampleCache
from tokshard.trainers.order import ReadingOrder, Row, TokenRange

RESTORE = "restore the data as the run saw it, as with tokshard undo"
_BATCH_ROWS = 1 << 14


class TopIndex(Protocol):
    @property
    def size(self) -> int: ...

    def picks(self, samples: range) -> tuple[Offsets, Offsets]:
        """The part of each sample, and its turn in that part."""

    def samples_of(self, part: int, turns: Offsets) -> Iterable[int]: ...


class _Alone(NamedTuple):
    size: int

    def picks(self, samples: range) -> tuple[Offsets, Offsets]:
        return np.zeros(len(samples), np.int64), np.arange(samples.start, samples.stop)

    def samples_of(self, part: int, turns: Offsets) -> Iterable[int]:
        return map(int, turns)


class _SavedIndex:
    def __init__(self, cache: SampleCache) -> None:
        self._cache, self._parts = cache, cache.array("dataset_index")
        self._turns, self.size = cache.array("dataset_sample_index"), len(self._parts)
        if len(self._turns) != self.size:
            raise cache.misfit()

    def picks(self, samples: range) -> tuple[Offsets, Offsets]:
        parts, turns = (each[samples.start : samples.stop] for each in (self._parts, self._turns))
        if not 0 <= parts.min() <= parts.max() < len(self._cache.members):
            raise self._cache.misfit()
        return parts, turns

    def samples_of(self, part: int, turns: Offsets) -> Iterable[int]:
        samples = positions_of(self._turns, turns)
        return map(int, samples[self._parts[samples] == part])


class Mix(NamedTuple):
    """The data of a run: one prefix, a cached blend, or a blend that is known by its weights."""

    cache: SampleCache  # for the last kind, that of its largest part
    parts: Sequence[SampleCache | None]  # None for one whose files are gone
    weights: Sequence[float] | None = None  # of the last kind, as Megatron has normalised them

    @classmethod
    def cached(cls, cache: SampleCache) -> "Mix":
        return cls(cache, cache.members or [cache])

    @classmethod
    def weighted(cls, parts: Sequence[SampleCache], given: Sequence[float] | None) -> "Mix":
        """Without weights, each part is one epoch. Given ones are normalised twice."""
        if given is None:
            weights = [float(part.sample_count) for part in parts]
        elif parts[0].has_description:
            weights = normalised(given)
        else:  # the older trainers add them one by one
            total = reduce(operator.add, given)
            weights = [weight / total for weight in given]
        return cls(parts[weights.index(max(weights))], parts, normalised(weights))

    @property
    def sets(self) -> list[SampleCache]:
        return [part for part in self.parts if part]

    @property
    def is_blend(self) -> bool:
        return bool(self.weights or self.cache.members)

    def top_index(self, samples: int | None) -> TopIndex:
        """`samples` is what the run asked for, if that is known."""
        if self.weights is None:
            cache = self.cache
            return _SavedIndex(cache) if cache.members else _Alone(cache.sample_count)
        if self.cache.wanted is None:
            size = sum(part.sample_count for part in self.sets)
            return WeightedIndex(self.weights, min(size, samples or size))
        if samples:
            return WeightedIndex(self.weights, sum(math.ceil(samples * w) for w in self.weights))
        return WeightedIndex(self.weights, sum(part.wanted or 0 for part in self.sets))


class MegatronOrder(ReadingOrder):
    def __init__(
        self, mix: Mix, index: TopIndex, opened: Mapping[str, Shard | TokshardError]
    ) -> None:
        """`opened` is by the key of each part's cache. Only those that are read must be there."""
        self._mix, self._index, self._opened = mix, index, opened
        self._readable = {
            number: (cache, shard)
            for number, cache in enumerate(mix.parts)
            if cache and isinstance(shard := opened[cache.key], Shard)
        }
        if not self._readable:
            self._part(0)
        self.shards = [shard for _, shard in self._readable.values()]
        self.row_tokens = mix.sets[0].sequence_length + 1
        self.row_count = self.epoch_rows = index.size

    def rows(self, samples: range) -> Iterator[Row]:
        for start in range(samples.start, samples.stop, _BATCH_ROWS):
            batch = range(start, min(start + _BATCH_ROWS, samples.stop))
            parts, turns = self._index.picks(batch)
            rows = []
            for part in np.unique(parts).tolist():  # so that each part's files are opened once
                own = np.flatnonzero(parts == part)
                rows += self._rows_of(part, (start + own).tolist(), turns[own].tolist())
            yield from sorted(rows, key=lambda row: row.sample)

    def samples_with(self, shard: Shard, tokens: range, among: range) -> Iterator[int]:
        assert shard.index
        with shard.index.open() as boundaries:
            first, last = _place_of(tokens.start, boundaries), _place_of(tokens[-1], boundaries)
        for part, (cache, own) in self._readable.items():
            if own.path == shard.path:
                yield from self._index.samples_of(part, cache.turns_of(first, last))

    def weights(self) -> list[float]:
        """A part is built for its share of the samples, or else is read once."""
        return [cache.wanted or cache.sample_count for cache, _ in self._readable.values()]

    def _part(self, number: int) -> tuple[SampleCache, Shard]:
        if (cache := self._mix.parts[number]) is None:
            raise UnreadableError(
                self._mix.cache.files,
                "the cache of one of this blend's sets is gone",
                "copy the whole cache folder, with the files of its members",
            )
        if isinstance(shard := self._opened[cache.key], TokshardError):
            raise shard
        return cache, shard

    def _rows_of(self, part: int, samples: Sequence[int], turns: Sequence[int]) -> list[Row]:
        cache, shard = self._part(part)
        if self._mix.weights and max(turns) >= cache.sample_count:
            raise TokshardError(
                f"{cache.files}: ends before sample {samples[-1]:,} of the blend; check the step, "
                "and the weights"
            )
        assert shard.index
        with shard.index.open() as boundaries:
            return [
                _row(sample, pieces, cache, shard, boundaries)
                for sample, pieces in zip(samples, cache.pieces(turns), strict=True)
            ]


def _place_of(offset: int, boundaries: Boundaries) -> tuple[int, int]:
    """The sequence of a token, and its offset in that."""
    sequences = range(boundaries.index.sequence_count)
    sequence = bisect_right(sequences, offset, key=lambda n: boundaries.sequence_span(n)[0]) - 1
    return sequence, offset - boundaries.sequence_span(sequence)[0]


def _row(
    sample: int, pieces: Sequence[Piece], cache: SampleCache, shard: Shard, boundaries: Boundaries
) -> Row:
    ranges = []
    for piece in pieces:
        if not 0 <= piece.sequence < boundaries.index.sequence_count:
            raise _stale(cache, sample)
        start, stop = boundaries.sequence_span(piece.sequence)
        end = stop if piece.stop is None else start + piece.stop
        if not start + piece.start <= end <= stop:
            raise _stale(cache, sample)
        ranges.append(TokenRange(shard, start + piece.start, end, piece.sequence))
    tokens = sum(each.stop - each.start for each in ranges)
    # The last validation sample may be short.
    is_short = cache.split_name == "valid" and tokens <= cache.sequence_length
    if tokens != cache.sequence_length + 1 and not is_short:
        raise _stale(cache, sample)
    return Row(sample, ranges, cache.prefix)


def _stale(cache: SampleCache, sample: int) -> DamagedDataError:
    return DamagedDataError(
        f"{cache.files}: stale-cache: sample {sample:,} does not fit the current {cache.prefix}; "
        f"{RESTORE}"
    )
