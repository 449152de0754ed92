"""The public calls. Their keyword arguments mean what the flags of the same name do."""

import os
from collections.abc import Iterable
from typing import Literal

from tokshard.check.describe import glance
from tokshard.check.examine import expected_delimiter
from tokshard.check.lists import read_path_list
from tokshard.check.opening import Unread, open_all
from tokshard.check.scan import run_scan
from tokshard.check.views import OpenShard
from tokshard.core.errors import TokshardError
from tokshard.core.findings import Finding
from tokshard.core.report import Report
from tokshard.core.settings import parse_settings
from tokshard.core.shard import Shard
from tokshard.scanner.workers import Workers

__all__ = ["Finding", "Report", "TokshardError", "open", "scan"]

StrPath = str | os.PathLike[str]


def scan(
    paths: StrPath | Iterable[StrPath] = (),
    *,
    vocab: int | None = None,
    eot: int | Literal["none"] | None = None,
    bos: int | None = None,
    pad: int | None = None,
    allow_id: int | Iterable[int] = (),
    format: str | None = None,
    dtype: str | None = None,
    quick: bool = False,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    jobs: int | None = None,
    from_file: StrPath | None = None,
) -> Report:
    """Read every token of these files, folders, globs or Megatron prefixes.

    Bad or unreadable data is a finding. Raises `TokshardError` for a bad setting, and if the
    paths lead to no shard at all.
    """
    settings = parse_settings(
        vocab=vocab,
        eot=eot,
        bos=bos,
        pad=pad,
        allow_id=allow_id,
        format=format,
        dtype=dtype,
        quick=quick,
        strict=strict,
        ignore=ignore,
        jobs=jobs,
    )
    report = run_scan(_path_list(paths, from_file), settings)
    if not report.totals.shards:
        first = report.findings[0]
        raise TokshardError(f"{first.path}: {first.message}; {first.advice}")
    return report


def open(
    path: StrPath,
    *,
    vocab: int | None = None,
    eot: int | Literal["none"] | None = None,
    format: str | None = None,
    dtype: str | None = None,
) -> OpenShard:
    """Map one shard. Without an index, its `documents` need `eot`, or `vocab=50257`.

    Raises `TokshardError` if header, index and size disagree. Only `scan` checks the tokens.
    """
    settings = parse_settings(vocab=vocab, eot=eot, format=format, dtype=dtype, quick=True)
    with Workers(1) as workers:
        entries, failures = open_all([os.fsdecode(path)], settings, workers)
    failures += [entry.error for entry in entries.values() if isinstance(entry, Unread)]
    if failures:
        raise failures[0]
    shards = [entry for entry in entries.values() if isinstance(entry, Shard)]
    if len(shards) != 1:
        raise TokshardError(f"{os.fsdecode(path)}: leads to {len(shards)} shards; name one of them")
    shard = glance(shards[0], settings, map)
    for finding in shard.findings:
        if finding.severity == "error":
            raise TokshardError(
                f"{shard.path}: {finding.rule}: {finding.message}; {finding.advice}"
            )
    expected = expected_delimiter([shard], settings)
    return OpenShard(shard, expected and expected.id)


def _path_list(paths: StrPath | Iterable[StrPath], from_file: StrPath | None) -> list[str]:
    several = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    listed = [] if from_file is None else read_path_list(os.fsdecode(from_file))
    if not (names := [*map(os.fsdecode, several), *listed]):
        raise TokshardError("no paths were given; name files, folders, globs or Megatron prefixes")
    return names
