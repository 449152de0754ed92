"""Telling from the bytes how wide the tokens really are."""

import struct
from dataclasses import replace

from tokshard.core.dtypes import INT64, UINT16, UINT32, TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.formats.base import Readable

_PLACES, _PLACE_BYTES = 4, 256
_ENOUGH_IDS = 9
_ORDINARY_IDS = 5 << 16  # above the largest vocabularies in use
_PLAUSIBLE_IDS = 1 << 20


def apparent_width(file: Readable, header_bytes: int, vocab: int | None) -> int | None:
    """2, 4 or 8, from a sample at fixed places, or None if that does not show it."""
    sample = _sample(file, header_bytes)
    return _wide(sample) or (2 if _is_narrow(sample, vocab) else None)


def is_mostly_wide(file: Readable) -> bool:
    """Whether a bare array has 32-bit ids, even with garbage or zeros among them."""
    sample = _sample(file, 0)
    words = [word for word in UINT32.decode_all(sample[: len(sample) // 4 * 4]) if word]
    return sum(word < _ORDINARY_IDS for word in words) > 0.75 * len(words)


def _wide(sample: bytes) -> int | None:
    # The quick way out for nearly all 16-bit data: the high bytes of 32-bit ids hardly vary.
    if len(set(sample[3::4])) > len(sample) // 64 + 2:
        return None
    words = _distinct(sample, "I")
    # Pairs of ids from a tiny vocabulary are small too, but in both halves.
    low_halves = {word & 0xFFFF for word in words}
    if _share_below(words, _ORDINARY_IDS) < 0.95 or len(low_halves) < _ENOUGH_IDS:
        return None
    return 8 if _share_below(_distinct(sample, "Q"), 1 << 32) >= 0.95 else 4


def _is_narrow(sample: bytes, vocab: int | None) -> bool:
    words = _distinct(sample, "I")
    if len(words) < _ENOUGH_IDS or _share_below(words, max(vocab or _PLAUSIBLE_IDS, 1 << 16)) > 0.5:
        return False
    return vocab is None or _share_below(_distinct(sample, "H"), vocab) >= 0.95


def type_of_width(width: int, *, signed: bool) -> TokenType:
    return {2: UINT16, 8: INT64}.get(width) or TokenType(width, signed and width > 1)


def wrong_width(
    path: str, byte_offset: int, message: str, real: TokenType, *, proven: bool
) -> Finding:
    return found(
        "wrong-width",
        path,
        message,
        f"make writer and loader agree on the type: these tokens are {real.name}",
        [Example(token_offset=0, byte_offset=byte_offset)],
        severity="error" if proven else "warning",
    )


def check_width(
    shard: Shard, data: Readable, count: int, settings: Settings, declarer: str, *, signed: bool
) -> Shard:
    """For a shard that has not the size of `count` tokens: are they of another width?"""
    declared, start, held = shard.token_type, shard.extents[0].byte_offset, shard.byte_count
    width = apparent_width(data, start, settings.vocab)
    if width is None or width == declared.width:
        return shard
    # Bytes would pass for any width, and garbage after the tokens for narrow ones.
    is_telling = declared.width > 1 and (width > declared.width or held < count * declared.width)
    if not (is_telling or held == count * width):
        return shard
    real = type_of_width(width, signed=signed)
    message = f"{declarer} says {declared.name}, but the size and the contents say {real.name}"
    finding = wrong_width(shard.path, start, message, real, proven=True)
    return _read_as(shard, real).with_finding(finding)


def check_contents(shard: Shard, file: Readable, settings: Settings, declarer: str) -> Shard:
    """For a shard whose size raises no doubt: is its width believable?"""
    if shard.dtype is None or shard.dtype.width == 1 or not shard.extents:
        return shard
    start = shard.extents[0].byte_offset
    if shard.dtype.width == 2:
        width = _wide(_sample(file, start))
    else:
        width = apparent_width(file, start, settings.vocab)
    if width is None or width == shard.dtype.width:
        return shard
    real = type_of_width(width, signed=shard.dtype.signed)
    if width > shard.dtype.width:
        sign = "the ids in between are all 0 or tiny"
    else:
        sign = "the ids are far too large"
    message = f"{declarer} says {shard.dtype.name}, but read that way {sign}; they look {real.name}"
    # Ids that are out of range as declared would be an error in any case.
    proven = width < shard.dtype.width and settings.vocab is not None
    finding = wrong_width(shard.path, start, message, real, proven=proven)
    if shard.dtype == settings.dtype and not shard.traits.declares_size:
        advice = f"pass --dtype {real.name}, and check that the loader reads that type"
        finding = replace(finding, advice=advice, explained_by=f"--dtype {real.name}")
    return _read_as(shard, real).with_finding(finding)


def _read_as(shard: Shard, real: TokenType) -> Shard:
    """Any index was made for the declared type."""
    lost = shard.index_is_lost or shard.index is not None
    return replace(shard, dtype=real, declared_dtype=shard.dtype, index=None, index_is_lost=lost)


def check_stated(shard: Shard, settings: Settings, declarer: str) -> Shard:
    """`--dtype` may change the sign of a declared type; another width is a disagreement."""
    if settings.dtype is None or shard.dtype is None or not shard.extents:
        return shard
    if settings.dtype.width == shard.dtype.width:
        return replace(shard, dtype=settings.dtype)
    message = f"--dtype says {settings.dtype.name}, but {declarer} says {shard.dtype.name}"
    start = shard.extents[0].byte_offset
    finding = wrong_width(shard.path, start, message, shard.dtype, proven=True)
    return shard.with_finding(replace(finding, fix="none"))


def _sample(file: Readable, header_bytes: int) -> bytes:
    payload_bytes = (file.size - header_bytes) // 8 * 8
    if payload_bytes <= _PLACES * _PLACE_BYTES:
        return file.read(header_bytes, payload_bytes)
    stride = payload_bytes // _PLACES // 8 * 8
    return b"".join(file.read(header_bytes + n * stride, _PLACE_BYTES) for n in range(_PLACES))


def _distinct(sample: bytes, code: str) -> set[int]:
    """Each once, so that padding and holes sway nothing. Without the markers -1 and -100."""
    width = struct.calcsize(code)
    values = set(struct.unpack(f"<{len(sample) // width}{code}", sample))
    return values - {256**width - 1, 256**width - 100}


def _share_below(values: set[int], limit: int) -> float:
    return len([value for value in values if value < limit]) / max(len(values), 1)


def likely_type(
    file: Readable, header_bytes: int, settings: Settings, *, signed: bool
) -> TokenType:
    """For tokens that nothing describes: what the user, the bytes or the vocabulary says."""
    if settings.dtype:
        return settings.dtype
    width = apparent_width(file, header_bytes, settings.vocab) or needed_type(settings).width
    return type_of_width(width, signed=signed)


def needed_type(settings: Settings) -> TokenType:
    return UINT16 if UINT16.holds((settings.vocab or 1) - 1) else UINT32
