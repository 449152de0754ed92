"""The rules that go by the names and sizes in each series, and by its folder and inventory."""

import functools
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding
from tokshard.core.names import numbered
from tokshard.core.shard import Shard
from tokshard.dataset.inventories import compare_inventories
from tokshard.dataset.model import Dataset
from tokshard.formats.names import companions
from tokshard.rules.inventories import judge_inventory
from tokshard.rules.numbering import (
    gaps,
    idle_ranks,
    missing_workers,
    orphans,
    usual_starts,
    validation_heads,
)
from tokshard.rules.siblings import short_shards
from tokshard.storage.journal import logged_drops


def judge_names_and_sizes(dataset: Dataset) -> Iterator[Finding]:
    repaired = functools.cache(_repaired_in)

    def was_repaired(shard: Shard) -> bool:
        folder, name = os.path.split(shard.token_files[0].path)
        return name in repaired(folder)

    comparisons = compare_inventories(dataset)
    # A shard may be in two inventories, and have a fault of its own. Its gravest finding will do.
    said = {(each.rule, each.path) for shard in dataset.shards for each in shard.faults}
    findings = chain.from_iterable(map(judge_inventory, comparisons))
    for finding in sorted(findings, key=lambda each: each.severity != "error"):
        if (finding.rule, finding.path) not in said:
            said.add((finding.rule, finding.path))
            yield finding
    # An inventory says better than their numbers and sizes do which shards there should be.
    listed = {
        shard.path
        for each in comparisons
        if each.inventory.document
        for shard in each.shards.values()
    }
    named = [series.shards for series in dataset.series]
    idle, counted_series = idle_ranks(dataset.shards), []
    for series, shards, head, start in zip(
        dataset.series, named, validation_heads(named), usual_starts(named), strict=True
    ):
        if shards[0].path in listed:
            continue
        folder, name = os.path.split(shards[0].path)
        if numbered(name):
            if not series.settings.ignores("shard-gap", shards[0].path):
                counted_series.append(shards[0].path)
                yield from gaps(shards, dataset.listing(folder), idle, first=1 if head else start)
            yield from orphans(shards, dataset.listing(folder), companions)
        yield from short_shards([head, *shards] if head else shards, was_repaired)
    yield from missing_workers(counted_series, dataset.listing, idle)


def _repaired_in(folder: str) -> set[str]:
    with suppress(UnreadableError):
        return {drop["file"] for drop in logged_drops(folder)}
    return set()
