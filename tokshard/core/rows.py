"""Documents and their sequences, a batch at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

BATCH_DOCUMENTS = 1 << 16


class Rows(NamedTuple):
    """Whole documents that follow each other. It holds no tokens, so they may be of any length."""

    sequence_edges: "NDArray[np.int64]"  # the token offset of each, and the end of the last
    first_sequences: "NDArray[np.int64]"  # of each document, and the number of sequences
    modes: "NDArray[np.int8] | None" = None  # of each sequence; only 0 is text

    @property
    def edges(self) -> "NDArray[np.int64]":
        """The token offset of each document, and the end of the last."""
        return self.sequence_edges[self.first_sequences]

    def sequence_at(self, offsets: "NDArray[np.int64]") -> "NDArray[np.int64]":
        return self.sequence_edges.searchsorted(offsets, "right") - 1


def batches_of(count: int) -> Iterator[tuple[int, int]]:
    """The first and the stop of each."""
    return ((n, min(n + BATCH_DOCUMENTS, count)) for n in range(0, count, BATCH_DOCUMENTS))
