"""Edits that leave each document with one BOS."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tokshard.core.summary import MOST_BOS_IN_A_ROW
from tokshard.tokens.documents import Batch, text_starts
from tokshard.tokens.offsets import Offsets, Spans
from tokshard.tokens.selection import Mask
from tokshard.write.draft import Draft


class BosPlace(NamedTuple):
    """Where a document's BOS belongs."""

    bos: int
    delimiter: int | None
    padding: Collection[int]  # which may come before it

    def starts(self, batch: Batch) -> tuple[Offsets, Mask]:
        """For each document, and whether it has any text there."""
        markers = [*self.padding, *([] if self.delimiter is None else [self.delimiter])]
        starts = text_starts(batch.source, batch.edges, markers)
        has_text = starts < batch.edges[1:]
        for marker in markers:
            has_text &= ~batch.source.equals(starts, marker)
        return starts, has_text

    def lacking(self, batch: Batch) -> tuple[Offsets, Mask]:
        """For each document, and whether it has text there that is no BOS."""
        starts, has_text = self.starts(batch)
        return starts, has_text & ~batch.source.equals(starts, self.bos)

    def has_a_long_run(self, batch: Batch) -> bool:
        """That is padding, or text that was overwritten, and not a BOS that was added again."""
        starts, in_run = self.starts(batch)
        for step in range(MOST_BOS_IN_A_ROW + 1):
            in_run &= batch.source.equals(starts + step, self.bos)
        return bool(in_run.any())

    def has_no_room(self, batch: Batch, limit: int) -> bool:
        """Whether a sequence that lacks the BOS is as long as is allowed."""
        starts, lacking = self.lacking(batch)
        added = batch.per_sequence(starts[lacking])
        return bool(added[np.diff(batch.rows.sequence_edges) == limit].any())


class AddBos(NamedTuple):
    place: BosPlace
    spares_head: bool  # the shard may begin in mid-document

    def apply(self, draft: Draft, reason: str) -> None:
        batch, bos = draft.batch, self.place.bos
        starts, lacking = self.place.lacking(batch)
        lacking &= draft.kept
        if self.spares_head:
            lacking &= starts > 0
        draft.insert(bos, starts[lacking])
        draft.lengths = draft.lengths + batch.per_sequence(starts[lacking])
        draft.effect.tokens_inserted[reason] += int(lacking.sum())


class KeepOneBos(NamedTuple):
    place: BosPlace

    def apply(self, draft: Draft, reason: str) -> None:
        batch, bos = draft.batch, self.place.bos
        starts, has_text = self.place.starts(batch)
        rows = np.flatnonzero(draft.kept & has_text & batch.source.equals(starts, bos))
        stops = starts + 1
        # Each round takes one more from the documents that still have one.
        while len(rows := rows[stops[rows] < batch.edges[rows + 1]]):
            rows = rows[batch.source.equals(stops[rows], bos)]
            draft.lengths = draft.lengths - batch.per_sequence(stops[rows])
            stops[rows] += 1
        rows = np.flatnonzero(stops > starts + 1)
        extra = Spans(starts[rows] + 1, stops[rows])
        draft.cut(extra)
        draft.count_as_dropped(reason, extra, rows)
