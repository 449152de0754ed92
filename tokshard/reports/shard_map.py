"""The page's map: a cell for each file, and a hole for each that should be there."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokshard.core.findings import Finding
from tokshard.core.report import Report, ShardReport
from tokshard.reports.outline import Subject, subjects

_WORST_FIRST = ("unreadable", "error", "missing", "warning", "note", "ok", "skipped")
_MAX_GROUPS = 24
# With a path that is no shard, these say that files are missing.
_OF_ABSENCE = ("shard-gap", "missing-data", "manifest-mismatch")


class Cell(NamedTuple):
    path: str | None  # None for the missing shards that a finding does not name
    status: str  # as a shard's, or "missing", or "note" for a sound one that has notes
    shard: ShardReport | None
    findings: Sequence[Finding]
    change: str | None  # since the last run
    files: int = 1  # that it stands for


def cells_of(report: Report) -> list[Cell]:
    by_change = report.changes.shards if report.changes else {}
    changes = {path: change for change, paths in by_change.items() for path in paths}
    cells, holes = [], {path: list[Finding]() for path in by_change.get("lost", ())}
    unnamed = []
    for subject in subjects(report):
        path, shard, findings = subject
        if shard:
            cells.append(Cell(path, _status(subject), shard, findings, changes.get(shard.path)))
            continue
        for each in findings:
            if each.rule not in _OF_ABSENCE or each.severity == "note":
                continue
            names = each.missing or ([path] if path and each.count == 1 else [])
            for name in names:
                holes.setdefault(name, []).append(each)
            if others := each.count - len(names):
                unnamed.append(Cell(None, "missing", None, [each], None, others))
    if holes:
        cells += (
            Cell(path, "missing", None, own, changes.get(path)) for path, own in holes.items()
        )
        cells.sort(key=_by_numbers)
    return cells + unnamed


def legend(cells: Sequence[Cell]) -> dict[str, int]:
    counts = Counter[str]()
    for cell in cells:
        counts[cell.status] += cell.files
    return {status: counts[status] for status in _WORST_FIRST if counts[status]}


def in_groups(cells: Sequence[Cell]) -> dict[str, Sequence[Cell]]:
    """By source or else by folder, unless the headings would outweigh the map."""
    sources = {_folder(cell): cell.shard.source for cell in cells if cell.shard}
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        source = cell.shard.source if cell.shard else sources.get(_folder(cell))
        groups.setdefault(source or _folder(cell), []).append(cell)
    return dict(groups) if len(groups) <= _MAX_GROUPS else {"": cells}


def promised_tokens(report: Report) -> Iterator[tuple[str, int]]:
    """For each shard that has fewer: what it declares, or what most of its series have."""
    short = {each.path for each in report.findings if each.rule == "short-shard"}
    sizes: dict[str, Counter[int]] = {}
    for shard in report.shards if short else ():
        sizes.setdefault(_series(shard.path), Counter())[shard.tokens or 0] += 1
    for shard in report.shards:
        held = promised = shard.tokens or 0
        if shard.missing_tokens:
            promised += shard.missing_tokens
        elif shard.path in short:
            promised, _ = max(sizes[_series(shard.path)].items(), key=lambda item: item[::-1])
        if promised > held:
            yield shard.path, promised


def _status(subject: Subject) -> str:
    if subject.is_unreadable:
        return "unreadable"
    if subject.findings:
        return subject.findings[0].severity
    return subject.shard.status if subject.shard else "ok"


def _folder(cell: Cell) -> str:
    return "" if cell.path is None else os.path.dirname(cell.path) or "."


def _series(path: str) -> str:
    return re.sub("[0-9]+(?=(-of-[0-9]+)?[^0-9/]*$)", "", path, count=1)


def _by_numbers(cell: Cell) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), cell.path or "")
