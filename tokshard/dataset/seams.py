"""The documents at the edges of shards without an index, which may cross files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tokshard.core.names import numbered
from tokshard.core.shard import Shard
from tokshard.dataset.members import Evidence


class Span(NamedTuple):
    evidence: Evidence
    start: int
    stop: int


def unbroken_runs(series: Sequence[Evidence]) -> Iterator[list[Evidence]]:
    """The shards between which no token is missing, so that a document may go on in the next."""
    largest, run = max((each.shard.token_count for each in series), default=0), list[Evidence]()
    for each in series:
        if run and not _follows(run[-1].shard, each.shard, largest):
            yield run
            run = []
        run.append(each)
    if run:
        yield run


def _follows(before: Shard, after: Shard, largest: int) -> bool:
    """A shard that is shorter than its siblings has been cut or repaired."""
    first, second = (numbered(os.path.basename(shard.path)) for shard in (before, after))
    is_next = first is not None and second is not None and second.number == first.number + 1
    return is_next and before.token_count == largest


def edge_documents(series: Sequence[Evidence]) -> Iterator[list[Span]]:
    """Those that do not lie between two delimiters of one shard, each with its own delimiter.

    As in a scan's count, a piece that lacks the delimiter is no document.
    """
    streams = [each for each in series if each.delimiter and not each.shard.index]
    for run in unbroken_runs(streams):
        for _, alike in groupby(run, lambda each: each.shard.dtype):
            yield from _edge_documents(alike)


def _edge_documents(run: Iterable[Evidence]) -> Iterator[list[Span]]:
    spans, has_delimiter = list[Span](), False
    for each in run:
        assert each.delimiter is not None
        closes, shard = each.delimiter.position == "end", each.shard
        if (delimited := each.summary.delimited) is None:
            spans.append(Span(each, 0, shard.token_count))
            continue
        if closes or has_delimiter:
            spans.append(Span(each, 0, delimited[0] + closes))
            yield [span for span in spans if span.start < span.stop]
        spans, has_delimiter = [Span(each, delimited[-1] + closes, shard.token_count)], not closes
    if has_delimiter:
        yield spans
