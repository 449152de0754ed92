"""Shards of labels, against the inputs that they run parallel to."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from tokshard.core.findings import MAX_EXAMPLES, Example, Finding, as_finding, found
from tokshard.core.names import matches
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.members import Unread, attempt
from tokshard.dataset.roles import label_pairs
from tokshard.tokens.documents import Documents
from tokshard.tokens.offsets import Offsets
from tokshard.tokens.source import TokenSource
from tokshard.workers.pool import Workers

_TELLING_LABELS = 4  # so many in a row do not equal their inputs by chance
_SAMPLE_ROWS, _SEARCHED_TOKENS = 1000, 1 << 20
_REDO = "tokenise inputs and labels again in one run, dropping the same rows from both"


def judge_labels(shards: Sequence[Shard], settings: Settings, workers: Workers) -> list[Finding]:
    by_path = {shard.path: shard for shard in shards}
    pairs = label_pairs(by_path, settings)
    sound = {path: each for path, each in by_path.items() if each.token_count and not each.faults}

    def judge(path: str) -> list[Finding]:
        labels = _Labels(sound[path], settings)
        result = attempt(path, lambda: [*labels.judge(sound.get(pairs.get(path, "")))])
        findings = [as_finding(*result)] if isinstance(result, Unread) else result
        if labels.is_stated and path not in pairs:
            message = "no inputs were found for these labels, so they were not compared"
            advice = "scan the inputs too, with as many shards as the labels"
            findings.append(found("label-mismatch", path, message, advice, severity="note"))
        return findings

    judged = workers.each(judge, filter(settings.holds_labels, sound))
    return [finding for findings in judged for finding in findings]


def label_shift(labels: Shard, inputs: Shard, settings: Settings) -> int:
    """1 if they were shifted in advance, else 0."""
    return int(_Labels(labels, settings).alignment(TokenSource.of(inputs)) == 1)


class _ChosenRows:
    """Some rows of a shard, of which only the first few are kept."""

    def __init__(self) -> None:
        self.count, self.first = 0, list[int]()

    def add(self, first_row: int, chosen: NDArray[np.bool_]) -> None:
        numbers = first_row + np.flatnonzero(chosen)
        self.count += len(numbers)
        self.first += numbers[: MAX_EXAMPLES - len(self.first)].tolist()


class _Labels:
    def __init__(self, shard: Shard, settings: Settings) -> None:
        self.shard, self.source = shard, TokenSource.of(shard)
        self.is_stated, self.is_quick = matches(shard.path, settings.label_globs), settings.quick
        self.masks = [*filter(shard.token_type.holds, settings.allowed_in(shard.path))]

    def judge(self, inputs: Shard | None) -> Iterator[Finding]:
        if unlike := inputs and self._unlike(inputs):
            yield unlike
        if self.shard.index and not self.is_quick:
            is_parallel = inputs and inputs.token_count == self.shard.token_count and not unlike
            yield from self._contents(inputs if is_parallel else None)

    def _unlike(self, inputs: Shard) -> Finding | None:
        labels = self.shard
        if labels.index and inputs.index:
            noun, ours, theirs = "row", labels.index.sequence_count, inputs.index.sequence_count
        else:
            noun, ours, theirs = "token", labels.token_count, inputs.token_count
        # Without an index, they may be one class for each row.
        if ours != theirs and (noun == "row" or self.is_stated):
            message = (
                f"it has {counted(ours, noun)}, and its inputs in {inputs.path} have {theirs:,}"
            )
            return found("label-mismatch", labels.path, message, _REDO, count=abs(ours - theirs))
        if noun == "token":
            return None
        rows, their_lengths = _ChosenRows(), _lengths(inputs)
        for first_row, edges in self._batches():
            their_part = np.fromiter(islice(their_lengths, len(edges) - 1), np.int64)
            rows.add(first_row, np.diff(edges) != their_part)
        # An encoder-decoder's labels have lengths of their own.
        is_apart = 2 * rows.count > ours and labels.token_count != inputs.token_count
        if not rows.count or (is_apart and not self.is_stated):
            return None
        message = f"{rows.count:,} of {counted(ours, 'row')} differ in length from {inputs.path}"
        return found(
            "label-mismatch", labels.path, message, _REDO, self._at(rows), count=rows.count
        )

    def _contents(self, partner: Shard | None) -> Iterator[Finding]:
        inputs = TokenSource.of(partner) if partner else None
        shift = self.alignment(inputs) if inputs else None
        is_astray = shift not in (None, 0, 1)
        shift = 0 if is_astray else shift
        masked, slipped, row_count = _ChosenRows(), _ChosenRows(), 0
        for first_row, edges in self._batches():
            live, alike = self._compare(edges, None if shift is None else inputs, shift or 0)
            masked.add(first_row, (live == 0) & (np.diff(edges) > 0))
            slipped.add(first_row, (live > 1) & (2 * alike < live))
            row_count += len(live)
        if partner and shift is not None and slipped.count:
            yield found(
                "label-mismatch",
                self.shard.path,
                f"labels match their inputs in {partner.path}, but not in {slipped.count:,} of "
                f"{counted(row_count, 'row')}, so those may be shifted",
                _REDO,
                self._at(slipped),
                count=slipped.count,
                severity="error" if is_astray or 2 * slipped.count <= row_count else "warning",
            )
        if masked.count:
            yield found(
                "all-masked",
                self.shard.path,
                f"every label is masked in {masked.count:,} of {counted(row_count, 'row')}",
                "leave those rows out, or raise the length at which the texts are truncated",
                self._at(masked),
                count=masked.count,
            )

    def alignment(self, inputs: TokenSource) -> int | None:
        """How far most labels lie before the inputs that they repeat, if they do repeat them."""
        edges = next(self._batches())[1][: _SAMPLE_ROWS + 1]

        def share(shift: int) -> float:
            live, alike = self._compare(edges, inputs, shift)
            telling = live >= _TELLING_LABELS
            # The last label of a row that is shifted in advance has no input.
            return float((alike >= live - 1)[telling].mean()) if telling.any() else 0

        shifts = chain((0, 1), self._sightings(edges, inputs))
        return next((shift for shift in shifts if share(shift) >= 0.5), None)

    def _sightings(self, edges: Offsets, inputs: TokenSource) -> Iterator[int]:
        """How far from their own place the first labels of a few rows turn up in the inputs."""
        stop = min(int(edges[-1]), _SEARCHED_TOKENS)
        labels, tokens = (
            np.concatenate([chunk for _, chunk in source.chunks(0, max(stop, 1))]).astype(np.int64)
            for source in (self.source, inputs)
        )
        for start in edges[: -1 : max(len(edges) // 4, 1)].tolist():
            for first in start + np.flatnonzero(~np.isin(labels[start:], self.masks))[:1]:
                place = tokens.tobytes().find(labels[first : first + _TELLING_LABELS].tobytes())
                if place >= 0:
                    yield place // 8 - int(first)

    def _compare(
        self, edges: Offsets, inputs: TokenSource | None, shift: int
    ) -> tuple[Offsets, Offsets]:
        """For each row, its labels that are not masked, and how many of them equal their input."""
        live, alike = np.zeros((2, len(edges) - 1), np.int64)
        for start, labels in self.source.chunks(int(edges[0]), int(edges[-1])):
            is_live = ~np.isin(labels, self.masks)
            cuts = (edges - start).clip(0, len(labels))
            live += np.diff(np.searchsorted(np.flatnonzero(is_live), cuts))
            is_alike = np.zeros(len(labels), bool)
            begin = start + shift
            for at, tokens in inputs.chunks(max(begin, 0), begin + len(labels)) if inputs else ():
                here = slice(at - begin, at - begin + len(tokens))
                is_alike[here] = labels[here] == tokens
            alike += np.diff(np.searchsorted(np.flatnonzero(is_alike & is_live), cuts))
        return live, alike

    def _batches(self) -> Iterator[tuple[int, Offsets]]:
        """Here a row is a sequence."""
        for batch in Documents.of(self.shard).batches():
            if len(edges := batch.rows.sequence_edges) > 1:
                yield batch.first_sequence, edges

    def _at(self, rows: _ChosenRows) -> list[Example]:
        assert self.shard.index is not None
        with self.shard.index.open() as index:
            return [
                self.shard.example(
                    index.sequence_span(row)[0], document=index.document_of(row), sequence=row
                )
                for row in rows.first
            ]


def _lengths(shard: Shard) -> Iterator[int]:
    for rows in Documents.of(shard).rows():
        yield from np.diff(rows.sequence_edges).tolist()
