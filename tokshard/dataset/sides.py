"""On which side of its documents a series has its delimiter, where no index shows it.

A middle shard may begin and end in mid-document, so it cannot tell. The answer comes from the
series on disk. So it is the same for every command, whichever of the shards were named.
"""

import functools
from collections.abc import Callable, Mapping
from functools import partial

from tokshard.core.delimiter import Delimiter, Expected, Position, side_shown
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.dataset.members import Unread, attempt
from tokshard.dataset.series import Listing, ends_of_series
from tokshard.formats.detect import open_shard
from tokshard.tokens.source import TokenSource

_WITNESSES = 8  # at either end of a series


Ends = tuple[int, int]  # a shard's first and last token


def delimiter_of(
    shard: Shard, expected: Expected, settings: Settings, ends: Ends | None = None
) -> Delimiter:
    """For one shard with tokens, and without a sound index."""
    known = {shard.path: ends or TokenSource.of(shard).first_and_last}
    side = delimiter_side(shard, known, expected.id, settings)
    return Delimiter(id=expected.id, source=expected.source, position=side)


def delimiter_side(
    shard: Shard,
    known: Mapping[str, Ends],
    token: int,
    settings: Settings,
    listing: Callable[[str], Listing] | None = None,
) -> Position:
    """`known` has this shard, and any others of its series that were read, in order."""

    @functools.cache
    def marks(path: str) -> tuple[bool, bool] | None:
        ends = known.get(path) or attempt(path, partial(_read_ends, path, settings))
        return (
            None
            if ends is None or isinstance(ends, Unread)
            else (ends[0] == token, ends[1] == token)
        )

    paths = ends_of_series([*known], _WITNESSES, listing) if shard.is_stream else [*known]
    first, last = marks(paths[0]), marks(paths[-1])
    # The outer two nearly always decide it, and then no other is opened.
    outer = [first, last] if first and last and first[0] != last[1] else None
    seen = outer or [*filter(None, map(marks, paths))] or [*filter(None, map(marks, known))]
    opens, closes = zip(*seen, strict=True)
    return side_shown(opens, closes, shard.traits.delimiter_position)


def _read_ends(path: str, settings: Settings) -> Ends | None:
    shard = open_shard(path, settings)
    if isinstance(shard, Shard) and shard.token_count and shard.is_stream:
        return TokenSource.of(shard).first_and_last
    return None
