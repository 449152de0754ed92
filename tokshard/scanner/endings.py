"""The lengths of rows that lack the delimiter, which show whether their writer cut them."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from tokshard.core.summary import Endings
from tokshard.formats.stream import Rows, Tape, longest_delimited

TELLING_PADS = 4  # fewer of that id may be text
_NEARLY = 0.9


def measure_endings(
    tape: Tape, batches: Iterable[Rows], delimiter: int, padding: Collection[int]
) -> Endings:
    lengths, cut, closed = Counter[int](), Counter[int](), Counter[int]()
    longest = 0
    for rows in batches:
        edges = rows.edges
        sizes = np.diff(edges)
        values, counts = np.unique(sizes[sizes > 0], return_counts=True)
        lengths.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        if not (longest := max(longest, int(sizes.max(initial=0)))):
            continue
        last = edges[1:][(sizes == longest) & (edges[1:] <= tape.token_count)] - 1
        is_ended = is_closed = tape.equals(last, delimiter)
        for pad in padding:
            is_run = np.ones(len(last), bool)
            for count in range(1, TELLING_PADS + 1):
                is_run &= tape.equals(last + 1 - count, pad)
                is_ended = is_ended | (is_run & tape.equals(last - count, delimiter))
            is_ended = is_ended | is_run
        cut[longest] += int((~is_ended).sum())
        closed[longest] += int((is_closed & ~tape.equals(last - 1, delimiter)).sum())
    return Endings(
        longest=longest,
        cut=cut[longest],
        closed=closed[longest],
        as_long=lengths[longest],
        nearly_as_long=sum(n for length, n in lengths.items() if length >= _NEARLY * longest),
        longest_delimited=longest_delimited(tape, delimiter),
    )
