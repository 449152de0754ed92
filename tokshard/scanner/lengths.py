"""How long documents and sequences are."""

from collections import Counter
from collections.abc import Callable
from heapq import nsmallest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.core.findings import MAX_EXAMPLES
from tokshard.core.shard import Shard
from tokshard.core.summary import Overlong, Spot
from tokshard.tokens.documents import Batch, Documents
from tokshard.tokens.offsets import Offsets

# From a place in a batch of lengths to where that is in the shard.
Locate = Callable[[int], Spot]

_DENSE_LENGTHS = 1 << 16


def add_counts(total: Offsets, more: NDArray[Any]) -> Offsets:
    """Tables of any two sizes. It may change `total`."""
    total = total.astype(np.int64, copy=False)
    if len(more) > len(total):
        total = np.concatenate([total, np.zeros(len(more) - len(total), np.int64)])
    total[: len(more)] += more
    return total


class Lengths:
    """An exact distribution in bounded memory, and where the shortest are."""

    def __init__(self) -> None:
        self._dense: Offsets = np.zeros(0, np.int64)
        self._long = Counter[int]()
        self.shortest: list[Spot] = []

    def add(self, lengths: Offsets, locate: Locate | None = None) -> None:
        is_long = lengths >= _DENSE_LENGTHS
        self._long.update(lengths[is_long].tolist())
        self._dense = add_counts(self._dense, np.bincount(lengths[~is_long]))
        if locate:
            bound = self.shortest[-1].length if len(self.shortest) == MAX_EXAMPLES else None
            places = np.flatnonzero(lengths < (bound if bound is not None else 2**62))
            places = places[np.argsort(lengths[places], kind="stable")[:MAX_EXAMPLES]]
            spots = [*self.shortest, *map(locate, places.tolist())]
            self.shortest = nsmallest(MAX_EXAMPLES, spots, key=lambda spot: spot.length or 0)

    def absorb(self, other: "Lengths") -> None:
        self._dense = add_counts(self._dense, other._dense)
        self._long += other._long

    def counts(self) -> dict[int, int]:
        """By ascending length."""
        seen = np.flatnonzero(self._dense)
        dense = zip(seen.tolist(), self._dense[seen].tolist(), strict=True)
        return dict([*dense, *sorted(self._long.items())])


def add_overlong(seen: Overlong, lengths: Offsets, locate: Locate) -> Overlong:
    places = np.flatnonzero(lengths > seen.limit)
    first = (*seen.first, *map(locate, places[: MAX_EXAMPLES - len(seen.first)].tolist()))
    longest = int(lengths[places].max(initial=seen.longest))
    return Overlong(seen.limit, seen.total + len(places), first, longest)


def overlong_sequences(shard: Shard, limit: int) -> Overlong:
    seen = Overlong(limit, 0, (), 0)
    for batch in Documents.of(shard).batches():
        seen = add_overlong(seen, *_text_sequences(batch))
    return seen


def measure_index(shard: Shard) -> tuple[Lengths, Lengths]:
    """Its documents, and its sequences of text."""
    documents, sequences = Lengths(), Lengths()
    for batch in Documents.of(shard).batches():
        documents.add(*_documents(batch))
        sequences.add(*_text_sequences(batch))
    return documents, sequences


def _documents(batch: Batch) -> tuple[Offsets, Locate]:
    edges, lengths = batch.edges, np.diff(batch.edges)
    return lengths, lambda n: Spot(int(edges[n]), None, batch.first_row + n, int(lengths[n]))


def _text_sequences(batch: Batch) -> tuple[Offsets, Locate]:
    rows, lengths = batch.rows, np.diff(batch.rows.sequence_edges)
    texts = None if rows.modes is None else np.flatnonzero(rows.modes == 0)

    def locate(place: int) -> Spot:
        number = place if texts is None else int(texts[place])
        document = batch.first_row + int(batch.rows_of(np.array(number)))
        start, length = int(rows.sequence_edges[number]), int(lengths[number])
        return Spot(start, None, document, length, batch.first_sequence + number)

    return lengths if texts is None else lengths[texts], locate
