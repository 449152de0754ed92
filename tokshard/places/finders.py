"""Finding all the places of a rule about tokens or documents again, a batch at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tokshard.core.delimiter import Expected
from tokshard.core.settings import Settings
from tokshard.dataset.members import Evidence
from tokshard.reading.measures import delimiter_as_text
from tokshard.repairs.holes import find_repetitions, find_runs
from tokshard.rules.bos import first_lacks_bos
from tokshard.rules.convention import delimiting
from tokshard.rules.cuts import length_caps
from tokshard.scanner.query import Query
from tokshard.tokens.documents import Batch, text_stops
from tokshard.tokens.offsets import NOWHERE, Offsets, Spans, between
from tokshard.tokens.selection import Mask, without_text
from tokshard.write.bos import BosPlace
from tokshard.write.damage import BadIdFinder


class Places(NamedTuple):
    offsets: Offsets
    rows: Offsets  # of the batch
    lengths: Offsets | None = None  # of what may span several documents


Finder = Callable[[Batch], Iterator[Places]]


class Finders:
    """For one shard. A finder follows the rule's counter in the kernel."""

    def __init__(self, evidence: Evidence, settings: Settings) -> None:
        self._evidence, self._settings = evidence, settings
        self._shard, self._summary, delimiter = evidence
        self._delimiter = delimiter.id if delimiter else None
        self._opens = delimiter is not None and delimiter.position == "start"
        self._padding = [pad for pad in settings.padding if pad != self._delimiter]

    def of(self, rule: str) -> Finder | None:
        shard, settings, query = self._shard, self._settings, Query.of(self._shard, self._settings)
        match rule:
            case "out-of-vocab":
                bad = BadIdFinder(settings.vocab, query.allowed_ids, range(shard.token_count))
                return lambda batch: (_at(batch, each) for each in bad.in_batch(batch))
            case "tokenizer-exceeds-model" | "unassigned-id":
                return partial(
                    self._among, query.unassigned if rule == "unassigned-id" else query.beyond_model
                )
            case "zero-fill" | "constant-run":
                return partial(
                    _spans, find_runs(shard, settings, None, of_zeros=rule == "zero-fill")
                )
            case "repetition" if self._summary.profile:
                return partial(_spans, find_repetitions(shard, self._summary.profile))
            case "bos-doubled" | "bos-missing" if self._summary.openings:
                return partial(self._openings, is_doubled=rule == "bos-doubled")
        return {
            "eot-missing": self._lacking,
            "eot-mismatch": self._lacking,
            "bad-lengths": self._lacking,
            "eot-inside": self._inside,
            "eot-doubled": self._doubled,
            "bos-doubled": self._doubled,
            "eot-as-text": self._spelt,
            "empty-document": self._empty,
            "too-long": self._too_long,
            "length-cap": self._capped,
        }.get(rule)

    def _among(self, suspects: tuple[range, ...], batch: Batch) -> Iterator[Places]:
        bounds = [bound for ids in suspects for bound in (ids.start, ids.stop)]
        for start, ids in batch.source.chunks(int(batch.edges[0]), int(batch.edges[-1])):
            is_suspect = np.searchsorted(bounds, ids, "right") % 2 == 1
            yield _at(
                batch,
                start + np.flatnonzero(is_suspect & ~np.isin(ids, [*self._settings.allowed_ids])),
            )

    def _has_text(self, batch: Batch) -> Mask:
        markers = [
            *self._padding,
            *(each for each in (self._delimiter, self._settings.bos) if each is not None),
        ]
        seams = not self._shard.index
        return ~without_text(
            markers, spare_head=seams and not self._opens, spare_tail=seams and self._opens
        )(batch)

    def _empty(self, batch: Batch) -> Iterator[Places]:
        rows = np.flatnonzero(~self._has_text(batch))
        yield Places(batch.edges[rows], rows)

    def _lacking(self, batch: Batch) -> Iterator[Places]:
        ends = (
            batch.edges[:-1]
            if self._opens
            else text_stops(batch.source, batch.edges, self._padding) - 1
        )
        if self._delimiter is not None:
            rows = np.flatnonzero(
                self._has_text(batch) & ~batch.source.equals(ends, self._delimiter)
            )
            yield Places(ends[rows], rows)

    def _delimiters(self, batch: Batch) -> Iterator[Offsets]:
        for start, ids in batch.source.chunks(int(batch.edges[0]), int(batch.edges[-1])):
            yield start + np.flatnonzero(ids == self._delimiter)

    def _inside(self, batch: Batch) -> Iterator[Places]:
        for offsets in self._delimiters(batch):
            is_inside = ~(np.isin(offsets, batch.edges) | np.isin(offsets + 1, batch.edges))
            for marker in (*self._padding, self._delimiter or 0):
                is_inside &= ~batch.source.equals(offsets + 1, marker)
            yield _at(batch, offsets[is_inside])

    def _doubled(self, batch: Batch) -> Iterator[Places]:
        for offsets in self._delimiters(batch):
            before, earlier, after = (
                batch.source.equals(offsets + n, self._delimiter or 0) for n in (-1, -2, 1)
            )
            yield _at(batch, offsets[before & ~earlier & ~after])

    def _spelt(self, batch: Batch) -> Iterator[Places]:
        phrase = delimiter_as_text(
            Expected(next(iter(self._summary.candidates)), "stated"), self._settings
        )
        for start, ids in (
            batch.source.chunks(int(batch.edges[0]), int(batch.edges[-1])) if phrase else ()
        ):
            offsets = start + np.flatnonzero(ids == phrase[0])
            for step, token in enumerate(phrase):
                offsets = offsets[batch.source.equals(offsets + step, token)]
            yield _at(batch, offsets)

    def _openings(self, batch: Batch, *, is_doubled: bool) -> Iterator[Places]:
        seen = self._summary.openings
        assert seen is not None
        place, source = BosPlace(seen.bos, self._delimiter, self._padding), batch.source
        if seen.are_within_rows:
            starts = 1 + np.concatenate([NOWHERE, *self._delimiters(batch)])
            has_text = (starts < source.token_count) & ~source.equals(starts, self._delimiter or 0)
        else:
            starts, has_text = place.starts(batch)
            has_text &= (
                (starts > 0) | (self._shard.index is not None) | self._opens_the_shard(is_doubled)
            )
        is_opened = source.equals(starts, seen.bos)
        is_wanted = is_opened & source.equals(starts + 1, seen.bos) if is_doubled else ~is_opened
        yield _at(batch, starts[has_text & is_wanted] + is_doubled)

    def _opens_the_shard(self, is_doubled: bool) -> bool:
        """A stream may begin in mid-document."""
        return is_doubled or first_lacks_bos(self._summary, self._delimiter or 0)

    def _too_long(self, batch: Batch) -> Iterator[Places]:
        edges, overlong = batch.rows.sequence_edges, self._summary.overlong
        is_long = np.diff(edges) > (overlong.limit if overlong else 2**62)
        yield _at(
            batch,
            edges[:-1][is_long if batch.rows.modes is None else is_long & (batch.rows.modes == 0)],
        )

    def _capped(self, batch: Batch) -> Iterator[Places]:
        if self._summary.pile:
            yield _at(
                batch, batch.edges[1:][np.diff(batch.edges) == self._summary.longest.length] - 1
            )
            return
        seen = delimiting(self._summary, self._delimiter or 0)
        caps = [*length_caps(seen.endings, seen.unclosed.total, seen.documents)]
        for offsets, rows, _ in self._lacking(batch):
            is_cut = np.isin(np.diff(batch.edges)[rows], caps)
            yield Places(offsets[is_cut], rows[is_cut])


def _at(batch: Batch, offsets: Offsets) -> Places:
    return Places(offsets, batch.rows_at(offsets))


def _spans(spans: Spans, batch: Batch) -> Iterator[Places]:
    here = between(spans.starts, int(batch.edges[0]), int(batch.edges[-1]))
    yield _at(batch, spans.starts[here])._replace(lengths=(spans.stops - spans.starts)[here])
