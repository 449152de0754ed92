"""`show --random`: documents drawn evenly from all the shards of a set."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from tokshard.core.delimiter import Delimiter, Expected
from tokshard.core.errors import TokshardError
from tokshard.core.excerpts import Excerpt
from tokshard.core.job import Job
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.discovery import natural_order
from tokshard.dataset.model import Dataset, Series
from tokshard.dataset.opening import glance, open_dataset, require_readable
from tokshard.dataset.sides import delimiter_side
from tokshard.inspect.draws import draw
from tokshard.inspect.show import ShardViewer, UnmarkedError
from tokshard.reading.guess import expected_delimiter, guess_origin
from tokshard.tokens.source import TokenSource
from tokshard.workers.pool import Workers


class _Counted(NamedTuple):
    shard: Shard
    settings: Settings
    delimiter: Delimiter | None  # of its series, for a shard that has no index by design
    documents: int = 0


class RandomDocuments:
    """`notes` is complete once the excerpts have been taken."""

    def __init__(self, job: Job, limit: int) -> None:
        self._limit = limit
        with Workers(job.whole.jobs) as workers:
            dataset = open_dataset(job, workers)
            require_readable(dataset)  # a draw from the rest would not be one from the set
            delimiters = workers.each(lambda each: _delimiter(each, dataset), dataset.series)
            shards = [
                _Counted(shard, series.settings, delimiter if shard.is_stream else None)
                for series, delimiter in zip(dataset.series, delimiters, strict=True)
                for shard in series.shards
            ]
            # So that the order of the arguments does not change the draw.
            shards.sort(key=lambda each: natural_order(each.shard.path))
            self._shards = workers.each(_with_count, shards)
        self.notes = [*self._left_out()]

    def excerpts(self, count: int, seed: int) -> Iterator[Excerpt]:
        """In the order of the set, so that each shard is searched once."""
        firsts = [0, *accumulate(each.documents for each in self._shards)]
        drawn = sorted(draw(count, firsts[-1], seed))
        shards = counted(sum(each.documents > 0 for each in self._shards), "shard")
        whole = f"{counted(firsts[-1], 'document')} in {shards}"
        self.notes.append(
            f"{count:,} of {whole}, drawn with --seed {seed}"
            if count < firsts[-1]
            else f"all are shown, since the set has only {whole}"
        )
        for place, numbers in groupby(drawn, lambda number: bisect_right(firsts, number) - 1):
            shard, settings, delimiter, _ = self._shards[place]
            viewer = ShardViewer(shard, settings, self._limit, delimiter)
            yield from viewer.documents([number - firsts[place] for number in numbers])
            self.notes += viewer.notes

    def _left_out(self) -> Iterator[str]:
        barren = [each.shard for each in self._shards if not each.documents]
        if len(barren) == len(self._shards):
            raise TokshardError(
                f"{barren[0].path}: no documents were found; pass their delimiter with --eot, or "
                "check the set with tokshard scan"
            )
        if barren := [shard for shard in barren if shard.token_count or shard.faults]:
            yield (
                f"no documents were found in {counted(len(barren), 'shard')}, such as "
                f"{barren[0].path}; pass their delimiter with --eot, or check them with "
                "tokshard scan"
            )


def _delimiter(series: Series, dataset: Dataset) -> Delimiter | None:
    """One for the whole series, as in a scan: a middle shard alone may not show it."""
    settings = series.settings
    streams = [s for s in series.shards if s.is_stream and s.token_count]
    if not streams or settings.eot == "none" or not streams[0].traits.is_for_training:
        return None
    if (expected := expected_delimiter(series.shards, settings)) is None:
        guesses = (guess_origin(shard).eot for shard in (streams[0], streams[-1]))
        if (token := next((each for each in guesses if each is not None), None)) is None:
            return None
        expected = Expected(token, "guess")
    ends = {shard.path: TokenSource.of(shard).first_and_last for shard in (streams[0], streams[-1])}
    side = delimiter_side(streams[0], ends, expected.id, settings, dataset.listing)
    return Delimiter(id=expected.id, source=expected.source, position=side)


def _with_count(uncounted: _Counted) -> _Counted:
    shard = glance(uncounted.shard, uncounted.settings, map)
    return uncounted._replace(shard=shard, documents=_count(shard, uncounted))


def _count(shard: Shard, uncounted: _Counted) -> int:
    if not shard.token_count:
        return 0
    if shard.index:
        return shard.index.document_count
    if shard.is_stream:
        # One for each delimiter, so that a document that crosses two files is not drawn twice.
        return TokenSource.of(shard).count(uncounted.delimiter.id) if uncounted.delimiter else 0
    try:
        return ShardViewer(shard, uncounted.settings, limit=0).recovered_count()
    except UnmarkedError:
        return 0
