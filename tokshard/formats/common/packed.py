"""A compressed shard, and the unpacked copy that its loader leaves beside it."""

import os
from dataclasses import replace

from tokshard.core.findings import Finding, found
from tokshard.core.shard import Shard
from tokshard.storage.files import open_file, reopen
from tokshard.storage.local import File
from tokshard.storage.paths import is_offered

_BLOCK_BYTES = 1 << 20
_DELETE = "delete {}, which the loader unpacks again"


def with_unpacked_copy(shard: Shard, path: str) -> Shard:
    """`path` is where that would be."""
    if path == shard.path or not is_offered(path):
        return shard
    with open_file(path) as copy:
        advice = f"{_DELETE.format(os.path.basename(path))}; then this shard can be repaired"
        return replace(shard, companions=(copy.state,), why_read_only=advice)


def copy_fault(shard: Shard, contents: File) -> Finding | None:
    """The loader prefers the copy, and never compares it with the original."""
    for state in shard.companions:
        with reopen(state) as copy:
            starts = range(0, max(copy.size, contents.size), _BLOCK_BYTES)
            if any(copy.read(at, _BLOCK_BYTES) != contents.read(at, _BLOCK_BYTES) for at in starts):
                name = os.path.basename(state.path)
                message = (
                    f"its unpacked copy {name}, which the loader reads instead, differs from it"
                )
                return found("bad-sidecar", shard.path, message, _DELETE.format(name), fix="none")
    return None
