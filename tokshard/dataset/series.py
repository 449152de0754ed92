"""Which shards form a series, by their names. Also those on disk that were not named."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product

from tokshard.core.errors import RefusedError, UnreadableError
from tokshard.core.names import Numbered, numbered
from tokshard.core.shard import Shard
from tokshard.storage.paths import exists, is_offered, listdir

# The numbered names of a folder, by what comes before and after the number.
Listing = Mapping[tuple[str, str], Sequence[Numbered]]


def series_of(shards: dict[str, Shard]) -> list[dict[str, Shard]]:
    """The shards of one folder whose names differ only in their last number, in its order."""
    groups: dict[tuple[str, str, str | None], dict[str, int]] = {}
    for path, shard in shards.items():
        folder, name = os.path.split(os.path.normpath(shard.path))
        before, digits, after = numbered(name) or (name, "", None)
        groups.setdefault((folder, before, after), {})[path] = int(digits or 0)
    return [
        {path: shards[path] for path in sorted(numbers, key=numbers.__getitem__)}
        for numbers in groups.values()
    ]


def list_numbered(folder: str) -> Listing:
    names: dict[tuple[str, str], list[Numbered]] = {}
    with suppress(OSError):
        for parts in filter(None, map(numbered, sorted(listdir(folder)))):
            names.setdefault((parts.before, parts.after), []).append(parts)
    return names


def whole_series(paths: Sequence[str], listing: Callable[[str], Listing]) -> Sequence[str]:
    """These shards of one series, and the others of it in their folder, in order."""
    folder, name = os.path.split(paths[0])
    if (own := numbered(name)) is None:
        return paths
    try:
        on_disk = listing(folder).get((own.before, own.after), ())
    except UnreadableError:  # the search for gaps reports that
        return paths
    named = {os.path.basename(path): path for path in paths}
    if all(each.name in named for each in on_disk):
        return paths
    every = sorted({*on_disk, *filter(None, map(numbered, named))}, key=lambda each: each.number)
    return [named.get(each.name) or os.path.join(folder, each.name) for each in every]


def adjacent_file(path: str, step: int) -> str | None:
    """The next or previous shard on disk. llm.c's validation shard runs on into training."""
    folder, name = os.path.split(path)
    if not (parts := numbered(name)):
        return None
    stem, number = parts.before, parts.number + step
    if number < 0:
        return None
    across = stem.replace("val", "train") if step > 0 else stem.replace("train", "val")
    # Where training has a shard 0 of its own, the two splits were written apart.
    has_own_start = is_offered(os.path.join(folder, across + parts.digits + parts.after))
    is_edge = min(number, parts.number) == 0 and not (step > 0 and has_own_start)
    stems = (stem, across) if is_edge else (stem,)
    names = (
        f"{each}{number:0{width}}{parts.after}"
        for each, width in product(stems, (len(parts.digits), 1))
    )
    return next(filter(_may_exist, (os.path.join(folder, name) for name in names)), None)


def _may_exist(path: str) -> bool:
    try:
        return exists(path)
    except RefusedError:
        return True
