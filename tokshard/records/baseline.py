"""A baseline: an earlier JSON report, whose findings no longer fail a scan."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import msgspec

from tokshard.core import limits
from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding
from tokshard.core.report import Report
from tokshard.core.urls import is_url
from tokshard.core.version import SCHEMA
from tokshard.core.wording import first_line
from tokshard.records.traces import Locate, pair, starting_from, traces_of
from tokshard.storage.text import parse_json, read_whole

_WRITE_ONE = "a baseline is a copy of what tokshard scan --report FILE.json wrote"
_NEVER_ACCEPTED = (
    *("unreadable", "interrupted-repair"),  # the scan could not see what is wrong with the set
    *("manifest-mismatch", "bit-rot"),  # more damage within the same blocks would look the same
)


class _ListedShard(msgspec.Struct):
    path: str
    tokens: int | None


class Baseline(msgspec.Struct):
    """The parts of a report that matter here. Every release has written them."""

    shards: list[_ListedShard]
    findings: list[Finding]


def read_baseline(path: str) -> Baseline:
    if not is_url(path) and not os.path.lexists(path):
        raise UnreadableError(path, "no such baseline", f"scan once without it; {_WRITE_ONE}")
    if not (data := read_whole(path, limits.BASELINE_BYTES)):
        advice = f"a shell empties the file after > before the scan begins; {_WRITE_ONE}"
        raise UnreadableError(path, "the baseline is empty", advice)
    document = parse_json(path, data, _WRITE_ONE)
    schema = document.get("schema") if isinstance(document, dict) else None
    if isinstance(schema, int) and schema > SCHEMA:
        raise UnreadableError(path, "is from a newer tokshard", "upgrade tokshard")
    try:
        return msgspec.convert(document, Baseline)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause = f"is not the report of a scan ({first_line(error)})"
        raise UnreadableError(path, cause, _WRITE_ONE) from error


def with_baseline(report: Report, baseline: Baseline) -> Report:
    here = starting_from(os.getcwd())
    ours = {shard.path: shard.tokens for shard in report.shards}
    theirs = {shard.path: shard.tokens for shard in baseline.shards}
    changes, _ = pair(
        traces_of(baseline.findings, theirs, _as_of_then(theirs, map(here, ours), here)),
        traces_of(report.findings, ours, here),
    )
    findings = (
        replace(each, in_baseline=change is None and each.rule not in _NEVER_ACCEPTED)
        for each, change in zip(report.findings, changes, strict=True)
    )
    return replace(report, findings=tuple(findings))


def _as_of_then(recorded: Collection[str], scanned: Iterable[str], here: Locate) -> Locate:
    """A report does not name its working folder. It is the one that leads to the most shards."""
    climbs = defaultdict[str, set[str]](set)
    for climb, rest in map(_split_climb, recorded):
        climbs[rest].add(climb)
    depths = {rest.count("/") + 1 for rest in climbs}
    votes = defaultdict[str, Counter[str]](Counter)
    for path in scanned:
        for depth in depths:
            start, *parts = path.rsplit("/", depth)
            for climb in climbs.get("/".join(parts), ()):
                votes[climb][start or "/"] += 1
    starts = {
        climb: max(counts, key=lambda start: (counts[start], start == here(climb)))
        for climb, counts in votes.items()
    }

    def locate(path: str) -> str:
        climb, rest = _split_climb(path)
        return starting_from(starts[climb])(rest) if climb in starts else here(path)

    return locate


def _split_climb(path: str) -> tuple[str, str]:
    """Into its leading ../ and the rest."""
    path = path if is_url(path) else os.path.normpath(path)
    rest = re.sub(r"^(\.\.(/|$))+", "", path)
    return path.removesuffix(rest), rest
