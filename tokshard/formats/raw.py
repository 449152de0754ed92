"""Bare token arrays, as nanoGPT and llama2.c write them."""

from dataclasses import replace

from tokshard.core.dtypes import TOKEN_TYPES, UINT16, UINT32
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, Shard, Traits
from tokshard.formats.base import Format, Rewriting
from tokshard.formats.common.flat import FlatWriter
from tokshard.formats.common.sized import check_whole_tokens
from tokshard.formats.common.width import check_contents, likely_type, needed_type, wrong_width
from tokshard.storage.local import File

TRAITS = Traits("raw", "end", declares_size=False, documents_cross_files=False)


def open_raw(file: File, settings: Settings) -> Shard:
    dtype = likely_type(file, 0, settings, signed=False)
    shard = Shard(file.path, TRAITS, dtype, extents=(Extent(file.state, 0, file.size),))
    if settings.dtype:
        shard = check_contents(shard, file, settings, "--dtype")
    elif settings.vocab and needed_type(settings) is UINT16 and dtype.width > 2:
        message = (
            f"the tokens look {dtype.name}, although {settings.vocab:,} ids fit uint16; a loader "
            "that assumes uint16, as nanoGPT's does, sees zeros between them"
        )
        finding = wrong_width(file.path, 0, message, dtype, proven=False)
        advice = f"if the loader reads {dtype.name}, pass --dtype {dtype.name}"
        finding = replace(finding, advice=advice, explained_by=f"--dtype {dtype.name}")
        shard = replace(shard, declared_dtype=UINT16).with_finding(finding)
    elif settings.vocab and settings.vocab <= 256 and 2 * file.head.count(0) < len(file.head) // 2:
        shard = shard.perhaps_misread("if its tokens are single bytes, pass --dtype uint8")
    return check_whole_tokens(shard)


_REWRITING = Rewriting(
    types=(UINT16, UINT32, *TOKEN_TYPES.values()),
    writer=lambda create, name, dtype, _: FlatWriter(create(name), dtype.width, lambda _: b""),
)
FORMAT = Format(TRAITS, lambda _: True, open_raw, rewriting=lambda: _REWRITING, is_target=True)
