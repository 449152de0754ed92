"""Reading local files that may be missing, special or changing, without blocking or mapping."""

import errno
import os
import stat

from tokshard.core.errors import UnreadableError
from tokshard.core.shard import FileState
from tokshard.storage.identity import identity_of, is_on_fuse
from tokshard.storage.system import address_space_limit, read_some

BLOCK_BYTES = 4096
MORE_FILES = "raise the limit with ulimit -n, or lower --jobs if it is above 1"


class File:
    """A regular file, open for reading. Every failure is an `UnreadableError`."""

    def __init__(self, path: str, expected: FileState | None = None) -> None:
        try:
            if expected is None:  # look first: opening a device can have effects of its own
                _require_regular(path, os.stat(path))
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise unreadable(path, error) from error
        try:
            self.state = self._current_state(path)
            if expected and self.state != expected:
                raise changed(path)
        except BaseException:
            self.close()
            raise
        self._blocks: dict[int, bytes] = {}

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.descriptor)

    @property
    def path(self) -> str:
        return self.state.path

    @property
    def size(self) -> int:
        return self.state.size

    @property
    def head(self) -> bytes:
        return self._block(0)

    def read(self, byte_offset: int, byte_count: int) -> bytes:
        """These bytes, or as many of them as lie within the file."""
        number, within = divmod(byte_offset, BLOCK_BYTES)
        if within + byte_count <= BLOCK_BYTES:
            return self._block(number)[within : within + byte_count]
        return self._read(byte_offset, byte_count)

    def expect(self, start: int, stop: int) -> None:
        """These bytes are about to be read in order. The system reads ahead for a local file."""

    def read_into(self, memory: memoryview, byte_offset: int) -> int:
        data = self._read(byte_offset, len(memory))
        memory[: len(data)] = data
        return len(data)

    def integer(self, byte_offset: int, width: int) -> int:
        data = self.read(byte_offset, width)
        if len(data) < width:
            raise changed(self.path)
        return int.from_bytes(data, "little", signed=True)

    def _block(self, number: int) -> bytes:
        # Headers, probes and bisections make many small reads close together.
        if number not in self._blocks:
            if len(self._blocks) >= 16:
                self._blocks.clear()
            self._blocks[number] = self._read(number * BLOCK_BYTES, BLOCK_BYTES)
        return self._blocks[number]

    def _read(self, byte_offset: int, byte_count: int) -> bytes:
        wanted = min(byte_count, self.size - byte_offset) if byte_offset >= 0 else 0
        data = b""
        while len(data) < wanted:
            try:
                more = read_some(self.descriptor, wanted - len(data), byte_offset + len(data))
            except OSError as error:
                raise unreadable(self.path, error) from error
            if not more:
                raise changed(self.path)
            data += more
        return data

    def _current_state(self, path: str) -> FileState:
        try:
            # O_NONBLOCK was only for a pipe swapped in since the look; FUSE would pass it on.
            os.set_blocking(self.descriptor, True)
            _require_regular(path, status := os.fstat(self.descriptor))
            identity = identity_of(path, self.descriptor, status)
            return FileState(path, status.st_size, identity, status.st_mtime_ns)
        except OSError as error:
            raise unreadable(path, error) from error


def changed(path: str) -> UnreadableError:
    return UnreadableError(
        path, "changed while it was being read", "scan it again once nothing is writing to it"
    )


def unreadable(path: str, error: OSError) -> UnreadableError:
    if error.errno == errno.ENOENT and os.path.islink(path):
        return UnreadableError(
            path, "is a broken link", "restore the link's target, or download the file again"
        )
    advice = {
        errno.ENOENT: "check the path, and that nothing is moving or deleting the file",
        errno.EACCES: "give this user read permission, then scan again",
        errno.EMFILE: MORE_FILES,
        errno.ENOMEM: memory_advice(),
    }.get(error.errno or 0, "check the disk or mount, then scan again")
    return UnreadableError(path, f"cannot be read: {error.strerror}", advice)


def memory_advice() -> str:
    if (limit := address_space_limit()) is None:
        return "give the job more memory, or lower --jobs if it is above 1"
    return f"raise ulimit -v from {limit >> 10}; it also counts memory that is only reserved"


def state_from(path: str, status: os.stat_result) -> FileState:
    _require_regular(path, status)
    if is_on_fuse(status):
        with File(path) as file:
            return file.state
    return FileState(path, status.st_size, status.st_ino, status.st_mtime_ns)


def _require_regular(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
        raise UnreadableError(
            path, f"is {kind}, not a regular file", "save the data to a file and name that"
        )
