"""What is to be done, from the flags and the config file."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from tokshard.check.config import Config
from tokshard.check.discovery import discover, real_path
from tokshard.check.lists import read_blends
from tokshard.core.errors import TokshardError
from tokshard.core.names import matches, require_matches
from tokshard.core.settings import Settings, parse_settings
from tokshard.core.urls import is_url
from tokshard.core.wording import unknown
from tokshard.formats.trainers import find_trainer
from tokshard.storage.access import admit
from tokshard.storage.paths import require_local_output

_OF_THE_JOB = ("report", "manifest", "scan_cache", "recheck", "scheduler")
_OF_THE_WHOLE = ("expect_shards", "expect_tokens")  # a source has its own, and inherits neither
# These describe the file's own paths, so they would mislead about others.
_OF_ITS_PATHS = (*_OF_THE_WHOLE, "report", "manifest")
_JOBS_FOR_URLS = 16  # they mostly wait for replies
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Source(NamedTuple):
    name: str | None
    paths: list[str]
    settings: Settings
    repeated: Sequence[str] = ()  # the paths that one blend names twice


class Job(NamedTuple):
    sources: list[Source]
    whole: Settings  # for the rules that span the sources
    reports: Sequence[str] = ()
    manifest: str | None = None
    scan_cache: str | None = None
    recheck_seconds: float | None = None
    scheduler: Any = None  # the address of a Dask scheduler, or a client of one

    @property
    def paths(self) -> list[str]:
        return [path for source in self.sources for path in source.paths]

    def needing(self, **needs: bool) -> "Job":
        changes: dict[str, Any] = {name: True for name, is_needed in needs.items() if is_needed}
        sources = [s._replace(settings=replace(s.settings, **changes)) for s in self.sources]
        return self._replace(sources=sources, whole=replace(self.whole, **changes))

    def as_one(self) -> tuple[list[str], Settings]:
        """For the commands that take one set of settings."""
        if any(source.settings != self.sources[0].settings for source in self.sources):
            names = ", ".join(source.name or "the paths outside them" for source in self.sources)
            raise TokshardError(
                f"the sources {names} differ in their settings; pick one with --source"
            )
        return self.paths, self.sources[0].settings


def make_job(
    paths: Sequence[str],
    flags: Mapping[str, Any],
    config: Config | None = None,
    *,
    needs_paths: bool = True,
) -> Job:
    """`flags` has every key that the command takes, with None or () if it was not given."""
    given = {key: value for key, value in flags.items() if _is_given(value)}
    only = given.pop("source", None)
    own_lists = _Lists(paths, given.pop("from_file", None))
    filed, tables = (dict(config.values), dict(config.sources)) if config else ({}, {})
    if only is not None and only not in tables:
        raise TokshardError(unknown("source", only, tables or ["none: no config has any"]))
    lists: dict[str | None, _Lists] = {None: _Lists.of(filed)}
    lists |= {name: _Lists.of(table) for name, table in tables.items()}
    is_part = any(each.paths for each in lists.values()) and bool(own_lists.paths or only)
    if own_lists.paths or not needs_paths:
        lists = {only: own_lists} if only else _shared_out(own_lists, lists)
    else:
        lists = {name: each for name, each in lists.items() if each.paths and only in (None, name)}
    if not lists:
        raise TokshardError(
            "no paths were given; name files, folders, globs or Megatron prefixes, or give --from"
        )

    def taken(values: Mapping[str, Any], *left_out: str) -> dict[str, Any]:
        keys = {*flags, *["per_file_ignores"] * ("ignore" in flags)} - {"from_file", *left_out}
        return {key: value for key, value in values.items() if key in keys}

    overruled = ["deep"] * bool(given.get("quick")) + ["quick"] * bool(given.get("deep"))
    values = taken(filed, *overruled, *(_OF_ITS_PATHS if is_part else ())) | given
    has_urls = any(is_url(path) for each in lists.values() for path in each.paths)
    if has_urls and "jobs" in flags and not values.keys() & {"scheduler", "client"}:
        values.setdefault("jobs", _JOBS_FOR_URLS)
    shared, resolve = taken(values, *_OF_THE_JOB, *_OF_THE_WHOLE), _resolver()
    with _blaming(config):
        sources = []
        for name, each in lists.items():
            own = taken(tables.get(name or "", {}), *(_OF_THE_WHOLE if own_lists.paths else ()))
            own = {
                key: value for key, value in own.items() if key not in given or key in _OF_THE_WHOLE
            }
            sources.append(Source(name, each.paths, resolve(**shared | own), each.repeated))
        whole = parse_settings(**taken(values, *_OF_THE_JOB, "tokenizer", "model", "max_len"))
        job = Job(sources, whole, *_job_values(values), values.get("scheduler"))
        _require_globs(job, given if is_part else None)
    return job


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, tuple) and not value)


def all_paths(paths: Sequence[str], from_file: Any) -> list[str]:
    """For a command that takes no settings."""
    return make_job(paths, {"from_file": from_file}).paths


class _Lists:
    def __init__(self, paths: Sequence[str], from_file: Any = None) -> None:
        blends = [] if from_file is None else read_blends(os.fsdecode(from_file))
        blends = [[*map(admit, blend)] for blend in blends]
        self.paths = [*map(admit, paths), *(path for blend in blends for path in blend)]
        self.repeated = [path for blend in blends for path in _repeated(blend)]

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> "_Lists":
        return cls(table.get("paths", ()), table.get("from_file"))


def _repeated(blend: Sequence[str]) -> list[str]:
    counts = Counter(map(os.path.normpath, blend))
    return list(dict.fromkeys(path for path in blend if counts[os.path.normpath(path)] > 1))


def _shared_out(named: _Lists, lists: Mapping[str | None, _Lists]) -> dict[str | None, _Lists]:
    """A path that is named outright gets the settings of the source that it belongs to."""
    owners = {
        real_path(file): name
        for name, each in lists.items()
        if name is not None and named.paths
        for file in discover(each.paths).files
    }
    if not owners:
        return {None: named}
    found = discover(named.paths)
    shares: dict[str | None, _Lists] = {}
    for path in (*found.files, *(failure.path for failure in found.failures)):
        shares.setdefault(owners.get(real_path(path)), _Lists(())).paths.append(path)
    return dict.fromkeys(shares, named) if len(shares) == 1 else shares


def _resolver() -> Callable[..., Settings]:
    """It loads each tokenizer and model once."""

    @functools.cache
    def loaded(kind: str, name: str) -> Any:
        if kind == "model":
            from tokshard.vocab.model import load_model

            return load_model(name)
        from tokshard.vocab.tokenizer import load_tokenizer

        return load_tokenizer(name)

    def resolve(**stated: Any) -> Settings:
        if "trainer" in stated:
            find_trainer(stated["trainer"])
        files = {
            key: loaded(key, os.fsdecode(stated[key]))
            for key in stated.keys() & {"tokenizer", "model"}
        }
        return parse_settings(**stated | files)

    return resolve


def _job_values(
    values: Mapping[str, Any],
) -> tuple[list[str], str | None, str | None, float | None]:
    manifest, cache = (
        values.get(key) and os.fsdecode(values[key]) for key in ("manifest", "scan_cache")
    )
    require_local_output(cache)
    seconds = None
    if (age := values.get("recheck")) is not None:
        if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])|0", str(age))):
            raise TokshardError(f"recheck is an age such as 7d, 12h or 0, not {age!r}")
        if not cache:
            raise TokshardError("--recheck needs --scan-cache; without one, every shard is read")
        seconds = float(match[1]) * _SECONDS[match[2]] if match[1] else 0
    return (
        [*values.get("report", ())],
        admit(manifest) if manifest else None,
        cache or None,
        seconds,
    )


def _require_globs(job: Job, only_these: Mapping[str, Any] | None) -> None:
    """A mistyped one would turn its check off."""
    every = [source.settings for source in job.sources]
    globs = {
        "labels": {glob for settings in every for glob in settings.label_globs},
        "val": {glob for settings in every for glob in settings.val_globs},
    }
    wanted = {
        key: each
        for key, each in globs.items()
        if each and (only_these is None or key in only_these)
    }
    files = discover(job.paths).files if wanted else []
    for key, each in wanted.items():
        require_matches(key, sorted(each), files)
    is_whole = job.whole.deep and only_these is None and len(every) == 1
    if is_whole and files and all(matches(file, globs["val"]) for file in files):
        raise TokshardError("--val matches every shard, so no leak could show; check the pattern")


@contextmanager
def _blaming(config: Config | None) -> Iterator[None]:
    try:
        yield
    except TokshardError as error:
        if config is None:
            raise
        raise TokshardError(f"{error} (settings come from the flags and {config.path})") from error
