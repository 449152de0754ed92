"""Pieces of a file that have other bytes between them, read as if they lay end to end."""

from typing import NamedTuple

import numpy as np

from tokshard.formats.common.blocks import misread
from tokshard.kernels.abi import GatherJob
from tokshard.kernels.calls import Input, address_of, thread_buffer
from tokshard.storage.guarded_maps import offer
from tokshard.storage.local import File
from tokshard.storage.streams import DecodedFile
from tokshard.tokens.offsets import Offsets, Tokens, edges_of

_SCRATCH_BYTES = 256 << 10


class Pieces(NamedTuple):
    """In bytes. Each starts at least 8 bytes into the file, unless it is empty."""

    starts: Offsets
    edges: Offsets
    # What the 8 bytes before each must be, and which of their bits count.
    heads: tuple[Offsets, Offsets] | None = None

    @property
    def nbytes(self) -> int:
        return 4 * self.edges.nbytes


class GatheredFile(DecodedFile):
    def __init__(self, file: File, pieces: Pieces) -> None:
        super().__init__(file.state, int(pieces.edges[-1]))
        self._file, self._pieces = file, pieces
        self._job = job = GatherJob(
            scratch_bytes=_SCRATCH_BYTES,
            starts=pieces.starts.ctypes.data,
            edges=pieces.edges.ctypes.data,
        )
        if pieces.heads:
            job.heads, job.head_masks = (table.ctypes.data for table in pieces.heads)

    def close(self) -> None:
        self._file.close()

    def expect(self, start: int, stop: int) -> None:
        first, last = self._place(start)[1], self._place(stop - 1)[1]
        self._file.expect(first, last)
        offer(self._file, first, last)

    def read_into(self, memory: memoryview, byte_offset: int) -> int:
        job = self._job
        job.first, job.stop = byte_offset, min(byte_offset + len(memory), self.size)
        if job.first >= job.stop:
            return 0
        job.piece, job.last_end = self._place(job.first)[0], self._place(job.stop - 1)[1] + 1
        job.scratch, job.target = (
            thread_buffer("gather", _SCRATCH_BYTES).address,
            address_of(memory),
        )
        Input([(self._file, 0, self._file.size)]).run("index", "gather_pieces", job)
        if job.wrong_heads:
            raise misread(self.path, "has a row whose length disagrees with the table of offsets")
        return job.stop - job.first

    def _place(self, byte_offset: int) -> tuple[int, int]:
        """The piece that holds it, and where it is in the file."""
        starts, edges, _ = self._pieces
        piece = int(edges.searchsorted(byte_offset, "right")) - 1
        return piece, int(starts[piece] + byte_offset - edges[piece])


def gather(file: File, starts: Offsets, sizes: Offsets) -> Tokens:
    """As bytes."""
    gathered = np.empty(int(sizes.sum()), np.uint8)
    GatheredFile(file, Pieces(np.ascontiguousarray(starts), edges_of(sizes))).read_into(
        gathered.data, 0
    )
    return gathered
