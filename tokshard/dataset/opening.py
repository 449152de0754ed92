"""Opening the shards that some paths lead to, each in the light of its series."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.job import Job, Source
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.core.spread import Spread
from tokshard.dataset.discovery import Discovery, discover, real_path
from tokshard.dataset.inventories import find_inventories
from tokshard.dataset.members import Member, Unread, attempt
from tokshard.dataset.model import Dataset, Outcome, Series
from tokshard.dataset.pending import interrupted, pending_shards
from tokshard.dataset.series import list_numbered, series_of
from tokshard.formats.detect import UNKNOWN_TRAITS, find_format, format_of, open_shard, reopen_like
from tokshard.workers.pool import Workers

Opener = Callable[[str, Settings], Shard | Skipped]


def open_dataset(job: Job, workers: Workers, opener: Opener = open_shard) -> Dataset:
    """Reads headers only."""
    outcomes, sources, series = dict[str, Outcome](), dict[str, Source](), list[Series]()
    failures, second_names, owners = list[UnreadableError](), dict[str, str](), dict[str, Source]()
    for source in job.sources:
        found = discover(source.paths)
        entries = _open_all(found, source.settings, workers, opener)
        shards = {path: entry for path, entry in entries.items() if isinstance(entry, Shard)}
        if len(job.sources) > 1:
            _claim(shards.values(), source, owners)
        members = {path: Member(shard) for path, shard in shards.items()}
        outcomes |= {p: members[p] if isinstance(e, Shard) else e for p, e in entries.items()}
        sources |= dict.fromkeys(entries, source)
        series += [Series(source, {p: members[p] for p in each}) for each in series_of(shards)]
        failures += found.failures
        second_names |= found.second_names
    listing = functools.cache(list_numbered)
    stocks, unreadable = find_inventories(
        {p: e.shard for p, e in outcomes.items() if isinstance(e, Member)}
    )
    return Dataset(
        job, outcomes, sources, series, failures + unreadable, second_names, listing, stocks
    )


def open_one(path: str, settings: Settings) -> Shard:
    with Workers(1) as workers:
        dataset = open_dataset(Job.of([path], settings), workers)
    require_readable(dataset)
    if len(shards := dataset.shards) != 1:
        remedy = f"name one of them, such as {shards[0].path}"
        raise TokshardError(f"{path}: leads to {len(shards)} shards; {remedy}")
    return glance(shards[0], settings, map)


def require_readable(dataset: Dataset) -> None:
    unread = (each.error for each in dataset.outcomes.values() if isinstance(each, Unread))
    for failure in (*dataset.failures, *unread):
        raise failure


def glance(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    """Reads a whole index only if its ends already show that something is wrong."""
    format = format_of(shard)
    return shard if format.ends_agree(shard) else format.check_index(shard, settings, spread)


def _claim(shards: Iterable[Shard], source: Source, owners: dict[str, Source]) -> None:
    for shard in shards:
        if (owner := owners.setdefault(real_path(shard.path), source)) is not source:
            raise TokshardError(
                f"{shard.path}: is in the source {source.name}, and in "
                f"{owner.name or 'the paths above the sources'}; leave it in one of them"
            )


def _open_all(
    found: Discovery, settings: Settings, workers: Workers, opener: Opener
) -> dict[str, Shard | Skipped | Unread]:
    """A path that yields no shard is added to the failures."""
    if settings.format is not None:
        find_format(settings.format)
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
    return entries


def _no_shard(path: str, skipped: list[Skipped]) -> UnreadableError:
    first = max(skipped, key=lambda each: each.holds_tokens)
    cause = f"contains no shard ({os.path.basename(first.path)} is {first.reason})"
    advice = "name the token files"
    if first.holds_tokens:
        advice = "to check those ids, export them as a flat .npy array"
    return UnreadableError(path, cause, first.advice or advice)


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
