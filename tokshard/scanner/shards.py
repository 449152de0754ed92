"""A whole shard, as ranges on all cores."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

from tokshard.core.shard import Shard
from tokshard.core.summary import Run, Summary, Tally
from tokshard.formats.base import Spread
from tokshard.scanner.merge import close_runs, join, merge
from tokshard.scanner.query import Query
from tokshard.scanner.ranges import document_at, run_limits, runs_in_range, summarise_range

RANGE_BYTES = 64 << 20


def summarise(
    shard: Shard, query: Query, spread: Spread, advance: Callable[[int], None] = lambda _: None
) -> Summary:
    """For a shard with tokens and a checked index. `advance` hears of each range's tokens."""
    assert shard.dtype is not None
    limits, token_count = run_limits(shard, query), shard.token_count
    range_tokens = RANGE_BYTES // shard.dtype.width

    def summarise_from(start: int) -> Summary:
        stop = min(start + range_tokens, token_count)
        summary = summarise_range(shard, query, start, stop)
        advance(stop - start)
        return summary

    parts = spread(summarise_from, range(0, token_count, range_tokens))
    summary = reduce(partial(merge, limits=limits, indexed=shard.index is not None), parts)
    if summary.runs:
        summary = summary._replace(runs=close_runs(summary.runs, limits))
    return _numbered_by_index(shard, summary)


def long_runs(shard: Shard, query: Query) -> Iterator[tuple[Run, bool]]:
    """Every run that a summary counts, and whether it is a zero fill."""
    assert shard.dtype is not None
    limits, range_tokens = run_limits(shard, query), RANGE_BYTES // shard.dtype.width
    runs: list[Run] = []
    for start in range(0, shard.token_count, range_tokens):
        for run in runs_in_range(shard, query, start, min(start + range_tokens, shard.token_count)):
            runs[-1:] = [joined] if runs and (joined := join(runs[-1], run)) else [*runs[-1:], run]
    return ((run, limits.is_zero_fill(run)) for run in runs if limits.counts(run))


def _numbered_by_index(shard: Shard, summary: Summary) -> Summary:
    """The token passes number their spots by delimiters. An index knows better."""
    bad, runs, candidates = summary.bad_ids, summary.runs, summary.candidates
    has_runs = runs and (runs.zero_tokens or runs.constant_tokens)
    if not (shard.index and (bad or has_runs or any(c.pairs.total for c in candidates.values()))):
        return summary
    with shard.index.open() as index:

        def numbered(tally: Tally) -> Tally:
            if tally.last is None:
                return tally
            *first, last = (
                spot._replace(document=document_at(shard, index, spot.token_offset))
                for spot in (*tally.first, tally.last)
            )
            return Tally(tally.total, tuple(first), last)

        return summary._replace(
            bad_ids=bad and bad._replace(places=numbered(bad.places)),
            runs=runs
            and runs._replace(
                zero_fills=numbered(runs.zero_fills), constant=numbered(runs.constant)
            ),
            candidates={
                token: seen._replace(pairs=numbered(seen.pairs))
                for token, seen in candidates.items()
            },
        )
