"""A folder that receives a new set of files: all of them, or none."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator

from tokshard.core.errors import TokshardError
from tokshard.storage import system
from tokshard.storage.journal import STATE_FOLDER, Record
from tokshard.storage.locks import make_room_for_locks
from tokshard.storage.output import sync_folder
from tokshard.storage.transaction import Transaction, all_or_nothing, commit, locked, require_absent

# gcsfuse says EMFILE of a folder with more files than it is willing to rename.
_NO_FOLDER_RENAMES = {errno.EMFILE, errno.EPERM, errno.EXDEV, *system.UNSUPPORTED}


@contextlib.contextmanager
def destination(out: str) -> Iterator[str]:
    """Yields where to write. A new folder is filled under a hidden name, and renamed at the end."""
    parent, name = os.path.split(os.path.abspath(out))
    holder = os.path.join(parent, f".{name}.tokshard-partial")
    if os.path.isdir(out):
        if os.path.isdir(holder):  # a run was killed after `out` had appeared
            with contextlib.suppress(OSError), _empty_folder_in(holder):
                pass
        yield out
        return
    if not out or os.path.lexists(out):
        raise TokshardError(f"{out!r} is not a folder; pass a new or an existing folder as --out")
    with _empty_folder_in(holder) as partial:
        yield partial
        for folder, _, _ in os.walk(partial):
            if STATE_FOLDER not in folder.removeprefix(partial):
                sync_folder(folder)
        require_absent([out])
        _publish(partial, os.path.join(parent, name))
        sync_folder(parent)


@contextlib.contextmanager
def _empty_folder_in(holder: str) -> Iterator[str]:
    """Both are deleted afterwards."""
    partial = os.path.join(holder, "files")
    try:
        with locked(holder):
            shutil.rmtree(partial, ignore_errors=True)  # left by a killed run
            os.mkdir(partial)
            try:
                yield partial
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    finally:
        with contextlib.suppress(OSError):
            os.rmdir(holder)


def _publish(partial: str, out: str) -> None:
    try:
        os.rename(partial, out)
    except OSError as error:
        if error.errno not in _NO_FOLDER_RENAMES:
            raise
        _move_files(partial, out)


def _move_files(partial: str, out: str) -> None:
    """Under a journal, as into a folder that existed before, so that a part cannot pass for all."""
    names: dict[str, list[str]] = {}
    for folder, subfolders, files in os.walk(partial, onerror=_fail):
        subfolders[:] = set(subfolders) - {STATE_FOLDER}
        if files:
            names[folder] = files
    make_room_for_locks(len(names), out)
    os.mkdir(out)
    with contextlib.ExitStack() as stack:
        targets = {folder: out + folder.removeprefix(partial) for folder in names}
        for target in targets.values():
            stack.enter_context(locked(target))
        with all_or_nothing() as transactions:
            for folder, target in targets.items():
                # Both folders are new, so this is the first record of each.
                transactions.append(transaction := Transaction(Record(target, 1), replaces=False))
                for name in names[folder]:
                    transaction.adopt(os.path.join(folder, name))
                if os.path.exists(log := Record(folder, 1).drops_path):
                    os.rename(log, transaction.record.drops_path)
            commit(transactions, lambda: None)


def _fail(error: OSError) -> None:
    raise error
