"""Parquet (parquet-format's README.md), with a row of token ids for each document."""

import re
from functools import partial

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.core.spread import Spread
from tokshard.formats import containers
from tokshard.formats.base import Format, Naming, Rewriting
from tokshard.formats.common.columns import has_labels
from tokshard.storage.files import reopen
from tokshard.storage.local import File

_TRAITS = Traits("parquet", "end", declares_size=True, documents_cross_files=False, is_table=True)
_SUFFIX, _KIND = ".parquet", "a Parquet file"
# The innermost field of a list of int32 or int64, in Thrift's compact encoding.
_INTEGER_LIST = rb"\x15[\x02\x04]\x25[\0\x02\x04]\x18(\x07element|\x04item|\x05array)"


def _claims(file: File) -> bool:
    if file.path.endswith(_SUFFIX):
        return True
    # Two ids can spell the magic, so the footer's must match, or a page's header must follow.
    return file.head.startswith((b"PAR1", b"PARE")) and (
        _end(file)[4:] == file.head[:4] or bool(re.match(rb"\x15[\0\x04\x06]\x15", file.head[4:]))
    )


def _end(file: File) -> bytes:
    """The footer's length, and the magic."""
    return file.read(max(file.size - 8, 0), 8)


def _open(file: File, settings: Settings, *, thoroughly: bool = False) -> Shard | Skipped:
    if (end := _end(file)).endswith(b"PARE"):
        return containers.unread(file.path, "an encrypted Parquet file")
    if not containers.has_pyarrow():
        footer_start = max(file.size - 8 - int.from_bytes(end[:4], "little"), 0)
        start = footer_start if end.endswith(b"PAR1") else None
        return containers.without_pyarrow(file, _KIND, start, _INTEGER_LIST)
    from tokshard.formats.parquet.reading import open_parquet

    return open_parquet(file, Shard(file.path, _TRAITS), _KIND, settings, thoroughly=thoroughly)


def _check_index(shard: Shard, settings: Settings, _: Spread) -> Shard:
    """The scan decodes only the ids, so it would not come upon damage in their labels."""
    if settings.quick or shard.faults or not has_labels(dict(shard.columns)):
        return shard
    with reopen(shard.files[0]) as file:
        opened = _open(file, settings, thoroughly=True)
    return opened if isinstance(opened, Shard) and opened.faults else shard


def _rewriting() -> Rewriting:
    containers.require_pyarrow("writing Parquet")
    from tokshard.formats.parquet.writer import REWRITING

    return REWRITING


FORMAT = Format(
    _TRAITS,
    _claims,
    _open,
    _check_index,
    rewriting=_rewriting,
    is_target=True,
    naming=Naming(_SUFFIX),
    open_thoroughly=partial(_open, thoroughly=True),
)
