"""Cutting tokens out of a stream and putting delimiters in, a chunk at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tokshard.core.dtypes import TokenType
from tokshard.core.rows import Rows
from tokshard.tokens.offsets import NOWHERE, Offsets, Spans, Tokens, between
from tokshard.tokens.source import TokenSource


class Splices(NamedTuple):
    cuts: Spans = Spans()
    insertions: Offsets = NOWHERE  # ascending; the delimiter goes before each of these offsets
    delimiter: int = 0
    # Finds, in a chunk and its offset, the places of tokens to drop or else to replace.
    find_bad: Callable[[int, Tokens], Offsets] | None = None
    replacement: int | None = None

    def for_mask(self, source: TokenSource) -> "Splices":
        """The same for a loss mask of these tokens. A new delimiter is to be learnt."""
        find_bad = self.find_bad
        if find_bad is None or self.replacement is not None:
            return Splices(self.cuts, self.insertions, 1)

        def find_in_tokens(offset: int, flags: Tokens) -> Offsets:
            return find_bad(*next(source.chunks(offset, offset + len(flags))))

        return Splices(self.cuts, self.insertions, 1, find_in_tokens)


def spliced(
    source: TokenSource, rows: Rows, splices: Splices, dtype: TokenType
) -> Iterator[memoryview]:
    start, stop = int(rows.sequence_edges[0]), int(rows.sequence_edges[-1])
    for offset, stored in source.chunks(start, stop):
        end = offset + len(stored)
        tokens = stored.astype(dtype.numpy_name, copy=False)
        cuts = splices.cuts.within(offset, end)
        insertions = splices.insertions[between(splices.insertions, offset, end)] - offset
        bad = splices.find_bad(offset, stored) if splices.find_bad else NOWHERE
        if len(cuts.starts) or len(insertions) or len(bad):
            keep = cuts.outside(offset, end)
            if splices.replacement is None:
                keep[bad] = False
            else:
                tokens = tokens.copy()
                tokens[bad] = splices.replacement
            if len(insertions):
                tokens = np.insert(tokens, insertions, splices.delimiter)
                keep = np.insert(keep, insertions, True)
            tokens = tokens[keep]
        yield tokens.data
    if at_the_end := np.count_nonzero(splices.insertions == stop):
        yield np.full(at_the_end, splices.delimiter, dtype.numpy_name).data
