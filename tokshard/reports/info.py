"""What headers and indexes say, as a table or as JSON."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import Any

from tokshard.core.report import Info
from tokshard.core.text import Candidate
from tokshard.core.version import SCHEMA
from tokshard.core.wording import printable
from tokshard.reports.text import Paint, as_text, fault_paragraphs, first_and_more, skipped_lines

_FIELDS = ("path", "format", "dtype", "status", "tokens", "documents", "reason")


def info_to_dict(info: Info) -> dict[str, Any]:
    report, headers, guesses, candidates = info
    shards = [
        {field: getattr(shard, field) for field in _FIELDS}
        | {"header": dict(headers.get(shard.path, {}))}
        | {"guess": guesses[shard.path]._asdict() if shard.path in guesses else None}
        | (
            {"candidates": [each._asdict() for each in candidates.get(shard.path, ())]}
            if candidates
            else {}
        )
        for shard in report.shards
    ]
    whole = report.to_dict()
    return {
        "schema": SCHEMA,
        "totals": whole["totals"],
        "shards": shards,
        "findings": whole["findings"],
    }


def render_info(info: Info, paint: Paint) -> str:
    report, headers = info.report, info.headers
    rows = [("path", "format", "dtype", "tokens", "documents", "header")]
    for shard in report.shards:
        if shard.format is not None:
            header = ", ".join(f"{name} {value}" for name, value in headers[shard.path].items())
            described = printable(shard.path), shard.format, shard.dtype or "-"
            counts = _number(shard.tokens), _number(shard.documents)
            rows.append((*described, *counts, header or "none"))
    if len(rows) > 2:
        totals = report.totals
        are_all_counted = all(
            shard.documents is not None for shard in report.shards if shard.format
        )
        documents = totals.documents if are_all_counted else None
        rows.append(("total", "", "", _number(totals.tokens), _number(documents), ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>><", widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    return as_text(
        [*(table if len(rows) > 1 else []), *skipped_lines(report.shards)],
        _guesses(info),
        *starmap(_ranking, info.candidates.items()),
        *fault_paragraphs(report.findings, paint),
    )


def _guesses(info: Info) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for shard in info.report.shards:
        if (guess := info.guesses.get(shard.path)) is None:
            continue
        side = {"start": ", before each document", "end": ", after each document", None: ""}
        delimiter = "no delimiter" if guess.eot is None else f"the delimiter {guess.eot}"
        writer = " or ".join(guess.tokenizers) or f"none recognised; ids reach {guess.max_token}"
        told = f"{shard.dtype}; {delimiter}{side[guess.position]}; tokenizer: {writer}"
        alike.setdefault(told, []).append(shard.path)
    for told, paths in alike.items():
        yield printable(f"a guess for {first_and_more(paths)}, from a sample: {told}")


def _ranking(path: str, candidates: Sequence[Candidate]) -> Iterator[str]:
    yield printable(f"tokenizers for {path}, the best first:")
    width = max(len(printable(each.name)) for each in candidates)
    for name, fits, misfits, unknown, text in candidates:
        verdict = {True: "fits", False: "does not fit", None: "cannot be judged"}[fits]
        facts = [] if misfits is None else [f"{misfits:.1%} misfits"]
        facts += [f"{unknown:.1%} ids that it lacks"] if unknown else []
        yield f"  {printable(name):{width}}  {', '.join([verdict, *facts])}"
        yield printable(f"    | {text}")


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"
