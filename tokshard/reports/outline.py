"""A scan report in the parts that the report files arrange, each in its own way."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from tokshard.core.catalogue import RULES, Rule, Severity
from tokshard.core.findings import SEVERITIES, Finding
from tokshard.core.report import Report, ShardReport


class Subject(NamedTuple):
    """What findings are about: a shard, a path that gave none, or the whole set."""

    path: str | None
    shard: ShardReport | None
    findings: Sequence[Finding]  # the worst first

    @property
    def name(self) -> str:
        return "the set" if self.path is None else self.path

    @property
    def is_unreadable(self) -> bool:
        return any(finding.rule == "unreadable" for finding in self.findings)


class RuleCount(NamedTuple):
    severity: Severity
    rule: Rule
    findings: int


_Graded = TypeVar("_Graded", Finding, RuleCount)


def plain(text: str, _role: str) -> str:
    """The `Paint` that adds no colour."""
    return text


def subjects(report: Report) -> list[Subject]:
    """Every shard in order, after whatever else has findings."""
    by_path: dict[str | None, list[Finding]] = {}
    for finding in _worst_first(report.findings):
        by_path.setdefault(finding.path, []).append(finding)
    shards = [Subject(shard.path, shard, by_path.pop(shard.path, ())) for shard in report.shards]
    return [Subject(path, None, findings) for path, findings in by_path.items()] + shards


def tallies(report: Report) -> list[RuleCount]:
    """The worst first, and among those the most common."""
    counts = Counter((finding.severity, finding.rule) for finding in report.findings)
    return _worst_first(
        RuleCount(severity, RULES[rule], count) for (severity, rule), count in counts.most_common()
    )


def length_bins(counts: Sequence[int]) -> list[tuple[str, int]]:
    """From the shortest documents to the longest; entry n counts the lengths of n bits."""
    used = [bits for bits, count in enumerate(counts) if count]
    return [
        (f"{bits}" if bits < 2 else f"{1 << bits - 1:,} to {(1 << bits) - 1:,}", counts[bits])
        for bits in (range(used[0], used[-1] + 1) if used else ())
    ]


def _worst_first(things: Iterable[_Graded]) -> list[_Graded]:
    return sorted(things, key=lambda thing: SEVERITIES.index(thing.severity))
