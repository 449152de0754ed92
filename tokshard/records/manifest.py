"""The manifest: a set's files, with their sizes, counts and content hashes."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated

import msgspec

from tokshard.core import limits, summary
from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.report import ShardReport
from tokshard.core.urls import is_url
from tokshard.dataset.discovery import natural_order
from tokshard.storage.atomic import replace_file, require_writable
from tokshard.storage.blocks import FileHashes
from tokshard.storage.files import open_file
from tokshard.storage.local import File
from tokshard.storage.paths import abspath, normpath
from tokshard.storage.text import parse_json

KIND, VERSION = "tokshard-manifest", 1

_REDO = "restore it, or record the set again with tokshard manifest"
_Size = Annotated[int, msgspec.Meta(ge=0)]

# By the shard's path, and then by that of each of its files.
SetHashes = Mapping[str, Mapping[str, FileHashes]]


class FileRecord(msgspec.Struct):
    path: str
    bytes: _Size
    head_bytes: _Size
    head: str
    blocks: tuple[str, ...]


class ShardRecord(msgspec.Struct):
    path: str
    format: str | None
    dtype: str | None
    tokens: int | None
    documents: int | None
    files: list[FileRecord]


class Manifest(msgspec.Struct):
    kind: str
    version: int
    hash: str
    block_bytes: int
    root: str  # the folder that the paths start from, seen from the manifest's own
    shards: list[ShardRecord]


# By the shard's path. Here all paths start from the working folder, and not from a root.
Records = dict[str, ShardRecord]


def require_manifest_path(path: str) -> None:
    require_writable(path)
    if os.path.exists(path):
        with open_file(path) as file:
            if file.size and KIND.encode() not in _ascii_head(file):
                raise TokshardError(f"{path}: exists, and is not a manifest; name another file")


def holds_manifest(path: str) -> bool:
    """Even a damaged one."""
    with contextlib.suppress(UnreadableError), open_file(path) as file:
        return re.search(rf'"kind"\s*:\s*"{KIND}"'.encode(), _ascii_head(file)) is not None
    return False


def records_of(shards: Iterable[ShardReport], hashes: SetHashes) -> Records:
    return {
        shard.path: ShardRecord(
            shard.path,
            shard.format,
            shard.dtype,
            shard.tokens,
            shard.documents,
            [FileRecord(file, *each) for file, each in hashes.get(shard.path, {}).items()],
        )
        for shard in shards
    }


def records_at(manifest: Manifest, root: str) -> Records:
    def place(name: str) -> str:
        return normpath(os.path.join(root, name))

    return {place(shard.path): _renamed(shard, place) for shard in manifest.shards}


def _renamed(shard: ShardRecord, new_path: Callable[[str], str]) -> ShardRecord:
    files = [msgspec.structs.replace(file, path=new_path(file.path)) for file in shard.files]
    return msgspec.structs.replace(shard, path=new_path(shard.path), files=files)


def write_manifest(path: str, records: Records, root: str) -> None:
    def relative(file: str) -> str:
        if is_url(file) and not is_url(root):
            raise TokshardError(f"{file}: a manifest covers one bucket or host; write one for each")
        return os.path.relpath(file, root)

    shards = [_renamed(shard, relative) for shard in records.values()]
    shards.sort(key=lambda shard: natural_order(shard.path))
    place = root if is_url(root) else os.path.relpath(root, os.path.dirname(abspath(path)))
    manifest = Manifest(KIND, VERSION, "xxh3-64", summary.BLOCK_BYTES, place, shards)
    data = json.dumps(msgspec.to_builtins(manifest), indent=1).encode() + b"\n"
    limits.MANIFEST_BYTES.require(path, len(data))
    replace_file(path, data)


def read_manifest(path: str) -> Manifest:
    with open_file(path) as file:
        limits.MANIFEST_BYTES.require(path, file.size)
        may_be_one = _ascii_head(file).lstrip().startswith(b"{")
        data = file.read(0, file.size) if may_be_one else None
    fields = data and parse_json(path, data, _REDO, fault="is a damaged manifest")
    if not fields or fields.get("kind") != KIND:
        raise UnreadableError(path, "is not a manifest", "write one with tokshard manifest")
    if type(version := fields.get("version")) is int and version != VERSION:
        cause = f"is a manifest of version {version}, not {VERSION}"
        raise UnreadableError(path, cause, "upgrade tokshard")
    try:
        manifest = msgspec.convert(fields, Manifest)
    except (ValueError, msgspec.ValidationError) as error:
        raise UnreadableError(path, f"is a damaged manifest ({error})", _REDO) from error
    for shard in manifest.shards:
        for each in shard.files:
            due = -((each.head_bytes - each.bytes) // summary.BLOCK_BYTES)
            if len(each.blocks) != due or manifest.block_bytes != summary.BLOCK_BYTES:
                raise UnreadableError(path, f"is damaged in the blocks of {each.path}", _REDO)
    return manifest


def _ascii_head(file: File) -> bytes:
    """The same in each encoding that JSON may have."""
    return file.head.translate(None, b"\0\xef\xbb\xbf\xfe\xff")


def recorded_root(manifest: Manifest, path: str) -> str:
    if is_url(manifest.root):
        return manifest.root
    return normpath(os.path.join(os.path.dirname(path), manifest.root))
