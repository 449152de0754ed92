"""Every run, repetition or burst of garbage in a shard. A summary keeps only the first few."""

import numpy as np

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import LONGEST_PERIOD, Profile, repetition_tokens
from tokshard.scanner.deep import DeepCensus
from tokshard.scanner.query import Query
from tokshard.scanner.shards import long_runs, summarise
from tokshard.tokens.offsets import Spans
from tokshard.tokens.source import TokenSource
from tokshard.write.damage import BadIdFinder

_BURST_IDS = 4  # so many different bad ids so close together are random bytes
_REACH_TOKENS = 64  # random bytes hardly ever give more legal ids in a row


def find_runs(shard: Shard, settings: Settings, delimiter: int | None, *, of_zeros: bool) -> Spans:
    """`delimiter` is given where it marks the documents, and no index does."""
    spans = []
    for run, is_zero_fill in long_runs(shard, Query.of(shard, settings)):
        if is_zero_fill == of_zeros:
            # A run of the delimiter looks like documents, so it takes its neighbours along.
            reach = int(run.token == delimiter)
            spans.append((run.start - reach, run.stop + reach))
    return Spans(*np.array(spans, np.int64).reshape(-1, 2).T)


def find_garbage(source: TokenSource, finder: BadIdFinder, delimiter: int | None) -> Spans:
    """Most random 16-bit ids are legal, so a burst may go on past its first and last bad id."""
    bursts: list[list[int]] = []
    places, ids = np.empty(0, np.int64), np.empty(0, source.dtype.numpy_name)
    extent = finder.extent if source.dtype.width == 2 else range(0)
    for offset, tokens in source.chunks(extent.start, extent.stop):
        found = finder.places(tokens, source.dtype)
        places = np.append(places[-_BURST_IDS:], offset + found)
        ids = np.append(ids[-_BURST_IDS:], tokens[found])
        starts, stops = places[: 1 - _BURST_IDS], places[_BURST_IDS - 1 :]
        is_burst = (stops - starts < _REACH_TOKENS) & (ids[: len(starts)] != ids[_BURST_IDS - 1 :])
        starts, stops = starts[is_burst], stops[is_burst]
        begins = np.flatnonzero(
            starts - np.append(-source.token_count, stops[:-1]) > 2 * _REACH_TOKENS
        )
        for first, last in zip(begins, [*begins[1:], len(starts)], strict=False):
            if bursts and starts[first] - bursts[-1][1] <= 2 * _REACH_TOKENS:
                bursts[-1][1] = int(stops[last - 1])
            else:
                bursts.append([int(starts[first]), int(stops[last - 1])])
    spans = [
        (_reach(source, first, -1, delimiter), _reach(source, last, 1, delimiter) + 1)
        for first, last in bursts
    ]
    return Spans(*np.array(spans, np.int64).reshape(-1, 2).T)


def _reach(source: TokenSource, offset: int, step: int, delimiter: int | None) -> int:
    """The furthest token that a burst may have changed. It has not passed an intact delimiter."""
    nearby = np.sort(offset + step * np.arange(1, _REACH_TOKENS + 1))
    intact = nearby[source.equals(nearby, delimiter)] if delimiter is not None else nearby[:0]
    return offset + step * int(np.abs(intact - offset).min(initial=_REACH_TOKENS + 1) - 1)


def find_repetitions(shard: Shard, profile: Profile) -> Spans:
    batches = [np.empty((0, 3), np.int64)]
    census = DeepCensus(
        shard, profile.markers, (), None, blanks=profile.blanks, keep_repetitions=batches.append
    )
    summarise(shard, Query(), map, census=census)
    starts, periods, _ = np.concatenate(batches).T
    order = np.argsort(starts)
    lengths = np.array([*map(repetition_tokens, range(LONGEST_PERIOD + 1))])[periods]
    stops = np.maximum.accumulate((starts + lengths)[order])
    return Spans(np.maximum(starts[order], np.append(0, stops[:-1])[: len(stops)]), stops)
