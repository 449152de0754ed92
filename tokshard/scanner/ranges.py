"""One range of one shard, through the token kernel, to a `Summary`."""

from collections.abc import Iterator
from contextlib import nullcontext

from tokshard.core.shard import Boundaries, Shard
from tokshard.core.summary import Run, Summary
from tokshard.kernels.calls import thread_buffer
from tokshard.scanner.job import KernelRange, Scan
from tokshard.scanner.query import Query
from tokshard.tokens.source import TokenSource

DOCUMENTS_PER_CALL = 1 << 17


def summarise_range(
    shard: Shard, query: Query, start: int, stop: int, scan: Scan | None = None
) -> Summary:
    """Opens its own files, so that it can run anywhere. `scan` makes the first pass."""
    scan = _run(scan or Scan(shard, query, stop - start), start, stop)
    summary = scan.summary()  # before another pass reuses the buffers
    candidates = {token: scan.delimiting() for token in query.candidates[:1]}
    for other in query.candidates[1:]:
        again = Scan(shard, query._replace(candidates=(other,), hashes_blocks=False), stop - start)
        candidates[other] = _run(again, start, stop).delimiting()
    return summary._replace(candidates=candidates)


def runs_in_range(shard: Shard, query: Query, start: int, stop: int) -> list[Run]:
    """Its first and last, and all that may be long."""
    return list(_run(Scan(shard, query, stop - start), start, stop).kept_runs())


def _run(scan: Scan, start: int, stop: int) -> Scan:
    shard = scan.shard
    opened_index = shard.index.open() if shard.index else nullcontext()
    with TokenSource.of(shard) as source, opened_index as index:
        tokens = source.for_kernel(start, stop)
        for stretch in _stretches(shard, index, start, stop):
            scan.run(tokens, stretch)
    return scan


def _usual_length(index: Boundaries) -> int:
    """If rows are packed to one length, this is it: a remainder is shorter, and rare."""
    documents = {0, index.index.document_count // 2}
    return max(index.start_of(document + 1) - index.start_of(document) for document in documents)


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
    count = shard.index.document_count
    first = index.document_at(start) if start else 0
    last = count if stop == shard.token_count else min(index.document_at(stop) + 1, count)
    usual_length = _usual_length(index) if count else 0
    buffer = thread_buffer("documents", 8 * (DOCUMENTS_PER_CALL + 1)).memory.cast("q")
    for document in range(first, last, DOCUMENTS_PER_CALL):
        starts = buffer[: min(DOCUMENTS_PER_CALL, last - document) + 1]
        index.read_starts(document, starts)
        end = max(start, min(starts[-1], stop))
        yield KernelRange(start, end, document, starts, usual_length)
        if starts[-1] > stop:
            return
        start = end
