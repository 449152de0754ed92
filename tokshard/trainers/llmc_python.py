"""The loader of llm.c's train_gpt2.py and train_llama3.py, and of build-nanogpt.

Nothing is shuffled. A rank leaves a shard once a whole slot no longer fits after its own position.
So a higher rank may leave one call earlier, and the ranks drift apart from shard to shard.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.trainers.order import Shape, length_in_the_run
from tokshard.trainers.slots import SlotOrder, Visit


class _InOrder(SlotOrder):
    notes = ("assumes that the run did not overfit one batch, which llm.c's scripts do by default",)

    def calls_in(self, shard: Shard, rank: int) -> int:
        slot_tokens = self.shape.call_rows * self.shape.seq_len
        return max(self._after(shard, rank) // slot_tokens, 1)

    def visits(self, rank: int, calls: range) -> Iterator[Visit]:
        counts = [self.calls_in(shard, rank) for shard in self.shards]
        call = calls.start - calls.start % sum(counts)
        for shard, count in cycle(zip(self.shards, counts, strict=True)):
            if call >= calls.stop:
                return
            # build-nanogpt fails only when it gets there.
            if self._after(shard, rank + 1) < 0:
                raise self.too_small(shard, ", or give the steps before that with --step A:B")
            if call + count > calls.start:
                yield Visit(shard, range(call, call + count), partial(range, count))
            call += count

    def _after(self, shard: Shard, ranks: int) -> int:
        """The inputs that are left after the first micro-batches of so many ranks."""
        return length_in_the_run(shard) - 1 - ranks * self.shape.micro_batch * self.shape.seq_len


def order_of(shards: Sequence[Shard], settings: Settings) -> SlotOrder:
    return _InOrder(shards, Shape.of(settings))
