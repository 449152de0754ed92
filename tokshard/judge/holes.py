"""Naming each shard of a gap, where the finding's message has room for only a few."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise

from tokshard.core.findings import Finding
from tokshard.core.names import numbered
from tokshard.dataset.model import Dataset

_MOST_NAMED = 1000


def with_missing(findings: Iterable[Finding], dataset: Dataset) -> Iterator[Finding]:
    """The rule decides what a gap is. Names are added only where they agree with its count."""
    holes = cache(lambda: [*_holes(dataset)])

    def named(gap: Finding) -> Finding:
        for folder, names in holes():
            is_here = gap.message.startswith(f"{folder or '.'} ") and f" {names[0]}" in gap.message
            if is_here and len(names) == gap.count:
                return replace(gap, missing=tuple(os.path.join(folder, name) for name in names))
        return gap

    return (named(each) if each.rule == "shard-gap" else each for each in findings)


def _holes(dataset: Dataset) -> Iterator[tuple[str, list[str]]]:
    for shards in (series.shards for series in dataset.series):
        first, last = (numbered(os.path.basename(shards[end].path)) for end in (0, -1))
        if not (first and last and last.number - first.number >= len(shards)):
            continue
        folder = os.path.dirname(shards[0].path)
        on_disk = dataset.listing(folder).get((first.before, first.after), ())
        names = (*on_disk, *filter(None, (numbered(os.path.basename(s.path)) for s in shards)))
        held = sorted({each.number for each in names if first.number <= each.number <= last.number})
        if 0 < last.number - first.number + 1 - len(held) <= _MOST_NAMED:
            yield folder, [first.at(n) for a, b in pairwise(held) for n in range(a + 1, b)]
