"""One range of one shard, through the search kernel."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from tokshard.core.delimiter import Delimiter
from tokshard.core.settings import Settings
from tokshard.core.shard import Boundaries, Shard
from tokshard.dataset.chains import chains_of
from tokshard.dataset.members import Member
from tokshard.scanner.ranges import ranges_of
from tokshard.search.needles import NeedleTable
from tokshard.search.searcher import Hits, Searcher, TooManyHits
from tokshard.search.spelling import Spelling
from tokshard.tokens.offsets import NOWHERE, Offsets, Tokens
from tokshard.tokens.source import TokenSource

RANGE_TOKENS, CHUNK_TOKENS, RANGE_HITS = 1 << 23, 1 << 18, 1 << 19
_PARTS = 16
_CHARACTER_TOKENS = 4  # that one character can be split over
_FOLLOWING = 8  # shards that a match may run on into


class Haystack(NamedTuple):
    """A shard, and what tells its documents apart."""

    shard: Shard
    delimiter: Delimiter | None  # of a stream
    spelling: Spelling
    following: tuple[Shard, ...] = ()  # in which its last document may go on
    previous: Shard | None = None

    @property
    def ranges(self) -> list[range]:
        return ranges_of(self.shard, RANGE_TOKENS)

    def document_number(self, ordinal: int) -> int | None:
        """From a hit's `document`. None for the end of one that an earlier shard began."""
        if self.shard.index:
            return ordinal
        number = ordinal - (self.delimiter.position == "start") if self.delimiter else -1
        return number if number >= 0 else None


class RangeHits(NamedTuple):
    """A hit's `document` is from the index, or else counts the range's delimiters before it."""

    hits: Hits  # positions count from the range's first byte
    text_bytes: int
    delimiters: int


def haystacks_of(
    members: Sequence[Sequence[Member]],
    spelling: Spelling,
    markers: Callable[[Member], frozenset[int]],
) -> list[Haystack]:
    """`members` are by series, and have checked indexes."""
    by_path = {member.shard.path: member for series in members for member in series}
    haystacks, marked = [], functools.cache(spelling.marked)
    for chain in chains_of([each.shard for each in series] for series in members):
        for place, shard in enumerate(chain):
            member, following = (
                by_path[shard.path],
                tuple(chain[place + 1 : place + 1 + _FOLLOWING]),
            )
            delimiter = None if shard.index else member.delimiter
            own = marked(markers(member), delimiter.id if delimiter else None)
            haystacks.append(
                Haystack(shard, delimiter, own, following, chain[place - 1] if place else None)
            )
    return haystacks


def search_in_parts(
    haystack: Haystack, tables: Sequence[NeedleTable], tokens: range
) -> Iterator[RangeHits]:
    """One part, unless the hits are too many for that."""
    try:
        yield search_range(haystack, tables, tokens)
    except TooManyHits:
        pass
    else:
        return
    step = -(-len(tokens) // _PARTS)
    for start in range(0, len(tokens), step):
        yield from search_in_parts(haystack, tables, tokens[start : start + step])


def search_range(haystack: Haystack, tables: Sequence[NeedleTable], tokens: range) -> RangeHits:
    """It finds all that begins in the range, however far that goes, or raises `TooManyHits`."""
    shard = haystack.shard
    room = RANGE_HITS if len(tokens) > _CHARACTER_TOKENS else 2**62
    searchers = [Searcher(haystack.spelling, table, n, room) for n, table in enumerate(tables)]
    opened_index = shard.index.open() if shard.index else nullcontext()
    with TokenSource.of(shard, *haystack.following) as source, opened_index as index:
        first_document, starts = _document_starts(index, tokens, shard.token_count)
        lead = NOWHERE if tokens.start in starts else _lead(haystack, source, tokens.start)
        for searcher in searchers:
            searcher.begin(lead, tokens.start)
        source.expect(tokens.start, tokens.stop)
        for first in tokens[::CHUNK_TOKENS]:
            ids = _text_ids(source, index, first, min(first + CHUNK_TOKENS, tokens.stop))
            for searcher in searchers:
                searcher.feed(ids, first, starts)
        text_bytes, delimiters = searchers[0].spelt_bytes, np.concatenate(searchers[0].marks)
        rest = range(
            tokens.stop, int(starts[starts >= tokens.stop].min(initial=source.token_count))
        )
        hits = np.concatenate(
            [each.finish(partial(_text_ids, source, index), rest) for each in searchers]
        )
    hits["token_offset"] = hits["token_offset"].clip(tokens.start)
    if index:
        hits["document"] = first_document + starts[1:].searchsorted(hits["token_offset"], "right")
    else:
        opens = haystack.delimiter is not None and haystack.delimiter.position == "start"
        hits["document"] = delimiters.searchsorted(
            hits["token_offset"], "right" if opens else "left"
        )
    return RangeHits(hits, text_bytes, len(delimiters))


def _document_starts(
    index: Boundaries | None, tokens: range, token_count: int
) -> tuple[int, Offsets]:
    """The number of the first in the range, the start of each, and the end of the last."""
    if index is None:
        return 0, NOWHERE
    documents = index.documents_in(tokens.start, tokens.stop, token_count)
    starts = np.zeros(len(documents) + 1, np.int64)
    index.read_starts(documents.start, starts.data.cast("B").cast("q"))
    return documents.start, starts


def _lead(haystack: Haystack, source: TokenSource, start: int) -> Tokens:
    """The tokens before the range show whether it begins a document, or is inside a character."""
    if start == 0 and (previous := haystack.previous):
        source, start = TokenSource.of(previous), previous.token_count
    return source.array(max(start - _CHARACTER_TOKENS, 0), start)


def _text_ids(source: TokenSource, index: Boundaries | None, start: int, stop: int) -> Tokens:
    """Image data gets an id that no token has."""
    ids = source.array(start, stop)
    if index is None or index.index.text_only:
        return ids
    text = np.full(len(ids), -1, np.int64)
    for first, end in index.text_spans(start, stop):
        text[first - start : end - start] = ids[first - start : end - start]
    return text


def markers_of(member: Member, settings: Settings) -> frozenset[int]:
    """The ids that are no part of any document's text."""
    bos = settings.tokenizer.bos if settings.tokenizer else None
    markers = {member.delimiter and member.delimiter.id, settings.bos, bos, settings.pad}
    return frozenset(marker for marker in markers if isinstance(marker, int))
