"""One range of one shard, through the search kernel."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core.delimiter import Delimiter
from tokshard.core.dtypes import UINT32
from tokshard.core.settings import Settings
from tokshard.core.shard import Boundaries, Shard
from tokshard.dataset.chains import chains_of
from tokshard.dataset.members import Member
from tokshard.kernels.abi import DOCUMENT_END, Hit, SearchJob
from tokshard.kernels.calls import run_in_memory, thread_buffer
from tokshard.scanner.ranges import ranges_of
from tokshard.search.needles import NeedleTable
from tokshard.search.spelling import Spelling
from tokshard.tokens.offsets import NOWHERE, Offsets, Tokens, between
from tokshard.tokens.source import TokenSource

Hits = NDArray[Any]
HIT = np.dtype([*np.dtype(Hit).descr, ("document", "i8")])
RANGE_TOKENS, CHUNK_TOKENS, WINDOW_TOKENS = 1 << 23, 1 << 18, 1 << 12
_CHARACTER_TOKENS = 4  # that one character can be split over
_FIRST_STEP_TOKENS = 64
_MOST_HITS = 1 << 14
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
    members: Sequence[Sequence[Member]], spelling_for: Callable[[Member], Spelling]
) -> list[Haystack]:
    """`members` are by series, and have checked indexes."""
    by_path = {member.shard.path: member for series in members for member in series}
    haystacks = []
    for chain in chains_of([each.shard for each in series] for series in members):
        for place, shard in enumerate(chain):
            member, following = by_path[shard.path], tuple(chain[place + 1 :][:_FOLLOWING])
            delimiter, previous = (
                None if shard.index else member.delimiter,
                chain[place - 1] if place else None,
            )
            haystacks.append(Haystack(shard, delimiter, spelling_for(member), following, previous))
    return haystacks


def search_range(haystack: Haystack, needles: NeedleTable, tokens: range) -> RangeHits:
    """It finds all that begins in the range, however far that goes on."""
    shard, searcher = haystack.shard, _Searcher(haystack.spelling, needles)
    opened_index = shard.index.open() if shard.index else nullcontext()
    with TokenSource.of(shard, *haystack.following) as source, opened_index as index:
        first_document, starts = _document_starts(index, tokens, shard.token_count)
        if tokens.start not in starts:
            searcher.feed(lead := _lead(haystack, source, tokens.start), tokens.start - len(lead))
        origin, marks = searcher.spelt_bytes, [NOWHERE]
        source.expect(tokens.start, tokens.stop)
        for first in tokens[::CHUNK_TOKENS]:
            ids = _text_ids(source, index, first, min(first + CHUNK_TOKENS, tokens.stop))
            searcher.feed(ids, first, starts)
            if haystack.delimiter:
                marks.append(first + np.flatnonzero(ids == haystack.delimiter.id))
        text_bytes = searcher.spelt_bytes - origin
        end = int(starts[starts >= tokens.stop].min(initial=source.token_count))
        searcher.finish(partial(_text_ids, source, index), range(tokens.stop, end))
    hits, delimiters = searcher.hits, np.concatenate(marks)
    hits["position"] -= origin
    # A whole needle counts in the range where it begins. Of a run, each range needs its own part.
    reach = hits["length"] - 1 if needles.shortest_run else 0
    hits = hits[(hits["position"] + reach >= 0) & (hits["token_offset"] < tokens.stop)]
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


class _Searcher:
    """The kernel, with the buffers that it keeps from one chunk to the next."""

    def __init__(self, spelling: Spelling, needles: NeedleTable) -> None:
        behind, characters = needles.stride + 1, spelling.characters
        carried = behind + needles.ahead + needles.stride
        text = thread_buffer("text", 2 * carried + (WINDOW_TOKENS + 8) * (spelling.longest + 1))
        text.memory[:behind] = bytes([DOCUMENT_END]) * behind
        room = _MOST_HITS + max(needles.largest_bucket, 64)
        hits = thread_buffer("hits", ctypes.sizeof(Hit) * room)
        self._stored, self._found = (
            np.frombuffer(hits.memory, np.dtype(Hit), room),
            [np.empty(0, HIT)],
        )
        self._job = SearchJob(
            needles=needles.struct,
            spellings=spelling.table.ctypes.data,
            last_id=len(spelling.table) - 1,
            slow_edges=spelling.slow_edges.ctypes.data,
            slow_bytes=spelling.slow_bytes.ctypes.data,
            characters=0 if characters is None else characters.ctypes.data,
            drops_first_space=spelling.drops_first_space,
            stride=needles.stride,
            behind=behind,
            ahead=needles.ahead,
            shortest_run=needles.shortest_run,
            is_single=needles.is_single,
            window_tokens=WINDOW_TOKENS,
            text=text.address,
            filled=behind,
            probe=behind,
            origins=thread_buffer("origins", 8 * 2 * carried).address,
            ends=thread_buffer("ends", 4 * WINDOW_TOKENS).address,
            hits=hits.address,
            most_hits=_MOST_HITS,
        )

    @property
    def spelt_bytes(self) -> int:
        return self._job.base + self._job.filled

    @property
    def hits(self) -> Hits:
        return np.concatenate(self._found)

    def feed(self, ids: Tokens, first_offset: int, document_starts: Offsets = NOWHERE) -> None:
        job, ids = self._job, _unsigned(ids)
        cuts = np.unique(
            document_starts[between(document_starts, first_offset, first_offset + len(ids))]
        )
        cuts -= first_offset
        job.tokens, job.token_count, job.first_offset = ids.ctypes.data, len(ids), first_offset
        job.cuts, job.cut_count = cuts.ctypes.data, len(cuts)
        job.next_token = job.next_cut = job.is_done = 0
        while not job.is_done:
            job.hit_count = 0
            run_in_memory("search", f"search_{ids.dtype.name}", job)
            if job.hit_count:
                self._found.append(hits := np.empty(job.hit_count, HIT))
                for name in self._stored.dtype.names or ():
                    hits[name] = self._stored[name][: job.hit_count]

    def finish(self, read: Callable[[int, int], Tokens], rest: range) -> None:
        """Reads as many of the tokens that follow as a hit could reach."""
        enough = self.spelt_bytes + self._job.ahead + self._job.stride
        start, step = rest.start, _FIRST_STEP_TOKENS
        while start < rest.stop and self.spelt_bytes < enough:
            self.feed(read(start, min(start + step, rest.stop)), start)
            start, step = start + step, min(2 * step, CHUNK_TOKENS)
        self._job.is_last = True
        self.feed(NOWHERE, start)


def _unsigned(ids: Tokens) -> Tokens:
    """As one of the kernel's two types. A negative or huge id stays one that has no token."""
    if ids.dtype in (np.uint16, np.uint32, np.int32):
        return ids.view(f"u{ids.itemsize}")
    return np.minimum(ids.astype(np.uint64), np.uint64(UINT32.highest)).astype(np.uint32)


def markers_of(member: Member, settings: Settings) -> frozenset[int]:
    """The ids that are no part of any document's text."""
    bos = settings.tokenizer.bos if settings.tokenizer else None
    markers = {member.delimiter and member.delimiter.id, settings.bos, bos, settings.pad}
    return frozenset(marker for marker in markers if isinstance(marker, int))
