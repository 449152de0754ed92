"""A job for the token kernel, and the translation between its stored values and ids."""

import ctypes
import struct
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tokshard.core.dtypes import TokenType
from tokshard.core.shard import Shard
from tokshard.core.summary import (
    LINE_REPEATS,
    LONGEST_PERIOD,
    NAMED_IDS,
    SHORTEST_RANKED,
    SHORTEST_RANKED_IN_STREAM,
    BadIds,
    Delimiting,
    Longest,
    Openings,
    Run,
    Runs,
    Spot,
    Summary,
    Suspects,
    Tally,
)
from tokshard.kernels.abi import HALO_BYTES, CensusJob, Spots, StoredRun, TokenJob, Watch
from tokshard.kernels.calls import Input, address_of, memory_at, thread_buffer
from tokshard.scanner.merge import RunLimits, tallied
from tokshard.scanner.query import Query
from tokshard.storage.blocks import BlockHasher
from tokshard.storage.system import core_cache_bytes

# What a core's L2 cache holds, from 256 KiB to 1 MiB: small windows are copied more slowly.
WINDOW_BYTES = 1 << min(max(core_cache_bytes().bit_length() - 1, 18), 20)
_MAPPED_WINDOW_BYTES = 1 << 18  # with nothing to copy, this leaves room for the next, and the index
_MARGIN_BYTES = 9216  # room for the halos, and for a block that starts in the last one
_RUN_BYTES = ctypes.sizeof(StoredRun)
_CENSUS_HALO_TOKENS = (LINE_REPEATS + 1) * LONGEST_PERIOD


class KernelRange(NamedTuple):
    """The tokens for one call of the kernel, and the documents that overlap them."""

    start: int
    stop: int
    first_document: int = 0
    document_starts: memoryview | None = None
    usual_length: int = 0


def run_limits(shard: Shard, query: Query) -> RunLimits:
    is_excused = query.pad is not None and not (query.pad_is_assumed and query.pad == 0)
    padding = {query.pad or 0} if is_excused else set()
    return RunLimits(shard.token_type.width, -shard.id_bias, query.allowed_ids | padding)


class Scan:
    """Counts the first of the query's candidates."""

    def __init__(
        self, shard: Shard, query: Query, token_count: int, census: CensusJob | None = None
    ) -> None:
        self.shard, self.limits = shard, run_limits(shard, query)
        self.dtype: TokenType = shard.token_type
        dtype, bias = shard.token_type, shard.id_bias

        def stored(token: int | None, otherwise: int) -> int:
            return token + bias if token is not None and dtype.holds(token + bias) else otherwise

        # With no candidate, the kernel counts a rare value, and nobody reads that count.
        delimiter = stored(next(iter(query.candidates), None), dtype.highest)
        bos, pad = stored(query.bos, delimiter), stored(query.pad, delimiter)
        opener = stored(query.opener, delimiter)
        # No byte of the filler is 0, or it could lengthen a zero fill.
        fillers = (dtype.decode(bytes([byte]) * dtype.width) for byte in range(1, 6))
        allowed = [token + bias for token in query.allowed_ids if dtype.holds(token + bias)]
        self._allowed = (ctypes.c_int64 * len(allowed))(*allowed)
        runs = thread_buffer("runs", (token_count // self.limits.shortest + 2) * _RUN_BYTES)
        self._run_memory = runs.memory
        buffer = thread_buffer("window", WINDOW_BYTES + 2 * _MARGIN_BYTES)
        self._blocks = BlockHasher() if query.hashes_blocks else None
        self.job = TokenJob(
            aside=buffer.address,
            pauses=query.hashes_blocks,
            window=buffer.address + _MARGIN_BYTES,
            window_tokens=WINDOW_BYTES // dtype.width,
            halo_tokens=_CENSUS_HALO_TOKENS if census else HALO_BYTES // dtype.width,
            ceiling=shard.token_count,
            filler=next(value for value in fillers if value not in (delimiter, bos, opener, pad)),
            lowest_valid=bias,
            highest_valid=stored(query.vocab and query.vocab - 1, dtype.highest),
            allowed_ids=ctypes.addressof(self._allowed),
            allowed_count=len(allowed),
            delimiter=delimiter,
            bos=bos,
            opener=opener,
            pad=pad,
            shortest_run=self.limits.shortest,
            lowest=dtype.highest,
            highest=dtype.lowest,
            lowest_bad=dtype.highest,
            highest_bad=dtype.lowest,
            runs=runs.address,
            last_delimiter=-1,
        )
        # Text beside images is read as a stream, whose probes must be further apart than a block.
        by_index = shard.index and shard.index.text_only
        self.job.longest.shortest = SHORTEST_RANKED if by_index else SHORTEST_RANKED_IN_STREAM
        self._suspects = (
            self._watch(self.job.beyond_model, query.beyond_model, query),
            self._watch(self.job.unassigned, query.unassigned, query),
        )
        self._kernel = dtype.name, "scan_tokens"
        if census:
            census.scan = self.job
            self.job, self._kernel = census.scan, (f"{dtype.name}-census", "take_census")

    def run(self, source: Input, stretch: KernelRange) -> None:
        job = self.job
        job.start, job.stop = stretch.start, stretch.stop
        job.window_stop, job.next_document = stretch.start, 0
        if stretch.document_starts is not None:
            job.document_starts = address_of(stretch.document_starts)
            job.document_count = len(stretch.document_starts) - 1
            job.first_document, job.usual_length = stretch.first_document, stretch.usual_length
        call = source.bind(*self._kernel, job)
        if self._blocks is None:
            if source.is_mapped:
                job.window_tokens = min(job.window_tokens, _MAPPED_WINDOW_BYTES // self.dtype.width)
            call()
            return
        while True:
            call()
            byte_count = (job.window_stop - job.window_start) * self.dtype.width
            self._blocks.update(memory_at(job.window_address, byte_count))
            if job.window_stop >= stretch.stop:
                return

    def summary(self) -> Summary:
        job = self.job
        bad_ids = None
        if job.bad.count:
            bad_ids = BadIds(
                self.tally(job.bad), self._id(job.lowest_bad), self._id(job.highest_bad)
            )
        return Summary(
            lowest=self._id(job.lowest),
            highest=self._id(job.highest),
            bad_ids=bad_ids,
            runs=self._runs(),
            candidates={},
            zero_length_documents=self.tally(job.zero_length, with_tokens=False),
            odd_length_documents=job.odd_lengths,
            beyond_model=self._watched(job.beyond_model, self._suspects[0]),
            unassigned=self._watched(job.unassigned, self._suspects[1]),
            openers=tuple(map(self._id, job.openers.tokens[: job.openers.count])),
            block_hashes=self._blocks.finish() if self._blocks else (),
            openings=self._openings() if job.opener != job.delimiter else None,
            longest=self._longest() if job.longest.total else _NONE_RANKED,
            outer_delimiters=(job.first_delimiter, last)
            if (last := job.last_delimiter) >= 0
            else None,
            echoes=job.echoes,
        )

    def _openings(self) -> Openings:
        job = self.job
        missing, doubled = self.tally(job.without_opener), self.tally(job.second_openers)
        return Openings(self._id(job.opener), job.with_opener, missing, doubled)

    def _longest(self) -> Longest:
        seen = self.job.longest
        starts = tuple(seen.starts[: seen.total])
        return Longest(seen.length, seen.total, seen.next_length, seen.next_total, starts)

    def delimiting(self) -> Delimiting:
        job = self.job
        return Delimiting(
            occurrences=job.delimiters,
            repeats=self.tally(job.repeats),
            boundaries=job.delimiters - job.adjacent,
            pairs=self.tally(job.pairs),
            triples=job.triples,
            documents=job.text_documents,
            unclosed=self.tally(job.unclosed),
            unopened=self.tally(job.unopened),
            inside=self.tally(job.inside),
            documents_with_inside=job.documents_with_inside,
            only_markers=self.tally(job.only_markers),
        )

    def _watch(self, watch: Watch, suspects: tuple[range, ...], query: Query) -> Sequence[int]:
        """Returns the table that the kernel counts in."""
        if not (suspects and self.shard.can_hold(lowest := suspects[0].start)):
            return ()
        counts = array("q", [-1]) * (suspects[-1].stop - lowest)
        for ids in suspects:
            counts[ids.start - lowest : ids.stop - lowest] = array("q", [0]) * len(ids)
        for token in query.allowed_ids:
            if 0 <= token - lowest < len(counts):
                counts[token - lowest] = -1
        watch.lowest, watch.counts = lowest + self.shard.id_bias, counts.buffer_info()[0]
        watch.highest = min(watch.lowest + len(counts) - 1, self.dtype.highest)
        return counts

    def _watched(self, watch: Watch, counts: Sequence[int]) -> Suspects | None:
        if not watch.places.count:
            return None
        seen = [(token, n) for token, n in enumerate(counts, self._id(watch.lowest)) if n > 0]
        return Suspects(self.tally(watch.places), dict(seen[:NAMED_IDS]), seen[-1][0])

    def _id(self, stored: int) -> int:
        return self.dtype.wrap(stored) - self.shard.id_bias

    def tally(self, spots: Spots, *, with_tokens: bool = True) -> Tally:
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

    def kept_runs(self, first: int = 0) -> Iterator[Run]:
        stored = self._run_memory[first * _RUN_BYTES : self.job.run_count * _RUN_BYTES]
        layout = "2q3qq" if self.dtype.signed else "2q3Qq"  # of a `StoredRun`
        runs = map(Run._make, struct.iter_unpack(layout, stored))
        return map(self._with_ids, runs) if self.shard.id_bias else runs

    def _with_ids(self, run: Run) -> Run:
        token, before, after = map(self._id, (run.token, run.before, run.after))
        return run._replace(token=token, before=before, after=after)

    def _runs(self) -> Runs | None:
        if not (count := self.job.run_count):
            return None
        edges = Runs(next(self.kept_runs()), next(self.kept_runs(count - 1)))
        if count <= 2:
            return edges
        return tallied(edges, islice(self.kept_runs(1), count - 2), self.limits)


_NOTHING, _NONE_RANKED = Tally(), Longest()
