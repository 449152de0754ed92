"""One writer a folder.

FOLDER/.tokshard/lock    held with `flock`, which dies with its process; not empty while it is held
FOLDER/.tokshard/claim   created exclusively, where the file system has no `flock`

Two machines may mount one folder with and without `flock`. So each kind of writer first leaves its
own sign, and then looks for the other's. Both may give up, but they cannot both go on.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator

from tokshard.core.errors import TokshardError
from tokshard.storage import system
from tokshard.storage.journal import STATE_FOLDER

_LOCK, _CLAIM = "lock", "claim"
_OWNER_VERSION = 1
_LEAST_SPARE_FILES, _AMPLE_SPARE_FILES = 16, 1024


@contextlib.contextmanager
def exclusive(folder: str) -> Iterator[None]:
    state = os.path.join(folder, STATE_FOLDER)
    os.makedirs(state, exist_ok=True)
    descriptor = os.open(os.path.join(state, _LOCK), os.O_RDWR | os.O_CREAT, 0o666)
    try:
        has_flock = _take_flock(folder, descriptor)
        with _by_flock(folder, descriptor) if has_flock else _by_claim(folder):
            yield
    finally:
        with contextlib.suppress(OSError):  # it is deleted by now, which some drivers mind
            os.close(descriptor)
        with contextlib.suppress(OSError):
            os.rmdir(state)


def make_room_for_locks(folder_count: int, place: str) -> None:
    """Each lock is an open file, and a job holds those of all its folders at once."""
    if folder_count <= _LEAST_SPARE_FILES:
        return
    ample = folder_count + _AMPLE_SPARE_FILES
    if (limit := system.raise_file_limit(ample)) < folder_count + _LEAST_SPARE_FILES:
        raise TokshardError(
            f"{place}: locking {folder_count:,} folders takes an open file for each, and the limit "
            f"is {limit:,}; raise it with ulimit -n {ample}, or name fewer folders at a time"
        )


def _take_flock(folder: str, descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _busy(folder) from None
    except OSError:  # Lustre says ENOSYS, and NFS ENOLCK. A claim is safe whatever the cause.
        return False
    return True


@contextlib.contextmanager
def _by_flock(folder: str, descriptor: int) -> Iterator[None]:
    lock, claim = _paths(folder)
    try:
        _sign(descriptor)
    except KeyboardInterrupt:
        _remove(lock)
        raise
    is_claimed = os.path.lexists(claim)
    # The last holder may have deleted this file after we opened it.
    if not _is_still_at(lock, descriptor):
        raise _busy(folder)
    if is_claimed:
        os.ftruncate(descriptor, 0)  # only a holder may delete it
        raise _perhaps_busy(folder, claim)
    try:
        yield
    finally:
        _remove(lock)


@contextlib.contextmanager
def _by_claim(folder: str) -> Iterator[None]:
    """Nothing can show that a claim's process is dead, so only a person may remove it."""
    lock, claim = _paths(folder)
    try:
        file = open(claim, "xb")  # noqa: SIM115
    except FileExistsError:
        raise _perhaps_busy(folder, claim) from None
    try:
        with file:
            _sign(file.fileno())
        if _signature(lock):
            raise _perhaps_busy(folder, lock)
        try:
            yield
        finally:
            _remove(lock)
    finally:
        _remove(claim)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _paths(folder: str) -> tuple[str, str]:
    return os.path.join(folder, STATE_FOLDER, _LOCK), os.path.join(folder, STATE_FOLDER, _CLAIM)


def _is_still_at(path: str, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _sign(descriptor: int) -> None:
    owner = {"version": _OWNER_VERSION, "host": os.uname().nodename, "process": os.getpid()}
    try:
        system.write_some(descriptor, f"{json.dumps(owner)}\n".encode(), 0)
        system.write_back(descriptor)
    except OSError:  # a full disk must not stop what would free it
        with contextlib.suppress(OSError):
            os.ftruncate(descriptor, 1)  # a hole takes no space, and is a sign too


def _signature(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(1024)
    except FileNotFoundError:
        return b""


def _busy(folder: str) -> TokshardError:
    return TokshardError(f"{folder or '.'}: another tokshard is writing here; wait for it")


def _perhaps_busy(folder: str, sign: str) -> TokshardError:
    who = ""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        owner = json.loads(_signature(sign))
        who = f" (process {owner['process']} on {owner['host']})"
    return TokshardError(
        f"{folder or '.'}: another tokshard{who} is writing here or was killed, and without flock "
        f"there is no telling which; if it has ended, delete {sign} and run this command again"
    )
