"""Healthy shards as streams of documents, with the delimiter where the target wants it."""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokshard.conversion.unwanted import LeftOut, Unwanted
from tokshard.core.delimiter import Position
from tokshard.core.shard import Shard
from tokshard.dataset.members import Evidence
from tokshard.dataset.seams import unbroken_runs
from tokshard.rules.convention import ends_with, starts_with
from tokshard.tokens.documents import Documents
from tokshard.tokens.offsets import Spans, edges_of
from tokshard.tokens.selection import at_rows, touching
from tokshard.tokens.source import TokenSource
from tokshard.write.delimiters import MoveDelimiters
from tokshard.write.recipe import Recipe


class Stream(NamedTuple):
    """Shards that read as one: an indexed one, or some that documents cross."""

    members: list[Evidence]  # with a delimiter only if it is certain, and marks the documents
    follows: bool = False  # no token is missing between the stream before and this one
    keeps_lengths: bool = False  # its rows were cut at a length limit, or run beside labels

    @property
    def shards(self) -> list[Shard]:
        return [member.shard for member in self.members]

    @property
    def fragments(self) -> int:
        first, last = self.members[0], self.members[-1]
        if first.shard.index or first.delimiter is None:
            return 0
        if first.delimiter.position == "start":
            return int(not starts_with(first, first.delimiter.id))
        return int(not ends_with(last, first.delimiter.id))

    @property
    def documents(self) -> Documents:
        shard, _, delimiter = self.members[0]
        return Documents.of(shard, delimiter)._replace(source=TokenSource.of(*self.shards))

    def recipe(
        self,
        unwanted: Unwanted,
        to: Position | None,
        padding: Collection[int],
        *,
        for_an_index: bool,
    ) -> Recipe:
        """With no position `to`, the tokens stay as they are."""
        recipe, (shard, _, delimiter) = Recipe(), self.members[0]
        starts = edges_of(np.array([each.token_count for each in self.shards]))
        for reason, by_shard in unwanted.items():
            own = [by_shard.get(each.path, LeftOut()) for each in self.shards]
            bounds = [
                np.array(each.spans) + start for each, start in zip(own, starts, strict=False)
            ]
            recipe = recipe.dropping(reason, touching(Spans(*np.concatenate(bounds, 1))))
            if len(own[0].rows):  # a shard with an index is a stream by itself
                recipe = recipe.dropping(reason, at_rows(own[0].rows))
        if not (to and delimiter):
            return recipe
        # Without an index, even a document that stops in mid-text needs one to mark it.
        stop_in_text = shard.traits.cuts_into_chunks or (self.keeps_lengths and for_an_index)
        move = MoveDelimiters(delimiter, padding, to, for_an_index, stop_in_text)
        return recipe.editing("the target's side", move)


def streams_of(series: Sequence[Evidence], is_cut: Callable[[Shard], bool]) -> list[Stream]:
    """The last document of a shard that `is_cut` is known not to go on in the next."""
    streams: list[Stream] = []
    for run in unbroken_runs(series):
        streams.append(Stream([run[0]]))
        for before, after in pairwise(run):
            follows = not is_cut(before.shard)
            if follows and _share_a_document(before, after):
                streams[-1].members.append(after)
            else:
                streams.append(Stream([after], follows))
    return streams


def _share_a_document(before: Evidence, after: Evidence) -> bool:
    """In doubt they do not: two halves are better than a false whole."""
    delimiter = before.delimiter
    if delimiter is None or before.shard.index or after.shard.index:
        return False
    stored_before, stored_after = (
        (each.shard.dtype, each.shard.decoder) for each in (before, after)
    )
    if (after.delimiter, stored_after) != (delimiter, stored_before):
        return False
    if delimiter.position == "start":
        return not starts_with(after, delimiter.id)
    return not ends_with(before, delimiter.id)
