"""The shards of a run, in the order in which its loader lists them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tokshard.core.errors import DamagedDataError, TokshardError
from tokshard.core.job import Job
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.discovery import discover
from tokshard.dataset.model import Dataset
from tokshard.dataset.opening import open_dataset, require_readable
from tokshard.dataset.roots import common_folder
from tokshard.dataset.series import series_of
from tokshard.judge.names import judge_names_and_sizes
from tokshard.trainers.loaders import Loader
from tokshard.trainers.order import length_in_the_run
from tokshard.workers.pool import Workers

_NOTES_OF_A_RULE = 3


def shards_of_run(
    paths: Sequence[str], loader: Loader, settings: Settings, *, is_listed: bool
) -> tuple[list[Shard], list[str]]:
    """With notes on them. `is_listed` says that the paths are the run's own training list."""
    with Workers(settings.jobs) as workers:
        dataset = open_dataset(Job.of(paths, settings), workers)
    require_readable(dataset)
    members = {
        path: member.shard
        for path, member in dataset.members.items()
        if member.shard.traits.is_for_training
    }
    # A loader reads a shard once for each name that it has, and each time that it is listed.
    names = [name for path in paths for name in _names_of(path)]
    if loader.sorts_paths:
        names = sorted(set(names))
    shards = [
        members[p] for name in names if (p := dataset.second_names.get(name, name)) in members
    ]
    held_out = set() if is_listed else _held_out(shards, settings)
    if not (shards := [shard for shard in shards if shard.path not in held_out]):
        raise TokshardError(f"{paths[0]}: holds no training shard; check the paths")
    for shard in shards:
        if shard.dtype is None or not shard.extents:
            cause = shard.findings[0].message if shard.findings else "it has no tokens"
            raise DamagedDataError(
                f"{shard.path}: the order depends on its length, which is not known ({cause}); "
                "restore it, or see tokshard scan"
            )
        _require_loadable(shard, loader)
    if not is_listed:
        _require_no_gap(dataset, shards, settings)
    span = " to ".join(dict.fromkeys([shards[0].path, shards[-1].path]))
    notes = [
        f"assumes that the run had {counted(len(shards), 'shard')}, {span}; a repair, or a "
        "shard added or lost since then, changes the order"
    ]
    series = series_of({shard.path: shard for shard in shards})
    if len(series) > 1 and loader.sorts_paths and not is_listed:
        smallest = min(series, key=len)
        notes.append(
            f"assumes that the run read all {len(series):,} series, also that of "
            f"{min(smallest)}; if not, name only its own shards"
        )
    if held_out:
        notes.append(
            f"left out {counted(len(held_out), 'validation shard')}, such as {min(held_out)}; if "
            "the run trained on them, list its shards with --from"
        )
    notes += few_of_each_rule(
        (
            shard.faults[0].rule,
            f"{shard.path}: {shard.faults[0].rule}: the run is taken to have seen it whole, with "
            f"{length_in_the_run(shard):,} tokens",
        )
        for shard in shards
        if shard.faults
    )
    return shards, notes


def few_of_each_rule(notes: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Each comes with its rule. What holds for every shard would bury the assumptions."""
    by_rule = defaultdict[str, list[str]](list)
    for rule, note in dict.fromkeys(notes):
        by_rule[rule].append(note)
    for rule, own in by_rule.items():
        yield from own[:_NOTES_OF_A_RULE]
        if more := len(own[_NOTES_OF_A_RULE:]):
            yield f"{rule}: also in {counted(more, 'more shard')}; tokshard scan lists them"


def _require_loadable(shard: Shard, loader: Loader) -> None:
    if loader.formats and shard.traits.name not in loader.formats:
        kind = f"is in the format {shard.traits.name}"
    elif loader.dtype and shard.token_type.width != loader.dtype.width:
        kind = f"has {shard.token_type.name} tokens"
    else:
        return
    raise TokshardError(
        f"{shard.path}: {kind}, which this loader does not read; check the paths and --loader"
    )


def _require_no_gap(dataset: Dataset, shards: Sequence[Shard], settings: Settings) -> None:
    """A gap among validation shards matters only if the run's own `shards` are such."""
    top = common_folder([*dataset.members], ())
    reads_validation = any(settings.is_validation(shard.path, top) for shard in shards)
    for finding in judge_names_and_sizes(dataset):
        if any(reads_validation or not settings.is_validation(p, top) for p in finding.missing):
            raise TokshardError(
                f"{finding.message}, and the order depends on every shard that the run had; "
                "restore what is missing, or, if the run lacked it too, list its shards with --from"
            )


def _names_of(argument: str) -> list[str]:
    found = discover([argument])
    return sorted([*found.files, *found.second_names])


def _held_out(shards: Sequence[Shard], settings: Settings) -> set[str]:
    """None, if there are no others."""
    paths = {shard.path for shard in shards}
    top = common_folder([*paths] or ["."], ())
    held_out = {path for path in paths if settings.is_validation(path, top)}
    return set() if held_out == paths else held_out
