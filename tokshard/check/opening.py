"""Opening the shards that some paths lead to, each in the light of its series."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from tokshard.check.discovery import discover
from tokshard.check.pending import interrupted, pending_shards
from tokshard.core.errors import UnreadableError
from tokshard.core.names import numbered
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.formats.detect import UNKNOWN_TRAITS, find_format, open_shard, reopen_like
from tokshard.scanner.workers import Workers

Result = TypeVar("Result")
Opener = Callable[[str, Settings], Shard | Skipped]


class Unread(NamedTuple):
    """A shard that could not be read. The error may be about one of its other files."""

    path: str
    error: UnreadableError


class Opened(NamedTuple):
    entries: dict[str, Shard | Skipped | Unread]  # by the path that was discovered, in order
    failures: list[UnreadableError]  # paths that lead to no shard
    second_names: dict[str, str]  # of shards that links make appear twice, each to its first


def open_all(
    paths: Iterable[str], settings: Settings, workers: Workers, opener: Opener = open_shard
) -> Opened:
    if settings.format is not None:
        find_format(settings.format)
    found = discover(paths)
    files, searches, failures = found.files, found.searches, found.failures
    opened = workers.each(lambda path: attempt(path, lambda: opener(path, settings)), files)
    entries = dict(zip(files, opened, strict=True))
    if settings.format is None:
        for series in series_of({p: e for p, e in entries.items() if isinstance(e, Shard)}):
            entries |= _without_fallbacks(series, settings)
    for path in sorted(pending_shards(found)):
        entry = entries.get(path)
        traits = entry.traits if isinstance(entry, Shard) else UNKNOWN_TRAITS
        entries[path] = Shard(path, traits, findings=(interrupted(path),))

    barren = [
        argument
        for argument, members in searches.items()
        if all(isinstance(entries[path], Skipped) for path in members)
    ]
    if not barren and not failures and all(isinstance(e, Skipped) for e in entries.values()):
        barren = files[:1]
    for path in barren:
        members = (entries[each] for each in searches.get(path, [path]))
        failures.append(_no_shard(path, [each for each in members if isinstance(each, Skipped)]))
    return Opened(entries, failures, found.second_names)


def _no_shard(path: str, skipped: list[Skipped]) -> UnreadableError:
    first = max(skipped, key=lambda each: each.holds_tokens)
    cause = f"yields no shard ({os.path.basename(first.path)} is {first.reason})"
    if first.holds_tokens:
        return UnreadableError(path, cause, "to check those ids, export them as a flat .npy array")
    return UnreadableError(path, cause, "name the token files")


def attempt(path: str, step: Callable[[], Result]) -> Result | Unread:
    try:
        return step()
    except UnreadableError as error:
        return Unread(path, error.with_traceback(None))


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


def _without_fallbacks(
    series: dict[str, Shard], settings: Settings
) -> dict[str, Shard | Skipped | Unread]:
    """Among shards with headers or indexes, one without has lost its own."""
    declared = Counter(shard.traits for shard in series.values() if shard.traits.declares_size)
    if not declared or 2 * declared.total() < len(series):
        return {}
    [(usual, _)] = declared.most_common(1)

    def reopen(path: str) -> Shard | Skipped | Unread:
        return attempt(path, lambda: reopen_like(series[path], usual, settings))

    return {path: reopen(path) for path, shard in series.items() if not shard.traits.declares_size}
