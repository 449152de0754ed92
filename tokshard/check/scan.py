"""One scan, from paths to a report."""

from collections.abc import Iterable

from tokshard.check.examine import Examined, examine, expected_delimiter
from tokshard.check.opening import Unread, attempt, open_all, series_of
from tokshard.check.results import assemble
from tokshard.core.report import Report
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.rules.evidence import Scanned
from tokshard.rules.series import Verdict, judge_series
from tokshard.scanner.workers import Workers


class Progress:
    """Hears how far a scan is, in tokens, from any thread. This one does nothing with it."""

    def begin(self, total: int) -> None:
        pass

    def advance(self, done: int) -> None:
        pass


def run_scan(paths: Iterable[str], settings: Settings, progress: Progress | None = None) -> Report:
    progress = progress or Progress()
    with Workers(settings.jobs) as workers:
        entries, failures = open_all(paths, settings, workers)
        shards = {path: entry for path, entry in entries.items() if isinstance(entry, Shard)}
        _load_kernels(shards.values(), settings, workers)
        all_series = series_of(shards)
        guesses = workers.each(lambda s: expected_delimiter([*s.values()], settings), all_series)
        expected = {
            path: e for series, e in zip(all_series, guesses, strict=True) for path in series
        }

        def examine_one(path: str) -> Examined | Unread:
            arguments = shards[path], expected[path], settings, workers.spread, progress.advance
            return attempt(shards[path].path, lambda: examine(*arguments))

        progress.begin(0 if settings.quick else sum(s.token_count for s in shards.values()))
        examined = dict(zip(shards, workers.each(examine_one, shards), strict=True))

    verdicts: dict[str, Verdict] = {}
    for series, guess in zip(all_series, guesses, strict=True):
        scanned = {
            path: Scanned(result.shard, result.summary)
            for path in series
            if isinstance(result := examined[path], Examined) and result.summary
        }
        verdicts |= zip(scanned, judge_series([*scanned.values()], guess, settings), strict=True)
    outcomes: dict[str, Examined | Skipped | Unread] = {
        path: examined[path] if isinstance(entry, Shard) else entry
        for path, entry in entries.items()
    }
    return assemble(outcomes, verdicts, failures, settings)


def _load_kernels(shards: Iterable[Shard], settings: Settings, workers: Workers) -> None:
    """Up front, so that on a first run they compile side by side."""
    libraries = set()
    for shard in shards:
        if shard.index:
            libraries.add("index")
        if shard.dtype and shard.token_count and not settings.quick:
            libraries.add(shard.dtype.name)
    if libraries:
        from tokshard.kernels.loader import load  # LLVM takes a while to import

        list(workers.spread(load, sorted(libraries, reverse=True)))
