"""What is new since the last run. Nothing is called gone or lost unless it was looked for."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace

from tokshard.core.catalogue import COMPARING_RULES
from tokshard.core.changes import Changes, GoneFinding
from tokshard.core.errors import TokshardError
from tokshard.core.job import Job
from tokshard.core.report import Report
from tokshard.core.settings import OPTIONS, Settings
from tokshard.core.urls import is_url
from tokshard.core.vocabulary import Model, Tokenizer
from tokshard.dataset.model import Dataset
from tokshard.records.history import History, PastRun, ShardState, digest
from tokshard.records.manifest import SetHashes
from tokshard.records.traces import Locate, pair, starting_from, traces_of
from tokshard.storage.paths import lexists

# No finding depends on these.
_NEUTRAL = (
    *("strict", "baseline", "reports", "places"),
    *("scan_cache", "recheck_seconds", "jobs", "scheduler"),
)


def with_news(report: Report, dataset: Dataset, hashes: SetHashes, cache_folder: str) -> Report:
    """It also records this run, unless that is incomplete."""
    history, locate = History(cache_folder), starting_from(os.getcwd())
    now, is_complete = _as_run(report, dataset, hashes, locate), report.exit_status != 2
    superseded = None
    if last := history.last_like(now):
        lost = _lost(last, now, dataset.job, locate) if is_complete else None
        report = _compared(report, last, now, lost, locate)
        if lost is not None and (last.folders, last.settings) == (now.folders, now.settings):
            superseded = last
    if is_complete:
        history.add(now, superseded)
    return report


def _compared(
    report: Report, last: PastRun, now: PastRun, lost: list[str] | None, locate: Locate
) -> Report:
    spelt = {locate(shard.path): shard.path for shard in report.shards}
    is_absolute = all(map(os.path.isabs, spelt.values()))

    def spell(path: str) -> str:
        return spelt.get(path) or (path if is_absolute or is_url(path) else os.path.relpath(path))

    changes, unpaired = pair(last.findings, now.findings)
    same_settings = last.settings == now.settings
    skipped = (shard.path for shard in report.shards if shard.status == "skipped")
    no_longer_shards = [path for path in skipped if locate(path) in last.shards]
    # A fresh error, such as a damaged header, keeps other rules from looking at its shard.
    eclipsed = {
        each.path
        for each, change in zip(now.findings, changes, strict=True)
        if change and each.path and each.severity == "error"
    }
    is_all_seen = not eclipsed and all(_was_looked_at(path, last, now) for path in last.shards)
    gone = (
        GoneFinding(
            rule=each.rule,
            severity=each.severity,
            path=each.path and spell(each.path),
            count=each.count,
            message=each.message,
        )
        for each in unpaired
        if same_settings and lost is not None
        if each.path or not lost  # a gap also closes when the shards beyond it are lost
        if each.rule not in COMPARING_RULES or is_all_seen
        if each.path not in eclipsed and _was_looked_at(each.path or "", last, now)
    )
    return replace(
        report,
        findings=tuple(
            replace(each, change=change)
            for each, change in zip(report.findings, changes, strict=True)
        ),
        changes=Changes(
            since=last.ended,
            same_settings=same_settings,
            whole=lost is not None,
            gone=tuple(gone),
            added=tuple(spelt[path] for path in now.shards if path not in last.shards),
            changed=(*map(spell, _changed(last, now)), *no_longer_shards),
            lost=tuple(map(spell, lost or ())),
        ),
    )


def _was_looked_at(path: str, last: PastRun, now: PastRun) -> bool:
    if (before := last.shards.get(path)) is None:
        return True  # it is the set, or a file that is no shard
    after = now.shards.get(path)
    return after is not None and set(after.not_checked) <= set(before.not_checked)


def _changed(last: PastRun, now: PastRun) -> Iterator[str]:
    """By the bytes if both runs hashed them alike, so that a copy or a touch is no change."""
    for path, after in now.shards.items():
        if before := last.shards.get(path):
            if before.contents and after.contents and last.settings == now.settings:
                yield from [path] * (before.contents != after.contents)
            else:
                yield from [path] * (before.stamp != after.stamp)


def _lost(last: PastRun, now: PastRun, job: Job, locate: Locate) -> list[str] | None:
    """None if this run left out some of the last run's shards."""
    absent = [path for path in last.shards if path not in now.shards]
    try:
        if last.paths == now.paths:
            return [path for path in absent if not lexists(path)]
        # A glob that the shell expands names other paths once a shard is lost.
        folders = set(map(os.path.dirname, now.shards)) if absent else set()
        named = tuple(os.path.join(locate(path), "") for path in job.paths)
        are_in_reach = all(os.path.dirname(p) in folders or p.startswith(named) for p in absent)
        return absent if are_in_reach and not any(map(lexists, absent)) else None
    except TokshardError:  # the store does not say
        return None


def _as_run(report: Report, dataset: Dataset, hashes: SetHashes, locate: Locate) -> PastRun:
    files = {shard.path: shard.files for shard in dataset.shards}

    def state(path: str, not_checked: tuple[str, ...]) -> ShardState:
        # In the place of an inode, a URL has its version.
        stamps = [(f.size, f.modified_ns, is_url(f.path) and f.inode) for f in files[path]]
        contents = digest(*map(tuple, hashes[path].values())) if path in hashes else None
        return ShardState(digest(*stamps), contents, not_checked)

    job, tokens = dataset.job, {shard.path: shard.tokens for shard in report.shards}
    every = (job.whole, *(source.settings for source in job.sources))
    named = set(map(locate, job.paths))
    seen = {*map(locate, tokens), *(locate(file.path) for own in files.values() for file in own)}
    folders = {os.path.join(os.path.dirname(p), "") if p in seen else p for p in named}
    # News that only a terminal has shown is still news to those who read the report files.
    is_reported = bool(job.whole.reports)
    return PastRun(
        version=1,
        ended=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        paths=digest(is_reported, *sorted(named)),
        folders=digest(is_reported, *sorted(folders)),
        settings=digest(*sorted({digest(*_stated(each, locate)) for each in every})),
        shards={
            locate(shard.path): state(shard.path, shard.not_checked)
            for shard in report.shards
            if shard.path in files
        },
        findings=traces_of(report.findings, tokens, locate),
    )


def _stated(settings: Settings, locate: Locate) -> Iterator[object]:
    """In a form that is the same in every process and working folder."""

    def steady(value: object, is_path: bool) -> object:
        if isinstance(value, Tokenizer):
            return value.size, value.base_size, sorted(map(locate, value.files)) or value.name
        if isinstance(value, Model):
            return value.rows, value.positions
        if isinstance(value, tuple | frozenset):
            parts = [ascii(steady(each, is_path)) for each in value]
            return sorted(parts) if isinstance(value, frozenset) else parts
        return locate(value) if is_path and isinstance(value, str) else value

    for name, option in OPTIONS.items():
        value = getattr(settings, name)
        if name not in _NEUTRAL and value != getattr(Settings, name):
            yield name, steady(value, option.kind.place == "path")
