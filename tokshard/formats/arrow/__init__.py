"""Arrow IPC streams and files, and the folders of them that Hugging Face's `datasets` saves."""

import struct

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.formats import containers
from tokshard.formats.arrow import saved
from tokshard.formats.base import Format, Naming, Rewriting
from tokshard.storage.local import File

_TRAITS = Traits("arrow", "end", declares_size=True, documents_cross_files=False, is_table=True)
_KIND = "an Arrow file"


def _claims(file: File) -> bool:
    """A stream begins with its schema: a marker, a padded length, then a flatbuffer."""
    marker, length, root = struct.unpack_from("<III", file.head[:12].ljust(12, b"\0"))
    is_stream = marker == 0xFFFFFFFF and 32 <= length < 1 << 24 and length % 8 == 0
    is_file = file.head.startswith(b"ARROW1\0\0")
    return (is_stream and root in (12, 16, 20)) or is_file or file.path.endswith(saved.SUFFIX)


def _open(file: File, settings: Settings) -> Shard | Skipped:
    if settings.format != _TRAITS.name and saved.is_a_cache(file.path):
        reason = "a cache of datasets, which load_from_disk does not read"
        return Skipped(file.path, reason, advice="to check it, pass --format arrow")
    if not containers.has_pyarrow():
        is_whole = file.head.startswith((b"\xff\xff\xff\xff", b"ARROW1"))
        return containers.without_pyarrow(file, _KIND, 0 if is_whole else None)
    from tokshard.formats.arrow.reading import open_arrow

    return open_arrow(file, Shard(file.path, _TRAITS), _KIND, settings)


def _rewriting() -> Rewriting:
    from tokshard.formats.arrow.writer import REWRITING

    return REWRITING


FORMAT = Format(
    _TRAITS,
    _claims,
    _open,
    rewriting=_rewriting,
    naming=Naming(saved.SUFFIX),
    open_thoroughly=_open,
    inventories=saved.inventories,
)
