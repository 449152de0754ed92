"""The scan report for a person: damage first, each fault once, and what to type next."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from tokshard.core.findings import Example, Finding, urgency
from tokshard.core.report import Report, ShardReport
from tokshard.core.wording import counted, printable
from tokshard.reports.news import news_lines, standing
from tokshard.reports.steps import Steps

# Takes text and its role (a severity or "ok"), and may add colour.
Paint = Callable[[str, str], str]

SHOWN = 3
_SOURCES = {
    "stated": "stated",
    "index": "from the index",
    "tokenizer": "from the tokenizer",
    "vocabulary": "from the vocabulary size",
    "guess": "a guess from the vocabulary size",
}


def render_scan(report: Report, steps: Steps, paint: Paint) -> str:
    closing = [*summary_lines(report), verdict_line(report, paint), *step_lines(report, steps)]
    return as_text(*fault_paragraphs(report.findings, paint), news_lines(report), closing)


def step_lines(report: Report, steps: Steps) -> Iterator[str]:
    for label, command, remark in steps.after(report):
        yield f"{label}: {command}" + (f"  # {remark}" if remark else "")


def as_text(*paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, map("\n".join, paragraphs)))


def faults(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if finding.severity != "note"]


def first_and_more(paths: Sequence[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")


def fault_paragraphs(findings: Sequence[Finding], paint: Paint) -> list[list[str]]:
    return [list(_fault(group, paint)) for group in like_findings(findings)]


def like_findings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """In groups, the most urgent first. What is new is never lumped with what is known."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for each in sorted(findings, key=urgency):
        groups.setdefault((each.severity, each.rule, standing(each), each.advice), []).append(each)
    # Advice may quote a shard's own ids. Past a few variants, it is one fault again.
    variants = Counter(key[:-1] for key in groups)
    merged: dict[tuple[str, ...], list[Finding]] = {}
    for key, group in groups.items():
        merged.setdefault(key if variants[key[:-1]] <= SHOWN else key[:-1], []).extend(group)
    return [*merged.values()]


def _fault(group: Sequence[Finding], paint: Paint) -> Iterator[str]:
    first = group[0]
    label = paint(f"{first.severity}  {first.rule}", first.severity)
    label += f"  ({standing(first)})" if standing(first) else ""
    if len(group) == 1:
        yield f"{printable(first.path or 'the set')}  {label}"
        yield printable(f"  {first.message}")
        for example in first.examples[:SHOWN]:
            yield printable(f"  at {place_of(example)}")
            yield from _context(example)
    else:
        are_shards = all(finding.path for finding in group)
        yield f"{counted(len(group), 'shard' if are_shards else 'finding')}  {label}"
        for finding in group[:SHOWN]:
            place = f"; at {place_of(finding.examples[0])}" if finding.examples else ""
            yield printable(f"  {finding.path or 'the set'}: {finding.message}{place}")
            yield from (line for example in finding.examples[:1] for line in _context(example))
        if rest := group[SHOWN:]:
            yield printable(f"  and {_some([f.path or 'the set' for f in rest])}")
    yield printable(f"  {first.advice}")


def _some(paths: Sequence[str]) -> str:
    if len(paths) <= SHOWN:
        return ", ".join(paths)
    return f"{len(paths):,} more, from {paths[0]} to {paths[-1]} (--json lists all)"


def place_of(example: Example) -> str:
    numbers = {
        "token": example.token_offset,
        "byte": example.byte_offset,
        "sequence": example.sequence,
        "document": example.document,
    }
    if example.file:
        del numbers["byte"]
    place = [f"{name} {value:,}" for name, value in numbers.items() if value is not None]
    if example.file:
        place.append(f"byte {example.byte_offset:,} of {example.file}")
    if example.token is None:
        return ", ".join(place) + (
            f": {counted(example.length, 'token')}" if example.length else ""
        )
    times = f"{example.length:,} times " if example.length else ""
    return f"{', '.join(place)}: {times}id {example.token}"


def _context(example: Example) -> Iterator[str]:
    if example.context:
        yield printable(f"    | {example.context}")


def summary_lines(report: Report) -> Iterator[str]:
    yield from skipped_lines(report.shards)
    if healthy := [shard for shard in report.shards if shard.status == "ok"]:
        yield _healthy(healthy)
    delimiters = Counter((s.eot.id, s.eot.source) for s in report.shards if s.eot)
    if delimiters:
        told = [
            f"{token} ({_SOURCES[source]})" for (token, source), _ in delimiters.most_common(SHOWN)
        ]
        yield f"delimiter: {', '.join(told)}{', and others' if len(delimiters) > SHOWN else ''}"
    yield from map(printable, _fit(report))
    for each in report.benchmarks:
        yield printable(
            f"benchmark {each.name}: {each.found:,} of {counted(each.items, 'item')} found, "
            f"{each.absent:,} absent, {each.too_short:,} too short to judge; found means that one "
            f"document holds {each.coverage:.0%} of it"
        )
    for name, totals in report.sources.items():
        counts = [counted(totals.shards, "shard"), counted(totals.tokens, "token")]
        counts += [counted(totals.errors, "error"), counted(totals.warnings, "warning")]
        yield printable(f"source {name}: {', '.join(counts)}")
    if cached := sum(shard.cached for shard in report.shards):
        yield f"from the scan cache: {cached:,} of {counted(report.totals.shards, 'shard')}"
    for check, noun in (("length", "lengths"), ("duplicates", "duplicates")):
        if count := sum(check in shard.not_checked for shard in report.shards if shard.tokens):
            yield f"{noun} were not checked in {counted(count, 'shard')}: no documents were seen"


def _fit(report: Report) -> Iterator[str]:
    if tokenizer := report.tokenizer:
        size = f"{tokenizer.size:,} ids"
        if tokenizer.size > tokenizer.base_size:
            size += f", of which those from {tokenizer.base_size} on were added"
        used = _id_range(report.shards)
        yield f"tokenizer {tokenizer.name}: {size}" + (f"; the data uses {used}" if used else "")
    if model := report.model:
        positions = f", {counted(model.positions, 'position')}" if model.positions else ""
        yield f"model {model.name}: {counted(model.rows, 'row')}{positions}"


def _id_range(shards: Sequence[ShardReport]) -> str | None:
    lowest = [shard.min_token for shard in shards if shard.min_token is not None]
    highest = [shard.max_token for shard in shards if shard.max_token is not None]
    return f"ids {min(lowest)} to {max(highest)}" if lowest else None


def skipped_lines(shards: Sequence[ShardReport]) -> Iterator[str]:
    by_reason: dict[str | None, list[str]] = {}
    for shard in shards:
        if shard.status == "skipped":
            by_reason.setdefault(shard.reason, []).append(shard.path)
    for reason, paths in by_reason.items():
        yield printable(f"skipped {first_and_more(paths)}: {reason}")


def _healthy(shards: Sequence[ShardReport]) -> str:
    kinds = sorted({f"{shard.format} {shard.dtype}" for shard in shards if shard.dtype})
    facts = [counted(sum(shard.tokens or 0 for shard in shards), "token")]
    documents = [shard.documents for shard in shards if shard.documents is not None]
    if documents:
        bound = "" if len(documents) == len(shards) else "at least "
        facts.append(bound + counted(sum(documents), "document"))
    facts += filter(None, [_id_range(shards)])
    name = counted(len(shards), "healthy shard")
    if any("range" in shard.not_checked for shard in shards):
        name = f"{counted(len(shards), 'shard')} with no fault so far"
    return f"{name} ({', '.join(kinds)}): {', '.join(facts)}"


def verdict_line(report: Report, paint: Paint) -> str:
    totals, status = report.totals, report.exit_status
    word = paint(("OK", "FAILED", "INCOMPLETE")[status], "error" if status else "ok")
    counts = f"{counted(totals.errors, 'error')} and {counted(totals.warnings, 'warning')}"
    line = f"{word}: {counts} in {counted(totals.shards, 'shard')}"
    if status == 1 and all(f.in_baseline for f in report.findings if f.severity == "error"):
        line += ", under --strict"
    if accepted := [f.in_baseline for f in faults(report) if f.in_baseline is not None]:
        lacking = accepted.count(False)
        line += f"; {lacking:,} not in the baseline" if lacking else "; all in the baseline"
    if passed_over := report.passed_over:
        verb = "was" if len(passed_over) == 1 else "were"
        line += f"; {counted(len(passed_over), 'file')} of token data {verb} not checked"
    unchecked = [s for s in report.shards if "range" in s.not_checked and s.status != "skipped"]
    if not totals.shards or (
        any(shard.status not in ("ok", "warning") for shard in unchecked) and report.vocab
    ):
        return line
    if not unchecked:
        limit = f"a vocabulary of {report.vocab:,}" if report.vocab else "each source's vocabulary"
        return f"{line}; ids checked against {limit}; {_about_the_text(report)}"
    if all("runs" in shard.not_checked for shard in unchecked):
        remedy = "no token was read"
    else:
        remedy = "pass --vocab N" if report.vocab is None else "its rule is ignored"
    return f"{line}; the id range was not checked: {remedy}"


def _about_the_text(report: Report) -> str:
    if not report.texts_checked:
        return "text not checked"
    is_all = report.texts_checked == report.totals.shards
    return "text sampled" + ("" if is_all else f" in {counted(report.texts_checked, 'shard')}")
