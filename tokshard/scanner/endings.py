"""The lengths of rows that lack the delimiter, which show whether their writer cut them."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from tokshard.core.rows import Rows
from tokshard.core.summary import Endings
from tokshard.tokens.documents import longest_delimited
from tokshard.tokens.offsets import Offsets
from tokshard.tokens.source import TokenSource

TELLING_PADS = 4  # fewer of that id may be text
_NEARLY = 0.9
_MOST_LENGTHS = 16


def measure_endings(
    source: TokenSource, batches: Iterable[Rows], delimiter: int, padding: Collection[int]
) -> Endings:
    every, cut, closed = Counter[int](), Counter[int](), Counter[int]()
    for rows in batches:
        edges = np.unique(rows.edges)
        lengths, last = np.diff(edges), edges[1:] - 1
        is_closed = source.equals(last, delimiter)
        is_ended = is_closed | _are_padded(source, last, delimiter, padding)
        _tally(every, lengths)
        _tally(cut, lengths[~is_ended & (last < source.token_count)])
        _tally(closed, lengths[is_closed & ~source.equals(last - 1, delimiter)])
    longest = max(every, default=0)
    piled = {length for length, _ in cut.most_common(_MOST_LENGTHS)} | ({longest} & cut.keys())
    return Endings(
        longest=longest,
        closed=closed[longest],
        nearly_as_long=sum(n for length, n in every.items() if length >= _NEARLY * longest),
        longest_delimited=longest_delimited(source, delimiter),
        cut={length: (cut[length], _usual_count(cut, length)) for length in sorted(piled)},
    )


def _tally(counts: Counter[int], lengths: Offsets) -> None:
    values, amounts = np.unique(lengths, return_counts=True)
    counts.update(dict(zip(values.tolist(), amounts.tolist(), strict=True)))


def _usual_count(counts: Counter[int], length: int) -> float:
    """Of the lengths just below this one or just above it, whichever are commoner."""
    reach = max(length // 10, 1)
    sides = range(length - reach, length), range(length + 1, length + 1 + reach)
    return max(sum(n for other, n in counts.items() if other in side) for side in sides) / reach


def _are_padded(
    source: TokenSource, last: Offsets, delimiter: int, padding: Collection[int]
) -> NDArray[np.bool_]:
    are_padded = np.zeros(len(last), bool)
    for pad in padding:
        is_run = np.ones(len(last), bool)
        for count in range(1, TELLING_PADS + 1):
            is_run &= source.equals(last + 1 - count, pad)
            are_padded |= is_run & source.equals(last - count, delimiter)
        are_padded |= is_run
    return are_padded
