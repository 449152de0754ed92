"""One range of one shard, through the token kernel, to a `Summary`."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import accumulate, pairwise

from tokshard.core.shard import Boundaries, Shard
from tokshard.core.summary import Run, Summary
from tokshard.kernels.calls import thread_buffer
from tokshard.scanner.job import KernelRange, Scan
from tokshard.scanner.query import Query
from tokshard.storage.guarded_maps import with_maps
from tokshard.tokens.source import TokenSource

DOCUMENTS_PER_CALL = 1 << 17
_MOST_TOKENS = 1 << 26
_CONTEXT_TOKENS = 1 << 14  # more than any halo


def summarise_range(
    shard: Shard, query: Query, start: int, stop: int, scan: Scan | None = None
) -> Summary:
    """Opens its own files, so that it can run anywhere. `scan` makes the first pass."""
    scan = _run(scan, start, stop) if scan else _scanned(shard, query, start, stop)
    summary = scan.summary()  # before another pass reuses the buffers
    candidates = {token: scan.delimiting() for token in query.candidates[:1]}
    for other in query.candidates[1:]:
        again = query._replace(candidates=(other,), hashes_blocks=False)
        candidates[other] = _scanned(shard, again, start, stop).delimiting()
    return summary._replace(candidates=candidates)


def runs_in_range(shard: Shard, query: Query, start: int, stop: int) -> list[Run]:
    """Its first and last, and all that may be long."""
    return list(_scanned(shard, query, start, stop).kept_runs())


def ranges_of(shard: Shard, usual_tokens: int) -> list[range]:
    """One for each task. No two share an extent that has to be decoded, unless that is huge."""
    if not shard.decoder:
        cuts = [*range(0, shard.token_count, usual_tokens)]
    else:
        cuts = [0]
        for start, stop in pairwise(_extent_edges(shard)):
            cuts += [start] * (cuts[-1] < start < stop and stop - cuts[-1] > usual_tokens)
            cuts += range(start + _MOST_TOKENS, stop, _MOST_TOKENS)
    return [range(start, stop) for start, stop in pairwise([*cuts, shard.token_count])]


def _extent_edges(shard: Shard) -> list[int]:
    width = shard.token_type.width
    return [0, *accumulate(extent.byte_count // width for extent in shard.extents)]


def _scanned(shard: Shard, query: Query, start: int, stop: int) -> Scan:
    return with_maps(lambda: _run(Scan(shard, query, stop - start), start, stop))


def _run(scan: Scan, start: int, stop: int) -> Scan:
    shard, job = scan.shard, scan.job
    if shard.decoder:  # a few tokens of context are not worth decoding the extents next door
        edges = _extent_edges(shard)
        job.floor, job.ceiling = (
            edges[bisect_right(edges, start) - 1],
            edges[bisect_left(edges, stop)],
        )
    opened_index = shard.index.open() if shard.index else nullcontext()
    with TokenSource.of(shard) as source, opened_index as index:
        for stretch in _stretches(shard, index, start, stop):
            reach = None
            if (starts := stretch.document_starts) is not None:
                reach = range(max(starts[0] - _CONTEXT_TOKENS, 0), stop + _CONTEXT_TOKENS)
            scan.run(source.for_kernel(stretch.start, stop, reach), stretch)
    return scan


def _stretches(
    shard: Shard, index: Boundaries | None, start: int, stop: int
) -> Iterator[KernelRange]:
    if index is None or shard.index is None:
        yield KernelRange(start, stop)
        return
    if not shard.index.text_only:
        yield from (KernelRange(*span) for span in index.text_spans(start, stop))
        return
    # A document belongs to the range that holds its last token.
    documents = index.documents_in(start, stop, shard.token_count)
    usual_length = index.usual_length() if shard.index.document_count else 0
    buffer = thread_buffer("documents", 8 * (DOCUMENTS_PER_CALL + 1)).memory.cast("q")
    for document in documents[::DOCUMENTS_PER_CALL]:
        starts = buffer[: min(DOCUMENTS_PER_CALL, documents.stop - document) + 1]
        index.read_starts(document, starts)
        end = max(start, min(starts[-1], stop))
        yield KernelRange(start, end, document, starts, usual_length)
        if starts[-1] > stop:
            return
        start = end
