"""Whether a file that nothing describes looks like token ids, from a sample of it.

Any bytes can be read as ids. Real ids stay below some limit, or else repeat as words do.
"""

import re
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from tokshard.core.dtypes import UINT32, UINT64, TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import IGNORE_INDEX, Settings
from tokshard.core.shard import Shard
from tokshard.storage.local import File

_PLACES, _PLACE_BYTES = 4, 1024
_FEWEST_TELLING = 32  # distinct values; padding and holes have fewer, and show nothing
_FLAG_VALUES = 4
_TABLE_BYTES = 256  # interleaved audio codes rise too, but for 32 codebooks at most
_EDGE_IDS, _FIELD_IDS = 128, 16
_HIGHEST_SIXTEENTH, _PLAUSIBLE_IDS = 0xF000, 1 << 20
_NOT_PRINTABLE = bytes([*range(9), *range(14, 32), *range(127, 256)])
_SIGN_CLEAR = bytes(range(0x80))
_NOT_TINY = bytes(byte for byte in range(256) if byte & 0x7F >= 8)
_OVERRULE = "if it does hold bare tokens, pass --format raw"


class _Ids(NamedTuple):
    """Some bytes of the file, and the ids that they would be."""

    data: bytes
    ids: list[int]
    beyond: set[int]  # those that are too large to be believed

    @classmethod
    def of(cls, data: bytes, dtype: TokenType, settings: Settings) -> "_Ids":
        unsigned = dtype._replace(signed=False)
        ids = unsigned.decode_all(data[: len(data) // dtype.width * dtype.width])
        limit = settings.vocab or (_HIGHEST_SIXTEENTH if dtype.width == 2 else _PLAUSIBLE_IDS)
        if max(ids, default=0) < limit:
            return cls(data, ids, set())
        markers = {unsigned.wrap(each) for each in (-1, IGNORE_INDEX, *settings.allowed_ids)}
        return cls(data, ids, {token for token in ids if token >= limit} - markers)


def require_likeness(shard: Shard, file: File, settings: Settings) -> Shard:
    """For a shard that is the whole of this file."""
    dtype = shard.dtype
    if dtype is None or dtype.width == 1:  # then any bytes are plausible tokens
        return shard
    stride = file.size // 8 * 8 // _PLACES // 8 * 8  # the places that show the width
    samples = (file.read(n * stride, min(stride, _PLACE_BYTES)) for n in range(_PLACES))
    places = [_Ids.of(data, dtype, settings) for data in samples]
    kinds = [_other_kind(each, dtype, settings) for each in places if _is_telling(each)]
    # Damage fills a place or two, but not most of them.
    if 2 * len(others := [*filter(None, kinds)]) > len(kinds) > 1:
        message = f"the file does not look like token ids, but like {max(others, key=others.count)}"
        finding = _finding(shard, message, f"leave it out, or move it away; {_OVERRULE}", 0)
        return Shard(shard.path, shard.traits, companions=(*shard.files,), findings=(finding,))
    values = set(b"".join(place.data for place in places))
    if (
        not (settings.dtype or kinds)
        and len(values) <= _FLAG_VALUES < stride
        and any(file.head[1::2])
    ):
        advice = f"if it holds single bytes, as a mask does, pass --dtype uint8; {_OVERRULE}"
        return shard.perhaps_misread(advice)
    if shard.traits.declares_size:
        return shard
    for edge, byte_offset in _foreign_edges(file, dtype, places[1:], settings)[:1]:
        message = f"its {edge} does not look like token ids, so it may be of an unknown format"
        advice = f"check which program wrote it; {_OVERRULE}"
        warning = replace(_finding(shard, message, advice, byte_offset), severity="warning")
        return shard.perhaps_misread(advice).with_finding(warning)
    return shard


def _finding(shard: Shard, message: str, advice: str, byte_offset: int) -> Finding:
    return found("not-token-data", shard.path, message, advice, [Example(byte_offset=byte_offset)])


def _is_telling(place: _Ids) -> bool:
    return len(set(place.ids)) >= _FEWEST_TELLING


def _other_kind(place: _Ids, dtype: TokenType, settings: Settings) -> str | None:
    data, ids, beyond = place
    if any(_are_float_tops(data[width - 1 :: width]) for width in (2, 4, 8)):
        return "floating-point numbers"
    if len(data.translate(None, _NOT_PRINTABLE)) >= 0.85 * len(data):
        return "text"
    if _are_offsets(data):
        return "a table of offsets"
    if not beyond:
        return None
    # Fields that are wider than their values leave zeros all through a file.
    gaps = sum(before != token == 0 for before, token in pairwise(ids))
    if 32 * gaps > len(ids) and 200 * len(beyond) > len(ids) and not _zero_is_a_marker(settings):
        return "the records of some other program"
    if dtype.width > 2:
        is_noise = 4 * sum(token >= _PLAUSIBLE_IDS for token in beyond) > len(ids)
    else:
        repeats = len(set(ids)) < 0.85 * len(ids)
        fills_the_type = 50 * sum(token >= _HIGHEST_SIXTEENTH for token in beyond) > len(ids) > 64
        is_noise = fills_the_type and not repeats
    return "compressed or random bytes" if is_noise else None


def _are_float_tops(tops: bytes) -> bool:
    """Weights have either sign, and exponents far from the least. Small ids are always in use."""
    negative, tiny = (len(tops.translate(None, others)) for others in (_SIGN_CLEAR, _NOT_TINY))
    is_balanced = len(tops) < 4 * negative < 3 * len(tops)
    return len(tops) >= 64 and is_balanced and 50 * tiny < len(tops) and _are_few(tops)


def _are_few(tops: bytes) -> bool:
    """Whether both signs come with the same few exponents."""
    values = set(tops)
    return 2 * len({top & 0x7F for top in values}) < 1.5 * len(values) < 150


def _are_offsets(data: bytes) -> bool:
    for dtype in (UINT32, UINT64):
        values = dtype.decode_all(data[: len(data) // dtype.width * dtype.width])
        # Ids that count up, as in test data, do so in equal steps.
        rises = len(values) >= _FEWEST_TELLING and all(a < b for a, b in pairwise(values))
        if rises and len({b - a for a, b in pairwise(values)}) > 2:
            return True
    return False


def _zero_is_a_marker(settings: Settings) -> bool:
    eos = settings.tokenizer.eos if settings.tokenizer else None
    return 0 in (settings.eot, settings.bos, settings.pad, eos, *settings.allowed_ids)


def _foreign_edges(
    file: File, dtype: TokenType, inner: list[_Ids], settings: Settings
) -> list[tuple[str, int]]:
    """A container has real tokens between a header and a footer. Each comes with its offset."""
    edge_bytes = _EDGE_IDS * dtype.width
    if file.size < 4 * edge_bytes:
        return []
    tail_start = (file.size - edge_bytes) // dtype.width * dtype.width
    head, tail = (_Ids.of(file.read(at, edge_bytes), dtype, settings) for at in (0, tail_start))
    is_in_range = 2 * sum(not place.beyond for place in inner) > len(inner)

    def is_foreign(edge: _Ids) -> bool:
        text = re.search(rb"[ -~]{32,}", edge.data)
        is_garbage = is_in_range and settings.vocab is not None and len(edge.beyond) >= 4
        return is_garbage or (text is not None and len(set(text[0])) >= 8)

    edges = []
    is_counted = UINT32.decode(head.data[:4]) in (file.size - 4, (file.size - 4) / dtype.width)
    if is_counted or is_foreign(head) or _has_fields(head, inner, is_in_range, settings):
        edges.append(("start", 0))
    if is_foreign(tail) or _are_offsets(file.read(file.size - _TABLE_BYTES, _TABLE_BYTES)):
        edges.append(("end", tail_start))
    return edges


def _has_fields(head: _Ids, inner: list[_Ids], is_in_range: bool, settings: Settings) -> bool:
    """Whether it starts as headers do: with a magic number, or with counts in wide fields."""
    fields = head.ids[:_FIELD_IDS]
    has_bad_id = is_in_range and not head.beyond.isdisjoint(fields)
    has_letters = re.match(rb"(?s).?[A-Z]{3}", head.data) is not None
    has_zero = 0 in fields and any(fields) and not _zero_is_a_marker(settings)
    # Two zeros in a row are also padding, or two line breaks where each character is an id.
    is_text_alone = all(place.ids.count(0) <= 2 and max(place.ids) > 255 for place in inner)
    has_wide_field = has_zero and (0, 0) in pairwise(fields)
    if has_wide_field and (is_text_alone or has_letters):
        return True
    return has_bad_id and (has_letters or has_zero)  # text may show one of these by chance
