"""Where the messages of an Arrow stream or file lie (Arrow's Message.fbs and File.fbs).

A message is FF FF FF FF, an int32 length, that much metadata, and a body. A stream is a schema,
batches, and a message of length 0. A file has a magic before that, and a footer after it.

pyarrow tells where a batch's buffers are only by reading them all, and stops at damage in silence.
So the few fields that are needed are taken from the metadata here.
"""

import struct
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tokshard.storage.decoded import decoded
from tokshard.storage.local import File

FILE_MAGIC = b"ARROW1"
SCHEMA, DICTIONARY, BATCH = 1, 2, 3
_MARKER, _END = b"\xff\xff\xff\xff", b"\xff\xff\xff\xff\0\0\0\0"
_VERSIONS = (3, 4)  # V4 and V5
_LONGEST_METADATA, _SEARCHED_BYTES = 1 << 26, 1 << 20
_MESSAGE_BYTES = 512  # as parsed, roughly


class _Flatbuffer(NamedTuple):
    """One table. Whatever points outside the data raises `struct.error` or `ValueError`."""

    data: bytes
    start: int

    @classmethod
    def root(cls, data: bytes) -> "_Flatbuffer":
        return cls(data, struct.unpack_from("<I", data)[0])

    def number(self, field: int, code: str) -> int:
        return self._at(place, code) if (place := self._place(field)) else 0

    def table(self, field: int) -> "_Flatbuffer | None":
        place = self._place(field)
        return _Flatbuffer(self.data, place + self._at(place, "I")) if place else None

    def words(self, field: int, width: int) -> tuple[int, ...]:
        """A vector of structs that each have so many int64."""
        if (vector := self.table(field)) is None:
            return ()
        count = width * self._at(vector.start, "I")
        return struct.unpack_from(f"<{count}q", self.data, vector.start + 4)

    def with_zero(self, field: int) -> bytes:
        """All the data, with 0 for this int64."""
        place = self._place(field)
        return self.data[:place] + bytes(8) + self.data[place + 8 :] if place else self.data

    def _place(self, field: int) -> int:
        if (fields := self.start - self._at(self.start, "i")) < 0:
            raise ValueError
        slot = 4 + 2 * field
        offset = self._at(fields + slot, "H") if slot < self._at(fields, "H") else 0
        return offset and self.start + offset

    def _at(self, place: int, code: str) -> Any:
        return struct.unpack_from(f"<{code}", self.data, place)[0]


class IpcMessage(NamedTuple):
    kind: int
    start: int
    body: int
    stop: int
    is_plain: bool  # a schema is little-endian; a batch is not compressed
    # Of a batch:
    rows: int = 0
    nodes: tuple[int, ...] = ()  # each array's length and nulls
    buffers: tuple[int, ...] = ()  # each one's offset in the body, and its length


class Framing(NamedTuple):
    schema: IpcMessage | None
    messages: list[IpcMessage]  # the whole ones that follow it
    holes: list[range]  # bytes that should hold messages, and do not
    end: Literal["marked", "unmarked", "cut"]
    stop: int  # of the last message, or of the end marker
    is_file: bool

    @property
    def batches(self) -> list[IpcMessage]:
        return [message for message in self.messages if message.kind == BATCH]

    @property
    def dictionaries(self) -> list[IpcMessage]:
        return [message for message in self.messages if message.kind == DICTIONARY]

    @property
    def nbytes(self) -> int:
        return _MESSAGE_BYTES * len(self.messages)


def framing_of(file: File) -> Framing:
    return decoded("messages", file.state, lambda: _walk(file))


def _walk(file: File) -> Framing:
    is_file = file.head.startswith(FILE_MAGIC)
    schema = _message_at(file, file.head.find(_MARKER, 8, 68) if is_file else 0)
    if schema is None or schema.kind != SCHEMA or schema.stop > file.size:
        is_cut = file.size < (schema.stop if schema else _declared_end(file, 8 * is_file))
        return Framing(None, [], [], "cut" if is_cut else "marked", 0, is_file)
    messages, holes, at = list[IpcMessage](), list[range](), schema.stop
    while at < file.size:
        if file.read(at, 8) == _END:
            return Framing(schema, messages, holes, "marked", at + 8, is_file)
        message = _message_at(file, at)
        if message and message.kind != SCHEMA and message.stop <= file.size:
            messages.append(message)
            at = message.stop
            continue
        following = next(_later_messages(file, at + 8), None)
        is_cut = message is not None or file.size < _declared_end(file, at)
        if following is None and is_cut and file.read(file.size - 8, 8) != _END:
            return Framing(schema, messages, holes, "cut", at, is_file)
        # A hole that reaches a message has probably begun in the one before it.
        if messages and messages[-1].stop == at and not any(file.read(at - 32, 40)):
            at = messages.pop().start
        holes.append(range(at, file.size if following is None else following))
        at = holes[-1].stop
    is_hidden = bool(holes) and holes[-1].stop == file.size
    return Framing(schema, messages, holes, "marked" if is_hidden else "unmarked", at, is_file)


def _declared_end(file: File, at: int) -> int:
    """Of the metadata, if a message begins here."""
    prefix = file.read(at, 8)
    return at + 8 + int.from_bytes(prefix[4:], "little") if _MARKER.startswith(prefix[:4]) else 0


def _message_at(file: File, start: int) -> IpcMessage | None:
    prefix = file.read(start, 8) if start >= 0 else b""
    length = int.from_bytes(prefix[4:], "little")
    if prefix[:4] != _MARKER or not 0 < length < _LONGEST_METADATA:
        return None
    try:
        root = _Flatbuffer.root(file.read(start + 8, length))
        kind, header, size = root.number(1, "B"), root.table(2), root.number(3, "q")
        if header is None or size < 0 or root.number(0, "h") not in _VERSIONS:
            return None
        # A loader verifies the whole flatbuffer. Told of no body, pyarrow does that and no more.
        pa.ipc.read_message(pa.py_buffer(prefix + root.with_zero(3)))
        place = kind, start, start + 8 + length, start + 8 + length + size
        if kind == SCHEMA:
            return None if size else IpcMessage(*place, is_plain=not header.number(0, "h"))
        if kind not in (DICTIONARY, BATCH) or not (
            batch := header if kind == BATCH else header.table(1)
        ):
            return None
        nodes, buffers = batch.words(1, 2), batch.words(2, 2)
        message = IpcMessage(*place, not batch.table(3), batch.number(0, "q"), nodes, buffers)
    except (struct.error, ValueError, OSError, pa.ArrowException):
        return None
    are_counts = all(0 <= nulls <= n for n, nulls in zip(nodes[::2], nodes[1::2], strict=True))
    return message if message.rows >= 0 and are_counts and _fit(buffers, size) else None


def _fit(buffers: tuple[int, ...], body_bytes: int) -> bool:
    """Whether they lie one after another in the body, with no more than padding between them."""
    end = 0
    for offset, length in (*zip(buffers[::2], buffers[1::2], strict=True), (body_bytes, 1)):
        if length < 0 or (length and (offset % 8 or not 0 <= offset - end < 64)):
            return False
        end = offset + length if length else end
    return True


def _later_messages(file: File, start: int) -> Iterator[int]:
    for base in range(start + -start % 8, file.size, _SEARCHED_BYTES):
        block = file.read(base, _SEARCHED_BYTES)
        markers, lengths = np.frombuffer(block, "<i4", len(block) // 8 * 2).reshape(-1, 2).T
        for word in np.flatnonzero((markers == -1) & (lengths > 0) & (lengths % 8 == 0)).tolist():
            message = _message_at(file, base + 8 * word)
            if message and message.kind != SCHEMA and message.stop <= file.size:
                yield message.start


def footer_lists(file: File, framing: Framing) -> bool:
    """Whether a file's footer follows its stream, and gives the places of just these messages."""
    length = int.from_bytes(file.read(file.size - 10, 4), "little")
    if file.size - 10 - length != framing.stop or length > _LONGEST_METADATA:
        return False
    try:
        footer = _Flatbuffer.root(file.read(framing.stop, length))
        blocks, schema = footer.words(2, 3) + footer.words(3, 3), footer.table(1)
        # pyarrow's schemas compare as equal whatever their byte order.
        if not (schema and framing.schema) or framing.schema.is_plain == bool(
            schema.number(0, "h")
        ):
            return False
    except (struct.error, ValueError):
        return False
    listed = zip(
        blocks[::3], (word & 0xFFFFFFFF for word in blocks[1::3]), blocks[2::3], strict=True
    )
    messages = (*framing.dictionaries, *framing.batches)
    return [*listed] == [(m.start, m.body - m.start, m.stop - m.body) for m in messages]
