"""The report files of a scan that has failed. Otherwise the last scan's would stand for it."""

import difflib
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

import click

from tokshard.cli.report_files import holds_report, is_among, write_reports
from tokshard.cli.scan import scan
from tokshard.cli.terminal import complain
from tokshard.config.file import USUAL_FILES
from tokshard.config.salvage import salvage_config
from tokshard.core.findings import found
from tokshard.core.report import Report
from tokshard.core.urls import without_secrets
from tokshard.reports.steps import Steps

_HELP = ("-h", "--help")
_INPUTS = ("--manifest", "--baseline", "--from")


class _Typed(NamedTuple):
    values: dict[str, list[str]]  # by the flag
    has_paths: bool


def publish_failure(
    cause: str, advice: str, words: Sequence[str], owed: Sequence[str] | None, began: float
) -> None:
    """`words` are the scan's arguments. `owed` is None if it failed before it knew its reports."""
    failure = found("unreadable", None, without_secrets(cause), without_secrets(advice))
    report = Report(shards=(), findings=(failure,), vocab=None, strict=False)
    for path in _named_reports(words) if owed is None else owed:
        try:
            write_reports(report, [path], steps=Steps(), began=began, ended=time.time())
        except Exception as error:  # the other reports are still due
            if holds_report(path):
                complain(f"{path}: still shows an earlier scan, since writing it failed ({error})")


def _named_reports(words: Sequence[str]) -> list[str]:
    """The command line may be garbled, so no file is replaced unless it holds a report."""
    values, has_paths = _read_leniently(words)
    if values.keys() & set(_HELP):
        return []
    usual = [*filter(os.path.lexists, USUAL_FILES)][:1]
    configs = values.get("--config", usual)[-1:]
    reports = values.get("--report", [])
    inputs = [*configs, *(path for flag in _INPUTS for path in values.get(flag, ()))]
    for config in map(salvage_config, () if "--no-config" in values else configs):
        inputs += config.inputs
        # As in `make_job`, a run on a part of the config's paths does not speak for them all.
        is_partial = "--source" in values or (config.has_paths and has_paths)
        reports = reports or ([] if is_partial else config.reports)
    return [
        path
        for path in dict.fromkeys(reports)
        if not is_among(path, inputs) and (_is_blank(path) or holds_report(path))
    ]


def _is_blank(path: str) -> bool:
    return not (os.path.exists(path) and os.path.getsize(path))


def _read_leniently(words: Sequence[str]) -> _Typed:
    """Click gives up at the first mistake."""
    takes_value = dict.fromkeys(_HELP, False) | {
        flag: not option.is_flag
        for option in scan.params
        if isinstance(option, click.Option)
        for flag in (*option.opts, *option.secondary_opts)
    }
    values: dict[str, list[str]] = {}
    has_paths, rest = False, [*reversed(words)]
    while rest:
        word = rest.pop()
        if word == "--":
            return _Typed(values, has_paths or bool(rest) or "--from" in values)
        if not word.startswith("-") or word == "-":
            has_paths = True
            continue
        flag, is_joined, value = word.partition("=")
        own = values.setdefault(flag, [])
        # After an empty shell variable, the next flag stands where the value should.
        is_next_free = bool(rest) and rest[-1].partition("=")[0] not in takes_value
        if is_joined:
            own.append(value)
        elif is_next_free and _takes(flag, rest[-1], takes_value):
            own.append(rest.pop())
    return _Typed(values, has_paths or "--from" in values)


def _takes(flag: str, word: str, takes_value: dict[str, bool]) -> bool:
    """Whether the word is this flag's value. A mistyped flag counts as the nearest one."""
    if not flag.startswith("--") and flag[:2] in takes_value:
        return flag in takes_value and takes_value[flag]  # -j4 has its value already
    nearest = difflib.get_close_matches(flag, takes_value, n=1, cutoff=0.75)
    return takes_value[nearest[0]] if nearest else not os.path.lexists(word)
