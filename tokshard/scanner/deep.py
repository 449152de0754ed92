"""The census behind `--deep`: document hashes, repetitions and the delimiter's spelling."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core import limits
from tokshard.core.findings import MAX_EXAMPLES
from tokshard.core.shard import Shard
from tokshard.core.summary import NAMED_IDS, Profile, Spot, Summary, Tally
from tokshard.kernels.abi import ASIDE_BYTES, COUNTED_IDS, SPARE_BYTES, CensusJob, DocumentHash
from tokshard.kernels.calls import thread_buffer
from tokshard.scanner.census import Census, CensusReader, Harvest
from tokshard.scanner.job import Scan
from tokshard.scanner.merge import add
from tokshard.scanner.query import Query
from tokshard.scanner.shards import numbered_by_index
from tokshard.tokens.offsets import Offsets
from tokshard.tokens.source import TokenSource

Hashes = NDArray[Any]
HASH = np.dtype(DocumentHash)

SAMPLED_ABOVE_TOKENS = 1 << 22
# Narrow among the low ids, which most tokenizers give to the commonest tokens.
_BAND_STARTS = np.unique(np.geomspace(1, COUNTED_IDS, 22 * 8, endpoint=False).astype(np.int64)) - 1


class _More(NamedTuple):
    hashes: Hashes
    repetitions: Offsets  # rows of a start, a period and the delimiters before it
    spellings: Tally


@dataclass(frozen=True, kw_only=True)
class _DeepReader(CensusReader):
    markers: Offsets  # as they are stored, like the phrase
    phrase: Offsets
    blanks: Offsets
    hashes_documents: bool

    def prepare(self, job: CensusJob, shard: Shard, query: Query, token_count: int) -> None:
        job.markers, job.marker_count = self.markers.ctypes.data, len(self.markers)
        job.phrase, job.phrase_length = self.phrase.ctypes.data, len(self.phrase)
        job.blanks, job.blank_count = self.blanks.ctypes.data, len(self.blanks)
        job.repetitions = thread_buffer("repetitions", 24 * (token_count // 8 + 64)).address
        if self.hashes_documents:
            job.hashes = thread_buffer("hashes", HASH.itemsize * (token_count + 1)).address
            job.id_bias = shard.id_bias
            job.spare = thread_buffer("spare", SPARE_BYTES).address

    def reap(self, job: CensusJob, scan: Scan) -> _More:
        hashes = np.frombuffer(_copied(job.hashes, HASH.itemsize * job.hash_count), HASH)
        listed = np.frombuffer(_copied(job.repetitions, 24 * job.repetition_count), np.int64)
        rows = listed.reshape(-1, 3)
        return _More(hashes, rows[np.argsort(rows[:, 0], kind="stable")], scan.tally(job.phrases))


class DeepCensus(Census):
    def __init__(
        self,
        shard: Shard,
        markers: Sequence[int],
        phrase: Sequence[int],
        keep_hashes: Callable[[Hashes], object] | None,
        *,
        blanks: Sequence[int] = (),
        max_len: int | None = None,
        measures: bool = False,
        keep_repetitions: Callable[[Offsets], None] = lambda _: None,
    ) -> None:
        if keep_hashes and shard.index:
            limits.HASHED_DOCUMENTS.require(shard.path, shard.index.document_count)
        # Counting every id would take as long as all the rest, and shares need only a sample.
        self.is_sampled = shard.token_count > SAMPLED_ABOVE_TOKENS
        super().__init__(count_ids=True, max_len=max_len, measures=measures or bool(max_len))
        self.reader = _DeepReader(
            counts_ids=True,
            one_in=16 if self.is_sampled else 1,
            markers=np.array(_stored(shard, markers)),
            phrase=np.array(_stored(shard, phrase if all(map(shard.can_hold, phrase)) else ())),
            blanks=np.array(_stored(shard, blanks)),
            hashes_documents=keep_hashes is not None,
        )
        self._shard, self._marker_ids, self._blank_ids = shard, tuple(markers), tuple(blanks)
        self._keep_hashes, self._keep_repetitions = keep_hashes, keep_repetitions
        self._repetitions = self._spellings = Tally()

    def add(self, harvest: Harvest) -> Summary:
        hashes, repetitions, spellings = harvest.more
        shift = 0 if self._shard.index else self.delimiters
        if self._keep_hashes:
            limits.HASHED_DOCUMENTS.require(
                self._shard.path, shift + len(harvest.delimiter_offsets)
            )
            if len(harvest.delimiter_offsets) and self.delimited:
                span = self._shard, self.delimited[1], int(harvest.delimiter_offsets[0])
                hashes = np.concatenate([hash_spans([span], self._marker_ids), hashes])
            hashes["number"] += shift
            self._keep_hashes(hashes)
        if len(repetitions):
            self._keep_repetitions(repetitions)
            shown = [*repetitions[:MAX_EXAMPLES].tolist(), repetitions[-1].tolist()]
            *first, last = (Spot(start, None, before, period) for start, period, before in shown)
            more = Tally(len(repetitions), tuple(first), last)
            self._repetitions = add(self._repetitions, more, shift)
        self._spellings = add(self._spellings, spellings)
        return super().add(harvest)

    def profile(self, unknown_id: int | None) -> Profile:
        is_text = self.frequencies != 0
        is_text[[marker for marker in self._marker_ids if 0 <= marker < len(is_text)]] = False
        seen = np.flatnonzero(is_text)
        counts = self.frequencies[seen].astype(np.int64)
        commonest = np.argsort(-counts, kind="stable")[:NAMED_IDS]
        edges = seen.searchsorted(
            [*_BAND_STARTS[len(is_text) > _BAND_STARTS].tolist(), len(is_text)]
        )
        totals = np.concatenate([[0], counts.cumsum()])[edges]
        return Profile(
            commonest=tuple(zip(seen[commonest].tolist(), counts[commonest].tolist(), strict=True)),
            distinct_ids=len(seen),
            unknown_tokens=int(counts[seen == unknown_id].sum()) if unknown_id is not None else 0,
            bands=tuple((totals[1:] - totals[:-1]).tolist()),
            repetitions=numbered_by_index(self._shard, self._repetitions),
            spellings=numbered_by_index(self._shard, self._spellings),
            markers=self._marker_ids,
            blanks=self._blank_ids,
        )


def hash_spans(spans: Sequence[tuple[Shard, int, int]], markers: Sequence[int]) -> Hashes:
    """Of one document, in pieces from shards of one type: one row, or none if it has no text."""
    shard, start, _ = spans[0]
    width, stored = shard.token_type.width, _stored(shard, markers)
    extents = (
        part for each, a, b in spans for part in TokenSource.of(each).pieces(a * width, b * width)
    )
    hashes = np.zeros(1, HASH)
    job = CensusJob(
        markers=ctypes.addressof(stored), marker_count=len(stored), id_bias=shard.id_bias
    )
    job.hashes, job.spare = hashes.ctypes.data, thread_buffer("spare", SPARE_BYTES).address
    job.scan.aside = thread_buffer("aside", ASIDE_BYTES).address
    job.scan.stop = sum(stop - begin for _, begin, stop in spans)
    with TokenSource.of(replace(shard, extents=tuple(extents))) as source:
        if source.token_count:
            source.for_kernel(0, source.token_count).run(
                f"{shard.token_type.name}-census", "hash_span", job.scan
            )
    hashes["token_offset"] += start
    return hashes[: job.hash_count]


def _stored(shard: Shard, ids: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    values = [shard.stored(token) for token in ids if shard.can_hold(token)]
    return (ctypes.c_int64 * len(values))(*values)


def _copied(address: int, byte_count: int) -> bytearray:
    return bytearray((ctypes.c_char * byte_count).from_address(address) if byte_count else b"")
