"""A benchmark's file, as its items. Each is one text for each field that is searched."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tokshard.core import limits, slips
from tokshard.core.errors import UnreadableError
from tokshard.core.wording import FETCH_AGAIN, counted, first_line
from tokshard.formats.containers import require_pyarrow
from tokshard.search.needles import SHORTEST_RUN
from tokshard.storage.text import decode, read_whole

Texts = tuple[str, ...]
_SAMPLED_RECORDS, _LISTED_FIELDS = 1000, 20
_JSON_SHAPE = "it should be a list of items, or have one item on each line"


class ItemFile(NamedTuple):
    items: list[Texts]
    fields: Sequence[str] = ()  # that the texts are from


def read_items(path: str, fields: Sequence[str]) -> ItemFile:
    """`fields` are those that were named. Another benchmark may have some of them."""
    records = _records(path)
    if not records:
        raise UnreadableError(path, "holds no items", "check that this is the benchmark's file")
    if all(isinstance(record, str) for record in records):
        return ItemFile([(record,) for record in records])
    sample = records[:: max(len(records) // _SAMPLED_RECORDS, 1)]
    chosen = _choose(path, [dict(_texts(record, "")) for record in sample], fields)
    columns = ([_text(record, field) for record in records] for field in chosen)
    return ItemFile([*zip(*columns, strict=True)], chosen)


def _text(record: Any, field: str) -> str:
    if isinstance(record, dict) and isinstance(text := record.get(field), str):
        return text
    return dict(_texts(record, "")).get(field, "")


def _records(path: str) -> list[Any]:
    suffix = os.path.splitext(path)[1].lower()
    data = read_whole(path, limits.NEEDLE_BYTES)
    if suffix in (".gz", ".zst", ".bz2", ".xz", ".zip"):
        raise UnreadableError(path, "is compressed", "unpack it, and name the result")
    if suffix == ".parquet":
        return _parquet_records(path, data)
    # Files that were joined have a byte-order mark each.
    text = decode(path, data).replace("\n\ufeff", "\n")
    if suffix in (".csv", ".tsv"):
        return _csv_records(path, text)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _json_records(path, text)
    return [line for line in text.split("\n") if line.strip()]


def _parquet_records(path: str, data: bytes) -> list[Any]:
    require_pyarrow(f"{path}: reading Parquet")
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        limits.DECODED_BYTES.require(path, sum(group.total_byte_size for group in groups))
        return list(file.read().to_pylist())
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UnreadableError(
            path, f"is not valid Parquet ({first_line(error)})", FETCH_AGAIN
        ) from error


def _csv_records(path: str, text: str) -> list[Any]:
    """Spreadsheets use a semicolon or a tab in some places, and may say so in a first line."""
    heading, _, rest = (text := text.lstrip("\n")).partition("\n")
    separator = max("\t" if path.lower().endswith(".tsv") else ",;\t", key=heading.count)
    if stated := re.fullmatch(r'"?sep=(.)"?', heading):
        separator, text = stated[1], rest
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        names = [name.strip() for name in next(reader, [])]
        if "" in names[1:] and not any(names[1:]):
            raise csv.Error("it has a title in the place of its headings")
        if any(len(name) >= SHORTEST_RUN for name in names):
            raise csv.Error("it has an item in the place of its headings")
        records = []
        for row in (each for each in reader if any(map(str.strip, each))):
            if any(row[len(names) :]):
                raise csv.Error(f"{len(row)} values, under {counted(len(names), 'heading')}")
            records.append(dict(zip(names, row, strict=False)))
    except csv.Error as error:
        cause = f"cannot be read as CSV in line {reader.line_num:,} ({error})"
        raise UnreadableError(
            path,
            cause,
            "begin it with one row of headings and quote each text, or save it as JSON lines",
        ) from error
    return records


def _json_records(path: str, text: str) -> list[Any]:
    """`to_json` writes lines into a .json, and people indent a .jsonl."""
    decoder, values, blanks = json.JSONDecoder(), list[Any](), re.compile(r"\s*")
    place = len(text) - len(text.lstrip())
    try:
        while place < len(text):
            value, end = decoder.raw_decode(text, place)
            values.append(value)
            place = gap.end() if (gap := blanks.match(text, end)) else end
    except (ValueError, RecursionError) as error:
        slip = slips.in_syntax(text, error.pos) if isinstance(error, json.JSONDecodeError) else None
        raise UnreadableError(path, f"is not valid JSON ({error})", slip or _JSON_SHAPE) from error
    is_one_line = path.lower().endswith((".jsonl", ".ndjson")) and "\n" not in text.strip()
    is_one_item = is_one_line and isinstance(values[0], dict) if values else False
    return _unwrapped(values[0]) if len(values) == 1 and not is_one_item else values


def _unwrapped(value: Any) -> list[Any]:
    """The items of one JSON value: a list, an object around one, or an object of columns."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    lists = [each for each in value.values() if isinstance(each, list) and each]
    if of_records := [each for each in lists if isinstance(each[0], dict)]:
        return [record for each in of_records for record in each]
    if len(lists) == len(value) and len({*map(len, lists)}) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
    texts = (each for each in value.values() if isinstance(each, str))
    if len(lists) == 1 and all(len(each) < SHORTEST_RUN for each in texts):  # a name, and the items
        return lists[0]
    if value and all(isinstance(each, dict) for each in value.values()):
        is_by_column = all(key.isdecimal() for each in value.values() for key in each)
        return (
            _unwrapped({k: [*v.values()] for k, v in value.items()})
            if is_by_column
            else [*value.values()]
        )
    return [value]


def _texts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """By field. One inside another has a dotted name, and the texts of a list are joined."""
    if isinstance(value, str):
        yield name or "text", value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _texts(each, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list):
        parts: dict[str, list[str]] = {}
        for field, text in (pair for each in value for pair in _texts(each, name)):
            parts.setdefault(field, []).append(text)
        yield from ((field, "\n".join(texts)) for field, texts in parts.items())


def _choose(path: str, sample: list[dict[str, str]], named: Sequence[str]) -> list[str]:
    fields = [*{field: None for record in sample for field in record}]
    chosen = [field for field in named if field in fields]
    if not named:
        long = [
            f
            for f in fields
            if 10 * sum(len(r.get(f, "")) >= SHORTEST_RUN for r in sample) > len(sample)
        ]
        chosen = next((each for each in (fields, long) if len(each) == 1), [])
    if chosen:
        return chosen
    listed = ", ".join(field[:40] for field in fields[:_LISTED_FIELDS]) + " and more" * (
        len(fields) > _LISTED_FIELDS
    )
    if not fields:
        raise UnreadableError(
            path, "has no field of text", "check that this is the benchmark's file"
        )
    cause = f"has no field {' or '.join(named)}" if named else "has several fields of text"
    raise UnreadableError(path, cause, f"choose from {listed} with --benchmark-field")
