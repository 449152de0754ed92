"""The documents that hold items of a benchmark."""

import os
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tokshard.core import limits
from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.findings import MAX_EXAMPLES, Finding, as_error, as_finding, found
from tokshard.core.job import Job
from tokshard.core.names import matches
from tokshard.core.searches import BenchmarkTotals
from tokshard.core.settings import Settings
from tokshard.core.wording import counted
from tokshard.dataset.discovery import discover, real_path
from tokshard.dataset.members import Member, Unread, attempt
from tokshard.dataset.model import Dataset
from tokshard.formats.names import is_candidate
from tokshard.reading.reading import Reading
from tokshard.reading.sets import read_dataset
from tokshard.search.benchmarks import RUN, BenchmarkSet, HeldRuns, ItemSeen, as_runs, merged
from tokshard.search.gaps import not_read
from tokshard.search.haystack import (
    Haystack,
    haystacks_of,
    markers_of,
    search_in_parts,
)
from tokshard.search.items import ItemFile, Texts, read_items
from tokshard.search.needles import NeedleTable
from tokshard.search.spelling import Spelling, spell_text
from tokshard.storage.call import per_call, thread_pool
from tokshard.storage.paths import isdir
from tokshard.tokens.documents import Documents
from tokshard.tokens.texts import document_ids
from tokshard.vocab.text import as_text

RULE = "contamination"
_VALIDATION = "the validation shards"
_USUAL_COVERAGE = 0.5
_BYTES_PER_TOKEN = 4  # of folded text, roughly
_ADVICE = "scores on those items mean little, so leave them out of the evaluation"


class Contaminated(NamedTuple):
    """One shard. A document that crosses shards is in the one where its first item begins."""

    haystack: Haystack
    sightings: list[ItemSeen]


class Contamination(NamedTuple):
    findings: list[Finding]
    totals: list[BenchmarkTotals]
    shards: dict[str, Contaminated]  # by their own path


class _ShardRuns(NamedTuple):
    inner: list[ItemSeen]
    edges: HeldRuns  # of its first and last document, which may go on next door
    delimiters: int


def find_contamination(dataset: Dataset, reading: Reading) -> Contamination:
    result, found_items = Contamination([], [], {}), dict[BenchmarkSet, set[tuple[str, int]]]()
    for source, part in dataset.parts():
        settings = source.settings
        if not settings.looks_for_items or settings.ignores(RULE, None):
            continue
        building, own_shards = _benchmarks(dataset, settings, result.findings)
        if building is None:
            continue
        assert settings.tokenizer is not None
        spelling, benchmarks = spell_text(settings.tokenizer, "letters"), building.result()
        seen = found_items.setdefault(benchmarks, set())
        haystacks = _haystacks(part, settings, own_shards, spelling)
        for each in _search(haystacks, benchmarks, reading, result.findings):
            seen.update((sighting.benchmark, sighting.item) for sighting in each.sightings)
            result.shards[each.haystack.shard.path] = each
            result.findings.append(_finding(each))
    result.totals.extend(total for each, seen in found_items.items() for total in each.totals(seen))
    return result


_read = per_call(dict[Hashable, ItemFile])
_loaded = per_call(dict[Hashable, Future[BenchmarkSet]])
_searched = per_call(dict[Hashable, _ShardRuns])  # a repair asks before its plan, and after


def _benchmarks(
    dataset: Dataset, settings: Settings, notes: list[Finding]
) -> tuple[Future[BenchmarkSet] | None, set[str]]:
    """Also the shards that are items themselves, and so are not searched."""
    members = {real_path(member.shard.path): member for member in dataset.members.values()}
    held_out = {
        path: each for path, each in members.items() if matches(each.shard.path, settings.val_globs)
    }
    as_items = [*held_out.values()] if settings.deep else []
    if (
        _BYTES_PER_TOKEN * sum(each.shard.token_count for each in as_items)
        > limits.NEEDLE_BYTES.most
    ):
        message = f"{_VALIDATION} are too large to be looked for inside training documents"
        advice = "whole copies are still found; name a smaller set of them with --benchmark"
        notes.append(found(RULE, None, message, advice, severity="note", fix="none"))
        as_items = []
    named = {
        real_path(file)
        for path in settings.benchmarks
        if _holds_tokens(path)
        for file in discover([path]).files
    }
    if not (settings.benchmarks or as_items):
        return None, named
    return _building(settings, as_items), {*named, *(held_out if as_items else ())}


def _building(settings: Settings, as_items: Sequence[Member]) -> Future[BenchmarkSet]:
    """On a thread, since the table of a large benchmark takes seconds, and only one core."""
    stated = settings.benchmarks, settings.benchmark_fields, settings.benchmark_coverage
    if (key := (*stated, *(each.shard.path for each in as_items))) not in _loaded():
        items = _items_of(settings)
        items |= {_VALIDATION: _documents(as_items, settings)} if as_items else {}
        pool = thread_pool(1, "tokshard-benchmark")
        coverage = settings.benchmark_coverage or _USUAL_COVERAGE
        _loaded()[key] = pool.submit(BenchmarkSet, items, coverage)
        pool.shutdown(wait=False)
    return _loaded()[key]


def read_benchmarks(job: Job) -> None:
    """Before the shards are read, so that a mistake in a benchmark does not cost a whole scan."""
    for settings in (source.settings for source in job.sources):
        _items_of(settings)
        used = {
            field
            for path in settings.benchmarks
            for field in _read()[path, settings.benchmark_fields].fields
        }
        for field in settings.benchmark_fields if settings.benchmarks else ():
            if field not in used:
                raise TokshardError(f"no benchmark has the field {field}; check --benchmark-field")
        # Validation documents would join the items, and are not known yet.
        if settings.benchmarks and not (job.whole.quick or (settings.deep and settings.val_globs)):
            _building(settings, ())


def _items_of(settings: Settings) -> dict[str, list[Texts]]:
    known = _read()
    for path in settings.benchmarks:
        if (path, settings.benchmark_fields) not in known:
            known[path, settings.benchmark_fields] = _items(path, settings)
    return {path: known[path, settings.benchmark_fields].items for path in settings.benchmarks}


def _holds_tokens(path: str) -> bool:
    return isdir(path) or (is_candidate(os.path.basename(path)) and not path.endswith(".parquet"))


def _items(path: str, settings: Settings) -> ItemFile:
    if not _holds_tokens(path):
        return read_items(path, settings.benchmark_fields)
    plain = replace(settings, deep=False, scan_cache=None, manifest=None, scheduler=None)
    with Reading(plain) as reading:
        shards = read_dataset(Job.of([path], plain), reading)
    if isdir(path) and not shards.shards:
        raise UnreadableError(path, "is a folder with no shards", "name each file of the benchmark")
    for finding in not_read(shards):
        raise as_error(finding)
    limits.NEEDLE_BYTES.require(path, sum(shard.token_count for shard in shards.shards))
    return ItemFile(_documents([*shards.members.values()], settings))


def _documents(members: Sequence[Member], settings: Settings) -> list[Texts]:
    assert settings.tokenizer is not None
    readable = (
        each for each in members if each.summary and not settings.holds_labels(each.shard.path)
    )
    return [
        (as_text(ids, settings.tokenizer),)
        for each in readable
        for ids in document_ids(
            Documents.of(each.shard, each.delimiter), markers_of(each, settings)
        )
        if ids
    ]


def _haystacks(
    part: Dataset, settings: Settings, spared: set[str], spelling: Spelling
) -> list[Haystack]:
    def is_searched(member: Member) -> bool:
        shard = member.shard
        is_text = shard.traits.is_for_training and not settings.holds_labels(shard.path)
        return (
            bool(member.summary)
            and is_text
            and real_path(shard.path) not in spared
            and not settings.ignores(RULE, shard.path)
        )

    haystacks = haystacks_of(
        [[*filter(is_searched, series.members.values())] for series in part.series],
        spelling,
        partial(markers_of, settings=settings),
    )
    if not haystacks and any(real_path(shard.path) in spared for shard in part.shards):
        raise TokshardError("every shard is a benchmark itself; name the training shards too")
    return haystacks


def _search(
    haystacks: list[Haystack], benchmarks: BenchmarkSet, reading: Reading, failures: list[Finding]
) -> Iterator[Contaminated]:
    reading.progress.begin(sum(each.shard.token_count for each in haystacks))
    results = reading.workers.each(
        lambda each: attempt(each.shard.path, partial(_runs_in, each, benchmarks, reading)),
        haystacks,
        are_slow=True,
    )
    failures += [as_finding(*each) for each in results if isinstance(each, Unread)]
    nothing = _ShardRuns([], np.empty(0, RUN), 0)
    runs = [nothing if isinstance(each, Unread) else each for each in results]
    for haystack, own, crossing in zip(
        haystacks, runs, _across_shards(haystacks, runs, benchmarks), strict=True
    ):
        if sightings := sorted(own.inner + crossing):
            yield Contaminated(haystack, sightings)


def _runs_in(haystack: Haystack, benchmarks: BenchmarkSet, reading: Reading) -> _ShardRuns:
    shard, tables = haystack.shard, benchmarks.tables

    def search() -> bytes:
        parts, delimiters, ranges = [], 0, haystack.ranges
        for tokens, (runs, count) in zip(
            ranges,
            reading.workers.spread(partial(_runs_in_range, haystack, tables), ranges),
            strict=True,
        ):
            runs["document"] += delimiters
            parts.append(runs.tobytes())
            delimiters += count
            reading.progress.advance(len(tokens))
        return b"".join([delimiters.to_bytes(8, "little"), *parts])

    purpose = (
        RULE,
        tables[0].digest,
        benchmarks.coverage,
        haystack.spelling.digest,
        haystack.delimiter and haystack.delimiter.id,
    )
    shards = [shard, *haystack.following[:1], *filter(None, [haystack.previous])]
    if (key := (purpose, *shards)) not in _searched():
        stored = reading.remembered(purpose, shards, search)
        runs, delimiters = (
            np.frombuffer(stored, RUN, offset=8),
            int.from_bytes(stored[:8], "little"),
        )
        is_at_an_edge = np.isin(runs["document"], () if shard.index else (0, delimiters))
        _searched()[key] = _ShardRuns(
            benchmarks.sightings(runs[~is_at_an_edge]), runs[is_at_an_edge], delimiters
        )
    return _searched()[key]


def _runs_in_range(
    haystack: Haystack, tables: list[NeedleTable], tokens: range
) -> tuple[HeldRuns, int]:
    parts, delimiters = [], 0
    for hits, _, count in search_in_parts(haystack, tables, tokens):
        hits["document"] += delimiters
        parts.append(as_runs(hits))
        delimiters += count
    return merged(np.concatenate(parts)), delimiters


def _across_shards(
    haystacks: Sequence[Haystack], results: Sequence[_ShardRuns], benchmarks: BenchmarkSet
) -> list[list[ItemSeen]]:
    """For each shard. Documents and tokens are counted through all of them, and then back."""
    documents, tokens, edges = [0], [0], [np.empty(0, RUN)]
    for haystack, (_, runs, delimiters) in zip(haystacks, results, strict=True):
        edges.append(runs := runs.copy())
        runs["document"] += documents[-1]
        runs["token_offset"] += tokens[-1]
        goes_on = bool(haystack.following and haystack.delimiter)
        documents.append(documents[-1] + delimiters + (not goes_on))
        tokens.append(tokens[-1] + haystack.shard.token_count)
    own: list[list[ItemSeen]] = [[] for _ in haystacks]
    for each in benchmarks.sightings(np.concatenate(edges)):
        place = bisect_right(tokens, each.token_offset) - 1
        own[place].append(
            each._replace(
                document=each.document - documents[place],
                token_offset=each.token_offset - tokens[place],
            )
        )
    return own


def _finding(contaminated: Contaminated) -> Finding:
    haystack, sightings = contaminated
    shard, first = haystack.shard, sightings[0]
    documents = [next(same) for _, same in groupby(sightings, lambda each: each.document)]
    items = Counter(name for name, _ in {(each.benchmark, each.item) for each in sightings})
    held = " and ".join(
        f"{counted(count, 'item')} of {name}" for name, count in sorted(items.items())
    )
    is_marked = shard.index is not None or haystack.delimiter is not None
    subject = (
        f"{counted(len(documents), 'document')} hold{'s' * (len(documents) == 1)}"
        if is_marked
        else "it holds"
    )
    return found(
        RULE,
        shard.path,
        f"{subject} {held}; the first has {first.coverage:.0%} of item {first.item:,}",
        _ADVICE,
        (
            shard.example(each.token_offset, document=haystack.document_number(each.document))
            for each in documents[:MAX_EXAMPLES]
        ),
        count=len(documents),
    )
