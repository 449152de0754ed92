"""A scan, and then a second look at each shard whose findings have more places than they show."""

import logging
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from tokshard.core.findings import Finding
from tokshard.core.job import Job
from tokshard.core.report import Report
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import Spot
from tokshard.core.training import Sign
from tokshard.dataset.members import Evidence, Member
from tokshard.dataset.model import Dataset
from tokshard.dataset.roles import held_out
from tokshard.judge.duplicate_documents import find_copies, is_tiny
from tokshard.judge.verdict import run_scan
from tokshard.places.finders import Finder, Finders
from tokshard.reading.reading import Reading
from tokshard.records.ledger import LedgerRows
from tokshard.records.places import PlacesWriter, writing_places
from tokshard.search.contamination import Contamination, find_contamination
from tokshard.tokens.documents import Documents
from tokshard.workers.progress import Progress

logger = logging.getLogger(__name__)
_COPIES, _LEAKS = "duplicate-documents", "split-leak"
Line = dict[str, Any]


def scan_and_list(job: Job, path: str, progress: Progress | None = None) -> Report:
    with writing_places(path) as writer:
        assert writer is not None
        return run_scan(job, progress, partial(_list_all, writer))


def _list_all(writer: PlacesWriter, dataset: Dataset, reading: Reading, report: Report) -> None:
    lister = _Lister(dataset, reading, writer)
    for finding in report.findings:
        lister.list_places(finding)
    lister.list_copies({(each.rule, each.path) for each in report.findings})


class _Lister:
    def __init__(self, dataset: Dataset, reading: Reading, writer: PlacesWriter) -> None:
        self._dataset, self._reading, self._writer = dataset, reading, writer
        self._members = {
            m.shard.path: (m, dataset.settings_of(path)) for path, m in dataset.members.items()
        }

    def list_places(self, finding: Finding) -> None:
        rule, examples = finding.rule, finding.examples
        if finding.path not in self._members or not (examples or finding.count > 1):
            self._writer.write(rule, finding.path, [_line(None, None)])
            return
        member, settings = self._members[finding.path]
        if rule in (_COPIES, _LEAKS) or (
            finding.count > len(examples) and self._list_labels(finding, member.shard)
        ):
            return
        if (lines := self._all_lines(finding, member, settings)) is None:
            lines = [
                _line(e.document, e.token_offset, e.length if e.token is not None else None)
                for e in examples
            ]
            if finding.count > len(lines) > 0:
                logger.info("of %s, only the first few places are listed", rule)
        self._writer.write(rule, member.shard, lines or [_line(None, None)])

    def _all_lines(
        self, finding: Finding, member: Member, settings: Settings
    ) -> Iterable[Line] | None:
        shard, summary, delimiter = member
        if finding.rule == "contamination":
            haystack, sightings = self._contamination.shards[shard.path]
            return (
                _line(haystack.document_number(document), offset)
                | {"benchmark": name, "item": item, "coverage": coverage}
                for document, offset, name, item, coverage in sightings
            )
        if broken := [rows for rule, rows in shard.broken_rows if rule == finding.rule]:
            return (_line(row, None) for rows in broken for row in rows)
        is_shown_whole = finding.count <= len(finding.examples) or shard.has(finding.rule)
        if summary is None or is_shown_whole:
            return None
        if (
            finder := Finders(Evidence(shard, summary, delimiter), settings).of(finding.rule)
        ) is None:
            return None
        return _found_by(finder, Documents.of(shard, delimiter))

    @cached_property
    def _contamination(self) -> Contamination:
        return find_contamination(self._dataset, self._reading)

    def _list_labels(self, finding: Finding, shard: Shard) -> bool:
        """If the finding is of the rules about labels. It then tells of one of their signs."""
        summary, shown = (
            self._reading.labels.get(shard.path),
            [e.token_offset for e in finding.examples],
        )
        signs = summary.signs.items() if summary else ()
        wanted = [
            sign
            for sign, seen in signs
            if (seen.total, [s.token_offset for s in seen.first]) == (finding.count, shown)
        ]
        if not (wanted and shard.index):
            return False
        with shard.index.open() as index:

            def listen(sign: Sign, spot: Spot) -> None:
                if sign == wanted[0]:
                    self._writer.write(
                        finding.rule,
                        shard,
                        [_line(index.document_of(spot.document), spot.token_offset)],
                    )

            self._reading.label_passes[shard.path](listen)
        return True

    def list_copies(self, reported: Collection[tuple[str, str | None]]) -> None:
        """They come in the order of their hashes."""
        series = self._dataset.series
        members = [each for one in series for each in one.evidence]

        def write(rule: str, entries: LedgerRows, _: object) -> None:
            entries = entries[~is_tiny(entries)] if rule == _LEAKS else entries
            for offset, number, place in entries[["token_offset", "number", "shard"]].tolist():
                if (rule, (member := members[place]).shard.path) in reported:
                    [example] = member.examples([Spot(offset, None, number)])
                    self._writer.write(rule, member.shard, [_line(example.document, offset)])

        if any(rule in (_COPIES, _LEAKS) for rule, _ in reported):
            find_copies(
                series,
                self._reading,
                held_out(series),
                partial(write, _COPIES),
                partial(write, _LEAKS),
            )


def _found_by(finder: Finder, documents: Documents) -> Iterator[Line]:
    first, are_marked = documents.first_number, bool(documents.indexed_rows or documents.delimiter)
    for batch in documents.batches():
        for offsets, rows, lengths in finder(batch):
            for place, (offset, number) in enumerate(
                zip(offsets.tolist(), (first + batch.first_row + rows).tolist(), strict=True)
            ):
                length = None if lengths is None else int(lengths[place])
                yield _line(number if are_marked and number >= 0 else None, offset, length)


def _line(document: int | None, token_offset: int | None, length: int | None = None) -> Line:
    return {"document": document, "token_offset": token_offset} | (
        {"length": length} if length else {}
    )
