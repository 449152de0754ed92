"""The manifest: a set's files, with their sizes, counts and content hashes."""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import msgspec

from tokshard.check.discovery import natural_order
from tokshard.check.hashing import hash_file
from tokshard.check.opening import Unread
from tokshard.core import limits, summary
from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.findings import Example, Finding, as_finding, found
from tokshard.core.report import Report
from tokshard.core.shard import Shard, Skipped
from tokshard.core.urls import is_url
from tokshard.core.wording import counted
from tokshard.formats.base import Spread
from tokshard.storage.atomic import replace_file, require_writable
from tokshard.storage.blocks import FileHashes
from tokshard.storage.files import File
from tokshard.storage.paths import abspath, lexists, normpath
from tokshard.storage.text import parse_json

KIND, VERSION = "tokshard-manifest", 1

_ANEW = "restore it, or record the set anew with tokshard manifest"
_RESTORE = "restore the shard; if the change was meant, record the set anew with tokshard manifest"
_Size = Annotated[int, msgspec.Meta(ge=0)]

# By the shard's path, and then by that of each of its files.
SetHashes = Mapping[str, Mapping[str, FileHashes]]


class _File(msgspec.Struct):
    path: str
    bytes: _Size
    head_bytes: _Size
    head: str
    blocks: tuple[str, ...]


class _Shard(msgspec.Struct):
    path: str
    format: str | None
    dtype: str | None
    tokens: int | None
    documents: int | None
    files: list[_File]


class Manifest(msgspec.Struct):
    kind: str
    version: int
    hash: str
    block_bytes: int
    root: str  # the folder that the paths start from, seen from the manifest's own
    shards: list[_Shard]


def require_manifest_path(path: str) -> None:
    require_writable(path)
    if os.path.exists(path):
        with File(path) as file:
            if file.size and KIND.encode() not in _ascii_head(file):
                raise TokshardError(f"{path}: exists, and is no manifest; name another file")


def holds_manifest(path: str) -> bool:
    """Even a damaged one."""
    with contextlib.suppress(UnreadableError), File(path) as file:
        return re.search(rf'"kind"\s*:\s*"{KIND}"'.encode(), _ascii_head(file)) is not None
    return False


def write_manifest(path: str, report: Report, hashes: SetHashes, root: str) -> None:
    def relative(file: str) -> str:
        if is_url(file) and not is_url(root):
            raise TokshardError(f"{file}: a manifest covers one bucket or host; write one for each")
        return os.path.relpath(file, root)

    shards = [
        _Shard(
            relative(shard.path),
            shard.format,
            shard.dtype,
            shard.tokens,
            shard.documents,
            [_File(relative(file), *each) for file, each in hashes.get(shard.path, {}).items()],
        )
        for shard in report.shards
        if shard.status != "skipped"
    ]
    shards.sort(key=lambda shard: natural_order(shard.path))
    place = root if is_url(root) else os.path.relpath(root, os.path.dirname(abspath(path)))
    manifest = Manifest(KIND, VERSION, "xxh3-64", summary.BLOCK_BYTES, place, shards)
    data = json.dumps(msgspec.to_builtins(manifest), indent=1).encode() + b"\n"
    limits.MANIFEST_BYTES.require(path, len(data))
    replace_file(path, data)


def read_manifest(path: str) -> Manifest:
    with File(path) as file:
        limits.MANIFEST_BYTES.require(path, file.size)
        may_be_one = _ascii_head(file).lstrip().startswith(b"{")
        data = file.read(0, file.size) if may_be_one else None
    fields = data and parse_json(path, data, _ANEW, fault="is a damaged manifest")
    if not fields or fields.get("kind") != KIND:
        raise UnreadableError(path, "is no manifest", "write one with tokshard manifest")
    if type(version := fields.get("version")) is int and version != VERSION:
        cause = f"is a manifest of version {version}, not {VERSION}"
        raise UnreadableError(path, cause, "upgrade tokshard")
    try:
        manifest = msgspec.convert(fields, Manifest)
    except (ValueError, msgspec.ValidationError) as error:
        raise UnreadableError(path, f"is a damaged manifest ({error})", _ANEW) from error
    for shard in manifest.shards:
        for each in shard.files:
            due = -((each.head_bytes - each.bytes) // summary.BLOCK_BYTES)
            if len(each.blocks) != due or manifest.block_bytes != summary.BLOCK_BYTES:
                raise UnreadableError(path, f"is damaged in the blocks of {each.path}", _ANEW)
    return manifest


def _ascii_head(file: File) -> bytes:
    """The same in each encoding that JSON may have."""
    return file.head.translate(None, b"\0\xef\xbb\xbf\xfe\xff")


def recorded_root(manifest: Manifest, path: str) -> str:
    if is_url(manifest.root):
        return manifest.root
    return normpath(os.path.join(os.path.dirname(path), manifest.root))


def compare(
    manifest: Manifest,
    path: str,
    entries: Iterable[Shard | Skipped | Unread],
    hashes: SetHashes,
    spread: Spread | None,
) -> Iterator[Finding]:
    """Without `spread`, nothing is hashed."""
    scanned = {entry.path: entry for entry in entries}
    recorded = {shard.path: shard for shard in manifest.shards}
    root = _root(recorded, scanned, abspath(recorded_root(manifest, path)))
    for own_path, shard in scanned.items():
        record = recorded.pop(os.path.relpath(own_path, root), None)
        if isinstance(shard, Skipped):
            if record:
                message = f"{path} has it as a shard, but it is now {shard.reason}"
                yield found("manifest-mismatch", own_path, message, _RESTORE)
        elif record is None:
            advice = "remove it; or, if it belongs here, record the set anew with tokshard manifest"
            yield found("manifest-mismatch", own_path, f"it is not in {path}", advice)
        elif isinstance(shard, Shard):
            try:
                yield from _differences(shard, record, root, hashes.get(own_path, {}), spread)
            except UnreadableError as error:
                yield as_finding(own_path, error)
    spelt = abspath if is_url(root) or any(map(os.path.isabs, scanned)) else os.path.relpath
    places = [spelt(os.path.join(root, name)) for name in recorded]
    missing = [place for place in places if not lexists(place)]
    for place in missing:
        yield found("manifest-mismatch", place, f"it is in {path}, but is missing", _RESTORE)
    if left_out := len(places) - len(missing):
        message = f"the scan left out {counted(left_out, 'shard')} of {path}"
        advice = "to verify them all, scan the manifest's whole set"
        yield found("manifest-mismatch", None, message, advice, count=left_out, severity="note")


def _root(recorded: Mapping[str, _Shard], scanned: Iterable[str], usual: str) -> str:
    """The folder from which most of the recorded paths lead to scanned shards."""
    votes = Counter({usual: 0})
    depths = {name.count("/") + 1 for name in recorded}
    for parts in (abspath(path).split("/") for path in scanned):
        for depth in depths:
            if "/".join(parts[-depth:]) in recorded:
                votes["/".join(parts[:-depth]) or "/"] += 1
    return max(votes, key=votes.__getitem__)


def _differences(
    shard: Shard, record: _Shard, root: str, hashes: Mapping[str, FileHashes], spread: Spread | None
) -> Iterator[Finding]:
    by_place = {abspath(path): each for path, each in hashes.items()}
    places = [normpath(os.path.join(root, each.path)) for each in record.files]
    for each, place in zip(record.files, places, strict=True):
        is_tokens = place == abspath(shard.path)
        subject = "it" if is_tokens else os.path.basename(place)
        if not lexists(place):
            yield _mismatch(shard, f"{subject} is missing")
            return
        if (ours := by_place.get(place)) is None or ours.head_bytes != each.head_bytes:
            with File(place) as file:
                ours = FileHashes(file.size, each.head_bytes, each.head, each.blocks)
            if spread and file.size == each.bytes:
                ours = hash_file(file.state, each.head_bytes, spread)
        if ours.size != each.bytes:
            yield _mismatch(
                shard, f"{subject} has {counted(ours.size, 'byte')}, not {each.bytes:,}"
            )
            return
        theirs = FileHashes(each.bytes, each.head_bytes, each.head, each.blocks)
        if blocks := ours.differences(theirs):
            yield _changed(shard, subject, blocks, None if is_tokens else place)
            return
    if record.files and (new := {abspath(file.path) for file in shard.files} - set(places)):
        yield _mismatch(shard, f"{os.path.basename(min(new))} is new")


def _changed(shard: Shard, subject: str, blocks: Sequence[range], file: str | None) -> Finding:
    def example(block: range) -> Example:
        if file or not shard.dtype or len(shard.extents) != 1:
            return Example(byte_offset=block.start, file=file)
        offset, width = block.start - shard.extents[0].byte_offset, shard.dtype.width
        if offset < 0:
            return Example(byte_offset=block.start)
        return Example(
            token_offset=offset // width, byte_offset=block.start, length=len(block) // width
        )

    message = (
        f"{subject} differs from the manifest in {counted(len(blocks), 'block')}; the first is "
        f"bytes {blocks[0].start:,} to {blocks[0][-1]:,}"
    )
    return found(
        "manifest-mismatch", shard.path, message, _RESTORE, map(example, blocks), count=len(blocks)
    )


def _mismatch(shard: Shard, cause: str) -> Finding:
    return found("manifest-mismatch", shard.path, f"against the manifest, {cause}", _RESTORE)
