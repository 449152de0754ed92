"""An index gives each boundary between sequences twice: by the lengths, and as a pointer.

Where the two disagree, a boundary is certain only if a second witness confirms it. That is a
neighbouring length, the sum of all lengths, or a delimiter in the tokens.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.tokens.offsets import Offsets


class Testimony(NamedTuple):
    """What the index says about some sequences in a row, in bytes."""

    edges: Offsets  # the pointer of each, and of the one after the last
    sizes: Offsets  # from the lengths

    def without_strays(self) -> "Testimony":
        """A pointer is wrong if the lengths on either side of it span its two neighbours."""
        edges, before, after = self.edges.copy(), self.sizes[:-1], self.sizes[1:]
        is_bridged = (edges[2:] - edges[:-2] == before + after) & (before > 0) & (after > 0)
        # That can be chance, unless the lengths further out confirm those neighbours.
        agrees = np.concatenate([[True], np.diff(edges) == self.sizes, [True]])
        is_bridged &= agrees[:-3] & agrees[3:]
        edges[1:-1] = np.where(is_bridged, edges[:-2] + before, edges[1:-1])
        return self._replace(edges=edges)

    def part(self, first: int, stop: int) -> "Testimony":
        return Testimony(self.edges[first : stop + 1], self.sizes[first:stop])

    def could_be_true(self, data_bytes: int, width: int) -> bool:
        """Whether the pointers would make sense if the lengths were wrong."""
        steps = np.diff(self.edges)
        stands_still = (steps == 0) & (self.sizes != 0)
        is_outside = (self.edges < 0) | (self.edges > data_bytes)
        return not (is_outside.any() or ((steps < 0) | (steps % width != 0) | stands_still).any())

    def votes(self, data_bytes: int) -> tuple[int, int]:
        """For and against the lengths. Pointers that make no sense have no vote."""
        starts, stops = self.edges[:-1], self.edges[1:]
        is_believable = (starts > 0) & (starts < stops) & (stops <= data_bytes)
        agrees = stops - starts == self.sizes
        return int((agrees & (self.sizes > 0)).sum()), int((is_believable & ~agrees).sum())

    def are_confirmed(self) -> NDArray[np.bool_]:
        """For each pointer but the first and the last, whether a length beside it agrees."""
        # A hole leaves zeros in both arrays, and those agree with each other.
        agrees = (np.diff(self.edges) == self.sizes) & (self.sizes > 0)
        confirmed: NDArray[np.bool_] = agrees[:-1] | agrees[1:]
        return confirmed
