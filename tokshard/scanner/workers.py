"""Threads. The kernels release the GIL, so these use every core."""

import os
import resource
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUICK_SECONDS = 0.002
_BENEFIT_OF_DOUBT = 25  # items; the first few are slow for other reasons
_FILES_PER_JOB = 6  # a shard's thread and a range's thread each hold up to three


class Workers:
    """Two pools: one takes shards through their steps, and one reads the ranges of large ones.

    With a single pool, shards waiting for their ranges could occupy every thread.
    """

    def __init__(self, jobs: int | None) -> None:
        self.jobs = min(jobs or _usable_cores(), _jobs_within_file_limit())
        self._shards = ThreadPoolExecutor(self.jobs, "tokshard-shard")
        self._ranges = ThreadPoolExecutor(self.jobs, "tokshard-range")

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        # Ranges first: after Ctrl-C, that is what ends the shards that wait for them.
        self._ranges.shutdown(cancel_futures=True)
        self._shards.shutdown(cancel_futures=True)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """For shards. While they take no time, threads would only fight over the GIL."""
        items, results, began = iter(items), list[Result](), time.perf_counter()
        for item in items:
            results.append(function(item))
            if time.perf_counter() - began > _QUICK_SECONDS * (len(results) + _BENEFIT_OF_DOUBT):
                break
        return results + list(self._in_order(self._shards, function, items))

    def spread(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For the parts of one shard. A single part is not worth a hand-over."""
        items = iter(items)
        first = list(islice(items, 2))
        if len(first) < 2:
            return map(function, first)
        return self._in_order(self._ranges, function, chain(first, items))

    def _in_order(
        self, pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Like `pool.map`, whose memory grows with the number of items."""
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 4 * self.jobs:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _usable_cores() -> int:
    # Slurm and taskset grant fewer cores than the machine has. macOS has no such call.
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _jobs_within_file_limit() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 1 << 20 if limit == resource.RLIM_INFINITY else max((limit - 32) // _FILES_PER_JOB, 1)
