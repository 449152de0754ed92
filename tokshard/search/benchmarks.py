"""The items of some benchmarks as needles, and how much of each one a document holds."""

import functools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.core import limits
from tokshard.core.searches import BenchmarkTotals
from tokshard.kernels.abi import NEEDLE_END, PLACE_BITS
from tokshard.search.folding import fold
from tokshard.search.items import Texts
from tokshard.search.needles import SHORTEST_RUN, NeedleTable, joined
from tokshard.search.searcher import Hits
from tokshard.tokens.offsets import Offsets, between, edges_of

# A piece of the needles' text that one document holds, and the token at which it begins there.
RUN = np.dtype([("document", "i8"), ("start", "i8"), ("stop", "i8"), ("token_offset", "i8")])
HeldRuns = NDArray[Any]


class ItemSeen(NamedTuple):
    """An item in a document."""

    document: int  # as a hit has it
    token_offset: int
    benchmark: str
    item: int  # counted from 0 in its file
    coverage: float


class BenchmarkSet:
    """Equal texts are searched once. Each has a second needle if JSON would escape some of it."""

    def __init__(self, items: Mapping[str, Sequence[Texts]], coverage: float) -> None:
        self._names, self.coverage = [*items], coverage
        self._first_items = edges_of(np.array([*map(len, items.values())]))
        every = [texts for each in items.values() for texts in each]
        texts = [text for each in every for text in each]
        folded = fold(texts, "letters")
        firsts: dict[bytes, int] = {}
        # Items and texts are numbered through all the benchmarks. Equal texts have one number.
        text_of = np.array([firsts.setdefault(each, n) for n, each in enumerate(folded)], np.int64)
        order = np.argsort(text_of, kind="stable")
        self._text_of = text_of[order]
        self._item_of = np.repeat(np.arange(len(every)), [*map(len, every)])[order]
        escaped = [
            n for n in firsts.values() if not (texts[n].isascii() and texts[n].isprintable())
        ]
        needles = [*firsts, *fold([json.dumps(texts[n]) for n in escaped], "letters")]
        order = np.argsort(
            numbers := np.array([*firsts.values(), *escaped], np.int64), kind="stable"
        )
        needles, self._texts = (
            [needles[n] for n in order.tolist()],
            numbers[order],
        )  # of each needle
        self._edges = edges_of(np.array([*map(len, needles)], np.int64) + 1)
        limits.NEEDLE_BYTES.require(", ".join(items), int(self._edges[-1]))
        first_needles = self._texts.searchsorted(self._texts)
        table = NeedleTable(
            joined(needles), np.append(self._edges[np.unique(first_needles)], self._edges[-1])
        )
        self._sizes = self._own_bytes(table)
        # An item is judged by its own text. Its escaped form may be longer, but says no more.
        self._sizes *= self._sizes[first_needles] > 0
        self._judged_texts, self.tables = self._texts[self._sizes > 0], [table]
        self._add_whole_needles(needles)
        self._owners = functools.cache(self._items_with)

    def _add_whole_needles(self, needles: list[bytes]) -> None:
        """Variants of one question share nearly all. Such an item is found if it is there whole."""
        lengths = np.diff(self._edges) - 1
        is_long = lengths[self._texts.searchsorted(self._texts)] >= SHORTEST_RUN
        if len(shared := np.flatnonzero((self._sizes == 0) & is_long & (lengths >= SHORTEST_RUN))):
            end = int(self._edges[-1])
            self.tables.append(NeedleTable(joined([needles[n] for n in shared]), None, end))
            self._edges = np.append(self._edges, end + np.cumsum(lengths[shared] + 1))
            self._texts = np.append(self._texts, self._texts[shared])
            self._sizes = np.append(self._sizes, lengths[shared])

    def _items_with(self, text: int) -> list[tuple[str, int]]:
        items = np.unique(self._item_of[between(self._text_of, text, text + 1)])
        places = self._first_items.searchsorted(items, "right") - 1
        numbers = items - self._first_items[places]
        return [(self._names[p], n) for p, n in zip(places.tolist(), numbers.tolist(), strict=True)]

    def _own_bytes(self, table: NeedleTable) -> Offsets:
        """Of each needle, those that can be found: in long runs that few other items share."""
        ends = np.flatnonzero(table.text == NEEDLE_END)
        lengths, count = np.diff(ends) - 1, len(self._texts)
        needles = self._edges.searchsorted(ends[:-1], "right") - 1
        own, findable = (
            np.bincount(needles, each, count).astype(np.int64)
            for each in (lengths, lengths * (lengths >= SHORTEST_RUN))
        )
        return np.where(findable >= self.coverage * own, findable, 0)

    def sightings(self, runs: HeldRuns) -> list[ItemSeen]:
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
        best: dict[tuple[int, str, int], ItemSeen] = {}
        for place in np.flatnonzero((sizes > 0) & (held >= self.coverage * sizes)).tolist():
            document, share = (
                int(runs["document"][firsts[place]]),
                round(float(held[place] / sizes[place]), 3),
            )
            for name, item in self._owners(int(self._texts[needles[firsts[place]]])):
                known = best.get(key := (document, name, item))
                if known is None or known.coverage < share:
                    best[key] = ItemSeen(document, int(offsets[place]), name, item, share)
        return sorted(best.values())

    def totals(self, found: Collection[tuple[str, int]]) -> Iterator[BenchmarkTotals]:
        is_judged = np.zeros(self._first_items[-1], bool)
        is_judged[self._item_of[np.isin(self._text_of, self._judged_texts)]] = True
        for name, own in zip(
            self._names, np.split(is_judged, self._first_items[1:-1]), strict=True
        ):
            seen = [item for benchmark, item in found if benchmark == name]
            own[seen] = True
            yield BenchmarkTotals(
                name=name,
                items=len(own),
                found=len(seen),
                absent=int(own.sum()) - len(seen),
                too_short=int((~own).sum()),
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
