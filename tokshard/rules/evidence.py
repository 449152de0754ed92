"""What the rules get to see of a shard."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from tokshard.core.findings import Example
from tokshard.core.report import Delimiter, Source
from tokshard.core.shard import Shard
from tokshard.core.summary import Spot, Summary


class Expected(NamedTuple):
    """The delimiter that the settings lead one to expect, before any document is seen."""

    id: int
    source: Source
    rival: int | None = None  # the likely one, if the shards without an index belie a stated one


class Summarised(Protocol):
    """Whatever holds a shard and its summary."""

    @property
    def shard(self) -> Shard: ...

    @property
    def summary(self) -> Summary: ...


class Scanned(NamedTuple):
    shard: Shard
    summary: Summary


class Evidence(NamedTuple):
    shard: Shard
    summary: Summary
    delimiter: Delimiter | None

    @property
    def document_count(self) -> int:
        """0 if nothing marks them."""
        if self.shard.index:
            return self.shard.index.document_count
        seen = self.summary.candidates.get(self.delimiter.id) if self.delimiter else None
        return seen.occurrences if seen else 0

    def examples(self, spots: Iterable[Spot]) -> list[Example]:
        return [
            self.shard.example(
                spot.token_offset,
                document=self._document(spot),
                token=spot.token,
                length=spot.length,
                sequence=spot.sequence,
            )
            for spot in spots
        ]

    def edge_spot(self, start: int, length: int) -> Spot:
        """For the first or the last document of a shard without an index."""
        assert self.delimiter is not None
        is_last = start > 0 or self.delimiter.position == "start"
        seen = self.summary.candidates[self.delimiter.id]
        return Spot(start, None, seen.occurrences * is_last, length)

    def _document(self, spot: Spot) -> int | None:
        if self.shard.index:
            return spot.document
        if self.delimiter is None:
            return None
        if self.delimiter.position == "end":
            return spot.document
        opened = spot.document + (spot.token == self.delimiter.id)
        return opened - 1 if opened else None  # the head belongs to the previous shard
