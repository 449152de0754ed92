"""A whole shard, as ranges on all cores."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING

from tokshard.core.shard import Shard
from tokshard.core.spread import Result, Spread
from tokshard.core.summary import Run, Summary, Tally
from tokshard.scanner.job import run_limits
from tokshard.scanner.merge import close_runs, join, merge
from tokshard.scanner.query import Query
from tokshard.scanner.ranges import ranges_of, runs_in_range, summarise_range

if TYPE_CHECKING:
    from tokshard.scanner.census import Census


RANGE_BYTES = 64 << 20
_CENSUS_RANGES = 4  # to one of a plain scan, since each document in them costs memory


def summarise(
    shard: Shard,
    query: Query,
    spread: Spread,
    advance: Callable[[int], None] = lambda _: None,
    census: "Census | None" = None,
) -> Summary:
    """For a shard with tokens and a checked index. `advance` hears of each range's tokens."""
    limits = run_limits(shard, query)
    range_tokens = RANGE_BYTES // shard.token_type.width // (_CENSUS_RANGES if census else 1)

    def each_range(read: Callable[[Shard, Query, int, int], Result]) -> Iterator[Result]:
        ranges = ranges_of(shard, range_tokens)
        results = spread(partial(_read_range, read, shard, query), ranges)
        for tokens, result in zip(ranges, results, strict=True):
            advance(len(tokens))
            yield result

    parts = (
        map(census.add, each_range(census.reader.read)) if census else each_range(summarise_range)
    )
    summary = reduce(partial(merge, limits=limits, indexed=shard.index is not None), parts)
    if summary.runs:
        summary = summary._replace(runs=close_runs(summary.runs, limits))
    return _renumbered(summary, partial(numbered_by_index, shard)) if shard.index else summary


def _read_range(
    read: Callable[[Shard, Query, int, int], Result], shard: Shard, query: Query, tokens: range
) -> Result:
    return read(shard, query, tokens.start, tokens.stop)


def long_runs(shard: Shard, query: Query) -> Iterator[tuple[Run, bool]]:
    """Every run that a summary counts, and whether it is a zero fill."""
    limits, range_tokens = run_limits(shard, query), RANGE_BYTES // shard.token_type.width
    runs: list[Run] = []
    for tokens in ranges_of(shard, range_tokens):
        for run in runs_in_range(shard, query, tokens.start, tokens.stop):
            runs[-1:] = [joined] if runs and (joined := join(runs[-1], run)) else [*runs[-1:], run]
    return ((run, limits.is_zero_fill(run)) for run in runs if limits.counts(run))


def _renumbered(summary: Summary, numbered: Callable[[Tally], Tally]) -> Summary:
    """The token passes number their spots by delimiters. An index knows better."""
    bad, runs = summary.bad_ids, summary.runs
    beyond_model, unassigned = summary.beyond_model, summary.unassigned
    return summary._replace(
        bad_ids=bad and bad._replace(places=numbered(bad.places)),
        beyond_model=beyond_model and beyond_model._replace(places=numbered(beyond_model.places)),
        unassigned=unassigned and unassigned._replace(places=numbered(unassigned.places)),
        runs=runs
        and runs._replace(zero_fills=numbered(runs.zero_fills), constant=numbered(runs.constant)),
        candidates={
            token: seen._replace(pairs=numbered(seen.pairs))
            for token, seen in summary.candidates.items()
        },
    )


def numbered_by_index(shard: Shard, tally: Tally) -> Tally:
    if tally.last is None or shard.index is None:
        return tally
    with shard.index.open() as index:
        *first, last = (
            spot._replace(document=index.document_at(spot.token_offset))
            for spot in (*tally.first, tally.last)
        )
    return Tally(tally.total, tuple(first), last)
