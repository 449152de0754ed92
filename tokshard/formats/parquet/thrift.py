"""Row groups and page headers of Parquet (parquet.thrift, in Thrift's compact encoding).

pyarrow has the same facts, but asking it for those of a damaged column aborts the process.
"""

from typing import Any, NamedTuple

_TRUE, _FALSE, _BYTE, _INT16 = range(1, 5)
_INT64, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 6, 7, 8, 9, 10, 12
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}


class Chunk(NamedTuple):
    """One column of a row group."""

    codec: int
    values: int  # with a null for each row that is empty or null
    nulls: int | None  # None without statistics
    inflated_bytes: int
    stored: range  # the bytes of its pages


class RowGroup(NamedTuple):
    rows: int
    chunks: list[Chunk]


def row_groups(footer: bytes) -> list[RowGroup]:
    """Raises `ValueError` for one that is damaged."""
    try:
        groups = _struct(footer, 0)[0][4]
        return [RowGroup(int(each[3]), [_chunk(c[3]) for c in each[1]]) for each in groups]
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("a row group is not described") from error


def _chunk(fields: Any) -> Chunk:
    start = min(fields[9], fields.get(11) or fields[9])  # a dictionary comes before the data
    stored = range(start, start + fields[7])
    return Chunk(int(fields[4]), int(fields[5]), fields.get(12, {}).get(3), int(fields[6]), stored)


def page_sizes(head: bytes) -> tuple[int, int] | None:
    """Unpacked, and as it is stored with its header. None unless a whole header begins here."""
    try:
        fields, header_bytes = _struct(head, 0)
        return int(fields[2]), header_bytes + int(fields[3])
    except (LookupError, TypeError, RecursionError):
        return None


def _struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """Its fields by their number, and its end."""
    fields, number = dict[int, Any](), 0
    while head := data[at]:
        number, at = (number + (head >> 4), at + 1) if head >> 4 else _value(data, at + 1, _INT16)
        if head & 15 > _FALSE:  # a truth value is all in the head
            fields[number], at = _value(data, at, head & 15)
    return fields, at + 1


def _value(data: bytes, at: int, kind: int) -> tuple[Any, int]:
    """None for a kind that is only passed over."""
    if _INT16 <= kind <= _INT64:
        number, at = _unsigned(data, at)
        return number >> 1 ^ -(number & 1), at
    if kind == _STRUCT:
        return _struct(data, at)
    if kind == _BINARY:
        return None, sum(_unsigned(data, at))
    if kind not in (_LIST, _SET):
        return None, at + _FIXED_BYTES[kind]
    head, items = data[at], []
    count, at = (head >> 4, at + 1) if head >> 4 < 15 else _unsigned(data, at + 1)
    for _ in range(min(count, len(data))):
        item, at = _value(data, at, head & 15)
        items.append(item)
    return items, at


def _unsigned(data: bytes, at: int) -> tuple[int, int]:
    """Seven bits to a byte."""
    number = shift = 0
    while (byte := data[at]) > 0x7F and shift < 64:
        number, shift, at = number | (byte & 0x7F) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1
