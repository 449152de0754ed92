"""A table of bytes by key, that several jobs may share, and that is rebuilt when damaged."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import xxhash

from tokshard.storage.atomic import require_writable

Result = TypeVar("Result")

logger = logging.getLogger(__name__)

_FLUSH_SECONDS = 0.1  # the most work that a kill can cost, beyond the shards under way
_BUSY_SECONDS = 30


class Table:
    """Nothing in it is precious: after the first check, a failure only makes it forget."""

    def __init__(self, path: str) -> None:
        require_writable(path)
        self._path, self._lock = path, threading.RLock()
        self._database: sqlite3.Connection | None = None
        self._unsaved: dict[bytes, bytes] = {}
        self._timer: threading.Timer | None = None
        self._failures = 0
        # All at once, since each query locks the file.
        rows = self._attempt(lambda db: db.execute("SELECT key, value FROM entries").fetchall())
        self._values: dict[bytes, object] = dict(rows or ())

    def get(self, key: bytes) -> bytes | None:
        stored = self._values.get(key)
        if not isinstance(stored, bytes) or stored[:8] != _checksum(key, stored[8:]):
            return None
        return stored[8:]

    def put(self, key: bytes, value: bytes) -> None:
        with self._lock:
            self._values[key] = self._unsaved[key] = _checksum(key, value) + value
            if self._timer is None:
                self._timer = threading.Timer(_FLUSH_SECONDS, self._flush)
                self._timer.start()

    def close(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._flush()
            self._disconnect()

    def _flush(self) -> None:
        def save(database: sqlite3.Connection) -> None:
            with database:
                database.executemany("REPLACE INTO entries VALUES (?, ?)", self._unsaved.items())

        with self._lock:
            if self._unsaved:
                self._attempt(save)
            self._unsaved, self._timer = {}, None

    def _attempt(self, step: Callable[[sqlite3.Connection], Result]) -> Result | None:
        with self._lock:
            while self._failures < 3:
                try:
                    return step(self._database or self._connect())
                except (sqlite3.Error, UnicodeDecodeError) as error:
                    self._recover(error)
            return None

    def _connect(self) -> sqlite3.Connection:
        # The default journal, since write-ahead logging does not work over a network.
        self._database = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, check_same_thread=False)
        self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value)")
        return self._database

    def _recover(self, error: Exception) -> None:
        self._disconnect()
        self._failures += 1
        if not isinstance(error, sqlite3.OperationalError) or "column" in str(error):
            logger.info("%s is damaged, so it is rebuilt", self._path)
            with suppress(OSError):
                os.remove(self._path)
        elif self._failures == 3:
            logger.info(
                "%s cannot be used (%s), so the scan runs without it; it needs a disk with free "
                "space and file locks",
                self._path,
                error,
            )

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None


def _checksum(key: bytes, value: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key + value)
