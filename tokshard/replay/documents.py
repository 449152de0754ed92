"""From the odd tokens of rows to the documents that hold them, and no neighbours of theirs."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from tokshard.core.delimiter import Expected
from tokshard.core.shard import Shard
from tokshard.dataset.sides import delimiter_of
from tokshard.reading.examine import check_structure
from tokshard.records.places import PlacesWriter
from tokshard.replay.run import Replay
from tokshard.replay.signs import RARITY_WINDOW, Mask
from tokshard.tokens.documents import Documents
from tokshard.tokens.offsets import Offsets
from tokshard.trainers.order import Row, TokenRange


class Fragment:
    """The tokens of one document in one row, without its delimiter."""

    __slots__ = ("in_row", "start", "stop", "tokens")

    def __init__(self, tokens: TokenRange, start: int, stop: int, in_row: int) -> None:
        self.tokens, self.start, self.stop, self.in_row = tokens, start, stop, in_row


class OddPlace(NamedTuple):
    tokens: TokenRange  # the piece of its row
    first: int  # the offset of its first odd token
    middle: int  # and of one amid them, since the first may be the end of the document before
    reason: str | None  # None if its document is not to blame

    @classmethod
    def blameless(cls, tokens: TokenRange) -> "OddPlace":
        return cls(tokens, tokens.start, tokens.start, None)

    @property
    def shard(self) -> Shard:
        return self.tokens.shard


def fragments_of(row: Row, delimiters: Sequence[int]) -> list[Fragment]:
    """`delimiters` are their places in the row."""
    fragments, first = [], 0
    for tokens in row.ranges:
        last, shift = first + tokens.stop - tokens.start, tokens.start - first
        own = delimiters[bisect_left(delimiters, first) : bisect_left(delimiters, last)]
        for before, stop in pairwise([first - 1, *own, last]):
            if before + 1 < stop:
                fragments.append(Fragment(tokens, before + 1 + shift, stop + shift, before + 1))
        first = last
    return fragments


def longest_document(fragments: Iterable[Fragment]) -> list[Fragment]:
    """Fragments are of one document if they are of one sequence, or if they touch."""
    groups, key, stop = list[list[Fragment]](), None, 0
    for each in sorted(fragments, key=lambda each: (each.tokens.shard.path, each.start)):
        shard, _, _, sequence = each.tokens
        if key != (shard.path, sequence) or (sequence is None and each.start > stop):
            groups.append([])
        groups[-1].append(each)
        key, stop = (shard.path, sequence), each.stop
    return max(groups, key=lambda group: sum(each.stop - each.start for each in group), default=[])


def odd_in(fragments: Sequence[Fragment], masks: Mapping[str, Mask]) -> Iterator[OddPlace]:
    """For each reason, the fragment with the most odd tokens, and the others that are to blame."""
    for reason, mask in masks.items():
        found = (
            (each, each.start + np.flatnonzero(mask[each.in_row :][: each.stop - each.start]))
            for each in fragments
        )
        for rank, (each, odd) in enumerate(sorted(found, key=lambda pair: -len(pair[1]))):
            if len(odd) and (not rank or _is_to_blame(reason, len(odd), each.stop - each.start)):
                yield OddPlace(each.tokens, int(odd[0]), int(odd[len(odd) // 2]), reason)


def _is_to_blame(reason: str, odd_tokens: int, tokens: int) -> bool:
    if reason == "rare-ids" and odd_tokens < RARITY_WINDOW:
        return False  # without a delimiter, a window reaches into the neighbours
    return reason == "bad-ids" or 2 * odd_tokens > tokens


def write_documents(
    writer: PlacesWriter, places: Iterable[OddPlace], run: Replay
) -> dict[str, int]:
    """A line for each document. Returns their number in each shard."""
    by_shard, counts = defaultdict[str, list[OddPlace]](list), dict[str, int]()
    for place in sorted(places, key=lambda place: place.middle):
        if place.reason:
            by_shard[place.shard.path].append(place)
    for _, own in sorted(by_shard.items()):
        shard = check_structure(own[0].shard, run.settings, map)
        offsets = np.array([place.middle for place in own], np.int64)
        by_number = defaultdict[int, list[OddPlace]](list)
        for number, place in zip(_numbers(shard, offsets, run), own, strict=False):
            by_number[number].append(place)
        writer.write("triage", shard, starmap(_line, by_number.items()))
        counts[shard.path] = len(by_number)
    return counts


def _line(number: int, places: Sequence[OddPlace]) -> dict[str, object]:
    return {
        "document": number if number >= 0 else None,
        "token_offset": places[0].middle,
        "reasons": [*dict.fromkeys(place.reason for place in places)],
    }


def _numbers(shard: Shard, offsets: Offsets, run: Replay) -> Iterator[int]:
    """Of the documents at ascending offsets. They are negative where no document has a number."""
    token = run.delimiter_of(shard)
    if not shard.index and token is None:
        yield from range(-1, -1 - len(offsets), -1)
        return
    delimiter = None
    if token is not None and not shard.index:
        delimiter = delimiter_of(shard, Expected(token, "guess"), run.settings)
    documents = Documents.of(shard, delimiter)
    first = documents.first_number
    for batch in documents.batches():
        here = offsets[slice(*offsets.searchsorted(batch.edges[[0, -1]]))]
        yield from (first + batch.first_row + batch.rows_at(here)).tolist()
