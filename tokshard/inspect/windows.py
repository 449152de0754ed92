"""A bounded sample of a set: windows of neighbouring documents, spread evenly over its tokens."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import numpy as np

from tokshard.dataset.members import Evidence
from tokshard.rules.convention import closed_documents, delimiting
from tokshard.rules.cuts import has_rows_of_one_length
from tokshard.tokens.offsets import Tokens
from tokshard.tokens.source import TokenSource
from tokshard.workers.pool import Workers

WINDOWS, WINDOW_DOCUMENTS = 64, 16
HEAD_TOKENS = 512
_SEARCHED_TOKENS = 1 << 18  # for a window's delimiters
_FIRST_READ_TOKENS = 1 << 15
_WINDOW_SHARDS = 16
_GOLDEN_RATIO = 0.6180339887498949


class Sampled(NamedTuple):
    """A document. Only its head is kept, so that a long one counts no more than another."""

    place: tuple[str, int]  # its shard's path, and its token offset
    length: int
    head: Tokens


class WindowSample(NamedTuple):
    windows: list[list[Sampled]]
    blind_share: float  # of the windows: they had no two documents to compare


def marked_documents(member: Evidence) -> int:
    """How many documents the sample can tell apart in this shard."""
    index = member.shard.index
    if member.shard.index_is_lost or (index and not index.text_only):
        return 0
    if _follows_index(member):
        return member.document_count
    return delimiting(member.summary, member.delimiter.id).occurrences if member.delimiter else 0


def _follows_index(member: Evidence) -> bool:
    """Not for packed rows: neighbours are alike in any order, as they share long documents."""
    if member.shard.index is None:
        return False
    if not has_rows_of_one_length(member):
        return True
    if member.delimiter is None:
        return False
    seen = delimiting(member.summary, member.delimiter.id)
    return closed_documents(seen) > seen.inside.total


def sample_windows(shards: Sequence[Evidence], workers: Workers) -> WindowSample:
    """No document is in two windows. Each shard must have an index or a delimiter."""
    firsts = [0, *accumulate(each.shard.token_count for each in shards)]

    def read(number: int) -> list[Sampled]:
        # Equal steps could fall in time with shards that take turns.
        offset = int((number + number * _GOLDEN_RATIO % 1) * firsts[-1] / WINDOWS)
        first = bisect_right(firsts, offset) - 1
        return _window(shards[first : first + _WINDOW_SHARDS], offset - firsts[first])

    found = workers.each(read, range(WINDOWS))
    windows, seen = list[list[Sampled]](), set[tuple[str, int]]()
    for window in found:
        # Among long documents, windows overlap. Joined, they still show which are neighbours.
        goes_on = False
        for document in window:
            if document.place not in seen:
                seen.add(document.place)
                if not goes_on or len(windows[-1]) == WINDOW_DOCUMENTS:
                    windows.append([])
                windows[-1].append(document)
            goes_on = True
    return WindowSample(windows, sum(len(window) < 2 for window in found) / WINDOWS)


def _window(shards: Sequence[Evidence], offset: int) -> list[Sampled]:
    """It leaves out the document that holds the offset, since that is more likely a long one."""
    window, allowance = list[Sampled](), _SEARCHED_TOKENS
    for each in shards:
        wanted = WINDOW_DOCUMENTS - len(window)
        if not wanted or allowance <= 0:
            break
        with TokenSource.of(each.shard) as source:
            if _follows_index(each):
                window += _indexed(each, source, offset, wanted)
            else:
                stop = min(offset + allowance, source.token_count)
                window += islice(_delimited(each, source, offset, stop), wanted)
                allowance -= stop - offset
        offset = 0
    return window


def _indexed(member: Evidence, source: TokenSource, offset: int, count: int) -> Iterator[Sampled]:
    index = member.shard.index
    assert index is not None
    with index.open() as boundaries:
        first = boundaries.document_at(offset - 1) + 1 if offset else 0
        if (count := min(count, index.document_count - first)) <= 0:
            return
        edges = [boundaries.start_of(number) for number in range(first, first + count + 1)]
    # One read serves most windows, which matters for a URL.
    near = source.array(edges[0], min(edges[-1], edges[0] + _FIRST_READ_TOKENS))
    for start, stop in pairwise(edges):
        end = min(stop, start + HEAD_TOKENS, source.token_count)
        if start < end:
            is_near = end - edges[0] <= len(near)
            head = near[start - edges[0] : end - edges[0]] if is_near else source.array(start, end)
            yield Sampled((member.shard.path, start), stop - start, head.copy())


def _delimited(member: Evidence, source: TokenSource, offset: int, stop: int) -> Iterator[Sampled]:
    """From each delimiter to the next, on whichever side of its document it stands."""
    assert member.delimiter is not None
    path, tokens = member.shard.path, source.array(offset, offset)
    start: int | None = None
    while (searched := len(tokens)) < stop - offset:
        end = min(offset + max(2 * searched, _FIRST_READ_TOKENS), stop)
        more = source.array(offset + searched, end)
        tokens = np.concatenate([tokens, more])
        for cut in map(int, searched + np.flatnonzero(more == member.delimiter.id)):
            if start is not None and cut > start + 1:  # a run of delimiters is padding
                head = tokens[start : min(cut, start + HEAD_TOKENS)].copy()
                yield Sampled((path, offset + start), cut - start, head)
            start = cut
    # Without the one that is still open, a source of very long documents would not be seen.
    if start is not None and len(tokens) - start >= HEAD_TOKENS:
        head = tokens[start : start + HEAD_TOKENS].copy()
        yield Sampled((path, offset + start), len(tokens) - start, head)
