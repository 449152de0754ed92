"""A summary for a CI job. Users' text stands only in code, where nothing is markup or a link."""

import re
from collections.abc import Iterator, Sequence

from tokshard.core.report import Report, Totals
from tokshard.core.wording import counted, printable
from tokshard.reports.news import news_lines
from tokshard.reports.outline import plain, tallies
from tokshard.reports.steps import Steps
from tokshard.reports.text import fault_paragraphs, step_lines, summary_lines, verdict_line

# GitHub drops a step summary above 1 MiB, and refuses a comment above 65,536 characters.
MAX_BYTES = 60_000
_LEFT_OUT = "Some parts did not fit in this summary. The JSON and HTML reports hold everything."


def render_markdown(report: Report, steps: Steps) -> str:
    """A block that does not fit is left out whole, so that no fence or command is cut."""
    kept, room, is_whole = [], MAX_BYTES - len(_LEFT_OUT) - 1, True
    for block in _blocks(report, steps):
        if (size := len(block.encode()) + 2) <= room:
            kept.append(block)
            room -= size
        else:
            is_whole = False
    return "\n\n".join(kept if is_whole else [*kept, _LEFT_OUT]) + "\n"


def _blocks(report: Report, steps: Steps) -> Iterator[str]:
    yield f"### {_prose(verdict_line(report, plain))}"
    cached = sum(shard.cached for shard in report.shards)
    from_cache = f"; {counted(cached, 'shard')} from the scan cache" if cached else ""
    yield f"tokshard scan of {_size(report.totals)}{from_cache}."
    if news := [*news_lines(report)]:
        yield _code_block(news)
    if rows := [
        f"| {severity} | `{rule.name}` | {count:,} | {_prose(rule.summary)} |"
        for severity, rule, count in tallies(report)
    ]:
        head = ["| severity | rule | findings | meaning |", "| --- | --- | ---: | --- |"]
        yield "\n".join(head + rows)
    if lines := [*summary_lines(report), *step_lines(report, steps)]:
        yield _code_block(lines)
    if sources := [
        f"- {_code(name)}: {counted(totals.errors, 'error')} and "
        f"{counted(totals.warnings, 'warning')} in {_size(totals)}"
        for name, totals in report.sources.items()
    ]:
        yield "\n".join(sources)
    yield from map(_code_block, fault_paragraphs(report.findings, plain))


def _size(totals: Totals) -> str:
    counts = {"shard": totals.shards, "token": totals.tokens, "document": totals.documents}
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count is not None)


def _prose(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$]", r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    fence = _fence(text, 1)
    return f"{fence} {printable(text)} {fence}"


def _code_block(lines: Sequence[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = _fence(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
