"""From a command's paths and flags, and the config file, to its job."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tokshard.config.file import Config
from tokshard.config.lists import read_blends
from tokshard.core.errors import TokshardError
from tokshard.core.job import Job, Source
from tokshard.core.names import matches, require_matches
from tokshard.core.options import Scope
from tokshard.core.settings import Settings, options_of, parse_settings
from tokshard.core.urls import is_url
from tokshard.core.wording import unknown
from tokshard.dataset.discovery import discover, real_path
from tokshard.storage.access import admit
from tokshard.storage.paths import require_local_output
from tokshard.trainers.loaders import find_loader, find_trainer

_JOBS_FOR_URLS = 16  # they mostly wait for replies

Values = Mapping[str, Any]  # by keyword


def make_job(
    command: str,
    paths: Sequence[str],
    flags: Values,
    config: Config | None = None,
    *,
    needs_paths: bool = True,
) -> Job:
    """`flags` may also have `from_file` and `source`. None and () mean that one was not given."""
    given = {name: value for name, value in flags.items() if _is_given(value)}
    only, named = given.pop("source", None), _Lists(paths, given.pop("from_file", None))
    top, tables = (config.values, config.sources) if config else ({}, {})
    if only is not None and only not in tables:
        raise TokshardError(unknown("source", only, tables or ["none: no config has any"]))
    listed = {None: _Lists.of(top)} | {name: _Lists.of(table) for name, table in tables.items()}
    chosen = _chosen_paths(named, listed, only, needs_paths=needs_paths)
    # Totals and records of the file's own paths would mislead about others.
    is_part = any(each.paths for each in listed.values()) and bool(named.paths or only)
    values = _taken(command, top, *((Scope.TOTAL, Scope.RECORD) if is_part else ()))
    values = _overruled(values, given)
    if any(is_url(path) for each in chosen.values() for path in each.paths):
        values.setdefault("jobs", None if "scheduler" in values else _JOBS_FOR_URLS)
    resolve = _resolver()

    def settings_of(name: str | None) -> Settings:
        table = _taken(command, tables.get(name or "", {}), *[Scope.TOTAL] if named.paths else ())
        inherited = _taken(command, values, Scope.TOTAL)
        return resolve(inherited | table | _taken(command, given, Scope.TOTAL))

    with _blaming(config):
        sources = [
            Source(name, each.paths, settings_of(name), each.repeated)
            for name, each in chosen.items()
        ]
        # The sources may all have a tokenizer and a model of their own.
        whole = resolve(values | dict.fromkeys(("tokenizer", "model", "max_len")))
        lists = [named] if named.paths else [*chosen.values()]
        training = [path for each in lists for path in each.training]
        job = Job(sources, whole, training, lists[0].blend if len(lists) == 1 else None)
        # These two may look at any few shards, which the config's globs need not match.
        _require_globs(job, given if is_part or command in ("show", "triage") else None)
        if not all(each.settings.tokenizer for each in sources if each.settings.benchmarks):
            raise TokshardError("--benchmark is compared with the text, so it needs --tokenizer")
    return job


def all_paths(paths: Sequence[str], from_file: Any) -> list[str]:
    """For a command that takes no settings."""
    return make_job("undo", paths, {"from_file": from_file}).paths


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, tuple) and not value)


def _taken(command: str, values: Values, *left_out: Scope) -> dict[str, Any]:
    names = {option.name for option in options_of(command) if option.scope not in left_out}
    return {name: value for name, value in values.items() if name in names}


def _overruled(values: Values, given: Values) -> dict[str, Any]:
    """Either depth as a flag also turns off the other in the config."""
    depth = {"quick": False, "deep": False} if given.get("quick") or given.get("deep") else {}
    return {**values, **depth, **given}


def _chosen_paths(
    named: "_Lists", listed: "Mapping[str | None, _Lists]", only: str | None, *, needs_paths: bool
) -> "dict[str | None, _Lists]":
    """By the name of their source."""
    if named.paths or not needs_paths:
        return {only: named} if only else _shared_out(named, listed)
    if chosen := {n: each for n, each in listed.items() if each.paths and only in (None, n)}:
        return chosen
    raise TokshardError(
        "no paths were given; name files, folders, globs or Megatron prefixes, or pass --from"
    )


def _resolver() -> Callable[[Values], Settings]:
    """It loads each tokenizer and model once."""

    @functools.cache
    def loaded(kind: str, name: str) -> Any:
        if kind == "model":
            from tokshard.vocab.model import load_model

            return load_model(name)
        from tokshard.vocab.tokenizer import load_tokenizer

        return load_tokenizer(name)

    def resolve(stated: Values) -> Settings:
        files = {
            kind: loaded(kind, os.fsdecode(stated[kind]))
            for kind in ("tokenizer", "model")
            if stated.get(kind) is not None
        }
        settings = parse_settings({**stated, **files})
        if settings.trainer is not None:
            find_trainer(settings.trainer)
        if settings.loader is not None:
            find_loader(settings.loader)
        require_local_output(settings.scan_cache)
        manifest, benchmarks = settings.manifest, tuple(map(admit, settings.benchmarks))
        settings = replace(settings, baseline=settings.baseline and admit(settings.baseline))
        return replace(settings, manifest=manifest and admit(manifest), benchmarks=benchmarks)

    return resolve


class _Lists:
    def __init__(self, paths: Sequence[str], from_file: Any = None) -> None:
        blends = [] if from_file is None else read_blends(os.fsdecode(from_file))
        blends = [blend._replace(paths=[*map(admit, blend.paths)]) for blend in blends]
        named = [*map(admit, paths)]
        self.paths = [*named, *(path for blend in blends for path in blend.paths)]
        self.repeated = [path for blend in blends for path in _repeated(blend.paths)]
        training = {blend.split_name: blend for blend in blends}.get("train")
        self.training = [*named, *(training.paths if training else ())]
        self.blend = None if named else training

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
        raise TokshardError("--val matches every shard, so leaks cannot show; check the pattern")


@contextmanager
def _blaming(config: Config | None) -> Iterator[None]:
    try:
        yield
    except TokshardError as error:
        if config is None:
            raise
        raise TokshardError(f"{error} (settings come from the flags and {config.path})") from error
