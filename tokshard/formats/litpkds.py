"""lit-gpt's and TinyLlama's packed files (lit_gpt/packed_dataset.py).

A magic, u64 version, u8 type code, u64 token count, then the tokens. The loader takes one file's
count for that of all, so a file that is not full is padded with a marker. That padding is left out
of the shard's tokens, and a repair puts it back.
"""

import operator
import struct
from dataclasses import replace
from typing import TYPE_CHECKING

from tokshard.core.dtypes import INT32, UINT16, TokenType
from tokshard.core.findings import Example, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Traits
from tokshard.core.wording import FETCH_AGAIN
from tokshard.formats.base import Format, Origin, Rewriting
from tokshard.formats.common.findings import empty_shard
from tokshard.formats.common.flat import FlatWriter
from tokshard.formats.common.recovery import Clues, Recovery, Unfixable, header_remedies
from tokshard.formats.common.sized import (
    check_header,
    cut_in_header,
    has_successor,
    holding_the_rest,
)
from tokshard.formats.common.width import check_stated
from tokshard.formats.megatron.index import TYPE_CODES, type_code
from tokshard.storage.local import File

if TYPE_CHECKING:
    from tokshard.storage.output import Output

TRAITS = Traits(
    "litpkds", "start", declares_size=True, documents_cross_files=True, has_fixed_size=True
)
MAGIC, VERSION = b"LITPKDS", 1
HEADER = struct.Struct("<7sQBQ")

_BLOCK_TOKENS = 1 << 16
_SECTOR_BYTES = 512
_SAMPLE_TOKENS = 1 << 16
_TELLING_RUN = 64
_EDGE_IDS = 12  # tokenizers keep their markers this close to either end of their ids


def claims(file: File) -> bool:
    if file.size < HEADER.size:
        return file.size > 1 and MAGIC.startswith(file.head[:7])
    magic, version, code, count = HEADER.unpack_from(file.head)
    fits = code in TYPE_CODES and file.size == HEADER.size + count * TYPE_CODES[code].width
    is_nearly_whole = sum(map(operator.ne, magic, MAGIC)) <= 2 and version == VERSION
    return magic == MAGIC or is_nearly_whole or (version == VERSION and fits)


def open_packed(file: File, settings: Settings) -> Shard:
    shard = Shard(file.path, TRAITS)
    if file.size < HEADER.size:
        return shard.with_finding(cut_in_header(file, HEADER.size))
    magic, version, code, count = HEADER.unpack_from(file.head)
    dtype = TYPE_CODES.get(code) if claims(file) else None
    shown = (("version", version), ("type code", code), ("count", count))
    shard = replace(shard, dtype=dtype, header=shown)
    if (magic, version) != (MAGIC, VERSION) or dtype is None:
        message = (
            f"the header has magic {magic!r}, version {version} and type code {code}, not "
            f"{MAGIC!r}, {VERSION} and that of an integer type"
        )
        advice = f"{FETCH_AGAIN}; if it should have no header, pass --format raw"
        finding = found("bad-magic", file.path, message, advice, [Example(byte_offset=0)])
        if dtype is None:
            return shard.with_finding(replace(finding, fix="none"))
        shard = shard.with_finding(finding)
    shard = check_header(holding_the_rest(shard, file, HEADER.size), file, count, settings, 16)
    shard = check_stated(shard, settings, "the header")
    return _without_padding(shard, file, settings) if shard.token_count else shard


def _without_padding(shard: Shard, file: File, settings: Settings) -> Shard:
    dtype, count = shard.token_type, shard.token_count
    last = file.read(HEADER.size + (count - 1) * dtype.width, dtype.width)
    text_tokens = count - _run_length(file, last, count)
    if not _is_padding(file, dtype, dtype.decode(last), range(text_tokens, count), settings):
        return shard
    if not text_tokens:
        note = replace(empty_shard(file.path, "the file is all padding"), severity="note")
        shard = shard.with_finding(note)
    return replace(
        shard,
        extents=(shard.extents[0]._replace(byte_count=text_tokens * dtype.width),),
        filler=dtype.decode(last),
        filler_tokens=count - text_tokens,
        header=(*shard.header, ("padding", count - text_tokens)),
    )


def _run_length(file: File, token: bytes, stop: int) -> int:
    """How often the token stands in a row, up to this offset."""
    width, start, step = len(token), stop, 1
    while step := min(step, start):
        if file.read(HEADER.size + (start - step) * width, step * width) == token * step:
            start, step = start - step, min(2 * step, _BLOCK_TOKENS)
        else:
            step //= 2
    return stop - start


def _is_padding(file: File, dtype: TokenType, token: int, run: range, settings: Settings) -> bool:
    if len(run) < 2 or not 0 <= token < (settings.vocab or dtype.highest):
        return False
    markers = {settings.eot, settings.bos, settings.pad} - {None, "none"}
    if tokenizer := settings.tokenizer:
        markers |= {tokenizer.eos, tokenizer.bos} - {None}
    if token in markers or token + 1 == settings.vocab:
        return True
    if len(run) < _TELLING_RUN:
        return False
    text = dtype.decode_all(file.read(HEADER.size, min(run.start, _SAMPLE_TOKENS) * dtype.width))
    # The writer pads only its last file. A repair pads another with the delimiter.
    if has_successor(file.path) and not (token and token in text):
        return False
    if token == 0:  # a hole would begin where a sector does
        is_aligned = (HEADER.size + run.start * dtype.width) % _SECTOR_BYTES == 0
        return not (markers or is_aligned) and run.start > 0
    return token < _EDGE_IDS or token > max(text, default=0) - _EDGE_IDS


def _capacity(shard: Shard) -> int:
    return int(dict(shard.header)["count"]) or shard.token_count + shard.filler_tokens


def _recover(shard: Shard, clues: Clues) -> Recovery:
    if dict(shard.header)["version"] != VERSION and not clues.sound_siblings:
        raise Unfixable(
            "another version may have another layout; name a healthy shard of its series too, to "
            "confirm it"
        )
    capacities = {_capacity(each) for each in clues.sound_siblings if each.traits == TRAITS}
    is_confirmed = _capacity(shard) in capacities
    if capacities and not is_confirmed and shard.has("truncated", "trailing-data"):
        raise Unfixable(
            f"its count differs from that of its series, so the header is damaged; {FETCH_AGAIN}"
        )
    if _capacity(shard) > 2 * (shard.token_count + shard.filler_tokens) and not is_confirmed:
        raise Unfixable(
            "most of it would be padding, so the count itself may be damaged; name a healthy "
            "shard of its series too, to confirm the size"
        )
    return Recovery(
        replace(shard, filler=clues.delimiter if shard.filler is None else shard.filler),
        header_remedies(shard),
    )


def _approve(shard: Shard, token_count: int) -> None:
    if token_count > _capacity(shard):
        raise Unfixable("it holds more tokens than the loader expects of each file")
    if token_count < _capacity(shard) and shard.filler is None:
        raise Unfixable(
            "the file has to keep its size, and no marker is known to pad it with; pass --eot"
        )


class _PaddingWriter(FlatWriter):
    def __init__(self, output: "Output", dtype: TokenType, origin: Origin) -> None:
        code = type_code(dtype)
        super().__init__(output, dtype.width, lambda n: HEADER.pack(MAGIC, VERSION, code, n))
        assert origin.shard is not None
        self._filler = (origin.shard.filler or 0).to_bytes(dtype.width, "little")
        self._room = _capacity(origin.shard) - origin.token_count

    def finish(self) -> None:
        for start in range(0, self._room, _BLOCK_TOKENS):
            self.add_tokens(memoryview(self._filler * min(_BLOCK_TOKENS, self._room - start)))
        super().finish()


_REWRITING = Rewriting(
    (UINT16, INT32),
    lambda create, name, dtype, origin: _PaddingWriter(create(name), dtype, origin),
    _recover,
    approve=_approve,
)
FORMAT = Format(TRAITS, claims, open_packed, rewriting=lambda: _REWRITING)
