"""Bare token arrays, as nanoGPT and llama2.c write them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from tokshard.core.dtypes import TOKEN_TYPES, UINT16, UINT32, TokenType
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, Shard, Traits
from tokshard.formats.base import Format, Readable, Rewriting
from tokshard.formats.sized import check_whole_tokens
from tokshard.formats.width import apparent_width, check_contents, type_of_width, wrong_width
from tokshard.storage.local import File

if TYPE_CHECKING:
    from tokshard.storage.output import Output

TRAITS = Traits("raw", "end", declares_size=False, documents_cross_files=False)


def likely_type(
    file: Readable, header_bytes: int, settings: Settings, *, signed: bool
) -> TokenType:
    """For tokens that nothing describes: what the user, the bytes or the vocabulary says."""
    if settings.dtype:
        return settings.dtype
    width = apparent_width(file, header_bytes, settings.vocab) or _needed(settings).width
    return type_of_width(width, signed=signed)


def open_raw(file: File, settings: Settings) -> Shard:
    dtype = likely_type(file, 0, settings, signed=False)
    shard = Shard(file.path, TRAITS, dtype, extents=(Extent(file.state, 0, file.size),))
    if settings.dtype:
        shard = check_contents(shard, file, settings, "--dtype")
    elif settings.vocab and _needed(settings) is UINT16 and dtype.width > 2:
        message = (
            f"the tokens look {dtype.name}, although {settings.vocab:,} ids fit uint16; a loader "
            "that assumes uint16, as nanoGPT's does, sees zeros between them"
        )
        finding = wrong_width(file.path, 0, message, dtype, proven=False)
        advice = f"if the loader reads {dtype.name}, say so with --dtype {dtype.name}"
        finding = replace(finding, advice=advice, explained_by=f"--dtype {dtype.name}")
        shard = replace(shard, declared_dtype=UINT16).with_finding(finding)
    elif settings.vocab and settings.vocab <= 256 and 2 * file.head.count(0) < len(file.head) // 2:
        shard = replace(shard, why_read_only="if its tokens are single bytes, say --dtype uint8")
    return check_whole_tokens(shard)


def _needed(settings: Settings) -> TokenType:
    return UINT16 if UINT16.holds((settings.vocab or 1) - 1) else UINT32


class FlatWriter:
    """Tokens after a header that depends on their number."""

    def __init__(self, output: "Output", width: int, header: Callable[[int], bytes]) -> None:
        self._output, self._width, self._header = output, width, header
        output.write(bytes(len(header(0))))
        self._header_bytes = output.size

    def add_tokens(self, data: memoryview) -> None:
        self._output.write(data)

    def add_rows(self, lengths: object, counts: object, modes: object) -> None:
        """Only delimiters mark the documents."""

    def finish(self) -> None:
        token_count = (self._output.size - self._header_bytes) // self._width
        self._output.overwrite(0, self._header(token_count))
        self._output.finish()

    def close(self) -> None:
        """The file is its creator's to close."""


_REWRITING = Rewriting(
    types=(UINT16, UINT32, *TOKEN_TYPES.values()),
    writer=lambda create, name, dtype, _: FlatWriter(create(name), dtype.width, lambda _: b""),
)
FORMAT = Format(TRAITS, lambda _: True, open_raw, rewriting=lambda: _REWRITING, is_target=True)
