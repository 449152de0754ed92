"""Changing files so that, after a kill at any point, the old ones can be brought back whole."""

import contextlib
import errno
import filecmp
import os
import shutil
from collections.abc import Callable, Iterator, Sequence

from tokshard.core.errors import TokshardError
from tokshard.storage import journal, runs, system
from tokshard.storage.journal import DONE, PENDING, Entry, Record
from tokshard.storage.locks import exclusive
from tokshard.storage.output import Output, content_hash, sync_folder

_NO_HARD_LINKS = {errno.EPERM, errno.EMLINK, errno.EXDEV, *system.UNSUPPORTED}


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """For a run that writes new files. If it is killed, `undo` can tell."""
    with exclusive(folder), runs.marked(folder):
        yield


class Transaction:
    """New contents for some files of a locked folder, which stand or fall together."""

    def __init__(self, record: Record, *, replaces: bool) -> None:
        """Only with `replaces` may the files exist already, and can the change be undone."""
        self.record, self.replaces = record, replaces
        self.outputs: dict[str, Output] = {}
        os.mkdir(self.record.path)

    def create(self, name: str, like: str | None = None) -> Output:
        self.outputs[name] = Output(self.record.new(len(self.outputs)), like)
        return self.outputs[name]

    def adopt(self, path: str) -> None:
        """A finished file of the same file system, which keeps its name."""
        output = self.create(os.path.basename(path))
        output.close()
        os.replace(path, output.path)

    def abandon(self) -> None:
        for output in self.outputs.values():
            output.close()
        if self.record.state == DONE:
            _mark(self.record, DONE, PENDING)
        roll_back(self.record)

    def _announce(self) -> list[Entry]:
        record, entries = self.record, []
        for name, output in self.outputs.items():
            target = os.path.join(record.folder, name)
            original = _size_and_time(target) if os.path.lexists(target) else None
            if original and not self.replaces:
                raise _exists(target)
            digest = content_hash(output.path) if self.replaces else None
            output.settle()
            new = os.stat(output.path)  # on some mounts, closing a file sets its time
            shared = original is not None and os.lstat(target).st_nlink > 1
            entries.append(Entry(name, new.st_size, new.st_mtime_ns, digest, original, shared))
        with contextlib.closing(Output(record.file("journal.tmp"))) as file:
            file.write(journal.encode(entries))
            file.finish()
            file.settle()
        _mark(record, "journal.tmp", PENDING)
        sync_folder(os.path.dirname(record.path))
        sync_folder(record.folder)
        return entries

    def _swap(self, entries: list[Entry]) -> None:
        record = self.record
        for number, entry in enumerate(entries):
            if entry.original:
                # A symbolic link is itself kept and replaced, so what it points to never changes.
                _link_or_move(os.path.join(record.folder, entry.name), record.old(number))
        sync_folder(record.path)
        for number, entry in enumerate(entries):
            move = os.replace if entry.original else _link_or_move
            move(record.new(number), os.path.join(record.folder, entry.name))
        sync_folder(record.folder)


def commit(transactions: Sequence[Transaction], require_sources: Callable[[], None]) -> None:
    """Their files must be finished. All are announced before any is swapped."""
    announced = [transaction._announce() for transaction in transactions]
    require_sources()
    for transaction, entries in zip(transactions, announced, strict=True):
        transaction._swap(entries)
    folders = runs.write_lists([transaction.record for transaction in transactions])
    for transaction in transactions:
        _mark(transaction.record, PENDING, DONE)
    for folder in folders:
        runs.clear(folder)


@contextlib.contextmanager
def all_or_nothing() -> Iterator[list[Transaction]]:
    """If the block fails, rolls back the transactions that it has added to the list."""
    transactions: list[Transaction] = []
    try:
        yield transactions
    except BaseException:
        for transaction in reversed(transactions):
            with contextlib.suppress(OSError):
                runs.mark(transaction.record.folder)  # the commit may have cleared it
            # What cannot be rolled back now stays pending, and the next run does it.
            with contextlib.suppress(OSError, TokshardError):
                transaction.abandon()
        raise
    for transaction in transactions:
        if not transaction.replaces:
            discard(transaction.record)


def recover(folder: str) -> list[str]:
    """Rolls back what a killed run left in a locked folder. Returns the names of those files."""
    names = []
    for record in runs.records(folder):
        if record.state != DONE:
            names += [entry.name for entry in record.entries()]
            roll_back(record)
    return names


def check_undoable(record: Record) -> None:
    for number, entry in enumerate(record.entries()):
        target = os.path.join(record.folder, entry.name)
        if not _is_new_content(target, entry):
            raise _changed(target, record.old(number))
        old = record.old(number)
        if entry.original and not _is_intact(old, entry.original, entry.shared):
            raise TokshardError(
                f"{target}: its kept original, {old}, is gone or has changed; restore it from a "
                "backup, or discard it with tokshard undo --discard"
            )


def undo(undone: Sequence[Record]) -> None:
    """If this is killed, the list of its records tells the next `undo` what to finish."""
    with contextlib.suppress(OSError):  # a full disk must not stop what would free it
        runs.write_lists(undone)
    for record in undone:
        if record.state == DONE:
            _mark(record, DONE, PENDING)
    for record in undone:
        roll_back(record)


def roll_back(record: Record) -> None:
    """Can be killed and run again."""
    if record.state:
        for number, entry in enumerate(record.entries()):
            _restore(os.path.join(record.folder, entry.name), record.old(number), entry)
        sync_folder(record.folder)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(record.drops_path)
    discard(record)


def discard(record: Record) -> None:
    if state := record.state:
        os.unlink(record.file(state))
        sync_folder(record.path)
    shutil.rmtree(record.path)


def require_absent(paths: Sequence[str]) -> None:
    for path in filter(os.path.lexists, paths):
        raise _exists(path)


def can_roll_back(record: Record) -> bool:
    return not any(
        _is_someone_elses(os.path.join(record.folder, entry.name), record.old(number), entry)
        for number, entry in enumerate(record.entries())
    )


def _restore(target: str, old: str, entry: Entry) -> None:
    if entry.original is None:
        if _is_new_content(target, entry):
            os.unlink(target)
    elif _is_someone_elses(target, old, entry):
        raise _changed(target, old)
    elif os.path.lexists(old):
        os.replace(old, target)


def _is_someone_elses(target: str, old: str, entry: Entry) -> bool:
    """Whether bringing back the original would overwrite what neither was there nor is ours."""
    if not (os.path.lexists(old) and os.path.lexists(target)):
        return False
    if os.path.samestat(os.lstat(target), os.lstat(old)) or _is_new_content(target, entry):
        return False
    return not (os.path.isfile(target) and os.path.isfile(old) and filecmp.cmp(target, old, False))


def _is_intact(old: str, original: tuple[int, int], shared: bool) -> bool:
    if not os.path.lexists(old):
        return False
    # Copying the folder changes the time too, so that counts only where someone could write.
    return _size_and_time(old) == original if shared else os.lstat(old).st_size == original[0]


def _is_new_content(path: str, entry: Entry) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) != entry.size:
        return False
    if entry.xxh3 is None:
        return os.stat(path).st_mtime_ns == entry.modified_ns
    return content_hash(path) == entry.xxh3


def _size_and_time(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_size, 0 if os.path.islink(path) else status.st_mtime_ns


def _link_or_move(source: str, target: str) -> None:
    """Never overwrites."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        require_absent([target])
        os.rename(source, target)


def _mark(record: Record, old_name: str, new_name: str) -> None:
    os.rename(record.file(old_name), record.file(new_name))
    sync_folder(record.path)


def _exists(path: str) -> TokshardError:
    return TokshardError(f"{path}: exists already, and is never overwritten; choose another --out")


def _changed(path: str, old: str) -> TokshardError:
    return TokshardError(
        f"{path}: has changed since it was repaired, so it is left alone; any original is {old}, "
        "and tokshard undo --discard deletes that"
    )
