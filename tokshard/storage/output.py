"""Writing new files durably."""

import contextlib
import errno
import os
import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tokshard.core.errors import TokshardError
from tokshard.core.shard import FileState
from tokshard.core.urls import is_url
from tokshard.storage import system
from tokshard.storage.files import open_file, reopen, require_unchanged
from tokshard.storage.identity import is_on_fuse
from tokshard.storage.local import MORE_FILES, memory_advice

_COPY_BYTES = 1 << 20
_BACKGROUND_BYTES, _QUEUED_WRITES = 1 << 16, 8
_WRITEBACK_BYTES = 16 << 20
_ELSEWHERE = (
    "write to a local disk and copy the result, or mount the folder so that files can be renamed "
    "and written out of order"
)
_WAYS_OUT = {
    errno.EMFILE: MORE_FILES,
    errno.EPERM: f"check who owns the files; if the mount is at fault, {_ELSEWHERE}",
    **dict.fromkeys((errno.ESPIPE, *system.UNSUPPORTED), _ELSEWHERE),
}


class Output:
    """A file that did not exist before."""

    def __init__(self, path: str, like: str | None = None) -> None:
        """It gets the permissions and, if allowed, the owner of `like`."""
        self.path, self.size, self._appended, self._written_back = path, 0, 0, 0
        self._thread: ThreadPoolExecutor | None = None
        self._queued: deque[Future[None]] = deque()
        self._like = None if like and is_url(like) else like
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        self._descriptor = os.open(path, flags, 0o600 if self._like else 0o666)

    def write(self, data: bytes | memoryview) -> None:
        """The data must not change afterwards: a thread may write it while more is prepared."""
        byte_offset, byte_count = self.size, memoryview(data).nbytes
        self.size += byte_count
        if byte_count < _BACKGROUND_BYTES and not self._queued:
            self._append(byte_offset, data)
            return
        self._thread = self._thread or ThreadPoolExecutor(1, "tokshard-write")
        self._queued.append(self._thread.submit(self._append, byte_offset, data))
        self._drain(_QUEUED_WRITES)

    def overwrite(self, byte_offset: int, data: bytes) -> None:
        self._drain()
        self._write_at(byte_offset, data)

    def read(self, byte_offset: int, byte_count: int) -> bytes:
        if byte_offset + byte_count > self._appended:
            self._drain()
        return system.read_some(self._descriptor, byte_count, byte_offset)

    def copy(self, source: FileState) -> None:
        """Shares the blocks where the file system can."""
        with reopen(source) as file:
            if not system.share_blocks(file.descriptor, self._descriptor):
                file.expect(0, file.size)
                for byte_offset in range(0, file.size, _COPY_BYTES):
                    self.write(file.read(byte_offset, _COPY_BYTES))
        require_unchanged([source])

    def finish(self) -> None:
        """It can be read from here on, and is on the disk once `settle` has returned."""
        self._drain()
        if self._like:
            system.copy_owner(self._like, self._descriptor)
            system.copy_permissions(self._like, self.path)
        if is_on_fuse(os.fstat(self._descriptor)):
            # Or the driver may set the time as it closes the file, while that is being checked.
            system.touch(self.path)
            self._sync()
            self.close()
        elif self._thread:
            self._queued.append(self._thread.submit(self._sync))
            self._thread.shutdown(wait=False)
        else:
            self._sync()

    def settle(self) -> None:
        self._drain()

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
        self._release()

    def _sync(self) -> None:
        system.sync(self._descriptor)
        self._release()

    def _release(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _drain(self, keep: int = 0) -> None:
        while len(self._queued) > keep:
            self._queued.popleft().result()

    def _append(self, byte_offset: int, data: bytes | memoryview) -> None:
        self._appended = self._write_at(byte_offset, data)
        if (due := self._appended - self._written_back) >= _WRITEBACK_BYTES:
            system.start_writeback(self._descriptor, self._written_back, due)
            self._written_back = self._appended

    def _write_at(self, byte_offset: int, data: bytes | memoryview) -> int:
        rest = memoryview(data).cast("B") if len(data) else b""
        while rest:
            written = system.write_some(self._descriptor, rest, byte_offset)
            rest, byte_offset = rest[written:], byte_offset + written
        return byte_offset


def sync_folder(path: str) -> None:
    descriptor = os.open(path or ".", os.O_RDONLY)
    try:
        system.sync(descriptor)
    except OSError as error:
        # Some network file systems cannot, and need not.
        if error.errno not in {errno.EINVAL, *system.UNSUPPORTED}:
            raise
    finally:
        os.close(descriptor)


def content_hash(path: str) -> str:
    import xxhash

    digest = xxhash.xxh3_128()
    with open_file(path) as file:
        for byte_offset in range(0, file.size, _COPY_BYTES):
            digest.update(file.read(byte_offset, _COPY_BYTES))
    return digest.hexdigest()


def require_space(needs: dict[str, int]) -> None:
    """`needs` has the bytes to be written to each folder."""
    by_device: dict[int, int] = {}
    for folder, byte_count in needs.items():
        device = os.stat(folder or ".").st_dev
        by_device[device] = needed = by_device.get(device, 0) + byte_count
        if needed > (free := shutil.disk_usage(folder or ".").free):
            raise TokshardError(
                f"{folder or '.'}: {needed:,} bytes are needed and {free:,} are free; free some "
                "(tokshard undo --discard deletes kept originals), or write elsewhere with --out"
            )


@contextlib.contextmanager
def writing(place: str) -> Iterator[None]:
    """Turns the failures of a job that writes into one clear error."""
    try:
        yield
    except OSError as error:
        place = error.filename or place
        if error.errno == errno.ENOMEM:  # which is no fault of that place
            raise TokshardError(f"out of memory; nothing is lost, so {memory_advice()}") from error
        advice = _WAYS_OUT.get(error.errno or 0, "fix that and run the same command again")
        raise TokshardError(
            f"{place}: cannot write: {error.strerror}; nothing is lost, so {advice}"
        ) from error
