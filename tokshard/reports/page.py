"""One HTML page that needs no other file. Its script only steers through what is already there."""

import base64
import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import NamedTuple
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from tokshard.core.findings import Example, Finding
from tokshard.core.report import Report, ShardReport
from tokshard.core.version import VERSION
from tokshard.core.wording import counted, printable, shell_word
from tokshard.reports import news, shard_map
from tokshard.reports.outline import length_bins, plain, tallies
from tokshard.reports.steps import Steps, Suggestion
from tokshard.reports.text import (
    SHOWN,
    faults,
    like_findings,
    place_of,
    summary_lines,
    verdict_line,
)

_BAR_WIDTH = 1000
_MARK_WIDTH = 8  # so that one token in a billion shows


class _Banner(NamedTuple):
    tone: str
    word: str
    reach: str  # how many shards are affected


class _ShardBar(NamedTuple):
    """A shard from its first token to the last that was promised."""

    held: int  # the width of what is there
    marks: str  # an SVG path
    shortfall: str


def render_page(report: Report, steps: Steps, began: float, ended: float) -> str:
    cells = shard_map.cells_of(report)
    legend, promised = shard_map.legend(cells), dict(shard_map.promised_tokens(report))
    shards, addresses = {each.path: each for each in report.shards}, _addresses(report.findings)
    style, script = _template("page.css"), _template("page.js")
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "address": lambda finding: addresses[id(finding)],
        "bar": lambda finding: _bar(finding, shards.get(finding.path), promised),
        "basename": os.path.basename,
        "counted": counted,
        "excerpt": _excerpt,
        "facts": lambda shard: " · ".join(_facts(shard)),
        "look": steps.look,
        "number": lambda value: "unknown" if value is None else f"{value:,}",
        "place": place_of,
        "shard_address": _shard_address,
        "standing": news.standing,
    }
    return environment.from_string(_template("page.html")).render(
        report=report,
        verdict=verdict_line(report, plain),
        banner=_banner(report, legend),
        suggestions=_suggestions(report, steps),
        summary=[*summary_lines(report)],
        news=news,
        groups=like_findings(report.findings),
        tallies=tallies(report),
        shown=SHOWN,
        cached=sum(shard.cached for shard in report.shards),
        not_checked=Counter(check for shard in report.shards for check in shard.not_checked),
        cells=cells,
        legend=legend,
        map_groups=shard_map.in_groups(cells),
        lengths=length_bins(report.document_lengths or ()),
        ended=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(ended)),
        seconds=max(ended - began, 0),
        version=VERSION,
        bar_width=_BAR_WIDTH,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; base-uri 'none'; form-action 'none'; "
        f"style-src '{_digest(style)}'; script-src '{_digest(script)}'",
    )


def _template(name: str) -> str:
    return (resources.files("tokshard.reports") / "templates" / name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _as_text(value: object) -> object:
    """Sees every value. Escaping alone would let controls and direction marks through."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _shard_address(path: str) -> str:
    return f"shard={quote(os.fsencode(path))}"


def _addresses(findings: Sequence[Finding]) -> dict[int, str]:
    """By each finding's `id`. They hold no position, so tomorrow's page has the same ones."""
    addresses, taken = {}, set()
    for finding in findings:
        address = f"finding={finding.rule}"
        if finding.path:
            address = f"{_shard_address(finding.path)}&{address}"
        if not finding.path or address in taken:  # then only its message tells it from another
            address += f"&about={hashlib.sha256(ascii(finding.message).encode()).hexdigest()[:8]}"
        taken.add(address)
        addresses[id(finding)] = address
    return addresses


def _banner(report: Report, legend: Mapping[str, int]) -> _Banner:
    """It is green only if all was checked, and nothing was found."""
    unchecked = sum(shard.is_unproven and shard.status != "unreadable" for shard in report.shards)
    counts = {
        "unreadable": legend.get("unreadable"),
        "with errors": legend.get("error"),
        "with warnings": legend.get("warning"),
        "missing": legend.get("missing"),
        "not fully checked": unchecked,
    }
    reach = " · ".join(f"{counted(n, 'shard')} {state}" for state, n in counts.items() if n)
    if status := report.exit_status:
        return _Banner(*(("error", "FAILED"), ("unreadable", "INCOMPLETE"))[status - 1], reach)
    if report.totals.errors:
        return _Banner("warning", "OK, with known errors", reach)
    if faults(report):
        return _Banner("warning", "OK, with warnings", reach)
    if "missing" in legend:
        return _Banner("warning", "OK, with shards missing", reach)
    if unchecked:
        return _Banner("note", "OK, as far as checked", reach)
    return _Banner("ok", "OK", reach)


def _suggestions(report: Report, steps: Steps) -> list[Suggestion]:
    suggestions = [*steps.after(report)]
    if steps.folder and (suggestions or any(map(steps.look, report.findings))):
        return [
            Suggestion("go", f"cd {shell_word(steps.folder)}", "the scan's folder"),
            *suggestions,
        ]
    return suggestions


def _facts(shard: ShardReport) -> Iterator[str]:
    yield from filter(None, (shard.reason, shard.source, shard.format, shard.dtype))
    if shard.tokens is not None:
        yield counted(shard.tokens, "token")
    if shard.documents is not None:
        yield counted(shard.documents, "document")
    if shard.min_token is not None:
        yield f"ids {shard.min_token} to {shard.max_token}"
    if shard.cached:
        yield "from the scan cache"
    if shard.not_checked:
        yield f"not checked: {', '.join(shard.not_checked)}"


def _excerpt(example: Example) -> tuple[str, str, str]:
    """The text before the token, the token's own, and the text after it."""
    text = example.context or ""
    start, stop = example.token_span or (len(text), len(text))
    return text[:start], text[start:stop], text[stop:]


def _bar(
    finding: Finding, shard: ShardReport | None, promised: Mapping[str, int]
) -> _ShardBar | None:
    if shard is None or not (whole := promised.get(shard.path, shard.tokens)):
        return None
    held, scale, boxes = shard.tokens or 0, _BAR_WIDTH / whole, []
    for example in finding.examples:
        if example.token_offset is not None:
            width = min(max(round((example.length or 1) * scale), _MARK_WIDTH), _BAR_WIDTH)
            left = min(round(example.token_offset * scale), _BAR_WIDTH - width)
            boxes.append(f"M{left} 0h{width}v1h-{width}z")
    if held == whole:
        return _ShardBar(_BAR_WIDTH, "".join(boxes), "") if boxes else None
    shortfall = f"holds {held:,} of {counted(whole, 'token')}"
    return _ShardBar(min(round(held * scale), _BAR_WIDTH - _MARK_WIDTH), "".join(boxes), shortfall)
