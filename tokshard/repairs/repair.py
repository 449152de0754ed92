"""`repair`, from paths to a report."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.findings import as_error
from tokshard.core.job import Job
from tokshard.core.rewrites import RepairReport, ShardRepair
from tokshard.dataset.discovery import Discovery, real_path
from tokshard.dataset.inventories import compare_inventories
from tokshard.dataset.members import Member
from tokshard.dataset.model import Dataset, Stock
from tokshard.dataset.roots import common_folder
from tokshard.formats.common.inventory import Inventory
from tokshard.judge.report import make_report
from tokshard.judge.verdict import judge, read_for_judging
from tokshard.reading.reading import Reading, RepeatedReading
from tokshard.reading.sets import read_dataset
from tokshard.repairs import links
from tokshard.repairs.caches import stale_after
from tokshard.repairs.choices import Choices
from tokshard.repairs.describe import describe
from tokshard.repairs.inventories import InventoryPlan, plan_inventories
from tokshard.repairs.kinds import CONTAMINATION, REPETITION
from tokshard.repairs.plan import Plan
from tokshard.repairs.schedule import Schedule, make_schedule
from tokshard.repairs.staging import (
    bytes_needed,
    committed,
    copy_files,
    files_of,
    verified,
    write_plans,
)
from tokshard.storage import journal, partners
from tokshard.storage.destination import destination
from tokshard.storage.files import require_unchanged
from tokshard.storage.local import changed
from tokshard.storage.locks import make_room_for_locks
from tokshard.storage.output import require_space, writing
from tokshard.storage.paths import (
    abspath,
    getsize,
    is_offered,
    lexists,
    require_local,
    require_local_output,
)
from tokshard.storage.transaction import (
    Transaction,
    all_or_nothing,
    commit,
    locked,
    recover,
    require_absent,
)
from tokshard.workers.progress import Progress


class _Work(NamedTuple):
    dataset: Dataset
    schedule: Schedule
    reading: Reading
    inventories: list[InventoryPlan]

    @property
    def changing(self) -> list[str]:
        return [path for group in self.schedule.groups for path in group]

    def plan(self, path: str) -> Plan:
        plan = self.schedule.plans[path]
        assert isinstance(plan, Plan)
        return plan


class _Share(NamedTuple):
    """What one transaction writes."""

    paths: list[str]
    inventories: list[InventoryPlan]


def run_repair(
    job: Job, choices: Choices, *, in_place: bool, out: str | None, progress: Progress | None = None
) -> RepairReport:
    if in_place and out is not None:
        raise TokshardError("pass --in-place or --out, not both")
    require_local_output(out)
    for path in job.paths if in_place else ():
        require_local(path, "it cannot be repaired in place, so pass --out DIR, and upload that")
    # Validation shards serve as a benchmark only in a deep scan.
    wants_items = CONTAMINATION in choices.named_rules and not job.common_settings().benchmarks
    if wants_items and not job.common_settings().val_globs and len(choices.named_rules) == 1:
        raise TokshardError(f"--fix {CONTAMINATION} needs the --benchmark or --val of the scan")
    job = job.with_sources(partial(replace, deep=wants_items or REPETITION in choices.named_rules))
    with RepeatedReading(job.whole, progress) as reading:
        dataset = read_for_judging(job, reading)
        rolled_back: list[str] = []
        # An index above a folder comes to light only once the shards there can be read.
        while in_place and (more := _roll_back_interrupted(dataset)):
            dataset, rolled_back = read_dataset(job, reading), rolled_back + more
        minds_links = out is None and links.has_links(dataset)
        if minds_links:
            dataset = links.by_their_own_names(dataset, reading)
        if out is not None and dataset.stocks:
            dataset = _without_outer_inventories(dataset)
            _require_all_listed(dataset)
        schedule = make_schedule(dataset, reading, choices)
        if minds_links:
            schedule = links.sparing_other_shards(schedule, dataset)
        members = dataset.members
        # A copy has another path, by which no cache knows it.
        caches = stale_after(schedule, dataset) if out is None else {}
        repairs = [
            describe(members[p].shard.path, plan, caches.get(p, ()))
            for p, plan in schedule.plans.items()
        ]
        changing = {path for group in schedule.groups for path in group}
        inventories = plan_inventories(dataset, changing, job.common_settings(), choices)
        repairs = _with_inventories(repairs, inventories)
        work, logs = _Work(dataset, schedule, reading, inventories), dict[str, str]()
        if in_place:
            with writing(job.paths[0]):
                dataset, logs = _in_place(work)
            if minds_links and schedule.groups:  # they show the change under other names
                dataset = read_dataset(job, reading)
        elif out is not None:
            with writing(out):
                dataset, logs = _elsewhere(work, out)
        return RepairReport(
            applied=in_place or out is not None,
            out=out,
            rolled_back=tuple(rolled_back),
            shards=tuple(
                replace(r, log=logs.get(r.path)) for r in repairs if r.changes or r.declined
            ),
            scan=judge(dataset, reading),
            max_loss=choices.max_loss,
            further_flags=tuple(
                {f: None for p in (*schedule.plans.values(), *inventories) for f in p.further_flags}
            ),
        )


def _without_outer_inventories(dataset: Dataset) -> Dataset:
    """A copy has none from above its folders, and needs none where those have their own."""
    root = common_folder([*dataset.members], dataset.job.paths)
    covered = {
        path for each in dataset.stocks if _is_in(each.inventory, root) for path in each.paths
    }
    return replace(
        dataset,
        stocks=[
            each
            for each in dataset.stocks
            if _is_in(each.inventory, root) or {*each.paths} - covered
        ],
    )


def _require_all_listed(dataset: Dataset) -> None:
    for each in compare_inventories(dataset):
        if each.inventory.LISTS_SHARDS and not each.is_complete:
            raise TokshardError(
                f"{each.inventory.path}: lists files that were not named, so a copy without them "
                "could not be loaded; name its whole folder, or pass --in-place"
            )


def _is_in(inventory: Inventory, folder: str) -> bool:
    return abspath(inventory.path).startswith(os.path.join(folder, ""))


def _with_inventories(repairs: list[ShardRepair], plans: list[InventoryPlan]) -> list[ShardRepair]:
    """A repaired shard's entry is one of the files that it changes."""
    lists: dict[str, list[str]] = {}
    for plan in plans:
        for name in plan.renewed:
            lists.setdefault(plan.comparison.shards[name].path, []).append(plan.inventory.path)
    repairs = [
        replace(r, files=(*r.files, *lists.get(r.path, ()))) if r.changes else r for r in repairs
    ]
    return repairs + [plan.described() for plan in plans]


def _roll_back_interrupted(dataset: Dataset) -> list[str]:
    rolled_back = []
    files = [*dataset.outcomes, *(stock.inventory.path for stock in dataset.stocks)]
    for folder in Discovery(files=files, failures=[*dataset.failures]).folders:
        if any(record.state != journal.DONE for record in journal.records(folder)):
            with writing(folder), locked(folder):
                rolled_back += [os.path.join(folder, name) for name in recover(folder)]
    return rolled_back


def _in_place(work: _Work) -> tuple[Dataset, dict[str, str]]:
    # A transaction is of one folder, so a group that spans several has one in each.
    by_folder: dict[str, list[_Share]] = {}
    for group in work.schedule.groups:
        for folder, members in _by(lambda path: os.path.dirname(real_path(path)), group).items():
            by_folder.setdefault(folder, []).append(_Share(members, []))
    # The shards that one inventory lists are replaced together with it.
    for plan in (each for each in work.inventories if each.rewrites):
        parts = by_folder.setdefault(os.path.dirname(real_path(plan.inventory.path)), [])
        parts[:] = [
            _Share(
                [path for part in parts for path in part.paths],
                [*(each for part in parts for each in part.inventories), plan],
            )
        ]
    require_space(
        {
            folder: sum(bytes_needed(work.plan(path)) for part in parts for path in part.paths)
            for folder, parts in by_folder.items()
        }
    )
    make_room_for_locks(len(by_folder), work.dataset.job.paths[0])
    with ExitStack() as stack:
        to_write: list[tuple[_Share, journal.Record]] = []
        for parts in by_folder.values():
            paths, inventories = parts[0]
            folder = os.path.dirname(paths[0] if paths else inventories[0].inventory.path)
            stack.enter_context(locked(folder))
            to_write += zip(parts, journal.unused_records(folder), strict=False)
        after, logs = _write_and_commit(work, to_write, replaces=True)
    return committed(
        after, {p: (work.plan(p), p) for p in work.changing}, work.reading.workers
    ), logs


def _elsewhere(work: _Work, out: str) -> tuple[Dataset, dict[str, str]]:
    dataset = work.dataset
    interrupted = (f for s in dataset.shards for f in s.findings if f.rule == "interrupted-repair")
    for finding in make_report(dataset, interrupted).findings:  # with all that is unreadable
        raise as_error(finding)
    shards = [*dataset.members]
    root = common_folder(shards, dataset.job.paths)
    changing = set(work.changing)
    final = out if os.path.isdir(out) else os.path.abspath(out)  # where `destination` puts it
    with destination(out) as top, ExitStack() as stack:

        def new_folder(path: str) -> str:
            relative = os.path.relpath(os.path.dirname(os.path.abspath(path)), root)
            return os.path.normpath(os.path.join(top, relative))

        by_folder = {folder: _Share(paths, []) for folder, paths in _by(new_folder, shards).items()}
        for plan in work.inventories:
            path = plan.inventory.path
            if _is_in(plan.inventory, root):
                by_folder.setdefault(new_folder(path), _Share([], [])).inventories.append(plan)
        make_room_for_locks(len(by_folder), out)
        # A folder that a killed run completed must stop this one before another is rolled back.
        for folder in sorted(by_folder, key=journal.has_pending):
            stack.enter_context(locked(folder))
            recover(folder)
            names = map(os.path.basename, _files_of_part(by_folder[folder]))
            require_absent([os.path.join(folder, name) for name in names])
        size = sum(
            getsize(file) for path in shards if path not in changing for file in files_of(path)
        )
        require_space({top: size + sum(bytes_needed(work.plan(path)) for path in changing)})

        to_write = [
            (each, next(journal.unused_records(folder))) for folder, each in by_folder.items()
        ]
        after, logs = _write_and_commit(work, to_write, replaces=False)
    logs = {path: os.path.join(out, os.path.relpath(log, top)) for path, log in logs.items()}
    written = {
        p: (work.plan(p), os.path.join(final, os.path.relpath(p, root))) for p in work.changing
    }
    return committed(after, written, work.reading.workers), logs


def _files_of_part(part: _Share) -> list[str]:
    beside = (each.inventory.path for each in part.inventories)
    return [*(file for path in part.paths for file in files_of(path)), *filter(is_offered, beside)]


def _by(folder_of: Callable[[str], str], paths: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for path in paths:
        folders.setdefault(folder_of(path), []).append(path)
    return folders


def _write_and_commit(
    work: _Work, parts: Sequence[tuple[_Share, journal.Record]], *, replaces: bool
) -> tuple[Dataset, dict[str, str]]:
    """Each part is one transaction. Also returns the log of each shard that has one."""
    changing, progress = set(work.changing), work.reading.progress
    staged, logs = dict[str, tuple[Plan, Transaction]](), dict[str, str]()
    progress.begin(sum(work.plan(path).shard.token_count for path in changing))

    def require_sources() -> None:
        for path in chain.from_iterable(part.paths for part, _ in parts):
            _require_as_scanned(work.dataset, path, work.plan(path) if path in changing else None)
        for plan in chain.from_iterable(part.inventories for part, _ in parts):
            if state := plan.inventory.state:
                require_unchanged([state])
            elif lexists(plan.inventory.path):
                raise changed(plan.inventory.path)

    with all_or_nothing() as transactions:
        for (paths, _), record in parts:
            transactions.append(transaction := Transaction(record, replaces=replaces))
            plans = {path: work.plan(path) for path in paths if path in changing}
            if log := write_plans([*plans.values()], transaction, progress):
                logs |= dict.fromkeys(plans, log)
            if not replaces:
                copy_files([file for path in paths for file in files_of(path)], transaction)
            staged |= {path: (plan, transaction) for path, plan in plans.items()}
        after = verified(work.dataset, staged, work.reading.workers)
        contents = {
            path: transaction.outputs[name].path
            for path, (_, transaction) in staged.items()
            if (name := os.path.basename(path)) in transaction.outputs
        }
        written = {}
        for (part, _), transaction in zip(parts, transactions, strict=True):
            for plan in (each for each in part.inventories if each.rewrites):
                written[plan.inventory.path] = plan.write(transaction, after, contents)
            if replaces:
                partners.tie(transaction.record, _records_listed_by(part, parts))
            else:
                copy_files(_files_of_part(part._replace(paths=[])), transaction)
        commit(transactions, require_sources)
    stocks = [Stock(written.get(each.path, each), paths) for each, paths in after.stocks]
    after = replace(after, stocks=stocks)
    return after, logs


def _records_listed_by(
    part: _Share, parts: Sequence[tuple[_Share, journal.Record]]
) -> list[journal.Record]:
    """Those in other folders whose shards its inventories describe."""
    listed = {path for plan in part.inventories for path in plan.paths}
    others = parts if listed else ()
    return [record for each, record in others if each is not part and listed & {*each.paths}]


def _require_as_scanned(dataset: Dataset, path: str, plan: Plan | None) -> None:
    outcome = dataset.outcomes[path]
    assert isinstance(outcome, Member)
    require_unchanged(outcome.shard.files)
    known = {file.path for file in outcome.shard.files}
    for newcomer in filter(lexists, set(plan.files if plan else ()) - known):
        raise changed(newcomer)
