"""A list of places: a line of JSON for each.

Every line stands by itself, so a list can be filtered. Its `shard_hash` says which bytes it is for.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import msgspec
import xxhash

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.shard import Shard
from tokshard.core.wording import first_line
from tokshard.storage.atomic import replacing
from tokshard.storage.files import open_file, require_unchanged
from tokshard.storage.local import unreadable
from tokshard.storage.output import content_hash
from tokshard.storage.paths import require_local_output

_VERSION = 1
_SIGNATURE = b'{"rule":'
_LONGEST_LINE = 1 << 16


class Place(msgspec.Struct):
    """What is read of a line. One that was written by hand needs only a path and one number."""

    path: str | None
    rule: str = ""
    document: int | None = None
    token_offset: int | None = None
    length: int | None = None
    shard_hash: str | None = None
    version: int = _VERSION


class PlacesWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hashes = file, dict[str, str]()

    def write(
        self, rule: str, shard: Shard | str | None, places: Iterable[Mapping[str, Any]]
    ) -> None:
        """Each has at least `document` and `token_offset`. A path stands for what is no shard."""
        for place in places:
            line = {
                "rule": rule,
                "path": shard.path if isinstance(shard, Shard) else shard,
                **place,
            }
            if isinstance(shard, Shard):
                line["shard_hash"] = self._hashes.get(shard.path) or self._hashes.setdefault(
                    shard.path, shard_hash(shard)
                )
            self._file.write(json.dumps(line | {"version": _VERSION}).encode() + b"\n")


@contextmanager
def writing_places(path: str | None) -> Iterator[PlacesWriter | None]:
    """The file appears whole or not at all. It replaces nothing but an earlier list."""
    if path is None:
        yield None
        return
    require_local_output(path)
    if os.path.isfile(path):
        with open_file(path) as existing:
            if existing.size and not existing.head.startswith(_SIGNATURE):
                raise TokshardError(f"{path}: exists, and is no list of places; name another file")
    with replacing(path) as file:
        yield PlacesWriter(file)


def shard_hash(shard: Shard) -> str:
    """Of its tokens' files and its index, whatever they are called."""
    hashes = sorted(content_hash(file.path) for file in shard.files)
    require_unchanged(shard.files)
    return xxhash.xxh3_64_hexdigest("".join(hashes).encode())


def read_places(path: str) -> Iterator[Place]:
    advice = "each line should be as --places writes it"
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if line.strip():
                    try:
                        place = msgspec.convert(json.loads(line), Place)
                    except (ValueError, RecursionError, msgspec.ValidationError) as error:
                        cause = f"line {number:,} is not a place ({first_line(error)})"
                        raise UnreadableError(path, cause, advice) from error
                    if place.version > _VERSION:
                        raise UnreadableError(path, "is from a newer tokshard", "upgrade tokshard")
                    yield place
    except UnicodeDecodeError as error:
        raise UnreadableError(path, "is not UTF-8 text", f"save it as UTF-8; {advice}") from error
    except OSError as error:
        raise unreadable(path, error) from error
