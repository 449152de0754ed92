"""What headers and indexes say, without reading the tokens."""

from collections.abc import Iterable

from tokshard.check.examine import Examined
from tokshard.check.opening import Unread, attempt, open_all
from tokshard.check.results import assemble
from tokshard.core.report import Report
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.formats.base import Spread
from tokshard.formats.detect import format_of
from tokshard.scanner.workers import Workers

Headers = dict[str, dict[str, int | str]]


def glance(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    """Reads a whole index only if its ends already show that something is wrong."""
    format = format_of(shard)
    return shard if format.ends_agree(shard) else format.check_index(shard, settings, spread)


def describe(paths: Iterable[str], settings: Settings) -> tuple[Report, Headers]:
    with Workers(settings.jobs) as workers:
        entries, failures = open_all(paths, settings, workers)

        def look(entry: Shard | Skipped | Unread) -> Examined | Skipped | Unread:
            if not isinstance(entry, Shard):
                return entry
            return attempt(
                entry.path, lambda: Examined(glance(entry, settings, workers.spread), None)
            )

        outcomes = dict(zip(entries, workers.each(look, entries.values()), strict=True))
    shards = (outcome.shard for outcome in outcomes.values() if isinstance(outcome, Examined))
    return assemble(outcomes, {}, failures, settings), {s.path: dict(s.header) for s in shards}
