"""The order of a Megatron run, once its caches have been checked against today's data."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tokshard.core.errors import DamagedDataError, TokshardError
from tokshard.core.findings import Finding
from tokshard.core.job import Blend
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.discovery import files_at
from tokshard.dataset.opening import open_one
from tokshard.judge.sample_caches import Prefixes, caches_for, judge_caches
from tokshard.reading.examine import check_structure
from tokshard.replay.mixes import Chooser
from tokshard.storage.paths import lexists
from tokshard.trainers.megatron import RESTORE, MegatronOrder, Mix
from tokshard.trainers.megatron_cache import SampleCache
from tokshard.workers.pool import Workers


class _Checked(NamedTuple):
    """One prefix's cache against today's data."""

    shard: Shard
    findings: list[Finding]


def megatron_order(
    paths: Sequence[str],
    blend: Blend | None,
    settings: Settings,
    key: str | None,
    samples: int | None,
) -> MegatronOrder:
    """`key` is part of a cache's name, and `samples` what the run asked for, if they are given."""
    blend = blend and _with_token_files(blend, settings)
    files = blend.paths if blend else files_at(paths)
    prefixes = Prefixes(files, settings)
    chooser = Chooser(caches_for(files, settings), prefixes, settings, samples)
    if blend and len(files) > 1:
        mix = chooser.for_blend(blend, key)
    else:
        mix = chooser.among_cached(key, bool(paths))
    sets = {each.key: each for each in mix.sets}
    with Workers(settings.jobs) as workers:
        outcomes = workers.each(partial(_try_check, prefixes, settings), sets.values())
    findings = [f for each in outcomes if isinstance(each, _Checked) for f in each.findings]
    if stale := [_told(finding) for finding in findings if finding.severity == "error"]:
        error = DamagedDataError(f"{stale[0]}; {RESTORE}")
        error.details = tuple(stale[1:])
        raise error
    opened = {
        key: each.shard if isinstance(each, _Checked) else each
        for key, each in zip(sets, outcomes, strict=True)
    }
    order = MegatronOrder(mix, mix.top_index(samples), opened)
    order.unreadable = {
        _path_of(sets[key], prefixes): each
        for key, each in opened.items()
        if isinstance(each, TokshardError)
    }
    unchecked = [str(sets[key].prefix) for key in sets if not isinstance(opened[key], Shard)]
    order.notes = [
        *_assumptions(mix, settings, is_listed=blend is not None),
        *(f"{_told(each)}; {each.advice}" for each in findings),
        *(
            f"{counted(len(unchecked), 'set')} of the blend could not be checked, such as "
            f"{prefix}; these samples come from the others"
            for prefix in unchecked[:1]
        ),
    ]
    return order


def _assumptions(mix: Mix, settings: Settings, *, is_listed: bool) -> Iterator[str]:
    if mix.weights:
        yield (
            f"the blend is worked out from the list, and the caches of its {len(mix.parts):,} "
            "parts agree with its weights; the list must be in the order that the run had"
        )
    else:
        yield f"read from {mix.cache.files}"
    if not (mix.is_blend or is_listed):
        yield (
            f"this is the order of the one prefix {mix.cache.prefix}, so the answer holds only if "
            "this prefix was the whole run; for a blend, pass its weights and prefixes with --from"
        )


def _with_token_files(blend: Blend, settings: Settings) -> Blend | None:
    """None for a plain list of folders. The run's own list has paths that start from its folder."""
    spellings, files = dict[str, str](), []  # a prefix may be listed twice, in two ways
    for prefix in blend.paths:
        file, *others = files_at([os.path.join(settings.run_dir or "", prefix)])
        if others and blend.weights:
            raise TokshardError(f"{prefix}: leads to several shards; a blend lists prefixes")
        if others:
            return None
        files.append(spellings.setdefault(os.path.realpath(file), file))
    return blend._replace(paths=files)


def _try_check(
    prefixes: Prefixes, settings: Settings, cache: SampleCache
) -> _Checked | TokshardError:
    try:
        shard = _open(cache, prefixes, settings)
        return _Checked(shard, [*judge_caches(shard, [cache])])
    except TokshardError as error:
        return error.with_traceback(None)


def _path_of(cache: SampleCache, prefixes: Prefixes) -> str:
    return prefixes.among_paths(cache) or prefixes.as_spelt(cache)


def _open(cache: SampleCache, prefixes: Prefixes, settings: Settings) -> Shard:
    path = _path_of(cache, prefixes)
    if not lexists(path):
        raise TokshardError(
            f"{cache.prefix}: the cache names this prefix, and it is not there; pass the run's "
            "working folder as --run-dir, or name the data's folder"
        )
    shard = open_one(path, settings)
    if shard.index:
        shard = check_structure(shard, settings, map)
    if shard.index is None:
        cause = _told(shard.findings[0]) if shard.findings else f"{path}: has no index"
        raise DamagedDataError(f"{cause}; restore the set, or fix it with tokshard repair")
    return shard


def _told(finding: Finding) -> str:
    return f"{finding.path}: {finding.rule}: {finding.message}"
