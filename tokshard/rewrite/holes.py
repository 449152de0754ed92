"""Every run or repetition of a shard. A summary keeps only the first few."""

from collections.abc import Sequence

import numpy as np

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import REPEATS
from tokshard.rewrite.splice import Spans
from tokshard.scanner.deep import DeepCensus
from tokshard.scanner.query import Query
from tokshard.scanner.shards import long_runs, summarise


def find_runs(shard: Shard, settings: Settings, delimiter: int | None, *, of_zeros: bool) -> Spans:
    """`delimiter` is given where it marks the documents, and no index does."""
    spans = []
    for run, is_zero_fill in long_runs(shard, Query.of(shard, settings)):
        if is_zero_fill == of_zeros:
            # A run of the delimiter looks like documents, so it takes its neighbours along.
            reach = int(run.token == delimiter)
            spans.append((run.start - reach, run.stop + reach))
    return Spans(*np.array(spans, np.int64).reshape(-1, 2).T)


def find_repetitions(shard: Shard, markers: Sequence[int]) -> Spans:
    batches = [np.empty((0, 3), np.int64)]
    census = DeepCensus(shard, markers, (), None, keep_repetitions=batches.append)
    summarise(shard, Query(), map, census=census)
    starts, periods, _ = np.concatenate(batches).T
    order = np.argsort(starts)
    stops = np.maximum.accumulate((starts + REPEATS * periods)[order])
    return Spans(np.maximum(starts[order], np.append(0, stops[:-1])[: len(stops)]), stops)
