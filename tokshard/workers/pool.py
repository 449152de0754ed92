"""Who reads: threads, which use every core since kernels release the GIL, or a Dask cluster."""

import resource
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Protocol, TypeVar

from tokshard.core.spread import Item, Result
from tokshard.storage.call import thread_pool
from tokshard.storage.system import usable_cores

if TYPE_CHECKING:
    from distributed import Client

Outcome = TypeVar("Outcome", covariant=True)

_QUICK_SECONDS = 0.002
_BENEFIT_OF_DOUBT = 25  # items; the first few are slow for other reasons
_FILES_PER_JOB = 6  # a shard's thread and a range's thread each hold up to three
_AHEAD = 4  # items in flight for each thread
_CLUSTER_JOBS = 256  # these threads mostly wait
_PARTS_PER_TASK = 4  # Dask takes about as long over a task as a kernel does over a range


class _Pending(Protocol[Outcome]):
    def result(self) -> Outcome: ...

    def cancel(self) -> bool: ...


class Workers:
    """Two pools: one takes shards through their steps, and one reads the ranges of large ones.

    With a single pool, shards waiting for their ranges could occupy every thread. With a
    `scheduler`, its cluster takes the place of the second.
    """

    def __init__(self, jobs: int | None, scheduler: "str | Client | None" = None) -> None:
        self._cluster, self._spreading = None, set[object]()
        if scheduler is not None:
            from tokshard.workers.cluster import Cluster

            self._cluster, jobs = Cluster(scheduler), jobs or _CLUSTER_JOBS
        self.jobs = min(jobs or usable_cores(), _jobs_within_file_limit())
        self._shards = thread_pool(self.jobs, "tokshard-shard")
        self._ranges = thread_pool(self.jobs, "tokshard-range")

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        # Ranges first: after Ctrl-C, that is what ends the shards that wait for them.
        if self._cluster:
            self._cluster.close()
        self._ranges.shutdown(cancel_futures=True)
        self._shards.shutdown(cancel_futures=True)

    def each(
        self, function: Callable[[Item], Result], items: Iterable[Item], *, are_slow: bool = False
    ) -> list[Result]:
        """For shards. While they take no time, threads would only fight over the GIL."""
        items, results, began = iter(items), list[Result](), time.perf_counter()
        for item in () if are_slow else items:
            results.append(function(item))
            if time.perf_counter() - began > _QUICK_SECONDS * (len(results) + _BENEFIT_OF_DOUBT):
                break
        return results + list(self._on_threads(self._shards, function, items))

    def spread(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For the parts of one shard. `function` may run elsewhere, or twice: it must be pure."""
        if (cluster := self._cluster) is None:
            return self.spread_here(function, items)
        return self._shared(partial(cluster.submit, function), iter(items))

    def spread_here(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """In this process. A single part is not worth a hand-over."""
        items = iter(items)
        first = list(islice(items, 2))
        if len(first) < 2:
            return map(function, first)
        return self._on_threads(self._ranges, function, chain(first, items))

    def _on_threads(
        self, pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        return _in_order(lambda item: pool.submit(function, item), items, self._room)

    def _shared(
        self, submit: Callable[[list[Item]], _Pending[list[Result]]], items: Iterator[Item]
    ) -> Iterator[Result]:
        """The shards that are being read divide the cluster's room among them."""
        batches = iter(lambda: list(islice(items, _PARTS_PER_TASK)), [])
        self._spreading.add(batches)
        try:
            for results in _in_order(submit, batches, lambda: self._room() // len(self._spreading)):
                yield from results
        finally:
            self._spreading.discard(batches)

    def _room(self) -> int:
        return _AHEAD * (max(self._cluster.threads, 1) if self._cluster else self.jobs)


def _in_order(
    submit: Callable[[Item], _Pending[Result]], items: Iterable[Item], room: Callable[[], int]
) -> Iterator[Result]:
    """Like `Executor.map`, whose memory grows with the number of items."""
    pending: deque[_Pending[Result]] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            while len(pending) > room():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _jobs_within_file_limit() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 1 << 20 if limit == resource.RLIM_INFINITY else max((limit - 32) // _FILES_PER_JOB, 1)
