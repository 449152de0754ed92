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


def list_numbered(folder: str, before: str = "") -> Listing:
    """Each series in the order of its numbers. `before` leaves out names that start otherwise."""
    names: dict[tuple[str, str], list[Numbered]] = {}
    with suppress(OSError):
        for parts in filter(None, (numbered(n) for n in listdir(folder) if n.startswith(before))):
            names.setdefault((parts.before, parts.after), []).append(parts)
    return {key: sorted(each, key=_by_number) for key, each in names.items()}


def _by_number(name: Numbered) -> tuple[int, str]:
    return int(name.digits), name.digits


def ends_of_series(
    paths: Sequence[str], count: int, listing: Callable[[str], Listing] | None
) -> list[str]:
    """The first and the last so many shards of a series on disk, given some of them in order."""
    folder, name = os.path.split(paths[0])
    if (own := numbered(name)) is None:
        return [*paths]
    try:
        found = listing(folder) if listing else list_numbered(folder, own.before)
    except UnreadableError:  # the search for gaps reports that
        found = {}
    on_disk = found.get((own.before, own.after), ())
    named = {os.path.basename(path): path for path in (*paths[:count], *paths[-count:])}
    names = sorted(
        {*on_disk[:count], *on_disk[-count:], *filter(None, map(numbered, named))}, key=_by_number
    )
    ends = dict.fromkeys(each.name for each in (*names[:count], *names[-count:]))
    return [named.get(name) or os.path.join(folder, name) for name in ends]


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
