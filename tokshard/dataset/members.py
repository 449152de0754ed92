"""One shard of a data set, and what is known of it so far."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tokshard.core.delimiter import Delimiter
from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Example
from tokshard.core.shard import Shard
from tokshard.core.spread import Result
from tokshard.core.summary import Spot, Summary


class Member(NamedTuple):
    shard: Shard
    summary: Summary | None = None  # None unless its tokens were read
    delimiter: Delimiter | None = None  # chosen once its whole series has been read


class Evidence(NamedTuple):
    """A member whose tokens have been read: what the rules get to see."""

    shard: Shard
    summary: Summary
    delimiter: Delimiter | None = None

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
        number = self.delimiter.document_of(spot.token, delimiters_before=spot.document)
        return number if number >= 0 else None


class Unread(NamedTuple):
    """A shard that could not be read. The error may be about one of its other files."""

    path: str
    error: UnreadableError


def attempt(path: str, step: Callable[[], Result]) -> Result | Unread:
    try:
        return step()
    except UnreadableError as error:
        return Unread(path, error.with_traceback(None))
