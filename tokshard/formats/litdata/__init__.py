"""litdata's chunks of tokens, which its TokensLoader reads (litdata/streaming/writer.py)."""

import os
import struct
from functools import partial

from tokshard.core.dtypes import UINT32
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.core.spread import Spread
from tokshard.formats.base import Format, Naming, Rewriting
from tokshard.formats.litdata import inventory
from tokshard.storage.local import File
from tokshard.storage.paths import lexists

TRAITS = Traits("litdata", "end", declares_size=True, documents_cross_files=False)


class _PerhapsCompressed(Naming):
    def token_file(self, path: str) -> str | None:
        if "chunk-" not in path or not (match := inventory.NAME.fullmatch(path)) or match["zstd"]:
            return None
        listed = inventory.read(os.path.dirname(path)).by_name.get(os.path.basename(path))
        original = os.path.join(os.path.dirname(path), listed.name) if listed else path
        return original if original != path and lexists(original) else None

    def companions(self, path: str) -> list[str]:
        return [copy] if ".zstd" in path and (copy := inventory.unpacked(path)) != path else []


def _claims(file: File) -> bool:
    """It has no magic. Its name will do beside an index, and otherwise its table of offsets."""
    if match := "chunk-" in file.path and inventory.NAME.fullmatch(file.path):
        is_compressed = match["zstd"] or file.head.startswith(inventory.FRAMED_MAGIC)
        if is_compressed or inventory.read(os.path.dirname(file.path)).state:
            return True
    count, first = struct.unpack_from("<II", file.head[:8].ljust(8, b"\0"))
    if not count or first != 4 * count + 8:
        return False
    offsets = UINT32.decode_all(file.head[4 : min(first, file.size // 4 * 4, 64)])
    return len(offsets) > 1 and offsets == sorted(offsets)


def _open(file: File, settings: Settings, *, thoroughly: bool = False) -> Shard | Skipped:
    from tokshard.formats.litdata.chunk import open_chunk  # other formats do without NumPy

    return open_chunk(file, Shard(file.path, TRAITS), settings, thoroughly=thoroughly)


def _check_index(shard: Shard, settings: Settings, _: Spread) -> Shard:
    from tokshard.formats.litdata.chunk import check_chunk

    return check_chunk(shard, settings)


def _rewriting() -> Rewriting:
    from tokshard.formats.litdata.writer import REWRITING

    return REWRITING


FORMAT = Format(
    TRAITS,
    _claims,
    _open,
    _check_index,
    rewriting=_rewriting,
    naming=_PerhapsCompressed(),
    open_thoroughly=partial(_open, thoroughly=True),
    inventories=lambda folder, _: [inventory.read(folder)],
)
