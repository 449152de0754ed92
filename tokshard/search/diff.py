"""`diff`: two sets, compared by the hashes of their documents."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np
import xxhash

from tokshard.core.errors import TokshardError
from tokshard.core.findings import MAX_EXAMPLES, Example, as_error
from tokshard.core.job import Job
from tokshard.core.searches import DiffReport, Unmatched
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import Spot
from tokshard.dataset.chains import chains_of
from tokshard.dataset.members import Evidence, attempt
from tokshard.dataset.model import Dataset
from tokshard.dataset.opening import open_dataset
from tokshard.reading.guess import expected_delimiter, guess_origin
from tokshard.reading.reading import Reading
from tokshard.reading.sets import read_dataset
from tokshard.records.ledger import ENTRY, LedgerRows, Surplus
from tokshard.records.places import PlacesWriter, writing_places
from tokshard.rules.convention import occurrences
from tokshard.rules.cuts import are_pieces_of_a_stream
from tokshard.scanner.deep import Hashes, hash_spans
from tokshard.search.context import context_at
from tokshard.search.gaps import not_read
from tokshard.storage.output import writing
from tokshard.workers.pool import Workers
from tokshard.workers.progress import Progress

_RULE = "diff"
Piece = tuple[Evidence, int, int]  # a shard, and a range of its tokens


def run_diff(
    job_a: Job, job_b: Job, places: str | None, progress: Progress | None = None
) -> DiffReport:
    whole = replace(job_a.whole, deep=True)
    with writing_places(places) as writer, Reading(whole, progress) as reading:
        jobs = _with_delimiters([job_a, job_b], reading.workers)
        sides = [
            _DiffSide(read_dataset(job.with_sources(partial(replace, deep=True)), reading))
            for job in jobs
        ]
        a, b = sides
        first_of_b = len(a.members)
        hashes = partial(a.hashes, reading, 0), partial(b.hashes, reading, first_of_b)
        count_a, is_same = _compare_in_order(*(each() for each in hashes))
        tally = _Unmatching(a, b, writer)
        if not is_same:
            assert reading.document_hashes is not None
            with writing(scratch := reading.document_hashes.scratch):
                Surplus(scratch, first_of_b, tally.add).settle(chain(*(each() for each in hashes)))
        damage = [*a.damage, *b.damage]
        if damage and not any(tally.counts):
            raise as_error(damage[0])
        return DiffReport(
            only_in_a=tally.counts[0],
            only_in_b=tally.counts[1],
            common=count_a - tally.counts[0],
            same_order=is_same,
            examples=tuple(tally.examples()),
            notes=(
                *(f"{each.path}: {each.rule}: {each.message}" for each in damage),
                *_caveats(sides),
            ),
        )


def _with_delimiters(jobs: list[Job], workers: Workers) -> list[Job]:
    """A set that does not show its own is taken to have the other's."""
    own = [_likely_delimiter(job, workers) for job in jobs]
    known = next((each for each in own if each is not None), None)

    def with_one(settings: Settings, token: int | None) -> Settings:
        return (
            settings
            if settings.eot is not None
            else replace(settings, eot=known if token is None else token)
        )

    return [
        job.with_sources(partial(with_one, token=token))
        for job, token in zip(jobs, own, strict=True)
    ]


def _likely_delimiter(job: Job, workers: Workers) -> int | None:
    """A wrong one cannot make two sets look equal, since it stands only at documents' ends."""
    for series in open_dataset(job, workers).series:
        shards = [
            shard
            for shard in series.shards
            if shard.token_count and not series.settings.holds_labels(shard.path)
        ]
        if shards and series.settings.eot is None:
            expected = expected_delimiter(shards, series.settings)
            guess = expected.id if expected else attempt("", lambda: guess_origin(shards[0]).eot)  # noqa: B023
            if isinstance(guess, int):
                return guess
    return None


class _DiffSide:
    def __init__(self, dataset: Dataset) -> None:
        self.damage = [*not_read(dataset)]
        for finding in self.damage:
            if finding.rule == "unreadable":
                raise as_error(finding)
        by_series = [
            [
                e
                for e in series.evidence
                if e.shard.traits.is_for_training and not series.settings.holds_labels(e.shard.path)
            ]
            for series in dataset.series
        ]
        by_path = {each.shard.path: each for series in by_series for each in series}
        shards = chains_of([each.shard for each in series] for series in by_series)
        self.chains = [[by_path[shard.path] for shard in each] for each in shards]
        self.members = [each for members in self.chains for each in members]
        self.settings = {
            m.shard.path: dataset.settings_of(path) for path, m in dataset.members.items()
        }
        self.has_labels = any(
            s.mask or s.columns or self.settings[s.path].holds_labels(s.path)
            for s in dataset.shards
        )
        for each in self.members:
            self._require_documents(each)

    def _require_documents(self, member: Evidence) -> None:
        shard = member.shard
        if shard.index_is_lost:
            raise as_error(shard.faults[0])
        if shard.index and not shard.index.text_only:
            raise TokshardError(
                f"{shard.path}: holds image data; compare it with tokshard manifest"
            )
        if not (shard.index or member.delimiter or self.settings[shard.path].eot == "none"):
            raise TokshardError(
                f"{shard.path}: nothing marks its documents; pass their delimiter with --eot"
            )

    def hashes(self, reading: Reading, first_number: int) -> Iterator[LedgerRows]:
        """Of each document with text, in order. Its shard is numbered from `first_number`."""
        assert reading.document_hashes is not None
        numbers = {each.shard.path: first_number + n for n, each in enumerate(self.members)}

        def entries(hashes: Hashes, member: Evidence) -> LedgerRows:
            rows = hashes.view(ENTRY)
            rows["shard"] = numbers[member.shard.path]
            return rows

        for members in self.chains:
            pieces = list[Piece]()
            for each in members:
                first, last = each.summary.delimited or (None, None)
                if not each.shard.index:
                    pieces.append((each, 0, each.shard.token_count if first is None else first))
                if last is not None:
                    yield from (entries(*found) for found in _hash_of(pieces))
                    pieces = [(each, last + 1, each.shard.token_count)]
                for hashes in reading.document_hashes.of(each.shard.path):
                    yield entries(hashes, each)
            yield from (entries(*found) for found in _hash_of(pieces))


def _hash_of(pieces: list[Piece]) -> Iterator[tuple[Hashes, Evidence]]:
    """Of a document at the edge of a shard, also one that lacks its delimiter."""
    if pieces := [piece for piece in pieces if piece[1] < piece[2]]:
        member, start, _ = pieces[0]
        assert member.summary.profile is not None
        hashes = hash_spans(
            [(each.shard, a, b) for each, a, b in pieces], member.summary.profile.markers
        )
        hashes["number"] = (
            occurrences(member.summary, member.delimiter.id) if start and member.delimiter else 0
        )
        yield hashes, member


def _compare_in_order(ours: Iterator[LedgerRows], theirs: Iterator[LedgerRows]) -> tuple[int, bool]:
    """The number of ours, and whether theirs are the same."""

    def digest(batches: Iterator[LedgerRows]) -> tuple[int, bytes]:
        count, running = 0, xxhash.xxh3_128()
        for batch in batches:
            running.update(np.column_stack((batch["low"], batch["high"])).tobytes())
            count += len(batch)
        return count, running.digest()

    return (own := digest(ours))[0], own == digest(theirs)


class _Unmatching:
    """Counts the documents that only one side has, keeps the first few, and lists them all."""

    def __init__(self, a: _DiffSide, b: _DiffSide, writer: PlacesWriter | None) -> None:
        self._members, self._first_of_b, self._writer = (
            [*a.members, *b.members],
            len(a.members),
            writer,
        )
        self._settings = a.settings | b.settings
        self.counts, self._first = [0, 0], [np.empty(0, ENTRY)] * 2

    def add(self, entries: LedgerRows) -> None:
        is_of_b = entries["shard"] >= self._first_of_b
        for number, is_own in enumerate((~is_of_b, is_of_b)):
            self.counts[number] += int(np.count_nonzero(is_own))
            if len(first := self._first[number]) == MAX_EXAMPLES:  # later shards need no sorting
                is_own = is_own & (entries["shard"] <= first["shard"][-1])
            self._first[number] = _in_order(np.append(first, entries.compress(is_own)))[
                :MAX_EXAMPLES
            ]
        for entry in _in_order(entries) if self._writer else ():
            assert self._writer is not None
            side, shard, place = self._place(entry)
            self._writer.write(
                _RULE,
                shard,
                [{"document": place.document, "token_offset": place.token_offset, "side": side}],
            )

    def examples(self) -> Iterator[Unmatched]:
        for side, shard, place in map(self._place, np.concatenate(self._first)):
            offset, delimiter = place.token_offset or 0, self._settings[shard.path].eot
            markers = [delimiter] if isinstance(delimiter, int) else []
            context = context_at(
                shard, offset, self._settings[shard.path].tokenizer, markers, opens=True
            )
            yield Unmatched(
                side=side,
                path=shard.path,
                document=place.document,
                token_offset=offset,
                context=context,
            )

    def _place(self, entry: Any) -> tuple[Literal["a", "b"], Shard, Example]:
        member = self._members[entry["shard"]]
        [place] = member.examples([Spot(int(entry["token_offset"]), None, int(entry["number"]))])
        return "a" if entry["shard"] < self._first_of_b else "b", member.shard, place


def _in_order(entries: LedgerRows) -> LedgerRows:
    return entries.take(np.lexsort((entries["token_offset"], entries["shard"])))


def _caveats(sides: Sequence[_DiffSide]) -> Iterator[str]:
    if any(side.has_labels for side in sides):
        yield "only the ids were compared, and no labels or masks"
    members = (each for side in sides for each in side.members if each.shard.index)
    if packed := next((each for each in members if are_pieces_of_a_stream(each.summary)), None):
        yield f"{packed.shard.path}: its rows are packed, and each was compared as one document"
