"""Reading all the shards that some paths lead to, under one set of settings."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokshard.check.examine import Examined, Examiner, examine, expected_delimiter
from tokshard.check.opening import Opener, Unread, attempt, open_all, series_of
from tokshard.check.results import assemble
from tokshard.check.surroundings import cross_check
from tokshard.core.delimiter import Expected
from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding
from tokshard.core.report import Report
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.formats.detect import open_shard
from tokshard.rules.convention import choose_delimiters, common_closer, usual_closer
from tokshard.rules.evidence import Evidence, Scanned
from tokshard.rules.fit import judge_settings
from tokshard.rules.loading import judge_loading
from tokshard.rules.series import Verdict, judge_series
from tokshard.scanner.shards import RANGE_BYTES
from tokshard.scanner.workers import Workers


class Progress:
    """Hears how far a scan is, in tokens, from any thread. This one does nothing with it."""

    def begin(self, total: int) -> None:
        pass

    def advance(self, done: int) -> None:
        pass


class Survey(NamedTuple):
    """All that was read, before the rules judge it."""

    outcomes: dict[str, Examined | Skipped | Unread]  # by the path that was discovered, in order
    series: list[tuple[list[str], Expected | None]]
    failures: list[UnreadableError]
    remarks: list[Finding]  # from comparing shards with other files
    second_names: dict[str, str]  # each to the path that was discovered first

    @property
    def shards(self) -> list[Shard]:
        return self.shards_at(self.outcomes)

    def shards_at(self, paths: Iterable[str]) -> list[Shard]:
        return [each.shard for path in paths if isinstance(each := self.outcomes[path], Examined)]

    def shard_path(self, path: str) -> str:
        outcome = self.outcomes[path]
        return outcome.shard.path if isinstance(outcome, Examined) else outcome.path

    def scanned(self, paths: Iterable[str]) -> dict[str, Scanned]:
        return {
            path: Scanned(outcome.shard, outcome.summary)
            for path in paths
            if isinstance(outcome := self.outcomes[path], Examined) and outcome.summary
        }

    def verdicts(self, settings: Settings) -> dict[str, Verdict]:
        verdicts: dict[str, Verdict] = {}
        for paths, expected in self.series:
            scanned = self.scanned(paths)
            judged = judge_series([*scanned.values()], expected, settings)
            verdicts |= zip(scanned, judged, strict=True)
        return verdicts

    def evidence(self, settings: Settings) -> Iterator[list[Evidence]]:
        """For each series."""
        for paths, expected in self.series:
            series = [*self.scanned(paths).values()]
            delimiters = choose_delimiters(series, expected, settings.pad)
            yield [Evidence(*each, side) for each, side in zip(series, delimiters, strict=True)]

    def report(
        self,
        settings: Settings,
        more: Iterable[Finding] = (),
        verdicts: dict[str, Verdict] | None = None,
    ) -> Report:
        summaries = [each.summary for each in self.scanned(self.outcomes).values()]
        remarks = [
            *self.remarks,
            *more,
            *judge_settings(settings, summaries),
            *(finding for shard in self.shards for finding in judge_loading(shard, settings)),
        ]
        verdicts = self.verdicts(settings) if verdicts is None else verdicts
        return assemble(self.outcomes, verdicts, self.failures, settings, remarks)


def run_survey(
    paths: Iterable[str],
    settings: Settings,
    workers: Workers,
    progress: Progress,
    examiner: Examiner = examine,
    opener: Opener = open_shard,
) -> Survey:
    entries, failures, second_names = open_all(paths, settings, workers, opener)
    shards = {path: entry for path, entry in entries.items() if isinstance(entry, Shard)}
    _load_kernels(shards.values(), settings, workers)
    all_series = series_of(shards)
    guesses = workers.each(lambda s: expected_delimiter([*s.values()], settings), all_series)
    series = [([*members], guess) for members, guess in zip(all_series, guesses, strict=True)]
    expected = {path: guess for members, guess in series for path in members}

    def examine_one(path: str) -> Examined | Skipped | Unread:
        if not isinstance(shard := entries[path], Shard):
            return shard
        arguments = shard, expected[path], settings, workers.spread, progress.advance
        return attempt(shard.path, lambda: examiner(*arguments))

    progress.begin(0 if settings.quick else sum(shard.token_count for shard in shards.values()))
    are_large = sum(shard.byte_count for shard in shards.values()) > RANGE_BYTES * len(shards)
    examined = workers.each(examine_one, entries, are_slow=are_large and len(shards) > 1)
    outcomes = dict(zip(entries, examined, strict=True))
    survey = Survey(outcomes, series, failures, [], second_names)
    if settings.eot is None:
        # A shard may be too damaged for its own probe to propose the delimiter of its siblings.
        again = dict(_overlooked(survey, settings))
        expected |= again
        outcomes |= zip(again, workers.each(examine_one, again), strict=True)
    return survey._replace(remarks=cross_check(survey.shards, settings, workers))


def _overlooked(survey: Survey, settings: Settings) -> Iterator[tuple[str, Expected]]:
    for paths, _ in survey.series:
        scanned = survey.scanned(paths)
        if (token := common_closer([*scanned.values()], settings.pad)) is None:
            continue
        for path, (shard, summary) in scanned.items():
            has_own = usual_closer(summary, settings.pad) is not None
            if shard.index and not (has_own or token in summary.candidates):
                yield path, Expected(token, "index")


def _load_kernels(shards: Iterable[Shard], settings: Settings, workers: Workers) -> None:
    """Up front, so that on a first run they compile side by side."""
    libraries = set()
    for shard in shards:
        if shard.index:
            libraries.add("index")
        if shard.dtype and shard.token_count and not settings.quick:
            libraries.add(shard.dtype.name + "-census" * settings.deep)
    if libraries:
        from tokshard.kernels.loader import load  # LLVM takes a while to import

        list(workers.spread_here(load, sorted(libraries, reverse=True)))
