"""Gathering what the rules about the whole set need, from the surveys and the folders."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tokshard.check.discovery import discover
from tokshard.check.job import Source
from tokshard.check.opening import Unread
from tokshard.check.reading import Reading
from tokshard.check.survey import Survey
from tokshard.check.twins import named_twice, twin_shards
from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding
from tokshard.core.names import Numbered, numbered
from tokshard.core.settings import Settings
from tokshard.formats.names import companions
from tokshard.rules.deep import outliers
from tokshard.rules.evidence import Evidence, Scanned
from tokshard.rules.numbering import Listing, gaps, orphans, usual_starts, validation_heads
from tokshard.rules.series import Verdict
from tokshard.rules.siblings import mixed, short_shards, unexpected_total
from tokshard.scanner.workers import Workers
from tokshard.storage.journal import logged_drops
from tokshard.storage.paths import listdir


class Part(NamedTuple):
    source: Source
    survey: Survey
    verdicts: dict[str, Verdict]

    @property
    def series(self) -> Iterator[list[Evidence]]:
        for paths, _ in self.survey.series:
            scanned = self.survey.scanned(paths).items()
            yield [Evidence(*each, self.verdicts[path].delimiter) for path, each in scanned]


def judge_across(parts: Sequence[Part], reading: Reading, workers: Workers) -> Iterator[Finding]:
    yield from _by_name_and_size(parts)
    inputs, labels = list[Scanned](), list[Scanned]()  # labels may well equal their inputs
    for part in parts:
        settings, survey = part.source.settings, part.survey
        if "duplicate-shard" not in settings.ignored_rules:
            for each in survey.scanned(survey.outcomes).values():
                if each.shard.traits.is_for_training and not each.shard.faults:
                    (labels if settings.holds_labels(each.shard.path) else inputs).append(each)
    for scanned in (inputs, labels):
        yield from twin_shards(scanned, reading, workers)
    if reading.scratch is not None:
        from tokshard.check.copies import Series, judge_copies

        series = [Series(each, part.source.settings) for part in parts for each in part.series]
        yield from judge_copies(series, reading)


def judge_within(part: Part) -> Iterator[Finding]:
    """The set's rules that need no more than one source."""
    settings = part.source.settings
    faulty = {f.path for v in part.verdicts.values() for f in v.findings if f.severity != "note"}
    for series in part.series:
        sound = [each for each in series if not (each.shard.faults or each.shard.path in faulty)]
        yield from mixed(sound, settings)
        yield from outliers(sound)
    yield from named_twice(discover(part.source.repeated).files)


def judge_totals(
    surveys: Sequence[Survey], settings: Settings, name: str | None
) -> Iterator[Finding]:
    if any(isinstance(each, Unread) for survey in surveys for each in survey.outcomes.values()):
        return iter(())  # the scan is incomplete, and says so
    shards = [s for survey in surveys for s in survey.shards if s.traits.is_for_training]
    return unexpected_total(len(shards), sum(s.token_count for s in shards), settings, name)


def _by_name_and_size(surveyed: Sequence[Part]) -> Iterator[Finding]:
    listing, repaired = functools.cache(_listing), functools.cache(_repaired_in)

    def was_repaired(path: str) -> bool:
        return os.path.basename(path) in repaired(os.path.dirname(path))

    all_series = [
        (shards, part.source.settings)
        for part in surveyed
        for paths, _ in part.survey.series
        if (shards := part.survey.shards_at(paths))
    ]
    named = [shards for shards, _ in all_series]
    for (shards, settings), head, start in zip(
        all_series, validation_heads(named), usual_starts(named), strict=True
    ):
        folder, name = os.path.split(shards[0].path)
        if numbered(name):
            if not settings.ignores("shard-gap", shards[0].path):
                yield from gaps(shards, listing(folder), first=1 if head else start)
            yield from orphans(shards, listing(folder), companions)
        yield from short_shards([head, *shards] if head else shards, was_repaired)


def _listing(folder: str) -> Listing:
    names: dict[tuple[str, str], list[Numbered]] = {}
    with suppress(OSError):
        for parts in filter(None, map(numbered, sorted(listdir(folder)))):
            names.setdefault((parts.before, parts.after), []).append(parts)
    return names


def _repaired_in(folder: str) -> set[str]:
    with suppress(UnreadableError):
        return {drop["file"] for drop in logged_drops(folder)}
    return set()
