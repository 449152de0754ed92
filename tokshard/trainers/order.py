"""What every loader's order has in common.

A run's rows, or samples, are numbered from 0: by step, then micro-step, then rank.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard


class TokenRange(NamedTuple):
    shard: Shard
    start: int
    stop: int
    sequence: int | None = None


class Row(NamedTuple):
    sample: int
    ranges: Sequence[TokenRange]
    prefix: str | None = None  # as a Megatron run spelt it


class Shape(NamedTuple):
    """W, B and T, for the loaders that need all three."""

    ranks: int
    micro_batch: int
    seq_len: int

    @classmethod
    def of(cls, settings: Settings) -> "Shape":
        return cls(settings.ranks or 1, settings.micro_batch or 1, settings.seq_len or 1)

    @property
    def call_rows(self) -> int:
        """Those of one micro-step, on all ranks."""
        return self.ranks * self.micro_batch


class ReadingOrder(ABC):
    """Which tokens each row holds, and which rows hold a token."""

    shards: Sequence[Shard]
    row_tokens: int
    epoch_rows: int
    row_count: int | None = None  # None if it goes on from epoch to epoch
    notes: Sequence[str] = ()  # every assumption that cannot be checked
    unreadable: Mapping[str, TokshardError] = {}  # the run's other shards, by their paths

    @abstractmethod
    def rows(self, samples: range) -> Iterator[Row]: ...

    @abstractmethod
    def samples_with(self, shard: Shard, tokens: range, among: range) -> Iterable[int]:
        """Those that hold any of these tokens, as input or target. It may yield others too."""

    def weights(self) -> Sequence[float]:
        """How much of the run each shard is."""
        return [shard.token_count for shard in self.shards]

    def rank_of(self, sample: int, settings: Settings) -> int | None:
        if settings.ranks and settings.micro_batch:
            return sample // settings.micro_batch % settings.ranks
        return 0 if settings.ranks == 1 else None


def length_in_the_run(shard: Shard) -> int:
    """A loader refuses a file that is shorter than its header says, so the run saw it whole."""
    return shard.token_count + shard.missing_tokens


def rows_holding(tokens: range, seq_len: int) -> range:
    """Of rows that begin every `seq_len` tokens, and take one more for their last target."""
    return range(max(tokens.start - 1, 0) // seq_len, tokens[-1] // seq_len + 1)
