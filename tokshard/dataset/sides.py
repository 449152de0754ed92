"""On which side of its documents a series has its delimiter, where no index shows it.

A middle shard may begin and end in mid-document, so it cannot tell. The answer comes from the
series on disk. So it is the same for every command, whichever of the shards were named.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tokshard.core.delimiter import Delimiter, Expected, Position, side_shown
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.dataset.members import Member, attempt
from tokshard.dataset.series import Listing, list_numbered, whole_series
from tokshard.formats.detect import open_shard
from tokshard.tokens.source import TokenSource

_WITNESSES = 8  # at either end of a series


def delimiter_of(shard: Shard, expected: Expected, settings: Settings) -> Delimiter:
    """For one shard with tokens, and without a sound index."""
    side = delimiter_side([Member(shard)], expected.id, settings)
    return Delimiter(id=expected.id, source=expected.source, position=side)


def delimiter_side(
    named: Sequence[Member],
    token: int,
    settings: Settings,
    listing: Callable[[str], Listing] = list_numbered,
) -> Position:
    """For some members of one series, which have tokens."""
    members, first = {member.shard.path: member for member in named}, named[0].shard
    paths = whole_series([*members], listing) if first.is_stream else [*members]
    witnesses = dict.fromkeys([*paths[:_WITNESSES], *paths[-_WITNESSES:]])
    ends = [
        each
        for path in witnesses
        if isinstance(
            each := attempt(path, partial(_ends, path, members.get(path), settings)), _Ends
        )
    ]
    usual = first.traits.delimiter_position
    if not ends:
        return usual
    return side_shown(
        [each.first == token for each in ends], [each.last == token for each in ends], usual
    )


class _Ends(NamedTuple):
    first: int
    last: int


def _ends(path: str, member: Member | None, settings: Settings) -> _Ends | None:
    if member and member.summary and (runs := member.summary.runs):
        return _Ends(runs.head.token, runs.tail.token)
    shard = member.shard if member else open_shard(path, settings)
    if isinstance(shard, Shard) and shard.token_count and (member or shard.is_stream):
        return _Ends(*TokenSource.of(shard).first_and_last)
    return None
