"""What headers and indexes say, without reading the tokens."""

from collections.abc import Iterable

from tokshard.check.examine import Examined
from tokshard.check.guess import guess_origin
from tokshard.check.opening import Unread, attempt, open_all
from tokshard.check.results import assemble
from tokshard.core.errors import TokshardError
from tokshard.core.report import Info
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.formats.base import Spread
from tokshard.formats.detect import format_of
from tokshard.scanner.workers import Workers


def glance(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    """Reads a whole index only if its ends already show that something is wrong."""
    format = format_of(shard)
    return shard if format.ends_agree(shard) else format.check_index(shard, settings, spread)


def open_one(path: str, settings: Settings) -> Shard:
    with Workers(1) as workers:
        entries, failures, _ = open_all([path], settings, workers)
    failures += [entry.error for entry in entries.values() if isinstance(entry, Unread)]
    if failures:
        raise failures[0]
    shards = [entry for entry in entries.values() if isinstance(entry, Shard)]
    if len(shards) != 1:
        remedy = f"name one of them, such as {shards[0].path}"
        raise TokshardError(f"{path}: leads to {len(shards)} shards; {remedy}")
    return glance(shards[0], settings, map)


def describe(paths: Iterable[str], settings: Settings) -> Info:
    guesses = {}
    with Workers(settings.jobs) as workers:
        entries, failures, _ = open_all(paths, settings, workers)

        def look(shard: Shard) -> Examined:
            if shard.token_count and not shard.traits.declares_size:
                guesses[shard.path] = guess_origin(shard)
            return Examined(glance(shard, settings, workers.spread), None)

        def try_to_look(entry: Shard | Skipped | Unread) -> Examined | Skipped | Unread:
            return attempt(entry.path, lambda: look(entry)) if isinstance(entry, Shard) else entry

        outcomes = dict(zip(entries, workers.each(try_to_look, entries.values()), strict=True))
    shards = (outcome.shard for outcome in outcomes.values() if isinstance(outcome, Examined))
    headers = {shard.path: dict(shard.header) for shard in shards}
    return Info(assemble(outcomes, {}, failures, settings), headers, guesses)
