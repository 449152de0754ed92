"""Rows of tokens that have other bytes between them."""

from tokshard.kernels.abi import GatherJob
from tokshard.kernels.loops.machine import compiled, copy_bytes, int64_pointer, word_at
from tokshard.kernels.loops.reading import view

_HEAD_BYTES = 8


@compiled
def gather_pieces(job: GatherJob) -> None:
    """One read serves many pieces, since a call of the system costs as much as copying 4 KiB."""
    starts, edges = int64_pointer(job.starts), int64_pointer(job.edges)
    heads, masks = int64_pointer(job.heads), int64_pointer(job.head_masks)
    position, piece, loaded_from, loaded_to = job.first, job.piece, 0, 0
    loaded = 0
    while position < job.stop:
        while edges[piece + 1] <= position:
            piece += 1
        place = starts[piece] + position - edges[piece]
        wanted = min(edges[piece + 1], job.stop) - position
        if not loaded_from + _HEAD_BYTES <= place < loaded_to:
            loaded_from = place - _HEAD_BYTES
            loaded_to = min(loaded_from + job.scratch_bytes, max(job.last_end, place + wanted))
            loaded = view(job.source, job.scratch, loaded_from, loaded_to - loaded_from)
            if not loaded:
                return
        address = loaded + place - loaded_from
        if job.heads and position == edges[piece]:
            job.wrong_heads += (word_at(address - _HEAD_BYTES) ^ heads[piece]) & masks[piece] != 0
        target = job.target + position - job.first
        position += copy_bytes(target, address, min(wanted, loaded_to - place))
