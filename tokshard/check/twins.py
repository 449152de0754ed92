"""Shards that hold the same tokens."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from tokshard.check.opening import Unread, attempt
from tokshard.check.reading import Reading
from tokshard.core.findings import Finding, as_finding, found
from tokshard.core.shard import Shard
from tokshard.rules.evidence import Scanned
from tokshard.scanner.workers import Workers
from tokshard.tokens.source import TokenSource

Item = TypeVar("Item")

_GLANCE_TOKENS, _PROBE_TOKENS = 32, 2048
_DOUBLED = (
    "training reads it twice; unless that is meant, delete one, and look for what it replaced"
)


def twin_shards(scanned: Sequence[Scanned], reading: Reading, workers: Workers) -> list[Finding]:
    """Each step is costlier than the last, and sees only those that are still alike."""
    groups = [[each.shard for each in group] for group in _alike(scanned, map(_outline, scanned))]
    findings = []
    for fingerprint in (_glance, _probe, _hash):

        def read(shard: Shard, fingerprint: Callable[[Shard], bytes] = fingerprint) -> Hashable:
            purpose = fingerprint.__name__
            return attempt(
                shard.path, lambda: reading.remembered(purpose, [shard], lambda: fingerprint(shard))
            )

        shards = [shard for group in groups for shard in group]
        marks = workers.each(read, shards)
        findings += [as_finding(*mark) for mark in marks if isinstance(mark, Unread)]
        groups = _alike(shards, zip((each.token_count for each in shards), marks, strict=True))
    return findings + [
        found("duplicate-shard", twin.path, f"it holds the same tokens as {first.path}", _DOUBLED)
        for first, *twins in groups
        for twin in twins
    ]


def named_twice(paths: Iterable[str]) -> Iterator[Finding]:
    for path in paths:
        advice = "name it once, with the sum of its weights; another prefix may have been meant"
        yield found("duplicate-shard", path, "the blend names it twice", advice)


def _alike(items: Sequence[Item], keys: Iterable[Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item, key in zip(items, keys, strict=True):
        groups.setdefault(key, []).append(item)
    return [group for group in groups.values() if len(group) > 1]


def _outline(scanned: Scanned) -> Hashable:
    shard, summary = scanned
    runs = (summary.runs.head, summary.runs.tail) if summary.runs else ()
    edges = [(run.start, run.stop, run.token) for run in runs]
    return shard.token_count, summary.lowest, summary.highest, *edges


def _glance(shard: Shard) -> bytes:
    middle = shard.token_count // 2
    return _digest([str(TokenSource.of(shard).ids(middle, middle + _GLANCE_TOKENS)).encode()])


def _probe(shard: Shard) -> bytes:
    starts = (shard.token_count * quarter // 4 for quarter in range(4))
    return _digest(
        str(TokenSource.of(shard).ids(start, start + _PROBE_TOKENS)).encode() for start in starts
    )


def _hash(shard: Shard) -> bytes:
    chunks = TokenSource.of(shard).chunks(0, shard.token_count)
    return _digest(ids.astype("<u4", copy=False).data for _, ids in chunks)


def _digest(parts: Iterable[bytes | memoryview]) -> bytes:
    import xxhash

    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(part)
    return digest.digest()
