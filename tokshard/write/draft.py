"""One batch of documents while it is being edited, and the count of what the edits do."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tokshard.core.wording import counted
from tokshard.tokens.documents import Batch
from tokshard.tokens.offsets import Offsets, Spans
from tokshard.tokens.selection import Mask
from tokshard.write.splice import Splices

# Hears of dropped spans: the reason, the spans, and their rows if they are documents.
Log = Callable[[str, Spans, Offsets | None], None]


@dataclass
class Effect:
    """What a pass did. The counters are by reason."""

    documents: int = 0
    sequences_added: int = 0
    documents_hit: Counter[str] = field(default_factory=Counter)
    documents_dropped: Counter[str] = field(default_factory=Counter)
    tokens_dropped: Counter[str] = field(default_factory=Counter)
    tokens_inserted: Counter[str] = field(default_factory=Counter)
    tokens_replaced: Counter[str] = field(default_factory=Counter)
    first_dropped_by: str | None = None
    last_dropped_by: str | None = None

    def cost(self, rule: str) -> str:
        """To follow the description of a fix. Empty if that touches nothing."""
        amounts = (
            (self.tokens_dropped[rule], "token", "dropped"),
            (self.documents_dropped[rule], "document", "dropped"),
            (self.tokens_inserted[rule], "token", "inserted"),
            (self.tokens_replaced[rule], "token", "replaced"),
        )
        told = [f"{counted(count, noun)} {verb}" for count, noun, verb in amounts if count]
        return f" ({', '.join(told)})" if told else ""

    @property
    def changes_rows(self) -> bool:
        counters = self.documents_dropped, self.tokens_dropped, self.tokens_inserted
        return bool(self.sequences_added) or any(counter.total() for counter in counters)

    @property
    def changes_tokens(self) -> bool:
        counters = self.tokens_dropped, self.tokens_inserted, self.tokens_replaced
        return any(counter.total() for counter in counters)


class Draft:
    """It holds no tokens. Those are spliced later, a chunk at a time."""

    def __init__(self, batch: Batch, effect: Effect, log: Log) -> None:
        self.batch, self.effect, self._log = batch, effect, log
        self.kept = np.ones(len(batch.edges) - 1, bool)  # for each document
        self.counts = np.diff(batch.rows.first_sequences)  # of each document's sequences
        self.lengths = np.diff(batch.rows.sequence_edges)  # of each sequence
        self.splices = Splices()

    def drop(self, reason: str, picked: Mask, spare_head: bool, spare_tail: bool) -> None:
        """It can spare the delimiter at the end of the shard's first row, or its last's start."""
        batch, effect = self.batch, self.effect
        effect.documents_hit[reason] += int(picked.sum())
        if not len(rows := np.flatnonzero(picked & self.kept)):
            return
        self.kept[rows] = False
        starts, stops = (batch.edges[rows + n].clip(max=batch.source.token_count) for n in (0, 1))
        if batch.first_row + rows[0] == 0:
            effect.first_dropped_by = reason
            stops[0] -= spare_head
        if batch.is_last and rows[-1] == len(self.kept) - 1:
            effect.last_dropped_by = reason
            starts[-1] += spare_tail
        effect.documents_dropped[reason] += len(rows)
        self.cut(Spans(starts, stops))
        self.count_as_dropped(reason, Spans(starts, stops), rows)

    def cut(self, spans: Spans) -> None:
        self.splices = self.splices._replace(cuts=self.splices.cuts.joined(spans))

    def insert(self, delimiter: int, offsets: Offsets) -> None:
        self.splices = self.splices._replace(insertions=offsets, delimiter=delimiter)

    def count_as_dropped(self, reason: str, spans: Spans, rows: Offsets | None) -> None:
        self.effect.tokens_dropped[reason] += spans.token_count
        self._log(reason, spans, None if rows is None else self.batch.first_row + rows)

    def kept_rows(self) -> tuple[Offsets, Offsets, NDArray[np.int8] | None]:
        """As a writer takes them."""
        modes = self.batch.rows.modes
        if self.kept.all():
            return self.lengths, self.counts, modes
        sequences = np.repeat(self.kept, self.counts)
        kept_modes = None if modes is None else modes[sequences]
        return self.lengths[sequences], self.counts[self.kept], kept_modes


class Edit(Protocol):
    def apply(self, draft: Draft, reason: str) -> None: ...
