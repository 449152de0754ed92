"""Shards that hold the same tokens."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from tokshard.core.findings import Finding, as_finding, found
from tokshard.core.shard import Shard
from tokshard.core.spread import Item
from tokshard.dataset.members import Evidence, Unread, attempt
from tokshard.dataset.model import Dataset
from tokshard.reading.reading import Reading
from tokshard.tokens.source import TokenSource

_GLANCE_TOKENS, _PROBE_TOKENS = 32, 2048
_DOUBLED = (
    "training reads it twice; unless that is intended, delete one, and look for what it replaced"
)


def judge_duplicate_shards(dataset: Dataset, reading: Reading) -> list[Finding]:
    inputs, labels = list[Evidence](), list[Evidence]()  # labels may well equal their inputs
    for path, (shard, summary, _) in dataset.members.items():
        settings = dataset.settings_of(path)
        is_sound = shard.traits.is_for_training and not shard.faults
        if summary and is_sound and "duplicate-shard" not in settings.ignored_rules:
            (labels if settings.holds_labels(shard.path) else inputs).append(
                Evidence(shard, summary)
            )
    return _duplicates(inputs, reading) + _duplicates(labels, reading)


def _duplicates(scanned: Sequence[Evidence], reading: Reading) -> list[Finding]:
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
        marks = reading.workers.each(read, shards)
        findings += [as_finding(*mark) for mark in marks if isinstance(mark, Unread)]
        groups = _alike(shards, zip((each.token_count for each in shards), marks, strict=True))
    return findings + [
        found("duplicate-shard", other.path, f"it holds the same tokens as {first.path}", _DOUBLED)
        for first, *others in groups
        for other in others
    ]


def named_twice(paths: Iterable[str]) -> Iterator[Finding]:
    for path in paths:
        advice = "name it once, with the sum of its weights; another prefix may have been intended"
        yield found("duplicate-shard", path, "the blend names it twice", advice)


def _alike(items: Sequence[Item], keys: Iterable[Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item, key in zip(items, keys, strict=True):
        groups.setdefault(key, []).append(item)
    return [group for group in groups.values() if len(group) > 1]


def _outline(scanned: Evidence) -> Hashable:
    shard, summary, _ = scanned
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
