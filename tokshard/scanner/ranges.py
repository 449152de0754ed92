"""One range of one shard, through the token kernel, to a `Summary`."""

import ctypes
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

from tokshard.core.dtypes import TokenType
from tokshard.core.shard import Boundaries, Shard
from tokshard.core.summary import BadIds, Delimiting, Run, Runs, Spot, Summary, Tally
from tokshard.kernels.abi import ASIDE_BYTES, Spots, StoredRun, TokenJob
from tokshard.kernels.calls import Input, address_of, thread_buffer
from tokshard.scanner.merge import RunLimits, append_run
from tokshard.scanner.query import Query
from tokshard.storage.files import Stream

WINDOW_BYTES = 256 << 10  # fits a core's L2 cache; smaller ones cost more in system calls
DOCUMENTS_PER_CALL = 32768
_MARGIN_BYTES = 1024  # room for the halos, and for a block that starts in the last one


class _Stretch(NamedTuple):
    """The tokens for one call of the kernel, and the documents that overlap them."""

    start: int
    stop: int
    first_document: int = 0
    document_starts: memoryview | None = None


def run_limits(shard: Shard, query: Query) -> RunLimits:
    assert shard.dtype is not None
    padding = set() if query.pad is None else {query.pad}
    return RunLimits(shard.dtype.width, shard.id_bias, query.allowed_ids | padding)


def summarise_range(shard: Shard, query: Query, start: int, stop: int) -> Summary:
    """Opens its own files, so that it can run anywhere."""
    first = query.candidates[0] if query.candidates else None
    scan = _scan(shard, query, first, start, stop)
    summary = scan.summary()
    candidates = {} if first is None else {first: scan.delimiting()}
    for other in query.candidates[1:]:
        candidates[other] = _scan(shard, query, other, start, stop).delimiting()
    return summary._replace(candidates=candidates)


def runs_in_range(shard: Shard, query: Query, start: int, stop: int) -> list[Run]:
    """Its first and last, and all that may be long."""
    return list(_scan(shard, query, None, start, stop).kept_runs())


def _scan(shard: Shard, query: Query, candidate: int | None, start: int, stop: int) -> "_Scan":
    scan = _Scan(shard, query, candidate, stop - start)
    opened_index = shard.index.open() if shard.index else nullcontext()
    with Stream(shard.extents) as stream, opened_index as index:
        source = Input([(stream.files[file], at, size) for file, at, size in shard.extents])
        for stretch in _stretches(shard, index, start, stop):
            scan.run(source, stretch, index)
    return scan


def document_at(shard: Shard, index: Boundaries, token_offset: int) -> int:
    """The number of documents that end at or before this offset."""
    assert shard.index is not None
    return bisect_right(range(1, shard.index.document_count + 1), token_offset, key=index.start_of)


def _usual_length(shard: Shard, index: Boundaries) -> int:
    """If rows are packed to one length, this is it: a remainder is shorter, and rare."""
    assert shard.index is not None
    documents = {0, shard.index.document_count // 2}
    return max(index.start_of(document + 1) - index.start_of(document) for document in documents)


def _stretches(shard: Shard, index: Boundaries | None, start: int, stop: int) -> Iterator[_Stretch]:
    if index is None or shard.index is None:
        yield _Stretch(start, stop)
        return
    if not shard.index.text_only:
        yield from (_Stretch(*span) for span in index.text_spans(start, stop))
        return
    # A document belongs to the range that holds its last token.
    count = shard.index.document_count
    first = document_at(shard, index, start) if start else 0
    last = count if stop == shard.token_count else min(document_at(shard, index, stop) + 1, count)
    buffer = thread_buffer("documents", 8 * (DOCUMENTS_PER_CALL + 1)).memory.cast("q")
    for document in range(first, last, DOCUMENTS_PER_CALL):
        starts = buffer[: min(DOCUMENTS_PER_CALL, last - document) + 1]
        index.read_starts(document, starts)
        end = max(start, min(starts[-1], stop))
        yield _Stretch(start, end, document, starts)
        if starts[-1] > stop:
            return
        start = end


class _Scan:
    """A kernel job, and the translation between its stored values and ids."""

    def __init__(self, shard: Shard, query: Query, candidate: int | None, token_count: int) -> None:
        assert shard.dtype is not None
        self.shard, self.limits = shard, run_limits(shard, query)
        self.dtype: TokenType = shard.dtype
        dtype, bias = shard.dtype, shard.id_bias

        def stored(token: int | None, otherwise: int) -> int:
            return token + bias if token is not None and dtype.holds(token + bias) else otherwise

        # With no candidate, the kernel counts a rare value, and nobody reads that count.
        delimiter = stored(candidate, dtype.highest)
        bos, pad = stored(query.bos, delimiter), stored(query.pad, delimiter)
        # No byte of the filler is 0, or it could lengthen a zero fill.
        fillers = (dtype.decode(bytes([byte]) * dtype.width) for byte in range(1, 5))
        allowed = [token + bias for token in query.allowed_ids if dtype.holds(token + bias)]
        self._allowed = (ctypes.c_int64 * len(allowed))(*allowed)
        run_room = token_count // self.limits.shortest + 2
        window = thread_buffer("window", WINDOW_BYTES + 2 * _MARGIN_BYTES + ASIDE_BYTES).address
        self.job = TokenJob(
            aside=window,
            window=window + _MARGIN_BYTES,
            window_tokens=WINDOW_BYTES // dtype.width,
            ceiling=shard.token_count,
            filler=next(value for value in fillers if value not in (delimiter, bos, pad)),
            lowest_valid=bias,
            highest_valid=stored(query.vocab and query.vocab - 1, dtype.highest),
            allowed_ids=ctypes.addressof(self._allowed),
            allowed_count=len(allowed),
            delimiter=delimiter,
            bos=bos,
            pad=pad,
            shortest_run=self.limits.shortest,
            lowest=dtype.highest,
            highest=dtype.lowest,
            lowest_bad=dtype.highest,
            highest_bad=dtype.lowest,
            runs=thread_buffer("runs", run_room * ctypes.sizeof(StoredRun)).address,
        )

    def run(self, source: Input, stretch: _Stretch, index: Boundaries | None) -> None:
        job = self.job
        job.start, job.stop = stretch.start, stretch.stop
        if index and stretch.document_starts is not None:
            job.document_starts = address_of(stretch.document_starts)
            job.document_count = len(stretch.document_starts) - 1
            job.first_document = stretch.first_document
            job.usual_length = job.usual_length or _usual_length(self.shard, index)
        source.run(self.dtype.name, "scan_tokens", job)

    def summary(self) -> Summary:
        job = self.job
        bad_ids = None
        if job.bad.count:
            bad_ids = BadIds(
                self._tally(job.bad), self._id(job.lowest_bad), self._id(job.highest_bad)
            )
        return Summary(
            lowest=self._id(job.lowest),
            highest=self._id(job.highest),
            bad_ids=bad_ids,
            runs=self._runs(),
            candidates={},
            zero_length_documents=self._tally(job.zero_length, with_tokens=False),
            odd_length_documents=job.odd_lengths,
        )

    def delimiting(self) -> Delimiting:
        job = self.job
        return Delimiting(
            occurrences=job.delimiters,
            repeats=self._tally(job.repeats),
            boundaries=job.delimiters - job.adjacent,
            pairs=self._tally(job.pairs),
            triples=job.triples,
            documents=job.text_documents,
            unclosed=self._tally(job.unclosed),
            unopened=self._tally(job.unopened),
            inside=self._tally(job.inside),
            documents_with_inside=job.documents_with_inside,
            only_markers=self._tally(job.only_markers),
        )

    def _id(self, stored: int) -> int:
        return self.dtype.wrap(stored) - self.shard.id_bias

    def _tally(self, spots: Spots, *, with_tokens: bool = True) -> Tally:
        if not (count := spots.count):
            return _NOTHING
        examples = zip(
            spots.offsets[:count], spots.tokens[:count], spots.documents[:count], strict=True
        )
        first = tuple(
            Spot(offset, self._id(token) if with_tokens else None, document)
            for offset, token, document in examples
        )
        return Tally(count, first, Spot(spots.last_offset, None, spots.last_document))

    def kept_runs(self) -> Iterator[Run]:
        wrap = self.dtype.wrap
        for run in (StoredRun * self.job.run_count).from_address(self.job.runs):
            values = wrap(run.token), wrap(run.before), wrap(run.after)
            yield Run(run.start, run.stop, *values, run.delimiters_before)

    def _runs(self) -> Runs | None:
        runs = None
        for run in self.kept_runs():
            runs = append_run(runs, run, self.limits)
        return runs


_NOTHING = Tally()
