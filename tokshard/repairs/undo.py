"""`undo`: bring back, or let go of, what in-place repairs have kept."""

import functools
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from tokshard.core.errors import TokshardError
from tokshard.core.rewrites import UndoReport
from tokshard.dataset.discovery import discover
from tokshard.formats.names import companions, stem_of, token_file
from tokshard.storage import journal, partners, runs, transaction
from tokshard.storage.journal import DONE, PENDING, Record
from tokshard.storage.locks import exclusive, make_room_for_locks
from tokshard.storage.output import writing
from tokshard.storage.paths import require_local


def run_undo(paths: Sequence[str], *, discard: bool) -> UndoReport:
    for path in paths:
        require_local(path, "a repair never changes one, so name the folder that was repaired")
    with writing(paths[0]), ExitStack() as stack:
        named = {key: names for key, names in _names_by_folder(paths).items() if _has_state(key)}
        named |= {folder: set() for folder in partners.folders_tied_to(named)}
        make_room_for_locks(len(named), paths[0])
        for folder in named:
            stack.enter_context(exclusive(folder))
        killed = [*filter(runs.was_killed, named)]
        unfinished = _of_killed_runs([*named]) if killed else []
        if discard:
            report = _discard(named, unfinished)
        elif killed:
            report = replace(_restore(unfinished), after_kill=True)
        else:
            last = (_choose(folder, names, all_of_them=False) for folder, names in named.items())
            report = _restore(_with_partners([*chain(*last)]))
        for folder in named:
            runs.clear(folder)
    return report


def _has_state(folder: str) -> bool:
    return bool(journal.records(folder)) or runs.was_killed(folder)


def _restore(records: Sequence[Record]) -> UndoReport:
    files = [file for record in records for file in _files(record)]
    abandoned = sum(record.state is None and os.path.exists(record.new(0)) for record in records)
    for record in records:
        if record.state == DONE:
            transaction.check_undoable(record)
    transaction.undo(records)
    return UndoReport(restored=tuple(sorted(files)), abandoned=abandoned)


def _discard(named: Mapping[str, set[str] | None], unfinished: Sequence[Record]) -> UndoReport:
    # Half a repair is not a state to keep. A run whose records are all complete is not half.
    is_half = any(record.state == PENDING for record in unfinished)
    halves = [record for record in unfinished if is_half or record.state != DONE]
    unwanted = [*filter(_can_restore, halves)]
    complete = (_choose(folder, names, all_of_them=True) for folder, names in named.items())
    kept = {*halves, *chain(*complete)} - {*unwanted}
    restored, discarded, freed = _restore(unwanted).restored, set[str](), 0
    for record in sorted(kept, reverse=True):
        freed += sum(entry.original[0] for entry in record.entries() if entry.original)
        discarded.update(_files(record))
        transaction.discard(record)
    return UndoReport(restored=restored, discarded=tuple(sorted(discarded)), bytes_freed=freed)


def _can_restore(record: Record) -> bool:
    if record.state != DONE:
        return transaction.can_roll_back(record)
    try:
        transaction.check_undoable(record)
    except TokshardError:
        return False
    return True


def _names_by_folder(paths: Sequence[str]) -> dict[str, set[str] | None]:
    """None for a whole folder, which includes files that are missing just now."""
    found = discover(paths)
    real_folder = functools.cache(os.path.realpath)
    files = list(found.files)
    for failure in found.failures:
        folder = failure.path if os.path.isdir(failure.path) else os.path.dirname(failure.path)
        if not any(map(_has_state, (folder, *found.walked))):
            raise failure
        files.append(failure.path)
    names: dict[str, set[str]] = {}
    for file in files:
        own = map(os.path.basename, (file, *companions(file)))
        names.setdefault(real_folder(os.path.dirname(file)), set()).update(own)
    whole = set(map(real_folder, found.walked))
    return {
        folder: None if real_folder(folder) in whole else names.get(real_folder(folder), set())
        for folder in found.folders
    }


def _of_killed_runs(folders: Sequence[str]) -> list[Record]:
    """Whatever is unfinished, and what the same run had completed, unless repaired again since."""
    chosen, listed = [], runs.listed_records(folders)
    for folder in folders:
        later = set[str]()
        for record in runs.records(folder):
            shards = _shards(record)
            if record.state != DONE or (record in listed and not shards & later):
                chosen.append(record)
            else:
                later |= shards
    return chosen


def _choose(folder: str, names: set[str] | None, *, all_of_them: bool) -> list[Record]:
    """Of the complete records, newest first: the last repair of each shard."""
    chosen, later = [], set[str]()
    for record in runs.records(folder):
        if record.state != DONE:
            continue
        entries, shards = record.entries(), _shards(record)
        is_named = names is None or any(entry.name in names for entry in entries)
        if is_named and (all_of_them or not shards & later):
            chosen.append(record)
        elif is_named and not chosen:
            raise TokshardError(
                f"{os.path.join(folder, entries[0].name)}: was repaired together with "
                f"{min(shards & later)}, which has been repaired again since; undo that first"
            )
        later |= shards
    return chosen


def _with_partners(chosen: Sequence[Record]) -> list[Record]:
    """One whose partner has been repaired again has to wait until that is undone."""
    by_real_folder = {each._replace(folder=os.path.realpath(each.folder)): each for each in chosen}
    last = functools.cache(lambda folder: _choose(folder, None, all_of_them=False))
    ready, seen, obstacles = list[Record](), set[Record](), list[Record]()
    for record in by_real_folder:
        if record not in seen:
            seen |= (group := partners.tied(record))
            covered = [each for each in group if each not in last(each.folder)]
            obstacles += covered
            ready += [] if covered else sorted(group)
    if obstacles and not ready:
        raise TokshardError(
            f"{_files(chosen[0])[0]}: was repaired together with {_files(obstacles[0])[0]}, which "
            "has been repaired again since; undo that first"
        )
    return [by_real_folder.get(record, record) for record in ready]


def _files(record: Record) -> list[str]:
    return [os.path.join(record.folder, entry.name) for entry in record.entries()]


def _shards(record: Record) -> set[str]:
    """By stem, since one repair may have changed a pair's index and another its tokens."""
    return {os.path.basename(stem_of(token_file(file))) for file in _files(record)}
