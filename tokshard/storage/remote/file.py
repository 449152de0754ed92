"""An object in a store, read as a `File` is, in few requests and in bounded memory."""

from bisect import bisect_right
from collections.abc import Iterator

from tokshard.core.shard import FileState
from tokshard.storage.local import BLOCK_BYTES, File
from tokshard.storage.remote import listings, stores

REQUEST_BYTES = 8 << 20
_GUESSED_BYTES = 4 << 20  # the most that is fetched only because reads have been in sequence
_HALO_BYTES = 64 << 10  # a kernel looks this far beyond its window, at most
_TRAILS = 4  # an index's kernel reads up to three arrays side by side


class _Trail:
    """The latest bytes of one sequence of reads."""

    def __init__(self, start: int) -> None:
        self.origin, self.edges, self.pieces = start, [start], list[bytes]()

    def extend(self, state: FileState, stop: int) -> None:
        stale = max(bisect_right(self.edges, self.edges[-1] - 2 * _HALO_BYTES) - 1, 0)
        del self.edges[:stale], self.pieces[:stale]
        for piece in stores.fetch(state, self.edges[-1], stop):
            self.pieces.append(piece)
            self.edges.append(self.edges[-1] + len(piece))

    def view(self, start: int, stop: int) -> memoryview:
        """As far as one piece has them."""
        number = bisect_right(self.edges, start) - 1
        edge = self.edges[number]
        return memoryview(self.pieces[number])[start - edge : stop - edge]


class RemoteFile(File):
    def __init__(self, path: str, state: FileState | None = None) -> None:
        self.state, self.descriptor = state or listings.state_of(path), -1
        self._blocks = {}
        self._trails: list[_Trail] = []  # the latest last
        self._expected = range(0)

    def close(self) -> None:
        self._trails.clear()

    def expect(self, start: int, stop: int) -> None:
        self._expected = range(start - _HALO_BYTES, stop + _HALO_BYTES)

    def read_into(self, memory: memoryview, byte_offset: int) -> int:
        filled = 0
        for view in self._views(byte_offset, len(memory)):
            memory[filled : filled + len(view)] = view
            filled += len(view)
        return filled

    def _read(self, byte_offset: int, byte_count: int) -> bytes:
        return b"".join(self._views(byte_offset, byte_count))

    def _views(self, start: int, byte_count: int) -> Iterator[memoryview]:
        stop = min(start + byte_count, self.size) if start >= 0 else start
        while start < stop:
            if self.size <= BLOCK_BYTES or (byte_count == BLOCK_BYTES and not self._trails):
                yield self._small_view(start, stop)
                return
            view = self._trail_with(start, stop).view(start, stop)
            yield view
            start += len(view)

    def _small_view(self, start: int, stop: int) -> memoryview:
        # Without a version, nothing would show that the kept bytes are out of date.
        read = listings.small_reads() if self.state.inode else listings.fetch_whole
        if self.size <= BLOCK_BYTES:
            return memoryview(read(self.state, 0, self.size))[start:stop]
        return memoryview(read(self.state, start, stop))

    def _trail_with(self, start: int, stop: int) -> _Trail:
        near = [each for each in self._trails if each.edges[0] <= start <= each.edges[-1]]
        trail = max(near, key=lambda each: each.edges[-1], default=None) or _Trail(start)
        self._trails = [*(each for each in self._trails if each is not trail), trail][-_TRAILS:]
        if start == trail.edges[-1]:
            ahead = start + min(start - trail.origin, _GUESSED_BYTES)
            if start in self._expected:
                ahead = self._expected.stop
            trail.extend(self.state, min(max(stop, ahead), start + REQUEST_BYTES, self.size))
        return trail
