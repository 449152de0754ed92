"""The columns of an Arrow file. Usually they are read in place, as any shard's tokens are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokshard.core import limits
from tokshard.core.catalogue import Fix
from tokshard.core.errors import MisreadError
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.formats.arrow.messages import (
    FILE_MAGIC,
    Framing,
    IpcMessage,
    footer_lists,
    framing_of,
)
from tokshard.formats.common.blocks import are_edges, misread
from tokshard.formats.common.columns import IntegerColumn, choose_columns
from tokshard.formats.common.decoding import decode_all, decoding, integer_columns
from tokshard.formats.common.tables import BlockSize, ColumnLayout, RowFaults, finished, table_shard
from tokshard.storage.local import File
from tokshard.storage.streams import FileReader
from tokshard.tokens.offsets import Offsets

_WIDEST = 16  # bytes that an id or an offset takes, with room for padding


class _Footprint(NamedTuple):
    """What a type takes up in a batch's lists of arrays and of buffers."""

    arrays: int
    buffers: int | None  # None for the rare types that are left to pyarrow


@dataclass(frozen=True)
class _StoredOffsets:
    places: tuple[tuple[int, int], ...]  # of each batch: their byte offset, and its rows
    width: int  # 0 for lists of a fixed size
    list_size: int

    def __call__(self, file: File, batch: int) -> Offsets:
        return self.read(file, *self.places[batch])

    def read(self, file: File, byte_offset: int, rows: int) -> Offsets:
        if not self.width:
            return np.arange(rows + 1, dtype=np.int64) * self.list_size
        stored = file.read(byte_offset, (rows + 1) * self.width)
        return np.frombuffer(stored, f"<i{self.width}").astype(np.int64)


def open_arrow(file: File, base: Shard, kind: str, settings: Settings) -> Shard | Skipped:
    framing = framing_of(file)
    try:
        schema = read_schema(file, framing)
        with decoding(file.path):
            columns = integer_columns(schema)
    except MisreadError:
        if framing.end == "cut":
            return base.with_finding(
                _fault("truncated", file, "the file ends inside its schema", file.size, "none")
            )
        return base.with_finding(
            _fault("bad-magic", file, "the file does not begin with an Arrow schema", 0, "none")
        )
    if isinstance(chosen := choose_columns(file.path, kind, columns, settings), Skipped):
        return chosen
    batches, faults = whole_batches(framing, schema), RowFaults(file.path)

    def layout(column: IntegerColumn) -> ColumnLayout:
        in_place = _in_place(file, framing, schema, column, faults)
        return in_place or decode_all(
            file, column, _read_arrays, [each.rows for each in batches], faults, "batch"
        )

    header = ("layout", "file" if framing.is_file else "stream"), ("batches", len(batches))
    shard = table_shard(replace(base, header=header), file.state, chosen, layout)
    for finding in _about_the_framing(file, framing, schema):
        shard = shard.with_finding(finding)
    return finished(faults.noted_in(shard), settings)


def read_schema(file: File, framing: Framing) -> Any:
    if framing.schema is None:
        raise misread(file.path, "has no schema")
    with decoding(file.path):
        return pa.ipc.read_schema(pa.py_buffer(_stored(file, framing.schema)))


def whole_batches(framing: Framing, schema: Any) -> list[IpcMessage]:
    """Those whose metadata fits the schema."""
    spans = [_span(field.type) for field in schema]
    *firsts, arrays = accumulate([0, *(span.arrays for span in spans)])
    buffers = _total(spans).buffers
    return [
        batch
        for batch in framing.batches
        if len(batch.nodes) == 2 * arrays
        and (buffers is None or len(batch.buffers) == 2 * buffers)
        and all(batch.nodes[2 * first] == batch.rows for first in firsts)
    ]


def read_batch(file: File, framing: Framing, batch: IpcMessage, field: int | None = None) -> Any:
    """Validated, since pyarrow would follow a bad offset out of its memory."""
    assert framing.schema is not None
    before = [each for each in framing.dictionaries if each.start < batch.start]
    for message in (*before, batch) if field is None else before:
        limits.DECODED_BYTES.require(file.path, _inflated_bytes(file, message))
    fields = None if field is None else [field]
    stream = b"".join(_stored(file, message) for message in (framing.schema, *before, batch))
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    with decoding(file.path):
        result = pa.ipc.open_stream(stream, options=options).read_next_batch()
        result.validate(full=True)
    return result


def _read_arrays(file: File, number: int, column: str) -> Iterator[Any]:
    framing = framing_of(file)
    schema = read_schema(file, framing)
    batch = whole_batches(framing, schema)[number]
    field = schema.get_field_index(column)
    first, stop = (_total([_span(each.type) for each in [*schema][: field + n]]) for n in (0, 1))
    own = slice(2 * (first.buffers or 0), stop.buffers and 2 * stop.buffers)
    size = _inflated_bytes(file, batch._replace(buffers=batch.buffers[own]))
    most = _WIDEST * max(batch.nodes[2 * first.arrays : 2 * stop.arrays])
    if stop.buffers and size > max(most, limits.DECODED_BYTES.most):
        raise misread(file.path, "declares more bytes than its values take")
    limits.DECODED_BYTES.require(file.path, size)
    array = read_batch(file, framing, batch, field).column(0)
    is_plain_list = isinstance(array.type, pa.ListType | pa.LargeListType)
    if is_plain_list and not array.null_count and len(array.flatten()) != len(array.values):
        raise misread(file.path, "has impossible offsets")
    yield array


def _stored(file: File, message: IpcMessage) -> bytes:
    return file.read(message.start, message.stop - message.start)


def _inflated_bytes(file: File, message: IpcMessage) -> int:
    """Of its largest buffer. Each that is compressed begins with that number."""
    buffers = zip(message.buffers[::2], message.buffers[1::2], strict=True)
    places = [message.body + offset for offset, length in buffers if length >= 8]
    return 0 if message.is_plain else max((file.integer(at, 8) for at in places), default=0)


def _span(kind: Any) -> _Footprint:
    if isinstance(kind, pa.BaseExtensionType):
        return _span(kind.storage_type)
    children = _total([_span(kind.field(number).type) for number in range(kind.num_fields)])
    tests = (
        pa.types.is_union,
        pa.types.is_run_end_encoded,
        pa.types.is_string_view,
        pa.types.is_binary_view,
    )
    if children.buffers is None or any(is_rare(kind) for is_rare in tests):
        return _Footprint(1 + children.arrays, None)
    return _Footprint(
        1 + children.arrays, children.buffers + (0 if pa.types.is_null(kind) else kind.num_buffers)
    )


def _total(spans: Sequence[_Footprint]) -> _Footprint:
    known = [span.buffers for span in spans if span.buffers is not None]
    return _Footprint(
        sum(span.arrays for span in spans), sum(known) if len(known) == len(spans) else None
    )


def _in_place(
    file: File, framing: Framing, schema: Any, column: IntegerColumn, faults: RowFaults
) -> ColumnLayout | None:
    """None if the column has to be decoded: it is compressed, has nulls, or is of a rare kind."""
    number = schema.get_field_index(column.name)
    kind, batches = schema.field(number).type, whole_batches(framing, schema)
    first_array, first_buffer = _total([_span(schema.field(n).type) for n in range(number)])
    offset_width = {pa.ListType: 4, pa.LargeListType: 8}.get(type(kind), 0)
    list_size = 1 if column.is_flat else getattr(kind, "list_size", 0)
    if first_buffer is None or column.is_bits or not (offset_width or list_size):
        return None
    ids_array = 2 * (first_array + (not column.is_flat))
    offsets_buffer, ids_buffer = (
        2 * first_buffer + 2,
        2 * (first_buffer + (_span(kind).buffers or 0) - 1),
    )
    if not all(each and each.is_plain for each in (framing.schema, *batches)):
        return None
    if any(
        each.nodes[2 * first_array + 1]
        or each.nodes[ids_array + 1]
        or len(each.buffers) <= ids_buffer
        for each in batches
    ):
        return None
    places = tuple((each.body + each.buffers[offsets_buffer], each.rows) for each in batches)
    offsets, blocks, first_row = _StoredOffsets(places, offset_width, list_size), [], 0
    for place, batch in enumerate(batches):
        tokens, (start, size) = batch.nodes[ids_array], batch.buffers[ids_buffer : ids_buffer + 2]
        is_sound = tokens * column.dtype.width <= size and (
            tokens == batch.rows * list_size
            if list_size
            else (batch.rows + 1) * offset_width <= batch.buffers[offsets_buffer + 1]
            and are_edges(offsets(file, place), tokens)
        )
        if not is_sound:
            cause = f"{column.name} in batch {place:,} has impossible offsets"
            faults.add("bad-index", cause, [range(first_row, first_row + batch.rows)][: batch.rows])
        blocks.append(
            BlockSize(batch.rows, tokens * (is_sound and batch.rows > 0), batch.body + start)
        )
        first_row += batch.rows
    return ColumnLayout(blocks, offsets)


def _has_dictionary(kind: Any) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _has_dictionary(kind.storage_type)
    children = (kind.field(number).type for number in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, children))


def _about_the_framing(file: File, framing: Framing, schema: Any) -> Iterator[Finding]:
    batches, is_coded = whole_batches(framing, schema), any(map(_has_dictionary, schema.types))
    rows = counted(sum(batch.rows for batch in batches), "row")
    whole = {*batches, *framing.dictionaries * is_coded}
    unfit = [range(each.start, each.stop) for each in framing.messages if each not in whole]
    if holes := sorted([*framing.holes, *unfit], key=lambda each: each.start):
        like = (
            "damaged"
            if any(file.read(holes[0].stop - 8, 8) + file.read(holes[0].start, 8))
            else "zeroed"
        )
        message = (
            f"the batch at byte {holes[0].start:,} is {like}, so {sum(map(len, holes)):,} bytes "
            f"cannot be read; a loader fails there, or stops in silence; {rows} can be read"
        )
        # A dictionary may be among what is lost, and later rows would get an older one's values.
        yield _fault("bad-index", file, message, holes[0].start, "none" if is_coded else "lossy")
    if framing.end == "cut":
        yield _fault("truncated", file, f"the file ends inside a batch, after {rows}", file.size)
    elif framing.end == "unmarked":
        message = (
            f"the stream has no end marker, so it was cut after {rows}, or its writer did not "
            "finish; load_from_disk would not notice"
        )
        yield _fault("truncated", file, message, file.size)
    elif not framing.is_file:
        if extra := file.size - framing.stop:
            message = (
                f"{counted(extra, 'byte')} follow the end of the stream, and no loader reads them"
            )
            is_a_stream = file.read(framing.stop, 8) == file.head[:8]
            message += "; they look like another stream, appended with cat" * is_a_stream
            yield _fault(
                "trailing-data", file, message, framing.stop, "none" if is_a_stream else "lossy"
            )
    elif file.read(file.size - len(FILE_MAGIC), len(FILE_MAGIC)) != FILE_MAGIC:
        yield _fault("truncated", file, "the file does not end in its footer", file.size)
    elif not holes and not _has_a_sound_footer(file, framing):
        yield _fault("bad-index", file, "its footer is damaged", framing.stop)


def _has_a_sound_footer(file: File, framing: Framing) -> bool:
    try:
        with decoding(file.path):
            is_alike = pa.ipc.open_file(FileReader(file)).schema == read_schema(file, framing)
    except MisreadError:
        return False
    return bool(is_alike) and footer_lists(file, framing)


def _fault(rule: str, file: File, message: str, byte_offset: int, fix: Fix = "lossy") -> Finding:
    return found(rule, file.path, message, FETCH_AGAIN, [Example(byte_offset=byte_offset)], fix=fix)
