"""What shows that a run was killed, and which records are its own.

FOLDER/.tokshard/000000/    there while a repair or conversion may write to the folder
FOLDER/.tokshard/run.json   the records that a run is completing or undoing

The journals cannot show it. A run has several, and they change their state one by one.
The mark is a record without a journal, so whatever clears away unfinished records finds it too.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence

from tokshard.core.errors import UnreadableError
from tokshard.storage import journal
from tokshard.storage.files import open_file
from tokshard.storage.journal import DONE, STATE_FOLDER, Record
from tokshard.storage.output import Output, content_hash, sync_folder

_LIST, _DRAFT = "run.json", "run.tmp"
_LIST_VERSION = 1


@contextlib.contextmanager
def marked(folder: str) -> Iterator[None]:
    """For a locked folder. After an interrupt the mark stays, as it does after a kill."""
    was_marked = was_killed(folder)
    mark(folder)
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(OSError):
            has_files = os.listdir(folder or ".") != [STATE_FOLDER]
            is_interrupt = has_files and not isinstance(error, Exception)
            if not (was_marked or is_interrupt or _has_list(folder)):
                os.rmdir(_mark_of(folder).path)
        raise
    with contextlib.suppress(OSError):  # the work is done, and a mark only makes `undo` do less
        clear(folder)


def mark(folder: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(_mark_of(folder).path)


def clear(folder: str) -> None:
    names = journal.state_names(folder)
    if os.path.basename(path := _mark_of(folder).path) in names:
        shutil.rmtree(path)
    for name in (_DRAFT, _LIST):
        if name in names:
            os.unlink(_path(folder, name))


def was_killed(folder: str) -> bool:
    """Unless the folder is locked, the run may still be going."""
    return _has_list(folder) or any(record.state != DONE for record in journal.records(folder))


def records(folder: str) -> list[Record]:
    """Newest first, and without the mark."""
    return [record for record in reversed(journal.records(folder)) if record != _mark_of(folder)]


def write_lists(own: Sequence[Record]) -> list[str]:
    """Returns the folders in the order in which to clear them.

    The first folder's list has the records of all. It is written first and cleared last.
    """
    by_folder: dict[str, list[Record]] = {}
    for record in own:
        by_folder.setdefault(record.folder, []).append(record)
    for number, (folder, members) in enumerate(by_folder.items()):
        _write_list(folder, members if number else own)
    return [*reversed(by_folder)]


def listed_records(folders: Sequence[str]) -> set[Record]:
    """The complete records in these folders that belong to a killed run."""
    listed = {key for folder in folders for key in _read_list(folder)}
    complete = (each for folder in folders for each in records(folder) if each.state == DONE)
    return {
        record
        for record in complete
        if (os.path.realpath(record.folder), _journal_hash(record)) in listed
    }


def _write_list(folder: str, members: Sequence[Record]) -> None:
    # By hash, because a later run may use the same serial again.
    journals: dict[str, list[str]] = {}
    for record in members:
        if record.state:
            journals.setdefault(record.folder, []).append(_journal_hash(record))
    here = os.path.realpath(folder)
    relative = {os.path.relpath(os.path.realpath(at), here): each for at, each in journals.items()}
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_path(folder, _DRAFT))
    with contextlib.closing(Output(_path(folder, _DRAFT))) as file:
        file.write(json.dumps({"version": _LIST_VERSION, "journals": relative}).encode())
        file.finish()
        file.settle()
    os.rename(file.path, _path(folder, _LIST))
    sync_folder(os.path.join(folder, STATE_FOLDER))


def _read_list(folder: str) -> set[tuple[str, str]]:
    """Nothing, if it is damaged: complete records then stand, which loses no data."""
    here = os.path.realpath(folder)
    try:
        with open_file(_path(folder, _LIST)) as file:
            fields = json.loads(file.read(0, file.size))
        return {
            (os.path.normpath(os.path.join(here, place)), digest)
            for place, digests in fields["journals"].items()
            for digest in digests
            if fields["version"] == _LIST_VERSION
        }
    except (UnreadableError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return set()


def _journal_hash(record: Record) -> str:
    return content_hash(record.file(record.state or DONE))


def _has_list(folder: str) -> bool:
    return os.path.lexists(_path(folder, _LIST))


def _mark_of(folder: str) -> Record:
    return Record(folder, 0)


def _path(folder: str, name: str) -> str:
    return os.path.join(folder, STATE_FOLDER, name)
