"""Edits that add, remove or move the documents' delimiters."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tokshard.core.delimiter import Delimiter, Position
from tokshard.scanner.endings import TELLING_PADS
from tokshard.tokens.documents import Batch, text_stops
from tokshard.tokens.offsets import Offsets, Spans, document_lengths
from tokshard.write.draft import Draft


class AddDelimiters(NamedTuple):
    delimiter: Delimiter
    padding: Collection[int]
    length_caps: Sequence[int]  # documents of these lengths were cut, and get none
    wrong_id: int | None  # is replaced, and not merely followed, by the right one

    def apply(self, draft: Draft, reason: str) -> None:
        batch, token, opens = draft.batch, self.delimiter.id, self.delimiter.position == "start"
        starts, stops = _without_padding(batch, token, self.padding)
        beside = starts if opens else stops - 1
        lacking = draft.kept & (stops > starts) & ~batch.source.equals(beside, token)
        if self.length_caps:
            is_padded = batch.edges[1:] - stops >= TELLING_PADS
            lacking &= is_padded | ~np.isin(np.diff(batch.edges), self.length_caps)
        draft.insert(token, (starts if opens else stops)[lacking])
        if self.wrong_id is not None:
            wrong = lacking & batch.source.equals(beside, self.wrong_id)
            draft.cut(Spans.at(beside[wrong]))
            draft.effect.tokens_replaced[reason] += int(wrong.sum())
            lacking &= ~wrong
        draft.lengths = draft.lengths + batch.per_sequence(beside[lacking])
        draft.effect.tokens_inserted[reason] += int(lacking.sum())


class KeepOneDelimiter(NamedTuple):
    """Of the two that an indexed document has."""

    token: int
    padding: Collection[int]

    def apply(self, draft: Draft, reason: str) -> None:
        batch, token = draft.batch, self.token
        starts, stops = _without_padding(batch, token, self.padding)
        first, second = (batch.source.equals(starts + n, token) for n in (0, 1))
        last, last_but_one = (batch.source.equals(stops - n, token) for n in (1, 2))
        is_twice = (last & (first | last_but_one)) | (first & second)
        rows = np.flatnonzero(draft.kept & (stops - starts > 1) & is_twice)
        extra = np.where(last & last_but_one, stops - 1, starts)[rows]
        draft.lengths = draft.lengths - batch.per_sequence(extra)
        draft.cut(Spans.at(extra))
        draft.count_as_dropped(reason, Spans.at(extra), rows)


class MoveDelimiters(NamedTuple):
    """Every document comes out with the delimiter on one side."""

    delimiter: Delimiter
    padding: Collection[int]
    to: Position
    for_an_index: bool
    only_where_present: bool  # for documents that may stop in mid-text

    def apply(self, draft: Draft, reason: str) -> None:
        batch, token, side = draft.batch, self.delimiter.id, self.delimiter.position
        starts, stops = _without_padding(batch, token, self.padding)
        has_tokens = batch.edges[1:] > starts
        old_places = starts if side == "start" else stops - 1
        has_it = draft.kept & (stops > starts) & batch.source.equals(old_places, token)
        stays = has_it & (self.to == side)
        removed = old_places[has_it & ~stays]
        # An index can mark a document of no tokens, so it gets no delimiter, as in Megatron.
        gets_it = draft.kept & ~stays & (has_tokens | (not self.for_an_index))
        if self.only_where_present:
            gets_it &= has_it | ~has_tokens
        beside = starts if self.to == "start" else np.maximum(stops - 1, starts)
        draft.cut(Spans.at(removed))
        draft.insert(token, (starts if self.to == "start" else stops)[gets_it])
        added = batch.per_sequence(beside[gets_it & has_tokens])
        draft.lengths = draft.lengths - batch.per_sequence(removed) + added
        if not self.for_an_index:  # an empty document has no sequence to hold its delimiter
            draft.lengths = document_lengths(draft.lengths, draft.counts) + (gets_it & ~has_tokens)
            draft.counts = np.ones_like(draft.counts)


def _without_padding(batch: Batch, token: int, padding: Collection[int]) -> tuple[Offsets, Offsets]:
    """Each document's start and end."""
    pads = [pad for pad in padding if pad != token]
    return batch.edges[:-1], text_stops(batch.source, batch.edges, pads)
