"""What headers and indexes say, as a table or as JSON."""

from collections.abc import Mapping
from typing import Any

from tokshard.core.report import SCHEMA, Report
from tokshard.core.wording import printable
from tokshard.reports.text import Paint, fault_paragraphs, skipped_lines

Headers = Mapping[str, Mapping[str, int | str]]

_FIELDS = ("path", "format", "dtype", "status", "tokens", "documents", "reason")


def info_to_dict(report: Report, headers: Headers) -> dict[str, Any]:
    shards = [
        {field: getattr(shard, field) for field in _FIELDS}
        | {"header": dict(headers.get(shard.path, {}))}
        for shard in report.shards
    ]
    whole = report.to_dict()
    return {
        "schema": SCHEMA,
        "totals": whole["totals"],
        "shards": shards,
        "findings": whole["findings"],
    }


def render_info(report: Report, headers: Headers, paint: Paint) -> str:
    rows = [("path", "format", "dtype", "tokens", "documents", "header")]
    for shard in report.shards:
        if shard.format is not None:
            header = ", ".join(f"{name} {value}" for name, value in headers[shard.path].items())
            described = printable(shard.path), shard.format, shard.dtype or "-"
            counts = _number(shard.tokens), _number(shard.documents)
            rows.append((*described, *counts, header or "none"))
    if len(rows) > 2:
        rows.append(
            ("total", "", "", _number(report.totals.tokens), _number(report.totals.documents), "")
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>><", widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    paragraphs = [
        [*(table if len(rows) > 1 else []), *skipped_lines(report.shards)],
        *fault_paragraphs(report.findings, paint),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"
