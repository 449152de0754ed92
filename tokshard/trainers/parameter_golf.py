"""The loader of parameter-golf's train_gpt.py.

The shards are one endless stream. A step takes eight spans from it, whatever the number of ranks.
A span is a micro-batch and one token more, and spans do not overlap.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.trainers.order import ReadingOrder, Row, TokenRange, length_in_the_run

_SPANS = 8


class _Endless(ReadingOrder):
    notes = ("assumes the loader of train_gpt.py; a submitted record may have its own",)

    def __init__(self, shards: Sequence[Shard], span_rows: int, seq_len: int) -> None:
        self.shards, self.row_tokens = shards, seq_len + 1
        self._span_rows, self._seq_len = span_rows, seq_len
        self._starts = [0, *accumulate(map(length_in_the_run, shards))]
        self.epoch_rows = -(-self._starts[-1] // seq_len)

    def rows(self, samples: range) -> Iterator[Row]:
        return (Row(sample, [*self._ranges(self._start_of(sample))]) for sample in samples)

    def samples_with(self, shard: Shard, tokens: range, among: range) -> Iterator[int]:
        firsts = [at for at, each in zip(self._starts, self.shards, strict=False) if each is shard]
        epochs = range(0, self._start_of(among.stop) + 1, self._starts[-1])
        for origin in (epoch + first for epoch in epochs for first in firsts):
            low, high = (
                bisect_right(among, origin + offset, key=self._start_of)
                for offset in (tokens.start - self.row_tokens, tokens[-1])
            )
            yield from among[low:high]

    def rank_of(self, sample: int, settings: Settings) -> int | None:
        return sample // self._span_rows % settings.ranks if settings.ranks else None

    def _start_of(self, sample: int) -> int:
        return sample * self._seq_len + sample // self._span_rows

    def _ranges(self, position: int) -> Iterator[TokenRange]:
        left = self.row_tokens
        while left:
            position %= self._starts[-1]
            number = bisect_right(self._starts, position) - 1
            start, count = position - self._starts[number], self._starts[number + 1] - position
            count = min(count, left)
            yield TokenRange(self.shards[number], start, start + count)
            position, left = position + count, left - count


def order_of(shards: Sequence[Shard], settings: Settings) -> ReadingOrder:
    assert settings.global_batch and settings.seq_len  # noqa: PT018
    span_rows, rest = divmod(settings.global_batch, _SPANS)
    if rest or _SPANS % (settings.ranks or 1) or settings.micro_batch not in (None, span_rows):
        raise TokshardError(
            "a step of parameter-golf is 8 micro-batches, on 1, 2, 4 or 8 ranks; --global-batch is "
            "TRAIN_BATCH_TOKENS / TRAIN_SEQ_LEN, and --micro-batch can be left out"
        )
    return _Endless(shards, span_rows, settings.seq_len)
