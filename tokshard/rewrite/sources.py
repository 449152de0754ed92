"""Reading healthy shards as documents, with the delimiter where the target wants it."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core.delimiter import Delimiter, Position
from tokshard.core.dtypes import UINT8, TokenType
from tokshard.core.rows import Rows
from tokshard.core.shard import Shard
from tokshard.core.summary import Summary
from tokshard.dataset.members import Evidence
from tokshard.dataset.seams import unbroken_runs
from tokshard.formats.base import Writer
from tokshard.rewrite.splice import Splices, per_sequence, spliced
from tokshard.rules.convention import ends_with, starts_with
from tokshard.tokens.documents import Documents, text_stops
from tokshard.tokens.offsets import NOWHERE, Offsets, Spans, document_lengths
from tokshard.tokens.source import TokenSource


class Readout(NamedTuple):
    shard: Shard
    summary: Summary
    delimiter: Delimiter | None  # only if it is certain, and does mark the documents
    is_cut: bool = False  # its last document is known not to go on in the next shard
    unwanted: Offsets = NOWHERE  # a token of each document to leave out, ascending

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.shard, self.summary, self.delimiter)


class Stream(NamedTuple):
    """Shards that read as one stream: an indexed one, or some that documents cross."""

    sources: list[Readout]
    follows: bool = False  # no token is missing between the stretch before and this one

    @property
    def shards(self) -> list[Shard]:
        return [source.shard for source in self.sources]

    @property
    def delimiter(self) -> Delimiter | None:
        return self.sources[0].delimiter

    @property
    def fragments(self) -> int:
        if self.sources[0].shard.index or self.delimiter is None:
            return 0
        if self.delimiter.position == "start":
            return int(not starts_with(self.sources[0].evidence, self.delimiter.id))
        return int(not ends_with(self.sources[-1].evidence, self.delimiter.id))

    def write(
        self,
        writer: Writer,
        dtype: TokenType | None,
        position: Position | None,
        padding: list[int],
        indexed: bool,
    ) -> int:
        """With no `position`, the tokens stay as they are. Returns the number of rows.

        With no `dtype`, it writes their loss mask in their place.
        """
        shards = self.shards
        source, masks = TokenSource.of(*shards), TokenSource.of_masks(*shards)
        starts = accumulate((shard.token_count for shard in shards), initial=0)
        unwanted = np.concatenate(
            [s.unwanted + n for s, n in zip(self.sources, starts, strict=False)]
        )
        count = 0
        for rows in Documents.of(shards[0], self.delimiter)._replace(source=source).batches():
            edges, lengths, splices = rows.edges, np.diff(rows.sequence_edges), Splices()
            counts = np.diff(rows.first_sequences)
            kept = np.diff(np.searchsorted(unwanted, edges)) == 0
            if position and self.delimiter:
                lengths, splices = self._moved(source, rows, kept, position, padding, indexed)
            if not indexed:  # which needs only the size of each document
                lengths = document_lengths(lengths, counts)
                lengths += (np.diff(edges) == 0) * bool(len(splices.insertions))
                counts = np.ones_like(counts)
            if not kept.all():
                lengths, counts = lengths[np.repeat(kept, counts)], counts[kept]
                cuts = splices.cuts.joined(Spans(edges[:-1][~kept], edges[1:][~kept]))
                splices = splices._replace(cuts=cuts)
            writer.add_rows(lengths, counts, rows.modes)
            for data in (
                spliced(source, rows, splices, dtype)
                if dtype
                else spliced(masks, rows, splices.for_mask(source), UINT8)
            ):
                writer.add_tokens(data)
            count += len(counts)
        return count

    def _moved(
        self,
        source: TokenSource,
        rows: Rows,
        kept: NDArray[np.bool_],
        position: Position,
        padding: list[int],
        indexed: bool,
    ) -> tuple[Offsets, Splices]:
        """The new lengths of the sequences, and how to get them."""
        delimiter, edges = self.delimiter, rows.edges
        assert delimiter is not None
        token = delimiter.id
        starts = edges[:-1]
        stops = text_stops(source, edges, [pad for pad in padding if pad != token])
        has_tokens = edges[1:] > starts
        old_places = starts if delimiter.position == "start" else stops - 1
        has_it = kept & (stops > starts) & source.equals(old_places, token)
        stays = has_it & (position == delimiter.position)
        removed = old_places[has_it & ~stays]
        # An index can mark a document of no tokens, so it gets no delimiter, as in Megatron.
        gets_it = kept & ~stays & (has_tokens | (not indexed))
        if self.sources[0].shard.traits.cuts_into_chunks:  # a chunk may end in mid-text
            gets_it &= has_it | ~has_tokens
        new_places = starts if position == "start" else stops
        beside = starts if position == "start" else np.maximum(stops - 1, starts)
        lengths = np.diff(rows.sequence_edges) - per_sequence(rows, removed)
        lengths += per_sequence(rows, beside[gets_it & has_tokens])
        return lengths, Splices(Spans.at(removed), new_places[gets_it], token)


def stretches(series: Sequence[Readout]) -> list[Stream]:
    firsts = {run[0].shard.path for run in unbroken_runs([each.evidence for each in series])}
    result = [Stream([series[0]])]
    for before, after in pairwise(series):
        is_next = not before.is_cut and after.shard.path not in firsts
        if is_next and _share_a_document(before, after):
            result[-1].sources.append(after)
        else:
            result.append(Stream([after], is_next))
    return result


def _share_a_document(before: Readout, after: Readout) -> bool:
    """In doubt they do not: two halves are better than a false whole."""
    delimiter = before.delimiter
    if delimiter is None or before.shard.index or after.shard.index:
        return False
    if (after.delimiter, after.shard.dtype) != (delimiter, before.shard.dtype):
        return False
    if delimiter.position == "start":
        return not starts_with(after.evidence, delimiter.id)
    return not ends_with(before.evidence, delimiter.id)
