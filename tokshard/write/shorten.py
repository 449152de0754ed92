"""Sequences that are too long for the model."""

from typing import NamedTuple

import numpy as np

from tokshard.core.shard import Shard
from tokshard.tokens.documents import Batch, text_starts, text_stops
from tokshard.tokens.offsets import Offsets, Spans, document_lengths
from tokshard.tokens.selection import Mask, Picker
from tokshard.tokens.source import TokenSource
from tokshard.write.draft import Draft


def longer_than(limit: int) -> Picker:
    """The documents that have such a sequence of text."""

    def pick(batch: Batch) -> Mask:
        is_long = np.diff(batch.rows.sequence_edges) > limit
        if batch.rows.modes is not None:
            is_long &= batch.rows.modes == 0
        return np.isin(np.arange(len(batch.edges) - 1), batch.rows_of(np.flatnonzero(is_long)))

    return pick


class Shortening(NamedTuple):
    """For a shard that is all text."""

    how: str  # split or truncate
    limit: int
    guide: Shard  # in which to look for text and delimiters; for labels, their inputs
    delimiter: int | None
    padding: tuple[int, ...]
    shift: int = 0  # 1 for labels that were shifted in advance

    def apply(self, draft: Draft, reason: str) -> None:
        is_long = (draft.lengths > self.limit) & np.repeat(draft.kept, draft.counts)
        if self.how == "split":
            pieces = np.where(is_long, -(-draft.lengths // self.limit), 1)
            lengths = np.full(int(pieces.sum()), self.limit, np.int64)
            lengths[np.cumsum(pieces) - 1] = draft.lengths - (pieces - 1) * self.limit
            draft.effect.sequences_added += len(lengths) - len(draft.lengths)
            draft.lengths, draft.counts = lengths, document_lengths(pieces, draft.counts)
        elif is_long.any():
            cuts = self._cuts(draft.batch.rows.sequence_edges, np.flatnonzero(is_long))
            draft.lengths = np.where(is_long, self.limit, draft.lengths)
            draft.cut(cuts)
            draft.count_as_dropped(reason, cuts, draft.batch.rows_at(cuts.starts))

    def _cuts(self, edges: Offsets, sequences: Offsets) -> Spans:
        """What to leave out of these: padding first, and never the delimiter that ends one."""
        starts, stops = edges[sequences], edges[sequences + 1]
        first, end, is_closed = self._text(edges, sequences)
        begin = np.maximum(starts, np.minimum(first, end - self.limit))
        is_lost = is_closed * (end > begin + self.limit)
        # Such a row is cut in the middle, before its delimiter and the label that predicts that.
        tail = is_lost * min(1 + self.shift, self.limit)
        middle, resume = begin + self.limit - tail, np.where(is_lost, end - tail, stops)
        bounds = np.stack([starts, begin, middle, resume, resume + tail, stops], 1).reshape(-1, 2)
        return Spans(*bounds[bounds[:, 0] < bounds[:, 1]].T)

    def _text(self, edges: Offsets, sequences: Offsets) -> tuple[Offsets, Offsets, Offsets]:
        """Its bounds, with one delimiter on either side, and whether one does end it."""
        source, token = TokenSource.of(self.guide), self.delimiter
        markers = [*self.padding, *([] if token is None else [token])]  # it may be the padding
        first = text_starts(source, edges, markers)[sequences]
        end = np.maximum(text_stops(source, edges, markers)[sequences], first)
        if token is None:
            return first, end, np.zeros(len(end), np.int64)
        is_closed = source.equals(end, token) & (end < edges[sequences + 1])
        return first - source.equals(first - 1, token), end + is_closed, is_closed.astype(np.int64)
