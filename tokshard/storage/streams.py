"""Between our files and the file objects that libraries take and give."""

import io
import os
from typing import TYPE_CHECKING, Any

from tokshard.core.shard import FileState
from tokshard.storage.local import File

if TYPE_CHECKING:
    from tokshard.storage.output import Output


class FileReader(io.RawIOBase):
    """The file stays its opener's to close."""

    def __init__(self, file: File) -> None:
        self._file, self._byte_offset = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._byte_offset, os.SEEK_END: self._file.size}
        self._byte_offset = origin[whence] + offset
        return self._byte_offset

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._byte_offset, self._file.size if size < 0 else size)
        self._byte_offset += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        self._byte_offset += (count := self._file.read_into(buffer, self._byte_offset))
        return count


class OutputWriter(io.RawIOBase):
    def __init__(self, output: "Output") -> None:
        self._output = output

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._output.size

    def write(self, data: Any) -> int:
        self._output.write(copy := bytes(data))  # the library may use its buffer again
        return len(copy)


class DecodedFile(File):
    """Bytes that are made from a file, read as a file is. A subclass supplies `read_into`."""

    def __init__(self, state: FileState, size: int) -> None:
        self.state, self.descriptor, self._blocks = state._replace(size=size), -1, {}

    def read(self, byte_offset: int, byte_count: int) -> bytes:
        return self._read(byte_offset, byte_count)

    def close(self) -> None:
        """For a subclass that holds a file open."""

    def _read(self, byte_offset: int, byte_count: int) -> bytes:
        memory = memoryview(bytearray(max(min(byte_count, self.size - byte_offset), 0)))
        return bytes(memory[: self.read_into(memory, byte_offset)]) if memory else b""
