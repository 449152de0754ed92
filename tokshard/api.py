"""The public calls. Their keyword arguments mean what the flags of the same name do."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from tokshard.config.file import read_config
from tokshard.config.resolve import all_paths, make_job
from tokshard.core.errors import TokshardError
from tokshard.core.findings import Finding, as_error
from tokshard.core.job import Job
from tokshard.core.options import StrPath, several
from tokshard.core.report import Report
from tokshard.core.settings import options_of, parse_settings
from tokshard.core.wording import unknown
from tokshard.dataset.opening import open_one
from tokshard.inspect.views import OpenShard
from tokshard.judge.verdict import run_scan
from tokshard.reading.guess import expected_delimiter
from tokshard.storage.call import as_one_call
from tokshard.storage.paths import require_local

__all__ = [
    "Finding",
    "Report",
    "TokshardError",
    "convert",
    "diff",
    "grep",
    "open",
    "repair",
    "scan",
    "undo",
]

if TYPE_CHECKING:
    from distributed import Client

    from tokshard.core.rewrites import ConvertReport, RepairReport, UndoReport
    from tokshard.core.searches import DiffReport, GrepReport


@as_one_call
def scan(
    paths: StrPath | Iterable[StrPath] = (),
    *,
    from_file: StrPath | None = None,
    client: "Client | None" = None,
    **stated: Any,
) -> Report:
    """Read every token of these files, folders, globs or Megatron prefixes.

    Bad or unreadable data is a finding. Raises `TokshardError` for a bad setting, and if the
    paths lead to no shard at all. With a Dask `client`, which stays open, its cluster reads.
    """
    if client is not None and stated.get("scheduler") is not None:
        raise TokshardError("client and scheduler both name a cluster; use only one of them")
    cluster = {} if client is None else {"scheduler": client}
    job = _job("scan", paths, from_file, stated | cluster)
    if job.whole.places:
        from tokshard.places.scan import scan_and_list

        report = scan_and_list(job, job.whole.places)
    else:
        report = run_scan(job)
    _require_shards(report)
    return report


@as_one_call
def open(
    path: StrPath,
    *,
    vocab: int | None = None,
    eot: int | Literal["none"] | None = None,
    format: str | None = None,
    dtype: str | None = None,
    column: str | None = None,
) -> OpenShard:
    """Map one shard. Without an index, its `documents` need `eot`, or `vocab=50257`.

    Raises `TokshardError` if header, index and size disagree. Only `scan` checks the tokens.
    """
    require_local(os.fsdecode(path), "only a local file can be mapped, so download it, or use show")
    settings = parse_settings(
        {"vocab": vocab, "eot": eot, "format": format, "dtype": dtype, "column": column}
    )
    shard = open_one(os.fsdecode(path), settings)
    for finding in shard.findings:
        if finding.severity == "error":
            raise TokshardError(
                f"{shard.path}: {finding.rule}: {finding.message}; {finding.advice}"
            )
    # Nothing is sampled for a guess at the delimiter.
    return OpenShard(shard, settings, expected_delimiter([shard], replace(settings, quick=True)))


@as_one_call
def repair(
    paths: StrPath | Iterable[StrPath] = (),
    *,
    in_place: bool = False,
    out: StrPath | None = None,
    allow_loss: bool = False,
    fix: str | Iterable[str] = (),
    bad_tokens: str = "drop-document",
    max_loss: float | str | None = None,
    too_long: Literal["split", "truncate", "drop"] | None = None,
    from_file: StrPath | None = None,
    **stated: Any,
) -> "RepairReport":
    """Plan a repair, and carry it out if `in_place` or `out` is given.

    A fix that is declined is in the report. If this raises, no shard has been changed.
    """
    from tokshard.repairs.choices import parse_choices
    from tokshard.repairs.repair import run_repair

    job = _job("repair", paths, from_file, stated)
    choices = parse_choices(
        job.common_settings(),
        allow_loss=allow_loss,
        fix=fix,
        bad_tokens=bad_tokens,
        max_loss=max_loss,
        too_long=too_long,
    )
    folder = None if out is None else os.fsdecode(out)
    report = run_repair(job, choices, in_place=in_place, out=folder)
    _require_shards(report.scan)
    return report


@as_one_call
def undo(
    paths: StrPath | Iterable[StrPath] = (),
    *,
    discard: bool = False,
    from_file: StrPath | None = None,
) -> "UndoReport":
    """Bring back what the last in-place repair of these shards replaced, or `discard` it."""
    from tokshard.repairs.undo import run_undo

    return run_undo(all_paths(_names(paths), from_file), discard=discard)


@as_one_call
def convert(
    paths: StrPath | Iterable[StrPath] = (),
    *,
    to: str,
    out: StrPath,
    shard_tokens: int | str | None = None,
    name: str | None = None,
    to_dtype: str | None = None,
    eot_position: Literal["start", "end", "keep"] | None = None,
    shuffle: int | None = None,
    dedup: bool = False,
    exclude: StrPath | Iterable[StrPath] = (),
    drop: StrPath | Iterable[StrPath] = (),
    from_file: StrPath | None = None,
    **stated: Any,
) -> "ConvertReport":
    """Write healthy shards again in the folder `out`. Raises `TokshardError` for damaged ones."""
    from tokshard.conversion.convert import run_convert
    from tokshard.conversion.target import parse_target

    target = parse_target(
        to=to,
        shard_tokens=shard_tokens,
        name=name,
        to_dtype=to_dtype,
        eot_position=eot_position,
        shuffle=shuffle,
        dedup=dedup,
        exclude=_names(exclude),
        drop=_names(drop),
        trainer=stated.get("trainer"),
    )
    return run_convert(_job("convert", paths, from_file, stated), target, os.fsdecode(out))


@as_one_call
def grep(
    text: str | Iterable[str] = (),
    paths: StrPath | Iterable[StrPath] = (),
    *,
    ids: Iterable[int] = (),
    ignore_case: bool = False,
    max_count: int | None = None,
    from_file: StrPath | None = None,
    **stated: Any,
) -> "GrepReport":
    """Find a text, any of several texts, or else a run of `ids`.

    Data that could not be searched is in `not_searched`. Raises `TokshardError` if that is all.
    """
    from tokshard.search.grep import parse_wanted, run_grep

    wanted = parse_wanted(several(text), ids, ignore_case=ignore_case, max_count=max_count)
    job = _job("grep", paths, from_file, stated)
    report = run_grep(job, wanted, stated.get("places") and job.whole.places)
    if report.not_searched and not report.shards:
        raise as_error(report.not_searched[0])
    return report


@as_one_call
def diff(
    a: StrPath | Iterable[StrPath], b: StrPath | Iterable[StrPath], **stated: Any
) -> "DiffReport":
    """Compare two sets by their documents. Raises `TokshardError` if one cannot be read."""
    from tokshard.search.diff import run_diff

    job_a, job_b = (_job("diff", paths, None, stated) for paths in (a, b))
    return run_diff(job_a, job_b, stated.get("places") and job_a.whole.places)


def _job(
    command: str,
    paths: StrPath | Iterable[StrPath],
    from_file: StrPath | None,
    stated: Mapping[str, Any],
) -> Job:
    # The library returns its report, and writes none.
    settings = {option.name for option in options_of(command) if option.help} - {"report"}
    keywords = sorted({*settings, "config", "source"})
    for name in stated.keys() - keywords:
        raise TypeError(unknown("keyword argument", name, keywords))
    flags = {**stated, "from_file": from_file}
    path = flags.pop("config", None)
    config = None if path is None else read_config(os.fsdecode(path))
    return make_job(command, _names(paths), flags, config)


def _require_shards(report: Report) -> None:
    if not report.totals.shards:
        raise as_error(next(each for each in report.findings if each.rule == "unreadable"))


def _names(paths: StrPath | Iterable[StrPath]) -> list[str]:
    return [*map(os.fsdecode, [paths] if isinstance(paths, str | bytes | os.PathLike) else paths)]
