"""What a repair asks of a format whose header or index is damaged, and what it gets."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from tokshard.core.catalogue import Fix
from tokshard.core.rows import Rows
from tokshard.core.shard import Shard


class Unfixable(Exception):
    """Says why, and what would help."""


class Clues(NamedTuple):
    """What a repair knows beyond the shard itself."""

    rules: Collection[str]  # those that are to be fixed
    delimiter: int | None  # never a guess
    sound_siblings: Sequence[Shard]


class Remedy(NamedTuple):
    fix: Fix
    description: str
    doubt: str | None = None  # which of the documents that it keeps may not be as written, and why


NEW_HEADER = Remedy("lossless", "rewrite the header")


AND_ITS_REST = "; so may the first of the next shard, if there is one"  # follows a doubt


_HEADER_REMEDIES = {
    "bad-magic": NEW_HEADER,
    "unfinished-header": Remedy(
        "lossy",
        "count the tokens that are there",
        "the last document may be incomplete, since nothing shows that the job finished"
        + AND_ITS_REST,
    ),
}


def header_remedies(shard: Shard) -> dict[str, Remedy]:
    """For a format whose header has a magic and a count."""
    return {rule: remedy for rule, remedy in _HEADER_REMEDIES.items() if shard.has(rule)}


class Recovery(NamedTuple):
    """How a shard with a damaged header or index should have been read."""

    shard: Shard
    remedies: dict[str, Remedy]  # by rule
    rows: Callable[[], Iterator[Rows]] | None = None  # if the format has an index
    ends_in_fragment: bool = False
    lost_with_header: int = 0  # so many of the first tokens
