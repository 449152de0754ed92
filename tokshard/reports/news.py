"""What is new since the last run, in words and in counts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from tokshard.core.changes import Changes
from tokshard.core.findings import Change, Finding
from tokshard.core.report import Report
from tokshard.core.wording import counted, printable

_NAMED = 3
_NOTHING = Changes(since="", same_settings=True, whole=True)


def standing(finding: Finding) -> str:
    """How it compares with the last run and with the baseline; empty if there is nothing to say."""
    baseline = {True: "in the baseline", False: "not in the baseline", None: None}
    return ", ".join(filter(None, (finding.change, baseline[finding.in_baseline])))


def change_counts(report: Report) -> dict[str, dict[str, int]]:
    changes, present = report.changes or _NOTHING, Counter(f.change for f in report.findings)
    return {
        "findings": {each: present[each] for each in get_args(Change)}
        | {"gone": len(changes.gone)},
        "shards": {change: len(paths) for change, paths in changes.shards.items()},
    }


def news_lines(report: Report) -> Iterator[str]:
    if (changes := report.changes) is None:
        return
    yield f"since the last run ({last_run_time(changes)}): {_headline(report)}"
    for change in get_args(Change):
        if findings := [each for each in report.findings if each.change == change]:
            yield _listed(change, [f"{f.rule} in {f.path or 'the set'}" for f in findings])
    if changes.gone:
        yield _listed("gone", [f"{f.rule} in {f.path or 'the set'}" for f in changes.gone])
    yield from (_listed(change, paths) for change, paths in changes.shards.items() if paths)
    yield from (f"  {caveat}" for caveat in caveats(changes))


def last_run_time(changes: Changes) -> str:
    return f"{changes.since[:16].replace('T', ' ')} UTC"


def caveats(changes: Changes) -> Iterator[str]:
    if not changes.same_settings:
        yield "that run had other settings, so a new finding may be old damage, and none is gone"
    if not changes.whole:
        yield "this scan did not cover all of that run, so nothing is called gone or lost"


def _headline(report: Report) -> str:
    parts = []
    for subject, counts in change_counts(report).items():
        told = [(count, change) for change, count in counts.items() if count]
        if told:
            first = f"{counted(told[0][0], subject.removesuffix('s'))} {told[0][1]}"
            parts.append(", ".join([first, *(f"{count:,} {change}" for count, change in told[1:])]))
    return "; ".join(parts) or "nothing new"


def _listed(change: str, names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return printable(f"  {change}: {', '.join(names[:_NAMED])}{more}")
