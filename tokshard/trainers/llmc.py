"""llm.c's C loader, as it shuffles for training (llmc/dataloader.h and llmc/rand.h).

Each rank has a Mersenne Twister of its own. With it, the rank shuffles the shards at the start of
an epoch, and a shard's slots as it enters that shard.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.trainers.order import Shape, length_in_the_run
from tokshard.trainers.slots import SlotOrder, Visit

Item = TypeVar("Item")
_SEED = 42  # plus the rank; no option changes it


class _Twister:
    """Draws by their position, so that the shuffles of earlier shards are skipped."""

    def __init__(self, seed: int) -> None:
        self._bits, self._position = np.random.MT19937(), 0
        # The legacy generator seeds it as the C code does.
        self._bits.state = np.random.RandomState(seed).get_state(legacy=False)  # type: ignore[assignment]

    def shuffled(self, items: Sequence[Item], position: int) -> list[Item]:
        """It takes one draw fewer than there are items."""
        self._bits.random_raw(position - self._position, output=False)
        self._position, result = position + len(items) - 1, list(items)
        draws = self._bits.random_raw(len(items) - 1).tolist()
        for last, draw in zip(range(len(items) - 1, 0, -1), draws, strict=True):
            other = draw % (last + 1)
            result[last], result[other] = result[other], result[last]
        return result


class _Shuffled(SlotOrder):
    notes = ("assumes that the run shuffled, as it does unless -a 1 makes it overfit one batch",)

    def calls_in(self, shard: Shard, rank: int) -> int:
        count = (length_in_the_run(shard) - 1) // (self.shape.call_rows * self.shape.seq_len)
        if count < 1:
            raise self.too_small(shard)
        return count

    def visits(self, rank: int, calls: range) -> Iterator[Visit]:
        twister, call, draws = _Twister(_SEED + rank), 0, 0
        order = [(shard, self.calls_in(shard, rank)) for shard in self.shards]
        while call < calls.stop:
            order = twister.shuffled(order, draws)  # from the last epoch's order
            draws += len(order) - 1
            for shard, count in order:
                if calls.start - count < call < calls.stop:
                    slots = partial(twister.shuffled, range(count), draws)
                    yield Visit(shard, range(call, call + count), slots)
                call, draws = call + count, draws + count - 1


def order_of(shards: Sequence[Shard], settings: Settings) -> SlotOrder:
    return _Shuffled(shards, Shape.of(settings))
