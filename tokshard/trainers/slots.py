"""What llm.c's loaders share.

A shard is cut into slots of W * B * T tokens, and a rank reads only its own B rows of a slot. Each
call takes one slot. Each rank goes through the shards by itself.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.shard import Shard
from tokshard.trainers.order import (
    ReadingOrder,
    Row,
    Shape,
    TokenRange,
    length_in_the_run,
    rows_holding,
)


class Visit(NamedTuple):
    """A rank's calls in one shard."""

    shard: Shard
    calls: range
    slots: Callable[[], Sequence[int]]  # of each call; only until the next visit is taken


class SlotOrder(ReadingOrder):
    def __init__(self, shards: Sequence[Shard], shape: Shape) -> None:
        self.shards, self.shape, self.row_tokens = shards, shape, shape.seq_len + 1
        self.epoch_rows = shape.call_rows * sum(self.calls_in(shard, 0) for shard in shards)

    @abstractmethod
    def calls_in(self, shard: Shard, rank: int) -> int: ...

    @abstractmethod
    def visits(self, rank: int, calls: range) -> Iterator[Visit]:
        """Those that have any of these calls."""

    def rows(self, samples: range) -> Iterator[Row]:
        (ranks, batch, length), calls = self.shape, self._calls_of(samples)
        slots = [self._slots(rank, calls) for rank in range(ranks)]
        for call in calls:
            for rank in range(ranks):
                shard, slot = next(slots[rank])
                for row in range(rank * batch, (rank + 1) * batch):
                    if (sample := call * ranks * batch + row) in samples:
                        start = (slot * ranks * batch + row) * length
                        yield Row(sample, [TokenRange(shard, start, start + length + 1)])

    def samples_with(self, shard: Shard, tokens: range, among: range) -> Iterator[int]:
        shape = self.shape
        wanted = defaultdict[int, dict[int, list[int]]](dict)  # the rows, by rank and slot
        for number in rows_holding(tokens, shape.seq_len):
            slot, row = divmod(number, shape.call_rows)
            wanted[row // shape.micro_batch].setdefault(slot, []).append(row)
        for rank, rows in wanted.items():
            for visit in self.visits(rank, self._calls_of(among)):
                if visit.shard is shard:
                    for call, slot in zip(visit.calls, visit.slots(), strict=True):
                        yield from (call * shape.call_rows + row for row in rows.get(slot, ()))

    def too_small(self, shard: Shard, other_way: str = "") -> TokshardError:
        ranks, batch, length = self.shape
        return TokshardError(
            f"{shard.path}: has {length_in_the_run(shard):,} tokens, so the loader would have "
            f"stopped: it needs {ranks} * {batch} * {length} + 1; check the paths, --ranks, "
            f"--micro-batch and --seq-len{other_way}"
        )

    def _calls_of(self, samples: range) -> range:
        rows = self.shape.call_rows
        return range(samples.start // rows, -(-samples.stop // rows))

    def _slots(self, rank: int, calls: range) -> Iterator[tuple[Shard, int]]:
        for shard, own, slots in self.visits(rank, calls):
            for slot in slots()[max(calls.start - own.start, 0) : calls.stop - own.start]:
                yield shard, slot
