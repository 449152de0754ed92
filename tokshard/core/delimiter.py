"""The id that separates documents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Position = Literal["start", "end"]
KnownFrom = Literal["stated", "index", "tokenizer", "vocabulary", "guess"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Delimiter:
    """The id, how it is known, and on which side of each document it stands."""

    id: int
    source: KnownFrom
    position: Position

    def document_of(self, token: int | None, *, delimiters_before: int) -> int:
        """The number of a token's document. It is -1 for the end of one from the shard before."""
        if self.position == "end":
            return delimiters_before
        return delimiters_before + (token == self.id) - 1


class Expected(NamedTuple):
    """The delimiter that the settings lead one to expect, before any document is seen."""

    id: int
    source: KnownFrom
    rival: int | None = None  # the likely one, if the shards without an index belie a stated one


def side_shown(opens: Sequence[bool], closes: Sequence[bool], otherwise: Position) -> Position:
    """From whether the delimiter opens, and whether it closes, each shard of a series."""
    if opens[0] != closes[-1]:
        return "start" if opens[0] else "end"
    if not opens[0] and 2 * sum(opens) > len(opens):
        return "start"
    if not opens[0] and 2 * sum(closes) > len(closes):
        return "end"
    return otherwise
