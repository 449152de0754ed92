"""One step against the norm: each of its rows, and whether one document or source fills it."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tokshard.core.shard import Shard
from tokshard.core.triage import ReadRow, StepSummary
from tokshard.replay.documents import Fragment, OddPlace, fragments_of, longest_document, odd_in
from tokshard.replay.norm import Norm, Oddness
from tokshard.replay.run import Replay
from tokshard.trainers.order import Row

_FILLS = 0.5  # the share of a step
_LONG_DOCUMENT = 10  # times the usual length
_MINOR_SOURCE = 0.25  # the share of the run
_OF_THE_STEP = ("one-document", "one-source")


class _Read(NamedTuple):
    row: Row
    oddness: Oddness
    fragments: list[Fragment]


class StepJudge:
    def __init__(self, run: Replay, norm: Norm, chance: float) -> None:
        """A step stands out if one like the set would have less than this chance to be so odd."""
        self._run, self._norm, self._chance = run, norm, chance
        self._source_of = {shard.path: _source_of(shard) for shard in run.order.shards}
        self._source_weights = defaultdict[object, float](float)
        for shard, weight in zip(run.order.shards, run.order.weights(), strict=True):
            self._source_weights[self._source_of[shard.path]] += weight

    def judge(
        self, step: int, rows: Sequence[Row]
    ) -> tuple[StepSummary, list[tuple[ReadRow, list[OddPlace]]]]:
        """Each row comes with its odd places, the oddest first."""
        read = [*map(self._read, rows)]
        document, source = self._filling_document(read), self._filling_source(rows)
        judged = [self._judged(step, each, document, source) for each in read]
        reasons = Counter(reason for row, _ in judged for reason in row.reasons)
        odd = [each.row for each in read if each.oddness.reasons]
        is_certain = any(reason in reasons for reason in ("bad-ids", *_OF_THE_STEP))
        stands_out = is_certain or _chance_of(len(odd), self._rate(odd) * len(rows)) < self._chance
        odd_rows = sum(bool(row.reasons) for row, _ in judged)
        return StepSummary(
            step, len(rows), odd_rows, dict(reasons.most_common()), stands_out
        ), judged

    def _read(self, row: Row) -> _Read:
        shard = row.ranges[0].shard
        ids, delimiter = self._run.ids(row.ranges), self._run.delimiter_of(shard)
        fragments = fragments_of(row, np.flatnonzero(ids == delimiter).tolist())
        return _Read(row, self._norm.oddness(ids, delimiter, shard.path), fragments)

    def _judged(
        self, step: int, read: _Read, document: set[Fragment], source: object
    ) -> tuple[ReadRow, list[OddPlace]]:
        row, (score, masks), fragments = read
        first, reasons, places = row.ranges[0], (*masks,), [*odd_in(fragments, masks)]
        if reasons and not places:  # only delimiters are odd
            places.append(OddPlace.blameless(first))
        for each in document.intersection(fragments) if document else ():
            places.append(OddPlace(each.tokens, each.start, each.start, "one-document"))
            reasons = (*dict.fromkeys([*reasons, "one-document"]),)
        if self._source_of[first.shard.path] == source:
            places.append(OddPlace.blameless(first))
            reasons += ("one-source",)
        shard, start, *_ = places[0].tokens if places else first
        rank = self._run.rank_of(row.sample)
        odd_tokens = sum(int(np.count_nonzero(mask)) for mask in masks.values())
        return (
            ReadRow(
                step, row.sample, rank, shard.path, start, reasons, odd_tokens, round(score, 3)
            ),
            places,
        )

    def _rate(self, odd: Sequence[Row]) -> float:
        """Of odd rows in the sample. In a small set, it may hold this step's own."""
        starts = defaultdict[str, list[tuple[int, int]]](list)
        for shard, start, stop, _ in (each for row in odd for each in row.ranges):
            starts[shard.path].append((start, stop))
        others = sum(
            not any(start < place.stop and place.start < stop for start, stop in own)
            for place in self._norm.odd_places
            for own in [starts.get(place.shard.path, ())]
        )
        return (others + 1) / (self._norm.row_count + 1)

    def _filling_document(self, read: Sequence[_Read]) -> set[Fragment]:
        if (usual := self._norm.document_tokens) is None:
            return set()
        longest = longest_document(fragment for each in read for fragment in each.fragments)
        least = max(_FILLS * len(read) * self._run.order.row_tokens, _LONG_DOCUMENT * usual)
        return {*longest} if sum(each.stop - each.start for each in longest) >= least else set()

    def _filling_source(self, rows: Iterable[Row]) -> object:
        counts = Counter(self._source_of[row.ranges[0].shard.path] for row in rows)
        [(source, count)], total = counts.most_common(1), counts.total()
        share = self._source_weights[source] / sum(self._source_weights.values())
        is_unlikely = share <= _MINOR_SOURCE and _chance_of(count, share * total) < self._chance
        return source if count >= _FILLS * total and is_unlikely else None


def _source_of(shard: Shard) -> object:
    """The shards of a folder whose names differ only in their numbers."""
    folder, name = os.path.split(os.path.normpath(shard.path))
    return folder, name.translate(dict.fromkeys(b"0123456789"))


def _chance_of(count: int, mean: float) -> float:
    """Of at least so many, by Poisson's law."""
    if count <= mean:
        return 1
    terms = range(count, 2 * count + 50)
    return sum(math.exp(n * math.log(mean) - mean - math.lgamma(n + 1)) for n in terms)
