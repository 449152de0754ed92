"""Edits that take damaged tokens out of documents, or out of a stream that has none."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tokshard.core.dtypes import TokenType
from tokshard.tokens.documents import Batch
from tokshard.tokens.offsets import NOWHERE, Offsets, Spans, Tokens
from tokshard.tokens.selection import Mask
from tokshard.write.draft import Draft


class BadIdFinder(NamedTuple):
    vocab: int | None
    allowed_ids: Collection[int]
    extent: range  # no bad id lies outside it

    def places(self, tokens: Tokens, stored: TokenType) -> Offsets:
        highest = min((self.vocab or 1 << 64) - 1, stored.highest)
        if tokens.max() <= highest and not (stored.signed and tokens.min() < 0):
            return NOWHERE
        places = np.flatnonzero((tokens > highest) | (tokens < 0))
        return places[~np.isin(tokens[places], [*filter(stored.holds, self.allowed_ids)])]

    def in_chunk(self, batch: Batch, offset: int, tokens: Tokens) -> Offsets:
        """Their places in it. Image data has no bad ids."""
        if offset >= self.extent.stop or offset + len(tokens) <= self.extent.start:
            return NOWHERE
        places, rows = self.places(tokens, batch.source.dtype), batch.rows
        if rows.modes is None:
            return places
        return places.compress(rows.modes[rows.sequence_at(offset + places)] == 0)

    def in_batch(self, batch: Batch) -> Iterator[Offsets]:
        """Their offsets, a chunk at a time."""
        start = max(int(batch.edges[0]), self.extent.start)
        for offset, tokens in batch.source.chunks(
            start, min(int(batch.edges[-1]), self.extent.stop)
        ):
            if len(places := self.in_chunk(batch, offset, tokens)):
                yield offset + places

    def documents(self, batch: Batch) -> Mask:
        """A picker."""
        are_hit = np.zeros(len(batch.edges) - 1, bool)
        for offsets in self.in_batch(batch):
            are_hit[batch.rows_at(offsets)] = True
        return are_hit


class ChangeBadIds(NamedTuple):
    finder: BadIdFinder
    replacement: int | None  # None drops them
    in_documents: bool  # if not, the rows are only blocks

    def apply(self, draft: Draft, reason: str) -> None:
        batch, are_hit = draft.batch, np.zeros(len(draft.kept), bool)
        for offsets in self.finder.in_batch(batch):
            are_hit[batch.rows_at(offsets)] = True
            start, stop = int(offsets[0]), int(offsets[-1]) + 1
            bad = offsets[
                draft.splices.cuts.within(start, stop).outside(start, stop)[offsets - start]
            ]
            if self.replacement is None:
                draft.lengths = draft.lengths - batch.per_sequence(bad)
                rows = batch.rows_at(bad) if self.in_documents else None
                draft.count_as_dropped(reason, Spans.at(bad), rows)
            else:
                draft.effect.tokens_replaced[reason] += len(bad)
        draft.effect.documents_hit[reason] += int(are_hit.sum())
        # They may be too many to list, so they are found again in each chunk that is written.
        find = partial(self.finder.in_chunk, batch)
        draft.splices = draft.splices._replace(find_bad=find, replacement=self.replacement)


class CutOut(NamedTuple):
    """For tokens in which nothing marks documents."""

    spans: Spans

    def apply(self, draft: Draft, reason: str) -> None:
        edges = draft.batch.edges
        here = self.spans.within(int(edges[0]), int(edges[-1]))
        draft.effect.documents_hit[reason] += int(self.spans.touch(edges).sum())
        draft.cut(here)
        draft.count_as_dropped(reason, here, None)
