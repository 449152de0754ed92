"""The items of some benchmarks as needles, and how much of each one a document holds."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core import limits
from tokshard.core.searches import BenchmarkTotals
from tokshard.kernels.abi import NEEDLE_END, PLACE_BITS
from tokshard.search.folding import folder_for
from tokshard.search.haystack import Hits
from tokshard.search.items import Texts
from tokshard.search.needles import SHORTEST_RUN, NeedleTable, joined
from tokshard.tokens.offsets import Offsets, edges_of

# A piece of the needles' text that one document holds, and the token at which it begins there.
RUN = np.dtype([("document", "i8"), ("start", "i8"), ("stop", "i8"), ("token_offset", "i8")])
HeldRuns = NDArray[Any]


class Sighting(NamedTuple):
    """An item in a document."""

    document: int  # as a hit has it
    token_offset: int
    benchmark: str
    item: int  # counted from 0 in its file
    coverage: float


class BenchmarkSet:
    """Equal texts are searched once. Each has a second needle if JSON would escape some of it."""

    def __init__(self, items: Mapping[str, Sequence[Texts]], coverage: float) -> None:
        self.items, self.coverage, fold = (
            {name: len(each) for name, each in items.items()},
            coverage,
            folder_for("letters"),
        )
        owners: dict[bytes, list[tuple[str, int]]] = {}
        needles, first_needles = list[bytes](), [0]
        for name, each in items.items():
            for item, text in ((item, text) for item, texts in enumerate(each) for text in texts):
                if (folded := fold(text)) not in owners:
                    is_plain = text.isascii() and text.isprintable()
                    needles += (
                        [folded] if is_plain else dict.fromkeys([folded, fold(json.dumps(text))])
                    )
                    first_needles.append(len(needles))
                owners.setdefault(folded, []).append((name, item))
        self._owners = [*owners.values()]
        self._edges = edges_of(np.array([len(needle) + 1 for needle in needles], np.int64))
        self._texts = np.repeat(np.arange(len(owners)), np.diff(first_needles))  # of each needle
        limits.NEEDLE_BYTES.require(", ".join(items), int(self._edges[-1]))
        self.table = NeedleTable(joined(needles), self._edges[first_needles])
        self._sizes = self._own_bytes()
        # An item is judged by its own text. Its escaped form may be longer, but says no more.
        self._sizes *= self._sizes[first_needles[:-1]][self._texts] > 0

    def _own_bytes(self) -> Offsets:
        """Of each needle, those that can be found: in long runs that few other items share."""
        ends = np.flatnonzero(self.table.text == NEEDLE_END)
        lengths, count = np.diff(ends) - 1, len(self._texts)
        needles = self._edges.searchsorted(ends[:-1], "right") - 1
        own, findable = (
            np.bincount(needles, each, count).astype(np.int64)
            for each in (lengths, lengths * (lengths >= SHORTEST_RUN))
        )
        return np.where(findable >= self.coverage * own, findable, 0)

    def sightings(self, runs: HeldRuns) -> list[Sighting]:
        """From all the runs of some documents. An item counts once for each, by its best text."""
        if not len(runs := merged(runs)):
            return []
        needles = self._edges.searchsorted(runs["start"], "right") - 1
        is_first = np.append(True, (np.diff(runs["document"]) != 0) | (np.diff(needles) != 0))
        firsts = np.flatnonzero(is_first)
        held, sizes = (
            np.add.reduceat(runs["stop"] - runs["start"], firsts),
            self._sizes[needles[firsts]],
        )
        offsets = np.minimum.reduceat(runs["token_offset"], firsts)
        best: dict[tuple[int, str, int], Sighting] = {}
        for place in np.flatnonzero((sizes > 0) & (held >= self.coverage * sizes)).tolist():
            document, share = (
                int(runs["document"][firsts[place]]),
                round(float(held[place] / sizes[place]), 3),
            )
            for name, item in self._owners[self._texts[needles[firsts[place]]]]:
                known = best.get(key := (document, name, item))
                if known is None or known.coverage < share:
                    best[key] = Sighting(document, int(offsets[place]), name, item, share)
        return sorted(best.values())

    def totals(self, found: Collection[tuple[str, int]]) -> Iterator[BenchmarkTotals]:
        judged = {
            owner
            for text in np.unique(self._texts[self._sizes > 0]).tolist()
            for owner in self._owners[text]
        }
        judged_in, found_in = (Counter(name for name, _ in each) for each in (judged, found))
        for name, count in self.items.items():
            yield BenchmarkTotals(
                name=name,
                items=count,
                found=found_in[name],
                absent=judged_in[name] - found_in[name],
                too_short=count - judged_in[name],
                coverage=self.coverage,
            )


def as_runs(hits: Hits) -> HeldRuns:
    runs = np.empty(len(hits), RUN)
    runs["document"], runs["token_offset"] = hits["document"], hits["token_offset"]
    runs["start"], runs["stop"] = hits["needle_place"], hits["needle_place"] + hits["length"]
    return merged(runs)


def merged(runs: HeldRuns) -> HeldRuns:
    """In order, with those of one document that overlap as one."""
    if not len(runs):
        return runs
    runs = runs[np.lexsort((runs["start"], runs["document"]))]
    base = runs["document"] - runs["document"][0] << PLACE_BITS
    reached = np.maximum.accumulate(base + runs["stop"])
    firsts = np.flatnonzero(np.append(True, (base + runs["start"])[1:] > reached[:-1]))
    joint = runs[firsts]
    joint["stop"] = np.maximum.reduceat(runs["stop"], firsts)
    joint["token_offset"] = np.minimum.reduceat(runs["token_offset"], firsts)
    return joint
