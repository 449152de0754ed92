"""Documents that occur twice, or on both sides of the split."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from tokshard.core.findings import MAX_EXAMPLES, Finding, found
from tokshard.core.summary import Spot
from tokshard.core.wording import counted
from tokshard.dataset.model import Series
from tokshard.dataset.roles import held_out
from tokshard.dataset.seams import Span, edge_documents
from tokshard.reading.reading import Reading
from tokshard.records.ledger import ENTRY, Ledger, LedgerRows, Listener
from tokshard.scanner.deep import HASH, Hashes, hash_spans
from tokshard.storage.output import writing

_LAST = np.iinfo(np.int64).max
_DEDUP = "if that is not intended, write the set without them: tokshard convert --dedup"
_EXCLUDE = "write the training set without them: tokshard convert TRAINING --exclude VALIDATION"


class _CopiesSeen:
    """For each shard: how many, and the first few with the shard of their original."""

    def __init__(self, shard_count: int) -> None:
        self.counts = np.zeros(shard_count, np.int64)
        self.first: dict[int, list[tuple[int, int, int]]] = {}
        self._bounds = np.full(shard_count, _LAST)

    def add(self, entries: LedgerRows, originals: NDArray[np.uint32]) -> None:
        shards, offsets = entries["shard"], entries["token_offset"]
        self.counts += np.bincount(shards, minlength=len(self.counts))
        early = np.flatnonzero(offsets < self._bounds[shards])
        early = early[np.lexsort((offsets[early], shards[early]))]
        ranks = np.arange(len(early)) - np.searchsorted(shards[early], shards[early])
        chosen = early[ranks < MAX_EXAMPLES]
        columns = shards, offsets, entries["number"], originals
        listed = zip(*(each[chosen].tolist() for each in columns), strict=True)
        for shard, rows in groupby(listed, lambda row: row[0]):
            kept = sorted([*self.first.get(shard, []), *(row[1:] for row in rows)])[:MAX_EXAMPLES]
            self.first[shard] = kept
            self._bounds[shard] = kept[-1][0] if len(kept) == MAX_EXAMPLES else _LAST


def is_tiny(entries: LedgerRows) -> NDArray[np.bool_]:
    return np.asarray(entries["high"] & np.uint64(1), bool)


def find_copies(
    all_series: Sequence[Series],
    reading: Reading,
    is_held_out: Sequence[bool],
    on_copies: Listener,
    on_leaks: Listener,
) -> None:
    """The shards are numbered through all the series."""
    assert reading.document_hashes is not None
    scratch = reading.document_hashes.scratch
    ledger = Ledger(scratch, np.array(is_held_out, bool), on_copies, on_leaks)
    with writing(scratch):
        ledger.settle(_entries(all_series, reading))


def judge_duplicate_documents(all_series: Sequence[Series], reading: Reading) -> Iterator[Finding]:
    members = [(each, series.settings) for series in all_series for each in series.evidence]
    copies, leaks = _CopiesSeen(len(members)), _CopiesSeen(len(members))

    def on_leaks(entries: LedgerRows, originals: NDArray[np.uint32]) -> None:
        counts = ~is_tiny(entries)
        leaks.add(entries[counts], originals[counts])

    find_copies(all_series, reading, held_out(all_series), copies.add, on_leaks)

    def told(seen: _CopiesSeen, number: int, rule: str, what: str, advice: str) -> Finding:
        evidence, count, first = members[number][0], int(seen.counts[number]), seen.first[number]
        total, original = max(evidence.document_count, count), first[0][2]
        where = "this shard" if original == number else members[original][0].shard.path
        message = (
            f"{count:,} of {counted(total, 'document')} ({count / total:.1%}) {what}; the first is "
            f"also in {where}"
        )
        examples = evidence.examples(Spot(offset, None, document) for offset, document, _ in first)
        return found(rule, evidence.shard.path, message, advice, examples, count=count)

    for number in sorted(copies.first):
        finding = told(copies, number, "duplicate-documents", "are copies of earlier ones", _DEDUP)
        are_many = 10 * finding.count > members[number][0].document_count
        yield replace(finding, severity="warning") if are_many else finding
    for number in sorted(leaks.first):
        finding = told(leaks, number, "split-leak", "also occur in training", _EXCLUDE)
        yield replace(finding, severity="error") if members[number][1].val_globs else finding


def _entries(all_series: Sequence[Series], reading: Reading) -> Iterator[LedgerRows]:
    assert reading.document_hashes is not None
    numbers: dict[str, int] = {}
    for members in (series.evidence for series in all_series):
        numbers |= {each.shard.path: len(numbers) + n for n, each in enumerate(members)}
        hashed = [
            each
            for each in members
            if each.summary.profile and each.shard.path in reading.document_hashes
            if each.shard.traits.is_for_training and (each.shard.index or each.delimiter)
        ]
        for each in hashed:
            for hashes in reading.document_hashes.of(each.shard.path):
                yield _of_shard(hashes, numbers[each.shard.path])
        for spans in edge_documents(hashed):
            yield _of_shard(_edge_hash(spans, reading), numbers[spans[0].evidence.shard.path])


def _edge_hash(spans: list[Span], reading: Reading) -> Hashes:
    evidence, start, _ = spans[0]
    assert evidence.summary.profile is not None
    markers, places = evidence.summary.profile.markers, [span[1:] for span in spans]
    pieces = [(span.evidence.shard, span.start, span.stop) for span in spans]
    shards = [shard for shard, _, _ in pieces]
    stored = reading.remembered(
        (places, markers), shards, lambda: hash_spans(pieces, markers).tobytes()
    )
    hashes = np.frombuffer(stored, HASH).copy()
    hashes["number"] = evidence.edge_spot(start, 0).document
    return hashes


def _of_shard(hashes: Hashes, shard: int) -> LedgerRows:
    entries = hashes.view(ENTRY)  # the shard takes the upper half of the document's number
    entries["shard"] = shard
    return entries
