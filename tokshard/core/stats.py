"""What `stats` found."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any, Literal

from tokshard.core.report import Report
from tokshard.core.version import SCHEMA

PERCENTILES = (1, 10, 25, 50, 75, 90, 99)


@dataclass(frozen=True, slots=True, kw_only=True)
class Short:
    path: str
    tokens: int
    document: int | None
    sequence: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Distribution:
    """Of lengths in tokens, with the delimiter."""

    count: int
    min: int
    max: int
    mean: float
    percentiles: dict[str, int]
    histogram: tuple[int, ...]  # entry n counts the lengths of n bits
    shortest: tuple[Short, ...]

    @classmethod
    def of(cls, counts: Mapping[int, int], shortest: tuple[Short, ...]) -> "Distribution | None":
        """`counts` is by ascending length."""
        if not counts:
            return None
        lengths, ranks = list(counts), list(accumulate(counts.values()))
        return cls(
            count=ranks[-1],
            min=lengths[0],
            max=lengths[-1],
            mean=sum(length * count for length, count in counts.items()) / ranks[-1],
            percentiles={
                str(percent): lengths[bisect_left(ranks, -(-percent * ranks[-1] // 100))]
                for percent in PERCENTILES
            },
            histogram=by_bits(counts),
            shortest=shortest,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Frequency:
    id: int
    count: int
    text: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class IdCounts:
    vocab: int | None
    commonest: tuple[Frequency, ...]
    distinct: int  # within the vocabulary, if that is known
    other_tokens: int  # outside it, such as -100


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceTotals:
    name: str | None  # None for the paths outside of any [[source]] table
    kind: Literal["source", "folder"]
    shards: int
    tokens: int
    documents: int | None
    share: float  # of the set's tokens
    mean_length: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class WindowDistance:
    """How far windows are from the whole, as a multiple of how far they are after a shuffle."""

    ratio: float
    threshold: float

    @property
    def is_beyond_chance(self) -> bool:
        return self.ratio > self.threshold


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    shuffled: bool | None = None
    reason: str | None = None  # why that cannot be told
    windows: int = 0
    documents: int = 0  # in the windows
    ids: WindowDistance | None = None
    lengths: WindowDistance | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainedShare:
    """Of the shards that have labels or masks."""

    shards: int
    tokens: int
    out_of: int  # the labels, masked or not
    share: float


@dataclass(frozen=True, kw_only=True)
class Stats:
    scan: Report
    documents: Distribution | None
    sequences: Distribution | None
    ids: IdCounts | None  # None if the sources have different vocabularies
    sources: tuple[SourceTotals, ...]
    order: Order
    trained: TrainedShare | None

    def to_dict(self) -> dict[str, Any]:
        whole, ids = self.scan.to_dict(), self.ids
        return {
            "schema": SCHEMA,
            "totals": whole["totals"],
            "documents": self.documents and asdict(self.documents),
            "sequences": self.sequences and asdict(self.sequences),
            "commonest": [*map(asdict, ids.commonest)] if ids else [],
            "vocab": {
                "size": ids and ids.vocab,
                "used": ids and ids.distinct,
                "coverage": ids and ids.vocab and ids.distinct / ids.vocab,
                "tokens_outside": ids and ids.other_tokens,
            },
            "vocabularies_differ": ids is None,
            "sources": [*map(asdict, self.sources)],
            "order": asdict(self.order),
            "trained": self.trained and asdict(self.trained),
            "shards": whole["shards"],
            "findings": whole["findings"],
        }


def by_bits(counts: Mapping[int, int]) -> tuple[int, ...]:
    totals = Counter[int]()
    for length, count in counts.items():
        totals[length.bit_length()] += count
    return tuple(totals[bits] for bits in range(max(totals, default=-1) + 1))
