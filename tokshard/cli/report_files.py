"""Writing a scan's report to files, each in the format that its suffix names."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.report import Report
from tokshard.reports.steps import Steps
from tokshard.storage.atomic import replace_file, require_writable
from tokshard.storage.files import open_file

_MAX_PREVIOUS_BYTES = 1 << 20


class _FinishedScan(NamedTuple):
    report: Report
    steps: Steps
    began: float
    ended: float


class _ReportFormat(NamedTuple):
    render: Callable[[_FinishedScan, str], str]
    signature: bytes  # a pattern for the first bytes of every such report


def require_report_paths(
    paths: Sequence[str], inputs: Mapping[str, Sequence[str | None]] | None = None
) -> None:
    """`inputs` are the files that the scan reads, by what they are."""
    for path in paths:
        for noun, files in (inputs or {}).items():
            if is_among(path, filter(None, files)):
                raise TokshardError(f"{path}: is the {noun}; give the report another name")
        _format(path)
        require_writable(path)
        if path.endswith(".json") and os.path.exists(path) and not holds_report(path):
            from tokshard.records.manifest import holds_manifest

            if holds_manifest(path):
                raise TokshardError(f"{path}: is a manifest; give the report another name")


def is_among(path: str, files: Iterable[str]) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, files)


def holds_report(path: str) -> bool:
    """Whether a scan has written this local file."""
    try:
        with open_file(os.path.abspath(path)) as file:
            return re.match(_format(path).signature, file.head) is not None
    except TokshardError:
        return False


def write_reports(
    report: Report,
    paths: Sequence[str],
    *,
    steps: Steps,
    began: float,
    ended: float,
    written: Callable[[str], object] = lambda path: None,
) -> None:
    """Tries every path before it raises. Times are Unix seconds."""
    run, failures = _FinishedScan(report, steps, began, ended), []
    for path in dict.fromkeys(paths):
        try:
            replace_file(path, _format(path).render(run, path).encode())
            written(path)
        except Exception as error:  # a bug in one format must not silence the others either
            failures.append(error)
    for failure in failures:
        if not isinstance(failure, TokshardError):
            raise failure
    if failures:
        raise TokshardError(". ".join(map(str, failures))) from failures[0]


def _format(path: str) -> _ReportFormat:
    suffix = os.path.splitext(path)[1]
    if suffix not in _FORMATS:
        raise TokshardError(
            f"{path}: the suffix selects the report's format; use one of {', '.join(_FORMATS)}"
        )
    return _FORMATS[suffix]


def _json(run: _FinishedScan, _path: str) -> str:
    return json.dumps(run.report.to_dict()) + "\n"


# Each format's library takes about as long to import as a small scan, so only those in use are.
def _junit(run: _FinishedScan, _path: str) -> str:
    from tokshard.reports.junit import render_junit

    return render_junit(run.report, run.began, run.ended)


def _prometheus(run: _FinishedScan, path: str) -> str:
    from tokshard.reports.prometheus import render_prometheus

    previous = ""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            previous = file.read(_MAX_PREVIOUS_BYTES).decode(errors="replace")
    name = os.path.splitext(os.path.basename(path))[0]
    return render_prometheus(run.report, name, previous, run.began, run.ended)


def _markdown(run: _FinishedScan, _path: str) -> str:
    from tokshard.reports.markdown import render_markdown

    return render_markdown(run.report, run.steps)


def _page(run: _FinishedScan, _path: str) -> str:
    from tokshard.reports.page import render_page

    return render_page(run.report, run.steps, run.began, run.ended)


_FORMATS = {
    ".json": _ReportFormat(_json, rb'{\s*"schema": \d+,\s*"version": "[^"]*",\s*"ok":'),
    ".xml": _ReportFormat(_junit, rb'(?s).*<testsuites [^>]*name="tokshard"'),
    ".prom": _ReportFormat(_prometheus, rb"# HELP tokshard_"),
    ".md": _ReportFormat(_markdown, rb"### .*\s+tokshard scan of "),
    ".html": _ReportFormat(_page, rb"(?s).* tokshard</title>"),
}
