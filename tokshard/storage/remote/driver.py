"""The three things that are asked of a store, as any fsspec file system can do them."""

import hashlib
from collections.abc import AsyncIterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from tokshard.storage.remote.failures import IgnoresRanges

TIMEOUT_SECONDS = 30.0  # of silence; a slow reply may take as long as it needs
_VERSIONS = ("generation", "ETag", "etag")
_DATES = ("LastModified", "last_modified", "mtime", "updated")


class Stamp(NamedTuple):
    """A `FileState` without its path."""

    size: int
    version: int  # 0 if the store gives neither an ETag nor a date
    modified_ns: int = 0  # only where the date stands in for the version

    @classmethod
    def of(cls, size: int, tag: object, date: object) -> "Stamp":
        modified_ns = 0
        if not tag and isinstance(date, datetime):
            # Listings have fractions of a second, and headers do not.
            date = modified_ns = int(date.timestamp()) * 10**9
        if not (mark := tag or date):
            return cls(size, 0)
        digest = hashlib.blake2b(ascii(mark).encode(), digest_size=7).digest()
        return cls(size, int.from_bytes(digest, "little") + 1, modified_ns)


class StoreObject(NamedTuple):
    is_folder: bool
    stamp: Stamp | None = None  # a web page's links have none


class StoreListing(NamedTuple):
    entries: dict[str, StoreObject]
    is_complete: bool = True  # so that a name that it lacks does not exist


class Reply(NamedTuple):
    pieces: list[bytes]  # as they arrived, since joining them costs as much as scanning them
    stamp: Stamp | None


class Driver:
    """Each call makes its request again. `FileNotFoundError` means that the store said so."""

    def __init__(self, scheme: str, **options: Any) -> None:
        import fsspec

        self.system = fsspec.filesystem(scheme, skip_instance_cache=True, **options)

    def look(self, url: str) -> StoreObject:
        self.system.invalidate_cache()
        return _entry(self.system.info(url))

    def list_folder(self, url: str) -> StoreListing:
        own = self.system._strip_protocol(url).rstrip("/")
        rows = self.system.ls(url, detail=True)
        # A folder wins over an empty object of its name, which some tools write to mark it.
        rows = sorted(rows, key=lambda row: row["type"] == "directory")
        named = ((row["name"].rstrip("/"), _entry(row)) for row in rows)
        return StoreListing(
            {name.rpartition("/")[2]: entry for name, entry in named if name != own}
        )

    def read(self, url: str, start: int, stop: int) -> Reply:
        return Reply([self.system.cat_file(url, start=start, end=stop)], None)


def size_behind(content_range: str | None, length: int | None, start: int, stop: int) -> int:
    """The size of the whole object, from the headers of a reply that must hold this range."""
    if content_range is None:
        if start or length is None or length > stop:
            raise IgnoresRanges
        return length
    span, _, total = content_range.removeprefix("bytes ").partition("/")
    if not (span.startswith(f"{start}-") and total.isdecimal()):
        raise IgnoresRanges
    return int(total)


async def collect(body: AsyncIterable[bytes], most_bytes: int) -> list[bytes]:
    pieces = []
    async for piece in body:
        if (most_bytes := most_bytes - len(piece)) < 0:
            raise IgnoresRanges
        pieces.append(piece)
    return pieces


def _entry(row: Mapping[str, Any]) -> StoreObject:
    if row["type"] == "directory":
        return StoreObject(is_folder=True)
    tag, date = (next(filter(None, map(row.get, keys)), None) for keys in (_VERSIONS, _DATES))
    return StoreObject(False, Stamp.of(int(row["size"]), str(tag or "").strip('"'), date))
