"""The files that list a folder's shards for their loader, and how they differ from those shards."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tokshard.core.errors import UnreadableError
from tokshard.core.shard import Shard, Skipped
from tokshard.dataset.model import Dataset, Stock
from tokshard.formats.common.inventory import Inventory, Listed
from tokshard.formats.detect import find_format, format_of
from tokshard.storage.paths import abspath, is_offered, normpath


class StaleFact(NamedTuple):
    """Between an entry and its shard."""

    fact: str
    listed: object
    real: object


class Comparison(NamedTuple):
    """Shards are by their name in the inventory."""

    inventory: Inventory
    shards: dict[str, Shard]  # those that it should list
    is_complete: bool  # no listed file was left out of the set
    missing: list[str]
    repeated: list[str]
    unlisted: list[str]
    stale: dict[str, StaleFact]
    skipped: list[Skipped]  # although they are listed, and lie beside shards


def find_inventories(shards: Mapping[str, Shard]) -> tuple[list[Stock], list[UnreadableError]]:
    """Each once, also where several folders share it."""
    folders: dict[tuple[str, str], list[str]] = {}
    for path, shard in shards.items():
        if format_of(shard).inventories and not shard.has("interrupted-repair"):
            folders.setdefault((shard.traits.name, os.path.dirname(path)), []).append(path)
    stocks, failures = dict[str, Stock](), []
    for (name, folder), paths in folders.items():
        find = find_format(name).inventories
        assert find is not None
        try:
            for inventory in find(folder, [*map(os.path.basename, paths)]):
                stock = stocks.setdefault(abspath(inventory.path), Stock(inventory, []))
                stock.paths.extend(
                    p for p in paths if not inventory.leaves_out(os.path.basename(p))
                )
        except UnreadableError as error:
            failures.append(error)
    return [*stocks.values()], failures


def compare_inventories(dataset: Dataset) -> list[Comparison]:
    if not dataset.stocks:
        return []
    members = dataset.members
    copies = (file.path for each in members.values() for file in each.shard.companions)
    files = (*dataset.outcomes, *copies)
    present = {*map(abspath, files), *(abspath(each.inventory.path) for each in dataset.stocks)}
    skipped = [each for each in dataset.outcomes.values() if isinstance(each, Skipped)]
    return [
        _compare(
            inventory,
            {path: members[path].shard for path in paths if path in members},
            present,
            skipped,
        )
        for inventory, paths in dataset.stocks
    ]


def _compare(
    inventory: Inventory, by_path: Mapping[str, Shard], present: set[str], skipped: list[Skipped]
) -> Comparison:
    folder = abspath(inventory.folder or ".")

    def name_of(path: str) -> str:
        return os.path.relpath(abspath(path), folder)

    shards = {name_of(path): shard for path, shard in by_path.items()}
    missing, is_complete = list[str](), True
    for listed in inventory.entries:
        paths = [
            normpath(os.path.join(folder, name))
            for name in (listed.name, listed.unpacked_name)
            if name
        ]
        if present.isdisjoint(paths):
            if any(map(is_offered, paths)):
                missing, is_complete = [], False
                break
            missing.append(listed.name)
    counts = Counter(listed.name for listed in inventory.entries)
    repeated = [name for name, count in counts.items() if count > 1]
    if not (inventory.LISTS_SHARDS and inventory.document):
        own = shards if inventory.LISTS_SHARDS else {}
        return Comparison(inventory, own, is_complete, missing, repeated, [], {}, [])
    known = inventory.by_name
    stale = {
        name: difference
        for name, each in shards.items()
        if name in known and (difference := _difference(known[name], each))
    }
    unlisted = [name for name in shards if name not in known]
    folders = {*map(os.path.dirname, by_path)}
    skipped = [
        each
        for each in skipped
        if os.path.dirname(each.path) in folders and name_of(each.path) in known
    ]
    return Comparison(
        inventory,
        shards,
        is_complete,
        [*dict.fromkeys(missing)],
        repeated,
        unlisted,
        stale,
        skipped,
    )


def _difference(listed: Listed, shard: Shard) -> StaleFact | None:
    """Under a fault of the shard's own, the entry may well be the one that is right."""
    real = {} if any(each.severity == "error" for each in shard.faults) else dict(shard.header)
    for fact, value in listed.facts.items():
        if fact in real and real[fact] != value:
            return StaleFact(fact, value, real[fact])
    return None
