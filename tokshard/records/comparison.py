"""Comparing scanned shards with a manifest."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Example, Finding, as_finding, found
from tokshard.core.recording import Difference
from tokshard.core.shard import Shard, Skipped
from tokshard.core.spread import Spread
from tokshard.core.urls import is_url
from tokshard.core.wording import counted
from tokshard.dataset.members import Member, Unread
from tokshard.dataset.model import Dataset
from tokshard.records.hashing import hash_file
from tokshard.records.manifest import Manifest, SetHashes, ShardRecord, read_manifest, recorded_root
from tokshard.storage.blocks import FileHashes
from tokshard.storage.files import open_file
from tokshard.storage.paths import abspath, lexists, normpath

_RESTORE = (
    "restore the shard; if the change was intended, record the set again with tokshard manifest, "
    "without --update"
)
_ADD = "remove it; or, if it belongs here, add it with tokshard manifest --update"


class Observed(NamedTuple):
    entries: Mapping[str, Shard | Skipped | Unread]  # by their own paths
    hashes: SetHashes
    spread: Spread | None  # without it, nothing more is hashed

    @classmethod
    def of(cls, dataset: Dataset, hashes: SetHashes, spread: Spread) -> "Observed":
        entries = (e.shard if isinstance(e, Member) else e for e in dataset.outcomes.values())
        by_path = {entry.path: entry for entry in entries}
        return cls(by_path, hashes, None if dataset.job.whole.quick else spread)


def verify(path: str, scanned: Observed) -> Iterator[Finding]:
    manifest = read_manifest(path)
    root = likeliest_root(manifest, path, scanned)
    return findings_of(compare(manifest, path, root, scanned), path)


def compare(manifest: Manifest, path: str, root: str, scanned: Observed) -> Iterator[Difference]:
    """`root` is where the recorded paths start today."""
    recorded = {shard.path: shard for shard in manifest.shards}
    for own_path, shard in scanned.entries.items():
        record = recorded.pop(os.path.relpath(own_path, root), None)
        if isinstance(shard, Skipped):
            if record:
                message = f"{path} has it as a shard, but it is now {shard.reason}"
                finding = found("manifest-mismatch", own_path, message, _RESTORE)
                yield Difference("changed", own_path, finding)
        elif record is None:
            finding = found("manifest-mismatch", own_path, f"it is not in {path}", _ADD)
            yield Difference("new", own_path, finding)
        elif isinstance(shard, Shard):
            hashes = scanned.hashes.get(own_path, {})
            try:
                findings = [*_changes(shard, record, root, hashes, scanned.spread)]
            except UnreadableError as error:
                findings = [as_finding(own_path, error)]
            yield from (Difference("changed", own_path, finding) for finding in findings)
    spelt = abspath if is_url(root) or any(map(os.path.isabs, scanned.entries)) else os.path.relpath
    for place in (spelt(os.path.join(root, name)) for name in recorded):
        if lexists(place):
            yield Difference("left_out", place)
        else:
            finding = found(
                "manifest-mismatch", place, f"it is in {path}, but is missing", _RESTORE
            )
            yield Difference("missing", place, finding)


def findings_of(differences: Iterable[Difference], path: str) -> Iterator[Finding]:
    left_out = 0
    for difference in differences:
        left_out += difference.kind == "left_out"
        if difference.finding:
            yield difference.finding
    if left_out:
        message = f"the scan left out {counted(left_out, 'shard')} of {path}"
        advice = "to verify them all, scan the manifest's whole set"
        yield found("manifest-mismatch", None, message, advice, count=left_out, severity="note")


def likeliest_root(manifest: Manifest, path: str, scanned: Observed) -> str:
    """The folder from which most of the recorded paths lead to scanned shards."""
    recorded = {shard.path for shard in manifest.shards}
    votes = Counter({abspath(recorded_root(manifest, path)): 0})
    depths = {name.count("/") + 1 for name in recorded}
    for parts in (abspath(each).split("/") for each in scanned.entries):
        for depth in depths:
            if "/".join(parts[-depth:]) in recorded:
                votes["/".join(parts[:-depth]) or "/"] += 1
    return max(votes, key=votes.__getitem__)


def _changes(
    shard: Shard,
    record: ShardRecord,
    root: str,
    hashes: Mapping[str, FileHashes],
    spread: Spread | None,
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
            with open_file(place) as file:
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
