"""What is too large for a summary: how often each id occurs, and where each delimiter is."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core.shard import Shard
from tokshard.core.summary import Overlong, Spot, Summary
from tokshard.kernels.abi import COUNTED_IDS, CensusJob
from tokshard.kernels.calls import thread_buffer
from tokshard.scanner.job import Scan
from tokshard.scanner.lengths import Lengths, add_counts, add_overlong
from tokshard.scanner.query import Query
from tokshard.scanner.ranges import summarise_range
from tokshard.tokens.offsets import Offsets


class Harvest(NamedTuple):
    summary: Summary
    frequencies: NDArray[Any]
    other_tokens: int
    delimiter_offsets: Offsets
    more: Any  # what `CensusReader.reap` returned


@dataclass(frozen=True)
class CensusReader:
    """The half of a census that may run anywhere, because it keeps nothing."""

    counts_ids: bool
    one_in: int = 1  # it counts the ids of one token in so many

    def prepare(self, job: CensusJob, shard: Shard, query: Query, token_count: int) -> None:
        """For a subclass that asks more of the kernel."""

    def reap(self, job: CensusJob, scan: Scan) -> Any:
        """For the same, before this thread's buffers are used again."""

    def read(self, shard: Shard, query: Query, start: int, stop: int) -> Harvest:
        job = CensusJob()
        table = thread_buffer("frequencies", 4 * (COUNTED_IDS + 1))
        offsets = thread_buffer("delimiters", 8 * (stop - start))
        job.frequencies = table.address * self.counts_ids
        job.delimiter_offsets = offsets.address * bool(query.candidates and not shard.index)
        self.prepare(job, shard, query, stop - start)
        scan, counts = Scan(shard, query, stop - start, job), np.frombuffer(table.memory, np.uint32)
        job.counted_tokens = job.scan.window_tokens // self.one_in
        try:
            summary = summarise_range(shard, query, start, stop, scan)
        except BaseException:
            counts[:] = 0
            raise
        # The table is left clear for the next range, which is cheaper than clearing all of it.
        used = counts[: min(max(shard.stored(summary.highest) + 1, 0), COUNTED_IDS)]
        frequencies, others = used[shard.stored(0) :].copy(), int(counts[COUNTED_IDS])
        used[:] = counts[COUNTED_IDS] = 0
        listed = np.frombuffer(offsets.memory, np.int64, job.delimiter_count).copy()
        return Harvest(summary, frequencies, others, listed, self.reap(job, scan))


class Census:
    """Of one shard. Its ranges are read anywhere, and added in order."""

    def __init__(
        self, *, count_ids: bool, max_len: int | None = None, measures: bool = True
    ) -> None:
        """Unless it `measures`, it keeps no lengths of documents."""
        self.reader = CensusReader(count_ids)
        self.frequencies: Offsets = np.zeros(0, np.int64)  # by id, below `COUNTED_IDS`
        self.tokens = 0  # that were counted, with any id
        # The rest is for shards without an index. A length counts one delimiter.
        self.inner_lengths = Lengths()  # of the documents between two delimiters
        self.delimiters = 0
        self._first_delimiter: int | None = None
        self._last_delimiter = -1
        self._measures = measures
        self._overlong = Overlong(max_len or 2**62, 0, (), 0)

    def add(self, harvest: Harvest) -> Summary:
        # One range cannot overflow its counters, and widening them is much of a small shard's time.
        earlier, more = self.frequencies, harvest.frequencies
        self.frequencies = add_counts(earlier, more) if len(earlier) else more
        self.tokens += int(harvest.frequencies.sum()) + harvest.other_tokens
        if len(offsets := harvest.delimiter_offsets):
            is_first = self._first_delimiter is None
            if is_first:
                self._first_delimiter = int(offsets[0])
            if self._measures:
                self._measure(offsets, outer=int(is_first))
            self.delimiters += len(offsets)
            self._last_delimiter = int(offsets[-1])
        return harvest.summary

    @property
    def delimited(self) -> tuple[int, int] | None:
        first = self._first_delimiter
        return None if first is None else (first, self._last_delimiter)

    def overlong(self, token_count: int) -> Overlong | None:
        """The pieces before the first and after the last delimiter count as they are."""
        if self._first_delimiter is None:
            return None
        length = token_count - self._last_delimiter
        tail = Spot(self._last_delimiter + 1, None, self.delimiters, length)
        return add_overlong(self._overlong, np.array([length]), lambda _: tail)

    def _measure(self, offsets: Offsets, outer: int) -> None:
        """The first `outer` of them end a piece that no delimiter begins."""
        lengths, before = np.diff(offsets, prepend=self._last_delimiter), self.delimiters

        def locate(place: int) -> Spot:
            length = int(lengths[place])
            return Spot(int(offsets[place]) - length + 1, None, before + place, length)

        self._overlong = add_overlong(self._overlong, lengths, locate)
        self.inner_lengths.add(lengths[outer:], lambda place: locate(outer + place))
