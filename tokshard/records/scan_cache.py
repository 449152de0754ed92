"""The scan cache. It holds what was read, never what was concluded, so rules always run again."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import xxhash

from tokshard.core.delimiter import Expected
from tokshard.core.errors import UnreadableError
from tokshard.core.program import source_digest
from tokshard.core.settings import OPTIONS, Settings
from tokshard.core.shard import FileState, Shard
from tokshard.core.summary import Summary
from tokshard.core.urls import is_url
from tokshard.records.openings import KeptOpening
from tokshard.storage.blocks import FileHashes
from tokshard.storage.local import changed, state_from, unreadable
from tokshard.storage.maps import expose_mapped_writes
from tokshard.storage.output import writing
from tokshard.storage.table import Table

_KEPT_SETTINGS = 8
# A file that is written within one tick of its last change keeps its times.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_WRITTEN_BACK_NS = 600 * 10**9  # Linux usually writes a changed page back within 35 s


class CachedRead(NamedTuple):
    opening: KeptOpening | None
    summary: Summary | None
    is_as_opened: bool  # the check of its index changed nothing
    documents_hash: str | None  # of the file of its documents' hashes


class _Kept(NamedTuple):
    """An entry, which is decoded only by the program and under the settings that made it."""

    program: bytes
    reader: bytes
    read_at: float
    entry: msgspec.Raw


class _PathRecord(NamedTuple):
    """Of one path. The hashes outlive settings and programs, so that rot cannot be forgotten."""

    states: bytes
    hashes: tuple[FileHashes, ...]
    kept: dict[bytes, _Kept]  # by the settings, the latest last


class _Lookup(NamedTuple):
    key: bytes
    row: _PathRecord
    kept: _Kept | None
    entry: CachedRead | None  # if this program made it, and lately enough
    states: tuple[bytes, int] | None = None  # if opening it has looked at the files


class Slot(NamedTuple):
    """The place of one shard under one set of settings, as it was before the shard was read."""

    key: bytes
    row: _PathRecord  # with no hashes, unless the files look unchanged
    settings: bytes
    reader: bytes
    settled_ns: int
    fresh: CachedRead | None
    documents_file: str

    def settle(self, files: Iterable[FileState]) -> None:
        """So that a change after the reading has begun cannot leave the times as they are."""
        if 0 < (remaining_ns := self.settled_ns - time.time_ns()) <= _COARSE_TICK_NS:
            time.sleep(remaining_ns / 1e9)
        if remaining_ns > -_WRITTEN_BACK_NS:
            for file in files:
                expose_mapped_writes(file)


_decode_row = msgspec.msgpack.Decoder(_PathRecord).decode
_decode_entry = msgspec.msgpack.Decoder(CachedRead).decode


class ScanCache:
    def __init__(self, folder: str, recheck_seconds: float | None) -> None:
        self._documents = os.path.join(folder, "documents")
        with writing(folder):
            os.makedirs(self._documents, exist_ok=True)
        self._table = Table(os.path.join(folder, "summaries.sqlite"))
        self._oldest = 0 if recheck_seconds is None else time.time() - recheck_seconds
        self._settings: dict[int, bytes] = {}
        self._found: dict[str, _Lookup] = {}  # from the opening of a shard until its reading
        self._cwd = os.getcwd()

    def close(self) -> None:
        self._table.close()

    def open(self, path: str, settings: Settings) -> Shard | None:
        """Without reading, if the shard was sound and is unchanged."""
        found = self._found[path] = self._find(path, settings, is_again=False)
        if not (found.entry and found.entry.opening and (shard := found.entry.opening.at(path))):
            return None
        with suppress(UnreadableError):
            states = _states(shard)
            if states[0] == found.row.states:
                self._found[path] = _Lookup(*found[:-1], states)
                return shard
        return None

    def look_up(self, shard: Shard, expected: Expected | None, settings: Settings) -> Slot:
        is_again = expected is not None and expected.source == "index"
        found = self._found.pop(shard.path, None) or self._find(
            shard.path, settings, is_again=is_again
        )
        key, row, kept, entry, seen = found
        layout = [extent[1:] for extent in shard.extents], shard.dtype, shard.traits.name
        # The header has what an inventory says of it, and a fault may show only on a second look.
        opened = layout, ascii(shard.header), [finding.rule for finding in shard.findings]
        reader = msgspec.msgpack.encode((opened, expected, settings.holds_labels(shard.path)))
        fresh = entry if kept and kept.reader == reader else None
        states, changed_ns = seen if seen and fresh else _states(shard)
        if row.states != states:
            row, fresh = _PathRecord(states, (), {}), None
        settled_ns = changed_ns + (_FINE_TICK_NS if changed_ns % 10**9 else _COARSE_TICK_NS)
        stated = self._stated(settings, is_again)
        documents_file = f"{self._documents}/{key.hex()}-{stated.hex()[-8:]}"
        return Slot(key, row, stated, reader, settled_ns, fresh, documents_file)

    def _find(self, path: str, settings: Settings, *, is_again: bool) -> _Lookup:
        place = path if is_url(path) else os.path.normpath(os.path.join(self._cwd, path))
        key = xxhash.xxh3_128_digest(os.fsencode(place))
        row, kept, entry = _PathRecord(b"", (), {}), None, None
        with suppress(msgspec.DecodeError):
            row = _decode_row(self._table.get(key) or b"")
            kept = row.kept.get(self._stated(settings, is_again))
            if kept and kept.program == source_digest() and kept.read_at >= self._oldest:
                entry = _decode_entry(kept.entry)
        return _Lookup(key, row, kept, entry)

    def _stated(self, settings: Settings, is_again: bool) -> bytes:
        """`is_again` is for a shard that is read a second time, for its siblings' delimiter."""
        if id(settings) not in self._settings:
            self._settings[id(settings)] = _digest(_what_is_read(settings))
        return self._settings[id(settings)] + bytes([is_again])

    def store(self, slot: Slot, entry: CachedRead, hashes: tuple[FileHashes, ...]) -> None:
        others = [item for item in slot.row.kept.items() if item[0] != slot.settings]
        encoded = msgspec.Raw(msgspec.msgpack.encode(entry))
        kept = _Kept(source_digest(), slot.reader, time.time(), encoded)
        latest = dict([*others, (slot.settings, kept)][-_KEPT_SETTINGS:])
        self._table.put(
            slot.key, msgspec.msgpack.encode(_PathRecord(slot.row.states, hashes, latest))
        )

    def distrust(self, slot: Slot) -> None:
        """Keeps the hashes, but has the shard read again each time."""
        self._table.put(slot.key, msgspec.msgpack.encode(slot.row._replace(kept={})))

    def remembered(self, place: object, inputs: object, compute: Callable[[], bytes]) -> bytes:
        """A small result, which is kept for as long as its inputs stay the same."""
        key, mark = _digest(self._cwd, place), _digest(source_digest(), inputs)
        if (stored := self._table.get(key)) is None or not stored.startswith(mark):
            self._table.put(key, stored := mark + compute())
        return stored.removeprefix(mark)


def _states(shard: Shard) -> tuple[bytes, int]:
    """Also the time of the last change, which no program can set back."""
    states = []
    for file in shard.files:
        if is_url(file.path):  # one without a version must never look unchanged
            states.append((file.modified_ns, file.size, file.inode or time.time_ns(), 0))
            continue
        try:
            status = os.stat(file.path)
        except OSError as error:
            raise unreadable(file.path, error) from error
        if state_from(file.path, status) != file:
            raise changed(file.path)
        states.append((status.st_ctime_ns, *file[1:]))
    return msgspec.msgpack.encode(states), max(states)[0]


def _what_is_read(settings: Settings) -> Settings:
    unread = (name for name, option in OPTIONS.items() if not option.changes_reading)
    return settings.without("records_hashes", *unread)


def _digest(*parts: object) -> bytes:
    return xxhash.xxh3_128_digest(ascii(parts).encode())
