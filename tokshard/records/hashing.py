"""The content hashes of a shard's files, from its scan where that has read the bytes."""

from tokshard.core import summary
from tokshard.core.shard import FileState
from tokshard.core.spread import Spread
from tokshard.dataset.members import Member
from tokshard.storage.blocks import FileHashes, hash_bytes


def hashes_of(examined: Member, files: list[FileState], spread: Spread) -> dict[str, FileHashes]:
    """By path. `files` are those that the shard had when it was opened."""
    shard, scanned, _ = examined
    heads = {
        extent.file: extent.byte_offset for extent in reversed(shard.extents) if not shard.decoder
    }
    hashes = {}
    for file in dict.fromkeys(files):
        head_bytes = heads.get(file, 0)
        if file in heads and scanned and scanned.block_hashes:
            head = hash_bytes(file, 0, head_bytes)
            hashes[file.path] = FileHashes(file.size, head_bytes, head, scanned.block_hashes)
        else:
            hashes[file.path] = hash_file(file, head_bytes, spread)
    return hashes


def hash_file(file: FileState, head_bytes: int, spread: Spread) -> FileHashes:
    def hash_from(start: int) -> str:
        return hash_bytes(file, start, min(start + summary.BLOCK_BYTES, file.size))

    blocks = tuple(spread(hash_from, range(head_bytes, file.size, summary.BLOCK_BYTES)))
    return FileHashes(file.size, head_bytes, hash_bytes(file, 0, head_bytes), blocks)
