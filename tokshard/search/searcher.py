"""The search kernel, with the buffers that it keeps from one chunk of tokens to the next."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import UINT32
from tokshard.kernels.abi import DOCUMENT_END, Hit, SearchJob
from tokshard.kernels.calls import Buffer, run_in_memory, thread_buffer
from tokshard.search.needles import NeedleTable
from tokshard.search.spelling import Spelling
from tokshard.tokens.offsets import NOWHERE, Offsets, Tokens, between

Hits = NDArray[Any]
HIT = np.dtype([*np.dtype(Hit).descr, ("document", "i8")])
WINDOW_TOKENS, MOST_HITS = 1 << 12, 1 << 14
_FIRST_STEP_TOKENS, _LONGEST_STEP_TOKENS = 64, 1 << 18
_ENTRIES = {2: "search_uint16", 4: "search_uint32"}


class TooManyHits(Exception):
    """The range has to be searched in smaller parts, for the sake of memory."""


class Searcher:
    def __init__(self, spelling: Spelling, needles: NeedleTable, number: int, room: int) -> None:
        """Those that one thread uses side by side have different numbers. `room` is in hits."""

        def buffer(purpose: str, byte_count: int) -> Buffer:
            return thread_buffer(f"{purpose} {number}", byte_count)

        behind, characters = needles.stride + 1, spelling.characters
        carried = 2 * (behind + needles.ahead + needles.stride)
        text_bytes = carried + (WINDOW_TOKENS + 8) * (spelling.longest + 1)
        text, batch = buffer("text", text_bytes), MOST_HITS + max(needles.largest_bucket, 64)
        text.memory[:behind] = bytes([DOCUMENT_END]) * behind
        hits = buffer("hits", ctypes.sizeof(Hit) * batch)
        self._stored = np.frombuffer(hits.memory, np.dtype(Hit), batch)
        self._found, self._origin = [np.empty(0, HIT)], 0
        self._room, self._first_place = room, needles.first_place
        self.marks = [NOWHERE]  # the offsets of the delimiter
        self._job = SearchJob(
            needles=needles.struct,
            spellings=spelling.table.ctypes.data,
            last_id=len(spelling.table) - 1,
            slow_edges=spelling.slow_edges.ctypes.data,
            slow_bytes=spelling.slow_bytes.ctypes.data,
            characters=0 if characters is None else characters.ctypes.data,
            drops_first_space=spelling.drops_first_space,
            delimiter=spelling.delimiter[0] if spelling.delimiter else -1,
            delimiter_row=spelling.delimiter[1].ctypes.data if spelling.delimiter else 0,
            stride=needles.stride,
            behind=behind,
            ahead=needles.ahead,
            shortest_run=needles.shortest_run,
            is_single=needles.is_single,
            window_tokens=WINDOW_TOKENS,
            text=text.address,
            filled=behind,
            probe=behind,
            origins=buffer("origins", 8 * carried).address,
            ends=buffer("ends", 4 * WINDOW_TOKENS).address,
            candidates=buffer("candidates", 4 * text_bytes).address,
            hashes=buffer("shingle hashes", 8 * text_bytes).address,
            hits=hits.address,
            most_hits=MOST_HITS,
        )

    @property
    def spelt_bytes(self) -> int:
        """Since `begin`."""
        return self._job.base + self._job.filled - self._origin

    def begin(self, lead: Tokens, start: int) -> None:
        """`lead` are the few tokens before the first that is searched."""
        self.feed(lead, start - len(lead))
        self._origin, self.marks = self.spelt_bytes, [NOWHERE]

    def feed(self, ids: Tokens, first_offset: int, document_starts: Offsets = NOWHERE) -> None:
        job, ids, cuts = self._job, _unsigned(ids), document_starts
        if len(cuts):
            cuts = (
                np.unique(cuts[between(cuts, first_offset, first_offset + len(ids))]) - first_offset
            )
        marks = thread_buffer("marks", 8 * len(ids) + 8)
        job.tokens, job.token_count, job.first_offset = ids.ctypes.data, len(ids), first_offset
        job.cuts, job.cut_count, job.marks = cuts.ctypes.data, len(cuts), marks.address
        job.next_token = job.next_cut = job.mark_count = job.is_done = 0
        while not job.is_done:
            job.hit_count = 0
            run_in_memory("search", _ENTRIES[ids.itemsize], job)
            self._room -= job.hit_count
            if self._room < 0:
                raise TooManyHits
            if job.hit_count:
                self._found.append(hits := np.empty(job.hit_count, HIT))
                for name in self._stored.dtype.names or ():
                    hits[name] = self._stored[name][: job.hit_count]
        self.marks.append(np.frombuffer(marks.memory, np.int64, job.mark_count).copy())

    def finish(self, read: Callable[[int, int], Tokens], rest: range) -> Hits:
        """Reads as many of the tokens that follow as a hit could reach."""
        job, start, step = self._job, rest.start, _FIRST_STEP_TOKENS
        enough = self.spelt_bytes + job.ahead + job.stride
        while start < rest.stop and self.spelt_bytes < enough:
            self.feed(read(start, min(start + step, rest.stop)), start)
            start, step = start + step, min(2 * step, _LONGEST_STEP_TOKENS)
        job.is_last = True
        self.feed(NOWHERE, start)
        hits = np.concatenate(self._found)
        hits["position"] -= self._origin
        hits["needle_place"] += self._first_place
        # A whole needle counts in the range where it begins. Of a run, each needs its own part.
        reach = hits["length"] - 1 if job.shortest_run else 0
        return hits.compress((hits["position"] + reach >= 0) & (hits["token_offset"] < rest.start))


def _unsigned(ids: Tokens) -> Tokens:
    """As one of the kernel's two types. A negative or huge id stays one that has no token."""
    if ids.dtype in (np.uint16, np.uint32, np.int32):
        return ids.view(f"u{ids.itemsize}")
    return np.minimum(ids.astype(np.uint64), np.uint64(UINT32.highest)).astype(np.uint32)
