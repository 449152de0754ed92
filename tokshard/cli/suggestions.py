"""Commands that carry on from the one that was typed, on the same shards and with its settings."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tokshard.core.findings import Finding
from tokshard.core.job import Job, Source
from tokshard.core.report import Report
from tokshard.dataset.discovery import discover
from tokshard.reports.commands import (
    SPELT_OUT,
    command,
    fixable,
    fixing_flags,
    flag_words,
    path_words,
    repair_flags,
    show_command,
)
from tokshard.reports.steps import Steps
from tokshard.storage.system import can_be_read_again

Flags = Mapping[str, Any]


def config_flags(flags: Flags) -> list[str]:
    return flag_words(("no-config", flags["no_config"]), ("config", flags["config"]))


def steps_after(job: Job, flags: Flags, report: Report) -> Steps:
    folder = None
    with suppress(OSError):  # it may have been deleted
        folder = os.getcwd()
    return Steps(_first_repair(job, flags, report), _looking(job, flags, report), folder)


def _first_repair(job: Job, flags: Flags, report: Report) -> str:
    """A plan for the first source that has something to fix."""
    findings = fixable(report.findings)
    source = _source_of(job, report, {each.path for each in findings})
    paths = {shard.path for shard in report.shards if shard.source == source.name}
    return command(
        "repair",
        *_nearly_the_set(job, flags, source),
        *repair_flags(source.settings),
        *config_flags(flags),
        *fixing_flags([each for each in findings if each.path in paths]),
    )


def _looking(job: Job, flags: Flags, report: Report) -> Callable[[Finding], str | None]:
    settings = {source.name: source.settings for source in job.sources}
    readable = {s.path: settings[s.source] for s in report.shards if s.min_token is not None}

    def look(finding: Finding) -> str | None:
        path, first = finding.path or "", next(iter(finding.examples), None)
        if path not in readable or first is None or first.file or first.token_offset is None:
            return None
        return show_command(path, f"--at {first.token_offset}", readable[path], config_flags(flags))

    return look


def look_at(job: Job, flags: Flags) -> Callable[[str, int], str]:
    """From a shard of the job and a token offset to the command that shows it."""

    def look(path: str, offset: int) -> str:
        owners = (
            each
            for each in job.sources
            if len(job.sources) == 1 or path in discover(each.paths).files
        )
        settings = next(owners, job.sources[0]).settings
        return show_command(path, f"--at {offset}", settings, config_flags(flags))

    return look


def same_repair(job: Job, flags: Flags, chosen: Flags) -> str | None:
    """None if the paths are too many to repeat: their folders may hold other shards too."""
    if (named := _the_set(job, flags)) is None:
        return None
    choices = flag_words(
        *(
            (name.replace("_", "-"), each)
            for name, value in chosen.items()
            for each in (value if isinstance(value, tuple) else [value])
        )
    )
    return command("repair", *named, *_shared_flags(job), *config_flags(flags), *choices)


def verifying_scan(job: Job, flags: Flags, manifest: str) -> str:
    words = *_nearly_the_set(job, flags), *_shared_flags(job), *config_flags(flags)
    return command("scan", *words, *flag_words(("manifest", manifest)))


def _shared_flags(job: Job) -> list[str]:
    first, *others = (repair_flags(source.settings) for source in job.sources)
    return [flag for flag in first if all(flag in theirs for theirs in others)]


def _source_of(job: Job, report: Report, paths: set[str | None]) -> Source:
    name = next((shard.source for shard in report.shards if shard.path in paths), None)
    return next((each for each in job.sources if each.name == name), job.sources[0])


def _the_set(job: Job, flags: Flags, source: Source | None = None) -> list[str] | None:
    """A few words that name exactly the job's paths, or one source's."""
    has_sources = source is None and len(job.sources) > 1  # whose settings paths would not get
    if len(paths := (source or job).paths) <= SPELT_OUT and not has_sources:
        return [path_words(paths)]
    listed = flags["from_file"]
    if flags["paths"] or (listed and not can_be_read_again(listed)):
        return None
    if source is None or len(job.sources) == 1:
        return flag_words(("from", listed), ("source", flags["source"]))
    return flag_words(("source", source.name)) if source.name and not listed else None


def _nearly_the_set(job: Job, flags: Flags, source: Source | None = None) -> list[str]:
    exact = _the_set(job, flags, source)
    return [path_words((source or job).paths)] if exact is None else exact
