"""The same rows of several columns, a block at a time and in one pass."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from tokshard.core.shard import Shard
from tokshard.tokens.documents import Documents
from tokshard.tokens.offsets import NOWHERE, Offsets, Tokens
from tokshard.tokens.source import TokenSource

BLOCK_TOKENS = 1 << 19


class RowBlock(NamedTuple):
    """Whole rows, so one that is longer than a block is alone in its own. A row is a sequence."""

    first_row: int
    edges: Mapping[str, Offsets]  # by column, as offsets into all of it
    sources: Mapping[str, TokenSource]

    def lengths(self, name: str) -> Offsets:
        return np.diff(self.edges[name])

    def own_edges(self, name: str) -> Offsets:
        """As offsets into what `read` returns."""
        edges: Offsets = self.edges[name] - self.edges[name][0]
        return edges

    def read(self, name: str) -> Tokens:
        return self.sources[name].array(int(self.edges[name][0]), int(self.edges[name][-1]))


def row_blocks(columns: Mapping[str, Shard]) -> Iterator[RowBlock]:
    """For columns with an index, and equally many rows."""
    with ExitStack() as stack:
        sources = {name: stack.enter_context(TokenSource.of(s)) for name, s in columns.items()}
        row = 0
        for edges in _common_batches(columns):
            first, count = 0, min(map(len, edges.values())) - 1
            while first < count:
                fitting = min(
                    int(each.searchsorted(each[first] + BLOCK_TOKENS, "right")) - 1
                    for each in edges.values()
                )
                stop = max(fitting, first + 1)
                here = {name: each[first : stop + 1] for name, each in edges.items()}
                yield RowBlock(row + first, here, sources)
                first = stop
            row += count


def _common_batches(columns: Mapping[str, Shard]) -> Iterator[dict[str, Offsets]]:
    """Each index cuts its batches where it likes. One that columns share is read once."""
    batches = {id(shard.index): Documents.of(shard).rows() for shard in columns.values()}
    pending = dict.fromkeys(batches, NOWHERE)
    while True:
        for key, rest in batches.items():
            while len(pending[key]) < 2:
                if (rows := next(rest, None)) is None:
                    return
                pending[key] = rows.sequence_edges
        count = min(map(len, pending.values()))
        yield {name: pending[id(shard.index)][:count] for name, shard in columns.items()}
        pending = {key: edges[count - 1 :] for key, edges in pending.items()}
