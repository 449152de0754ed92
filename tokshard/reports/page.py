"""One HTML page that needs no other file. Its script only filters what is already there."""

import base64
import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from tokshard.core.findings import Finding
from tokshard.core.report import Report, ShardReport
from tokshard.core.version import VERSION
from tokshard.core.wording import counted, printable
from tokshard.reports.outline import Subject, closing_lines, length_bins, plain, subjects, tallies
from tokshard.reports.text import place_of, verdict_line

_WORST_FIRST = ("unreadable", "error", "warning", "note", "ok", "skipped")
_MAX_MAP_GROUPS = 24
_STRIP_WIDTH = 1000
_MARK_WIDTH = 8  # so that one token in a billion shows


class _Card(NamedTuple):
    number: int
    status: str  # as a shard's, or "note" for a sound one that has notes
    subject: Subject


def render_page(report: Report, next_command: str, began: float, ended: float) -> str:
    entries = [_Card(n, _status(subject), subject) for n, subject in enumerate(subjects(report))]
    shards = [entry for entry in entries if entry.subject.shard]
    statuses = Counter(entry.status for entry in shards)
    style, script = _template("page.css"), _template("page.js")
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "basename": os.path.basename,
        "counted": counted,
        "facts": lambda shard: " · ".join(_facts(shard)),
        "marks": _marks,
        "number": lambda value: "unknown" if value is None else f"{value:,}",
        "place": place_of,
    }
    return environment.from_string(_template("page.html")).render(
        report=report,
        verdict=verdict_line(report, plain),
        closing_lines=closing_lines(report, next_command),
        tallies=tallies(report),
        cached=sum(shard.cached for shard in report.shards),
        not_checked=Counter(check for shard in report.shards for check in shard.not_checked),
        legend={status: statuses[status] for status in _WORST_FIRST if statuses[status]},
        map_groups=_map_groups(shards),
        lengths=length_bins(report.document_lengths or ()),
        entries=sorted(entries, key=lambda entry: _WORST_FIRST.index(entry.status)),
        ended=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(ended)),
        seconds=max(ended - began, 0),
        version=VERSION,
        strip_width=_STRIP_WIDTH,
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


def _status(subject: Subject) -> str:
    if subject.is_unreadable:
        return "unreadable"
    if subject.findings:
        return subject.findings[0].severity
    return subject.shard.status if subject.shard else "ok"


def _map_groups(entries: Sequence[_Card]) -> dict[str, Sequence[_Card]]:
    """By source or else by folder, unless the headings would outweigh the map."""
    groups: dict[str, list[_Card]] = {}
    for entry in entries:
        source = entry.subject.shard and entry.subject.shard.source
        groups.setdefault(source or os.path.dirname(entry.subject.name) or ".", []).append(entry)
    return dict(groups) if len(groups) <= _MAX_MAP_GROUPS else {"": entries}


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


def _marks(finding: Finding, shard: ShardReport | None) -> str:
    """An SVG path with a box for each example that lies among the shard's tokens."""
    if not (shard and shard.tokens):
        return ""
    scale, boxes = _STRIP_WIDTH / shard.tokens, []
    for example in finding.examples:
        if example.token_offset is not None:
            width = min(max(round((example.length or 1) * scale), _MARK_WIDTH), _STRIP_WIDTH)
            left = min(round(example.token_offset * scale), _STRIP_WIDTH - width)
            boxes.append(f"M{left} 0h{width}v1h-{width}z")
    return "".join(boxes)
