"""`repair`, from paths to a report."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tokshard.check.discovery import Discovery, real_path
from tokshard.check.examine import Examined, check_structure, examine
from tokshard.check.opening import Unread, attempt, open_all
from tokshard.check.pairing import label_pairs
from tokshard.check.roots import common_folder
from tokshard.check.surroundings import cross_check
from tokshard.check.survey import Progress, Survey, run_survey
from tokshard.core.delimiter import Expected
from tokshard.core.errors import TokshardError
from tokshard.core.findings import Finding, as_error
from tokshard.core.rewrites import RepairReport
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.formats.base import Spread
from tokshard.rewrite import links
from tokshard.rewrite.choices import Choices
from tokshard.rewrite.describe import describe
from tokshard.rewrite.plan import Plan
from tokshard.rewrite.recipe import REPETITION
from tokshard.rewrite.schedule import Schedule, make_schedule
from tokshard.rewrite.staging import bytes_needed, copy_files, files_of, verified, write_plans
from tokshard.scanner.workers import Workers
from tokshard.storage import journal
from tokshard.storage.destination import destination
from tokshard.storage.files import require_unchanged
from tokshard.storage.local import changed
from tokshard.storage.output import require_space, writing
from tokshard.storage.paths import getsize, lexists, require_local, require_local_output
from tokshard.storage.transaction import (
    Transaction,
    all_or_nothing,
    commit,
    locked,
    recover,
    require_absent,
)


class _Job(NamedTuple):
    survey: Survey
    schedule: Schedule
    settings: Settings
    workers: Workers
    progress: Progress

    @property
    def changing(self) -> list[str]:
        return [path for group in self.schedule.groups for path in group]

    def plan(self, path: str) -> Plan:
        plan = self.schedule.plans[path]
        assert isinstance(plan, Plan)
        return plan


class _Memory:
    """So that after a rollback, only the shards that it has changed are read again."""

    def __init__(self) -> None:
        self._examined: dict[tuple[Shard, Expected | None], Examined] = {}

    def examine(
        self,
        shard: Shard,
        expected: Expected | None,
        settings: Settings,
        spread: Spread,
        advance: Callable[[int], None],
    ) -> Examined:
        if (examined := self._examined.get(key := (shard, expected))) is None:
            examined = self._examined[key] = examine(shard, expected, settings, spread, advance)
        else:
            advance(shard.token_count)
        return examined


def run_repair(
    paths: Sequence[str],
    settings: Settings,
    choices: Choices,
    *,
    in_place: bool,
    out: str | None,
    progress: Progress | None = None,
) -> RepairReport:
    if in_place and out is not None:
        raise TokshardError("give --in-place or --out, not both")
    require_local_output(out)
    for path in paths if in_place else ():
        require_local(path, "it cannot be repaired in place, so give --out DIR, and upload that")
    progress = progress or Progress()
    settings = replace(settings, deep=REPETITION in choices.named_rules)
    logs: dict[str, str | None] = {}
    with Workers(settings.jobs) as workers:
        look = partial(
            run_survey,
            settings=settings,
            workers=workers,
            progress=progress,
            examiner=_Memory().examine,
        )
        survey = look(paths)
        rolled_back = _roll_back_interrupted(survey) if in_place else []
        if rolled_back:
            survey = look(paths)
        has_links = links.has_links(survey)
        if has_links and out is None:
            survey = links.by_their_own_names(survey, look)
        schedule = make_schedule(survey, settings, choices)
        if has_links and out is None:
            schedule = links.sparing_other_shards(schedule, survey)
        repairs = [describe(survey.shard_path(path), plan) for path, plan in schedule.plans.items()]
        job = _Job(survey, schedule, settings, workers, progress)
        if in_place:
            with writing(paths[0]):
                survey, logs = _in_place(job)
        elif out is not None:
            with writing(out):
                survey, logs = _elsewhere(job, paths, out)
        # Links and a trainer's caches show the change under names that were not staged.
        if schedule.groups and in_place and (has_links or settings.trainer):
            survey = look(paths)
        elif schedule.groups and (in_place or out is not None):
            survey = survey._replace(remarks=_cross_check_anew(survey, paths, out, job))
    return RepairReport(
        applied=in_place or out is not None,
        out=out,
        rolled_back=tuple(rolled_back),
        shards=tuple(replace(r, log=logs.get(r.path)) for r in repairs if r.changes or r.declined),
        scan=survey.report(settings),
        max_loss=choices.max_loss,
    )


def _cross_check_anew(
    survey: Survey, paths: Sequence[str], out: str | None, job: _Job
) -> list[Finding]:
    """Labels can be compared with their inputs only once both have their names."""
    settings, workers, shards = job.settings, job.workers, [shard.path for shard in survey.shards]
    if not (labels := [*filter(settings.holds_labels, shards)]):
        return survey.remarks
    root = common_folder(shards, paths)
    old_paths = {
        os.path.join(out, os.path.relpath(path, root)) if out else path: path
        for path in (*labels, *label_pairs(shards, settings).values())
    }

    def checked(path: str, shard: Shard) -> Shard | Unread:
        """Under its old path, which is what --labels and the report know it by."""
        named = replace(shard, path=old_paths.get(path, path))
        return attempt(path, lambda: check_structure(named, settings, workers.spread))

    entries = open_all(old_paths, settings, workers).entries.items()
    reopened = (checked(path, entry) for path, entry in entries if isinstance(entry, Shard))
    return cross_check([each for each in reopened if isinstance(each, Shard)], settings, workers)


def _roll_back_interrupted(survey: Survey) -> list[str]:
    rolled_back = []
    for folder in Discovery(files=[*survey.outcomes], failures=survey.failures).folders:
        if any(record.state != journal.DONE for record in journal.records(folder)):
            with writing(folder), locked(folder):
                rolled_back += [os.path.join(folder, name) for name in recover(folder)]
    return rolled_back


def _in_place(job: _Job) -> tuple[Survey, dict[str, str | None]]:
    # A transaction is of one folder, so a group that spans several has one in each.
    by_folder: dict[str, list[list[str]]] = {}
    for group in job.schedule.groups:
        for folder, members in _by(lambda path: os.path.dirname(real_path(path)), group).items():
            by_folder.setdefault(folder, []).append(members)
    require_space(
        {
            folder: sum(bytes_needed(job.plan(path)) for members in parts for path in members)
            for folder, parts in by_folder.items()
        }
    )
    with ExitStack() as stack:
        work: list[tuple[list[str], journal.Record]] = []
        for parts in by_folder.values():
            folder = os.path.dirname(parts[0][0])
            stack.enter_context(locked(folder))
            work += zip(parts, journal.unused_records(folder), strict=False)
        transactions = stack.enter_context(all_or_nothing())
        staged, logs = {}, {}
        _begin_writing(job)
        for members, record in work:
            transactions.append(Transaction(record, replaces=True))
            log = write_plans([*map(job.plan, members)], transactions[-1], job.progress)
            for path in members:
                staged[path], logs[path] = (job.plan(path), transactions[-1]), log
        return _verify_and_commit(job, [*staged], staged, transactions), logs


def _elsewhere(job: _Job, paths: Sequence[str], out: str) -> tuple[Survey, dict[str, str | None]]:
    report = job.survey.report(job.settings)
    for finding in report.findings:
        if finding.rule in ("unreadable", "interrupted-repair"):
            raise as_error(finding)
    shards = [
        path for path, outcome in job.survey.outcomes.items() if isinstance(outcome, Examined)
    ]
    root = common_folder(shards, paths)
    changing = set(job.changing)
    with destination(out) as top, ExitStack() as stack:

        def new_folder(path: str) -> str:
            relative = os.path.relpath(os.path.dirname(os.path.abspath(path)), root)
            return os.path.normpath(os.path.join(top, relative))

        by_folder = _by(new_folder, shards)
        for folder, members in by_folder.items():
            stack.enter_context(locked(folder))
            recover(folder)
            names = (os.path.basename(file) for path in members for file in files_of(path))
            require_absent([os.path.join(folder, name) for name in names])
        size = sum(
            getsize(file) for path in shards if path not in changing for file in files_of(path)
        )
        require_space({top: size + sum(bytes_needed(job.plan(path)) for path in changing)})

        transactions = stack.enter_context(all_or_nothing())
        staged, logs = {}, {}
        _begin_writing(job)
        for folder, members in by_folder.items():
            transactions.append(Transaction(next(journal.unused_records(folder)), replaces=False))
            repaired = [path for path in members if path in changing]
            log = write_plans([*map(job.plan, repaired)], transactions[-1], job.progress)
            copy_files([file for path in members for file in files_of(path)], transactions[-1])
            for path in repaired:
                staged[path] = job.plan(path), transactions[-1]
                logs[path] = log and os.path.join(out, os.path.relpath(log, top))
        return _verify_and_commit(job, shards, staged, transactions), logs


def _by(folder_of: Callable[[str], str], paths: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for path in paths:
        folders.setdefault(folder_of(path), []).append(path)
    return folders


def _begin_writing(job: _Job) -> None:
    job.progress.begin(sum(job.plan(path).shard.token_count for path in job.changing))


def _verify_and_commit(
    job: _Job,
    sources: list[str],
    staged: dict[str, tuple[Plan, Transaction]],
    transactions: list[Transaction],
) -> Survey:
    after = verified(job.survey, staged, job.settings, job.workers)

    def require_sources() -> None:
        for path in sources:
            _require_as_scanned(job.survey, path, staged[path][0] if path in staged else None)

    commit(transactions, require_sources)
    return after


def _require_as_scanned(survey: Survey, path: str, plan: Plan | None) -> None:
    outcome = survey.outcomes[path]
    assert isinstance(outcome, Examined)
    require_unchanged(outcome.shard.files)
    known = {file.path for file in outcome.shard.files}
    for newcomer in filter(lexists, set(plan.files if plan else ()) - known):
        raise changed(newcomer)
