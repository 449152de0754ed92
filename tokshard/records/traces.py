"""Recognising a finding in a later scan, which may be from another folder or another release.

A rule, a path, a count, places and missing files do most of that. Two things are read from the
message, because a report that is already written has them nowhere else: the extent of damage that
is counted as 1, and, in a report without `missing`, the folder of a gap.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from tokshard.core.catalogue import RELATIVE_RULES, Severity
from tokshard.core.findings import SEVERITIES, Change, Example, Finding
from tokshard.core.urls import is_url

Locate = Callable[[str], str]  # from a path as a report spells it to an absolute one


class Trace(msgspec.Struct, frozen=True):
    """What a finding is about, and the measure of its damage."""

    rule: str
    path: str | None  # absolute
    folder: str | None  # absolute; that of a gap
    severity: Severity
    count: int
    message: str
    figures: frozenset[str]  # the numbers and numbered names in its message
    places: tuple[tuple[int, int], ...]  # the offset and length of each example
    missing: frozenset[str]


class Pairing(NamedTuple):
    changes: list[Change | None]  # of each present finding
    unpaired: list[Trace]  # the earlier ones that have no successor


def starting_from(folder: str) -> Locate:
    return lambda path: path if is_url(path) else os.path.normpath(os.path.join(folder, path))


def traces_of(
    findings: Iterable[Finding], tokens: dict[str, int | None], locate: Locate
) -> list[Trace]:
    """`tokens` has the size of each shard of the report, by its path."""
    folders = {os.path.dirname(path) or "." for path in tokens}

    def trace(finding: Finding) -> Trace:
        folder = _folder_of_gap(finding, folders) if finding.rule == "shard-gap" else None
        if finding.rule in RELATIVE_RULES:
            figures = {str(tokens.get(finding.path or ""))}
        else:
            figures = _figures(finding.message.removeprefix(folder or "")) - {str(finding.count)}
        return Trace(
            rule=finding.rule,
            path=finding.path and locate(finding.path),
            folder=folder and locate(folder),
            severity=finding.severity,
            count=finding.count,
            message=finding.message,
            figures=frozenset(figures),
            places=tuple(map(_place, finding.examples)),
            missing=frozenset(map(locate, finding.missing)),
        )

    return [*map(trace, findings)]


def pair(earlier: Iterable[Trace], present: Sequence[Trace]) -> Pairing:
    """One earlier finding accounts for at most one present finding."""
    waiting = defaultdict[object, list[Trace]](list)
    for trace in earlier:
        waiting[_subject(trace)].append(trace)
    # Those that have stayed the same choose first.
    unsettled = []
    for number, now in enumerate(present):
        candidates = waiting[_subject(now)]
        if same := next((each for each in candidates if not _change(each, now)), None):
            candidates.remove(same)
        else:
            unsettled.append((number, now))
    changes: list[Change | None] = [None] * len(present)
    for number, now in unsettled:
        candidates = waiting[_subject(now)]
        changes[number] = _change(candidates.pop(0), now) if candidates else "new"
    return Pairing(changes, [trace for traces in waiting.values() for trace in traces])


def _subject(trace: Trace) -> object:
    return trace.rule, trace.path, trace.folder


def _change(before: Trace, now: Trace) -> Change | None:
    """None if the damage is the same, or a part of it."""
    is_graver = SEVERITIES.index(now.severity) < SEVERITIES.index(before.severity)
    if is_graver or now.count > before.count:
        return "worse"
    if now.missing and before.missing:
        return None if now.missing <= before.missing else "different"
    has_shrunk, has_no_new_figure = now.count < before.count, now.figures <= before.figures
    if now.places:
        # Runs also become fewer by growing into one another, which shows only if all are listed.
        has_unlisted_runs = now.count > len(now.places) and any(n for _, n in now.places)
        is_within = has_no_new_figure or (has_shrunk and not has_unlisted_runs)
    else:
        is_within = has_no_new_figure if has_shrunk else now.figures == before.figures
    return None if is_within and _has_no_other_place(before, now) else "different"


def _has_no_other_place(before: Trace, now: Trace) -> bool:
    """A place after the last example may be an old one, but nothing proves that."""
    if not ((lengths := dict(before.places)) and now.places):
        return before.places == now.places
    return all(offset in lengths and length <= lengths[offset] for offset, length in now.places)


def _place(example: Example) -> tuple[int, int]:
    offsets = example.token_offset, example.byte_offset, example.document, example.sequence
    return next((each for each in offsets if each is not None), 0), example.length or 0


def _figures(message: str) -> set[str]:
    """Without folders, whose spelling depends on where the scan ran."""
    words = (word.rpartition("/")[2].strip(".,:;()").replace(",", "") for word in message.split())
    return {word for word in words if re.search("[0-9]", word)}


def _folder_of_gap(gap: Finding, folders: set[str]) -> str | None:
    if gap.missing:
        return os.path.dirname(gap.missing[0]) or "."
    message = gap.message  # of an older report, where it starts with the folder
    openings = (message[: space.start()] for space in re.finditer(" ", message[:4096]))
    return max(folders.intersection(openings), key=len, default=None)
