"""Following a recipe over a shard. One pass counts the edits, and the same pass writes them."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import UINT8, TokenType
from tokshard.core.rows import Rows
from tokshard.formats.base import Annotating, Writer
from tokshard.rewrite.recipe import BAD_IDS, TOO_LONG, Effect, Recipe
from tokshard.rewrite.shorten import Shortening
from tokshard.rewrite.splice import Splices, per_sequence, spliced
from tokshard.scanner.endings import TELLING_PADS
from tokshard.tokens.documents import text_stops
from tokshard.tokens.offsets import NOWHERE, Offsets, Spans, Tokens
from tokshard.tokens.source import TokenSource

# Hears of dropped spans: the rule, their starts and stops, and their documents if there are any.
Log = Callable[[str, Offsets, Offsets, Offsets | None], None]


def edit(
    source: TokenSource,
    batches: Iterable[Rows],
    recipe: Recipe,
    log: Log,
    writer: Writer | None = None,
    dtype: TokenType | None = None,
    mask: tuple[TokenSource, Writer] | None = None,
) -> Effect:
    """With a writer it writes the rows, and with a `dtype` the tokens too. A mask follows them."""
    effect = Effect()
    for rows in batches:
        batch = _Batch(source, rows, recipe, effect, log)
        batch.decide()
        if isinstance(writer, Annotating):
            writer.keep_documents(batch.kept)
        if writer:
            writer.add_rows(*batch.new_rows())
        if writer and dtype:
            for data in spliced(source, rows, batch.splices(), dtype):
                writer.add_tokens(data)
        if mask:
            flags, mask_writer = mask
            for data in spliced(flags, rows, batch.splices().for_mask(source), UINT8):
                mask_writer.add_tokens(data)
        effect.documents += len(batch.kept)
    return effect


class _Batch:
    def __init__(
        self, source: TokenSource, rows: Rows, recipe: Recipe, effect: Effect, log: Log
    ) -> None:
        self.source, self.rows, self.recipe, self.effect, self.log = (
            source,
            rows,
            recipe,
            effect,
            log,
        )
        self.edges = rows.edges
        self.kept = np.ones(len(self.edges) - 1, bool)
        self.lengths = np.diff(rows.sequence_edges)
        self.cuts, self.insertions = Spans(), NOWHERE
        self.is_first = effect.documents == 0
        self.is_last = self.edges[-1] == source.token_count

    def decide(self) -> None:
        recipe, edges = self.recipe, self.edges
        if recipe.drop_unfinished:
            self._drop(recipe.drop_unfinished, edges[1:] > self.source.token_count)
        if recipe.drop_first and self.is_first:
            self._drop(recipe.drop_first, edges[:-1] == 0)
        if recipe.drop_last and self.is_last:
            self._drop(recipe.drop_last, edges[1:] == edges[-1])
        for rule, holes in recipe.holes.items():
            self._drop_holes(rule, holes)
        if recipe.drop_empty:
            self._drop(recipe.drop_empty, self._are_empty())
        if recipe.bad_ids is not None:
            self._mend_bad_ids()
        for rule, numbers in recipe.drop_numbers.items():
            self._drop(rule, np.isin(self.effect.documents + np.arange(len(self.kept)), numbers))
        if recipe.add_delimiters:
            self._add_delimiters(recipe.add_delimiters)
        if recipe.single_delimiters:
            self._single_delimiters(recipe.single_delimiters)
        if recipe.shortening:
            self._shorten(recipe.shortening)

    def splices(self) -> Splices:
        recipe = self.recipe
        return Splices(
            self.cuts,
            self.insertions,
            recipe.delimiter.id if recipe.delimiter else 0,
            None if recipe.bad_ids in (None, "drop-document") else self._find_bad,
            recipe.bad_ids if isinstance(recipe.bad_ids, int) else None,
        )

    def new_rows(self) -> tuple[Offsets, Offsets, NDArray[np.int8] | None]:
        counts, modes = np.diff(self.rows.first_sequences), self.rows.modes
        lengths = self.lengths
        if not self.kept.all():
            sequences = np.repeat(self.kept, counts)
            lengths, counts = lengths[sequences], counts[self.kept]
            modes = None if modes is None else modes[sequences]
        if (shortening := self.recipe.shortening) and shortening.how == "split":
            lengths, counts = shortening.split(lengths, counts)
        return lengths, counts, modes

    def _drop(self, rule: str, chosen: NDArray[np.bool_]) -> None:
        self.effect.documents_hit[rule] += int(chosen.sum())
        if not len(numbers := np.flatnonzero(chosen & self.kept)):
            return
        self.kept[numbers] = False
        starts, stops = (
            self.edges[numbers + side].clip(max=self.source.token_count) for side in (0, 1)
        )
        if self.is_first and numbers[0] == 0:
            self.effect.first_dropped_by = rule
            stops[0] -= self.recipe.spare_head_delimiter
        if self.is_last and numbers[-1] == len(self.kept) - 1:
            self.effect.last_dropped_by = rule
            starts[-1] += self.recipe.spare_tail_delimiter
        self.effect.documents_dropped[rule] += len(numbers)
        self._cut(rule, Spans(starts, stops), numbers)

    def _cut(self, rule: str, spans: Spans, numbers: Offsets) -> None:
        self.cuts = self.cuts.joined(spans)
        self._record(rule, spans, numbers)

    def _record(self, rule: str, spans: Spans, numbers: Offsets) -> None:
        self.effect.tokens_dropped[rule] += spans.token_count
        documents = self.effect.documents + numbers if self.recipe.has_documents else None
        self.log(rule, *spans, documents)

    def _drop_holes(self, rule: str, holes: Spans) -> None:
        is_hit = holes.touch(self.edges)
        if self.recipe.has_documents:
            self._drop(rule, is_hit)
        else:
            self.effect.documents_hit[rule] += int(is_hit.sum())
            self._cut(rule, holes.within(int(self.edges[0]), int(self.edges[-1])), NOWHERE)

    def _are_empty(self) -> NDArray[np.bool_]:
        recipe = self.recipe
        others = recipe.bos, recipe.delimiter.id if recipe.delimiter else None
        markers = [*recipe.padding, *(token for token in others if token is not None)]
        are_empty: NDArray[np.bool_] = (
            text_stops(self.source, self.edges, markers) == self.edges[:-1]
        )
        are_empty[0] &= not (self.is_first and recipe.head_is_shared)
        are_empty[-1] &= not (self.is_last and recipe.tail_is_shared)
        return are_empty

    def _find_bad(self, offset: int, tokens: Tokens) -> Offsets:
        """Their places in the chunk."""
        recipe, stored = self.recipe, self.source.dtype
        if offset >= recipe.bad_range.stop or offset + len(tokens) <= recipe.bad_range.start:
            return NOWHERE
        places = recipe.bad_places(tokens, stored)
        if self.rows.modes is not None:
            places = places[self.rows.modes[self.rows.sequence_at(offset + places)] == 0]
        return places

    def _documents_at(self, offsets: Offsets) -> Offsets:
        return np.searchsorted(self.edges[1:], offsets, "right")

    def _mend_bad_ids(self) -> None:
        recipe, edges = self.recipe, self.edges
        is_hit = np.zeros(len(self.kept), bool)
        start, stop = max(edges[0], recipe.bad_range.start), min(edges[-1], recipe.bad_range.stop)
        for offset, tokens in self.source.chunks(int(start), int(stop)):
            if not len(places := self._find_bad(offset, tokens)):
                continue
            is_hit[self._documents_at(offset + places)] = True
            end = offset + len(tokens)
            bad = offset + places[self.cuts.within(offset, end).outside(offset, end)[places]]
            if recipe.bad_ids == "drop-token":
                self.lengths = self.lengths - per_sequence(self.rows, bad)
                self._record(BAD_IDS, Spans.at(bad), self._documents_at(bad))
            elif recipe.bad_ids != "drop-document":
                self.effect.tokens_replaced[BAD_IDS] += len(bad)
        if recipe.bad_ids == "drop-document":
            self._drop(BAD_IDS, is_hit | recipe.garbage.touch(edges))
        else:
            self.effect.documents_hit[BAD_IDS] += int(is_hit.sum())

    def _shorten(self, shortening: Shortening) -> None:
        is_long = self.lengths > shortening.limit
        is_long &= np.repeat(self.kept, np.diff(self.rows.first_sequences))
        if self.rows.modes is not None:
            is_long &= self.rows.modes == 0
        sequences = np.flatnonzero(is_long)
        documents = np.searchsorted(self.rows.first_sequences[1:], sequences, "right")
        if shortening.how == "drop":
            self._drop(TOO_LONG, np.isin(np.arange(len(self.kept)), documents))
        elif shortening.how == "split":
            pieces = shortening.pieces(self.lengths[sequences])
            self.effect.sequences_added += int((pieces - 1).sum())
        elif len(sequences):
            cuts = shortening.cuts(self.rows.sequence_edges, sequences)
            self.lengths = np.where(is_long, shortening.limit, self.lengths)
            self._cut(TOO_LONG, cuts, self._documents_at(cuts.starts))

    def _text_ends(self) -> tuple[int, Offsets, Offsets]:
        """The delimiter, and each document's start and its end without padding."""
        assert self.recipe.delimiter is not None
        token = self.recipe.delimiter.id
        padding = [pad for pad in self.recipe.padding if pad != token]
        return token, self.edges[:-1], text_stops(self.source, self.edges, padding)

    def _add_delimiters(self, rule: str) -> None:
        recipe = self.recipe
        token, starts, stops = self._text_ends()
        opens = recipe.delimiter is not None and recipe.delimiter.position == "start"
        beside = starts if opens else stops - 1
        lacking = self.kept & (stops > starts) & ~self.source.equals(beside, token)
        if recipe.length_caps:
            is_padded = self.edges[1:] - stops >= TELLING_PADS
            lacking &= is_padded | ~np.isin(np.diff(self.edges), recipe.length_caps)
        self.insertions = (starts if opens else stops)[lacking]
        if recipe.wrong_delimiter is not None:
            wrong = lacking & self.source.equals(beside, recipe.wrong_delimiter)
            self.cuts = self.cuts.joined(Spans.at(beside[wrong]))
            self.effect.tokens_replaced[rule] += int(wrong.sum())
            lacking &= ~wrong
        self.lengths = self.lengths + per_sequence(self.rows, beside[lacking])
        self.effect.tokens_inserted[rule] += int(lacking.sum())

    def _single_delimiters(self, rule: str) -> None:
        token, starts, stops = self._text_ends()
        first, second = (self.source.equals(starts + n, token) for n in (0, 1))
        last, last_but_one = (self.source.equals(stops - n, token) for n in (1, 2))
        is_twice = (last & (first | last_but_one)) | (first & second)
        numbers = np.flatnonzero(self.kept & (stops - starts > 1) & is_twice)
        surplus = np.where(last & last_but_one, stops - 1, starts)[numbers]
        self.lengths = self.lengths - per_sequence(self.rows, surplus)
        self._cut(rule, Spans.at(surplus), numbers)
