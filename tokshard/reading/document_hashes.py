"""Where the hashes of each shard's documents wait until all shards have been read."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tokshard.reading.examine import KeepHashes
from tokshard.records.ledger import read_entries
from tokshard.scanner.deep import HASH, Hashes
from tokshard.storage.output import content_hash, writing


class _Stored(NamedTuple):
    file: str
    start: int = 0
    stop: int | None = None


class DocumentHashes:
    """By the shard's own path. They are in one scratch file, or in files of the scan cache."""

    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        self._pieces: dict[str, list[_Stored]] = {}
        self._appending = threading.Lock()

    def __contains__(self, path: str) -> bool:
        return path in self._pieces

    def of(self, path: str) -> Iterator[Hashes]:
        for file, start, stop in self._pieces[path]:
            yield from read_entries(file, HASH, start, stop)

    def adopt(self, path: str, cached_file: str, expected_hash: str | None) -> bool:
        """Whether the file is as an earlier scan left it."""
        self._pieces[path] = [_Stored(cached_file)]
        return os.path.isfile(cached_file) and content_hash(cached_file) == expected_hash

    @contextmanager
    def in_scratch(self, path: str) -> Iterator[KeepHashes]:
        """To create and delete a file for a small shard would take longer than to read it."""
        self._pieces.pop(path, None)
        shared, pieces = os.path.join(self.scratch, "documents"), []

        def keep(hashes: Hashes) -> None:
            with self._appending, open(shared, "ab") as file:
                start = file.tell()
                pieces.append(_Stored(shared, start, start + file.write(hashes.data)))

        with writing(self.scratch):
            yield keep
        self._pieces[path] = pieces

    @contextmanager
    def in_cache(self, path: str, cached_file: str) -> Iterator[KeepHashes]:
        """The file appears whole, since another scan may share the cache."""
        self._pieces.pop(path, None)
        folder = os.path.dirname(cached_file)
        unfinished = os.path.join(folder, f".{os.urandom(16).hex()}")
        try:
            with writing(folder):
                with open(unfinished, "xb") as file:
                    yield lambda hashes: file.write(hashes.data)
                os.replace(unfinished, cached_file)
        finally:
            with suppress(OSError):
                os.remove(unfinished)
        self._pieces[path] = [_Stored(cached_file)]
