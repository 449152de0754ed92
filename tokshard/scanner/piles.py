"""A look at a few of the longest documents, where many have that length."""

from collections import Counter
from collections.abc import Collection

from tokshard.core.shard import Shard
from tokshard.core.summary import Longest, Pile, Spot
from tokshard.tokens.source import TokenSource

_MARKER_TOKENS = 2  # at either end of a row, which are not part of its overlap
_SHORTEST_OVERLAP = 16
_LONGEST_READ = 1 << 18
_ENDING_TOKENS = 8


def look_at_pile(
    shard: Shard, longest: Longest, padding: Collection[int], *, only_for_overlap: bool
) -> Pile | None:
    """None if they are padded to that length, or are copies of one text."""
    length, overlaps = longest.length, list[int]()
    with TokenSource.of(shard) as source:
        for start in longest.starts:
            overlaps.append(_overlap(source, start, length))
            if only_for_overlap and not overlaps[0]:
                return None
        endings = [
            source.ids(start + length - _ENDING_TOKENS, start + length) for start in longest.starts
        ]
    [(overlap, alike)] = Counter(overlaps).most_common(1)
    if 2 * alike <= len(overlaps):
        overlap = 0
    are_copies = 2 * len(set(map(tuple, endings))) <= len(endings)
    padded = sum(ids[-2] == ids[-1] or ids[-2] in padding for ids in endings)
    if are_copies or 2 * padded > len(endings) or (only_for_overlap and not overlap):
        return None
    lasts = [start + length - 1 for start in longest.starts]
    return Pile(tuple(Spot(last, None, 0) for last in lasts), overlap)


def _overlap(source: TokenSource, start: int, length: int) -> int:
    """How many tokens at the end of this row open the next one too."""
    if length > _LONGEST_READ:
        return 0
    width = source.dtype.width
    rows = source.read(start * width, 2 * length * width)
    row, following = rows[: length * width], rows[length * width :]
    opening = following[_MARKER_TOKENS * width :][
        : (_SHORTEST_OVERLAP - 2 * _MARKER_TOKENS) * width
    ]
    # From the second token of text on, since two rows may well begin with the same template.
    place = row.find(opening, (_MARKER_TOKENS + 1) * width)
    if place < 0 or place % width or len(set(opening)) <= 2 * width:
        return 0
    shared = row[place : -_MARKER_TOKENS * width]
    if len(shared) < len(opening) or not following.startswith(shared, _MARKER_TOKENS * width):
        return 0
    # The tokens on either side belong to it, unless they are markers.
    here, there = place // width, _MARKER_TOKENS
    first, second = source.dtype.decode_all(row), source.dtype.decode_all(following)
    pairs = zip(first[here - there :], second, strict=False)
    return sum(ours == theirs for ours, theirs in pairs)
