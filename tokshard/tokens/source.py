"""The one way to a shard's tokens: for a kernel, as a few ids, or as NumPy chunks.

A plain scan uses this too, so NumPy is imported only by the methods that need it.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import TYPE_CHECKING

from tokshard.core.dtypes import UINT8, TokenType
from tokshard.core.shard import Extent, FileState, Shard
from tokshard.kernels.calls import Input
from tokshard.storage.files import reopen
from tokshard.storage.guarded_maps import offer
from tokshard.storage.local import File

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tokshard.tokens.offsets import Offsets, Tokens

CHUNK_TOKENS = 1 << 20
_KEPT_CHUNKS = 4


class TokenSource:
    """Extents of files, URLs or decoded buffers, read as one run of ids.

    Files stay open only within a `with` block, so it may span any number of them. It is for one
    thread.
    """

    def __init__(
        self,
        extents: Sequence[Extent],
        dtype: TokenType,
        id_bias: int = 0,
        decoder: Callable[[FileState], File] | None = None,
    ) -> None:
        self.extents, self.dtype = extents, dtype
        self._id_bias, self._open = id_bias, decoder or reopen
        self._byte_edges = [0, *accumulate([extent.byte_count for extent in extents])]
        self.size = self._byte_edges[-1]  # in bytes
        self.token_count = self.size // dtype.width
        self._files: dict[FileState, File] = {}
        self._users = 0
        self._chunks: dict[int, Tokens] = {}  # the latest last

    @classmethod
    def of(cls, *shards: Shard) -> "TokenSource":
        """Several must be stored alike. While their type is unknown, they are read as bytes."""
        first, extents = shards[0], [extent for shard in shards for extent in shard.extents]
        return cls(extents, first.dtype or UINT8, first.id_bias, first.decoder)

    @classmethod
    def of_masks(cls, *shards: Shard) -> "TokenSource":
        """Their loss masks, as far as their tokens go."""
        return cls([Extent(each.mask, 0, each.token_count) for each in shards if each.mask], UINT8)

    def __enter__(self) -> "TokenSource":
        self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._users -= 1
        while self._files and not self._users:
            self._files.popitem()[1].close()

    def for_kernel(self, start: int, stop: int, reach: range | None = None) -> Input:
        """Valid until the `with` block ends. The kernel is about to read these tokens in order.

        It looks at none outside of `reach`, which saves listing the thousands of extents there.
        """
        self.expect(start, stop)
        width, extents = self.dtype.width, self.extents
        if reach and len(extents) > 1:
            unread = extents[0]._replace(byte_count=reach.start * width)
            extents = [unread, *self.pieces(reach.start * width, reach.stop * width)]
        return Input([(self._file(file), at, size) for file, at, size in extents])

    def expect(self, start: int, stop: int) -> None:
        """These tokens are about to be read in order, within the `with` block."""
        width = self.dtype.width
        for file, byte_offset, byte_count in self.pieces(start * width, stop * width):
            self._file(file).expect(byte_offset, byte_offset + byte_count)
            offer(self._file(file), byte_offset, byte_offset + byte_count)

    def pieces(self, start_byte: int, stop_byte: int) -> Iterator[Extent]:
        """The parts of the extents that hold these bytes."""
        edges = self._byte_edges
        for number in range(max(bisect_right(edges, start_byte) - 1, 0), len(self.extents)):
            if edges[number] >= stop_byte:
                return
            file, byte_offset, _ = self.extents[number]
            first, last = max(start_byte, edges[number]), min(stop_byte, edges[number + 1])
            if first < last:
                yield Extent(file, byte_offset + first - edges[number], last - first)

    def read(self, byte_offset: int, byte_count: int) -> bytes:
        """As they are stored."""
        if self._users and len(self.extents) == 1 and byte_offset >= 0:  # a scan's many small reads
            file, start, size = self.extents[0]
            return self._file(file).read(
                start + byte_offset, max(min(byte_count, size - byte_offset), 0)
            )
        parts = []
        for file, pieces in groupby(self.pieces(byte_offset, byte_offset + byte_count), _file_of):
            with self:
                parts += [self._file(file).read(*piece[1:]) for piece in pieces]
        return b"".join(parts)

    def ids(self, start: int, stop: int) -> list[int]:
        """Those of the range that there are."""
        stored = self.dtype.decode_all(self._stored(max(start, 0), stop))
        return [value - self._id_bias for value in stored] if self._id_bias else stored

    def token_at(self, offset: int) -> int:
        return self.dtype.decode(self._stored(offset, offset + 1)) - self._id_bias

    @property
    def first_and_last(self) -> tuple[int, int]:
        with self:
            return self.token_at(0), self.token_at(self.token_count - 1)

    def array(self, start: int, stop: int) -> "Tokens":
        import numpy as np

        stored = np.frombuffer(self._stored(start, stop), self.dtype.numpy_name)
        return stored - self._id_bias if self._id_bias else stored

    def chunks(self, start: int, stop: int) -> "Iterator[tuple[int, Tokens]]":
        """Each with its offset, as far as the tokens go. They are read-only."""
        stop = min(stop, self.token_count)
        while start < stop:
            number, within = divmod(start, CHUNK_TOKENS)
            tokens = self._chunk(number)[within : within + stop - start]
            yield start, tokens
            start += len(tokens)

    def equals(self, offsets: "Offsets", token: int) -> "NDArray[np.bool_]":
        """Whether the token is at each of some ascending offsets, which may lie outside."""
        import numpy as np

        matches = np.zeros(len(offsets), bool)
        if len(offsets) and self.dtype.holds(token):
            for start, tokens in self.chunks(max(int(offsets[0]), 0), int(offsets[-1]) + 1):
                here = slice(*offsets.searchsorted((start, start + len(tokens))))
                matches[here] = tokens[offsets[here] - start] == token
        return matches

    def find(self, token: int) -> "Iterator[Offsets]":
        """Its offsets, a chunk at a time."""
        for start, tokens in self.chunks(0, self.token_count if self.dtype.holds(token) else 0):
            yield start + (tokens == token).nonzero()[0]

    def count(self, token: int) -> int:
        return sum(map(len, self.find(token)))

    def _stored(self, start: int, stop: int) -> bytes:
        width = self.dtype.width
        return self.read(start * width, (min(stop, self.token_count) - start) * width)

    def _chunk(self, number: int) -> "Tokens":
        if (chunk := self._chunks.pop(number, None)) is None:
            if len(self._chunks) == _KEPT_CHUNKS:
                del self._chunks[next(iter(self._chunks))]
            chunk = self.array(number * CHUNK_TOKENS, (number + 1) * CHUNK_TOKENS)
        self._chunks[number] = chunk
        return chunk

    def _file(self, state: FileState) -> File:
        if state not in self._files:
            self._files[state] = self._open(state)
        return self._files[state]


def _file_of(extent: Extent) -> FileState:
    return extent.file
