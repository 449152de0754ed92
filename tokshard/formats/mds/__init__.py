"""MosaicML's shards (streaming/base/format/mds/writer.py)."""

from functools import partial

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.core.spread import Spread
from tokshard.formats.base import Format, Naming, Rewriting
from tokshard.formats.mds import inventory
from tokshard.formats.mds.inventory import SUFFIX
from tokshard.storage.compression import METHODS
from tokshard.storage.local import File
from tokshard.storage.paths import is_offered

TRAITS = Traits("mds", "end", declares_size=True, documents_cross_files=False, is_table=True)
_COMPRESSED = tuple(f"{SUFFIX}.{method}" for method in METHODS)


class _OriginalFirst(Naming):
    """The loader unpacks a compressed shard beside it. That copy is then only a companion."""

    def token_file(self, path: str) -> str | None:
        originals = (f"{path}.{method}" for method in METHODS if path.endswith(SUFFIX))
        return next(filter(is_offered, originals), None)

    def companions(self, path: str) -> list[str]:
        return [inventory.unpacked(path)] if path.endswith(_COMPRESSED) else []


def _claims(file: File) -> bool:
    """Its config follows its table of offsets."""
    if file.path.endswith((SUFFIX, *_COMPRESSED)):
        return True
    count, first = (int.from_bytes(file.head[at : at + 4], "little") for at in (0, 4))
    is_plausible = count and 0 < first - 4 * count < 4096 and first < file.size
    return bool(is_plausible) and file.read(4 * count + 8, 9) == b'{"column_'


def _open(file: File, settings: Settings, *, thoroughly: bool = False) -> Shard | Skipped:
    from tokshard.formats.mds.reading import open_mds  # other formats do without NumPy

    return open_mds(file, Shard(file.path, TRAITS), settings, thoroughly=thoroughly)


def _check_index(shard: Shard, settings: Settings, _: Spread) -> Shard:
    from tokshard.formats.mds.reading import check_mds

    return check_mds(shard, settings)


def _rewriting() -> Rewriting:
    from tokshard.formats.mds.writer import REWRITING

    return REWRITING


FORMAT = Format(
    TRAITS,
    _claims,
    _open,
    _check_index,
    rewriting=_rewriting,
    naming=_OriginalFirst(SUFFIX, other_suffixes=_COMPRESSED),
    open_thoroughly=partial(_open, thoroughly=True),
    inventories=inventory.inventories,
)
