"""What litdata's chunks and MDS shards share. Each is a uint32 count N, N + 1 uint32 offsets from
the start of the file, and the items. The whole file may be compressed.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tokshard.core import limits
from tokshard.core.dtypes import UINT32
from tokshard.core.errors import TokshardError
from tokshard.core.findings import Example, Finding, found
from tokshard.core.shard import FileState
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.formats.base import Create
from tokshard.formats.common.blocks import misread
from tokshard.formats.common.findings import empty_shard
from tokshard.storage.compression import Inflation, deflate, inflate, is_installed
from tokshard.storage.decoded import decoded
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.storage.streams import DecodedFile
from tokshard.tokens.offsets import Offsets, edges_of

_FRONT_BYTES = 1 << 18  # holds the offsets of an ordinary chunk
_USUAL_RATIO = 16  # ids are seldom compressed to less


class _InflatedFile(DecodedFile):
    """Opening a chunk needs only its front, so the rest waits until it is read."""

    def __init__(self, file: File, method: str, *, thoroughly: bool) -> None:
        self._file, self._method = file, method
        self._known = decoded("front", file.state, lambda: self._inflate(_FRONT_BYTES))
        size, self.end = len(self._known.data), self._known.end
        if self.end == "more":
            self._declared = self._last_offset()
            if not thoroughly and size < self._declared <= limits.INFLATED_BYTES.most:
                size, self.end = self._declared, "whole"  # until reading shows otherwise
            else:
                self._known = self._whole()
                size, self.end = len(self._known.data), self._known.end
        super().__init__(file.state, size)

    def read_into(self, memory: memoryview, byte_offset: int) -> int:
        stop = min(byte_offset + len(memory), self.size)
        if stop > len(self._known.data):
            whole = self._whole()
            if (whole.end, len(whole.data)) != ("whole", self.size):
                raise misread(self.path, "does not unpack to the size that it declares")
            self._known = whole
        part = memoryview(self._known.data)[byte_offset:stop]
        memory[: len(part)] = part
        return len(part)

    def close(self) -> None:
        self._file.close()

    def _last_offset(self) -> int:
        table_bytes = 4 * int.from_bytes(self._known.data[:4], "little") + 8
        if table_bytes > limits.INFLATED_BYTES.most:
            return table_bytes
        table = self._known if table_bytes <= _FRONT_BYTES else self._inflate(table_bytes)
        size = int.from_bytes(table.data[table_bytes - 4 : table_bytes], "little")
        return max(size, table_bytes)

    def _whole(self) -> Inflation:
        limit, most = limits.INFLATED_BYTES, self._declared
        # Damage can declare any size. A stream that ends within reason shows that it has.
        if most > limit.most:
            most = _USUAL_RATIO * self._file.size
            limit.require(self._file.path, most)
        whole = decoded("inflated", self._file.state, lambda: self._inflate(most))
        if whole.end == "more":
            limit.require(self._file.path, self._declared)
        return whole

    def _inflate(self, most_bytes: int) -> Inflation:
        return inflate(self._file, self._method, most_bytes)


@dataclass(frozen=True)
class Unpacking:
    """Opens a chunk as the bytes that its offsets refer to."""

    method: str | None  # None if it is not compressed
    thoroughly: bool = False  # then a stream that ends early is read as far as it goes

    def __call__(self, state: FileState) -> File:
        file = reopen(state)
        try:
            return (
                _InflatedFile(file, self.method, thoroughly=self.thoroughly)
                if self.method
                else file
            )
        except BaseException:
            file.close()
            raise


def lacking_extra(method: str) -> str | None:
    """The extra that this method needs, if it is not installed."""
    return None if is_installed(method) else "zstd" if method == "zstd" else "arrow"


def stream_fault(contents: File) -> Finding | None:
    """What is wrong with the compression itself."""
    end = contents.end if isinstance(contents, _InflatedFile) else "whole"
    if end == "damaged":
        message = (
            f"its compressed stream is damaged; {counted(contents.size, 'byte')} came out of it"
        )
        return found("bad-checksum", contents.path, message, FETCH_AGAIN, fix="none")
    if end == "more":
        return unusable(contents, "it unpacks to more bytes than its table of offsets promises")
    if end == "cut":
        message = (
            f"its compressed stream is cut short, after {counted(contents.size, 'byte')} came out"
        )
        return found("truncated", contents.path, message, FETCH_AGAIN)
    return None


def read_offsets(contents: File) -> Offsets | Finding:
    """Or why the file has no table of them."""
    count = int.from_bytes(contents.read(0, 4), "little")
    if contents.size < 4 * count + 8:
        message = (
            f"the file ends inside its table of {counted(count, 'item')}, or that count is damaged"
        )
        return found(
            "truncated", contents.path, message, FETCH_AGAIN, [Example(byte_offset=0)], fix="none"
        )
    if not count:
        cause = "the file is a header with no items"
        if contents.size > 8 and not any(contents.read(0, 8)):
            return unusable(
                contents, "the file begins with zeros in the place of its table of items"
            )
        return empty_shard(contents.path, cause)
    return np.frombuffer(contents.read(4, 4 * count + 4), "<u4").astype(np.int64)


def unusable(contents: File, message: str, byte_offset: int = 0) -> Finding:
    place = [Example(byte_offset=byte_offset)]
    return found("bad-index", contents.path, message, FETCH_AGAIN, place, fix="none")


def size_fault(contents: File, offsets: Offsets, noun: str) -> Finding | None:
    declared, size = int(offsets[-1]), contents.size
    promise = f"its table promises {counted(declared, 'byte')}"
    if size < declared:
        whole = int((offsets[1:] <= size).sum())
        message = (
            f"{promise}; it holds {size:,}, with {whole:,} of its {counted(len(offsets) - 1, noun)}"
        )
        place = [Example(byte_offset=size, document=whole)]
        return found(
            "truncated",
            contents.path,
            message,
            FETCH_AGAIN,
            place,
            fix="lossy" if whole else "none",
        )
    if size > declared:
        message = f"{promise}, and {size - declared:,} more follow"
        return found(
            "trailing-data", contents.path, message, FETCH_AGAIN, [Example(byte_offset=declared)]
        )
    return None


def table_for(sizes: Offsets, gap: int = 0) -> bytes:
    """For items of these sizes, which begin so many bytes after it."""
    offsets = 4 * len(sizes) + 8 + gap + edges_of(sizes)
    if offsets[-1] > UINT32.highest:
        raise TokshardError("a repaired chunk would be above its format's limit of 4 GiB")
    return np.append(len(sizes), offsets).astype("<u4").tobytes()


def write_chunk(create: Create, name: str, method: str | None, blocks: Iterable[bytes]) -> None:
    output = create(name)
    for block in [deflate(b"".join(blocks), method)] if method else blocks:
        output.write(block)
    output.finish()
