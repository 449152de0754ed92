"""Content hashes of fixed blocks, so that they are the same however the reading is shared out."""

from typing import NamedTuple

import xxhash

from tokshard.core import summary
from tokshard.core.shard import FileState
from tokshard.storage.files import reopen

_READ_BYTES = 256 << 10


class FileHashes(NamedTuple):
    """The blocks are counted from the end of the head, as a scan's ranges are."""

    size: int
    head_bytes: int
    head: str
    blocks: tuple[str, ...]

    def differences(self, other: "FileHashes") -> list[range]:
        """In bytes, for two of one size and one length of head."""
        starts = range(self.head_bytes, self.size, summary.BLOCK_BYTES)
        return [range(self.head_bytes)] * (self.head_bytes > 0 and self.head != other.head) + [
            range(start, min(start + summary.BLOCK_BYTES, self.size))
            for start, ours, theirs in zip(starts, self.blocks, other.blocks, strict=True)
            if ours != theirs
        ]


class BlockHasher:
    """Takes pieces that do not straddle two blocks."""

    def __init__(self) -> None:
        self._hash, self._due, self._hashes = xxhash.xxh3_64(), summary.BLOCK_BYTES, list[str]()

    def update(self, data: memoryview) -> None:
        self._hash.update(data)
        self._due -= len(data)
        if not self._due:
            self.finish()

    def finish(self) -> tuple[str, ...]:
        if self._due < summary.BLOCK_BYTES:
            self._hashes.append(self._hash.hexdigest())
            self._hash.reset()
            self._due = summary.BLOCK_BYTES
        return tuple(self._hashes)


def hash_bytes(state: FileState, start: int, stop: int) -> str:
    digest = xxhash.xxh3_64()
    if start < stop:
        with reopen(state) as file:
            file.expect(start, stop)
            for offset in range(start, stop, _READ_BYTES):
                digest.update(file.read(offset, min(_READ_BYTES, stop - offset)))
    return digest.hexdigest()
