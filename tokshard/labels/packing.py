"""Where the columns that describe a row's layout contradict it, or each other."""

from collections.abc import Iterator, Mapping

import numpy as np

from tokshard.labels.flags import Bools, Flags, firsts, near, rows_at
from tokshard.labels.targets import ATTENTION, EXAMPLE_LENGTHS, LOSS_MASKS, POSITIONS
from tokshard.tokens.offsets import NOWHERE, Offsets, Tokens, edges_of

_HIGHEST_ORIGIN = 2  # RoBERTa's positions start there

Faults = Iterator[tuple[str, Offsets]]


class PackedRows:
    """`columns` are those whose rows are as long as the rows of `ids`."""

    def __init__(self, ids: Tokens, edges: Offsets, columns: Mapping[str, Tokens]) -> None:
        self._ids, self._edges, self._columns = ids, edges, columns
        self._listed_starts = self._restarts = NOWHERE

    @property
    def examples(self) -> Offsets:
        """Their edges, once the faults have been taken. A row that is not packed is one."""
        edges = np.sort(np.concatenate([self._edges, self._listed_starts, self._restarts]))
        return edges[firsts(edges)]

    def unlike_lengths(self, lengths: Tokens, length_edges: Offsets) -> Offsets:
        """The rows whose `seq_lengths` are impossible."""
        lengths = lengths.astype(np.int64)
        is_possible = (lengths >= 0) & (lengths <= len(self._ids))
        starts = edges_of(lengths * is_possible)
        is_wrong = np.diff(starts[length_edges]) != np.diff(self._edges)
        is_wrong[rows_at(length_edges, np.flatnonzero(~is_possible))] = True
        if not is_wrong.any():
            self._listed_starts = starts[starts < len(self._ids)]
        return np.flatnonzero(is_wrong)

    def faults(self) -> Faults:
        for name in filter(self._columns.__contains__, LOSS_MASKS):
            mask = self._columns[name]
            if mask.min() < 0 or mask.max() > 1:
                yield f"{name} holds values other than 0 and 1", np.flatnonzero(mask >> 1)
        if POSITIONS in self._columns:
            yield from self._position_faults(self._columns[POSITIONS])
        if ATTENTION in self._columns:
            yield from self._attention_faults(self._columns[ATTENTION])

    def _position_faults(self, positions: Tokens) -> Faults:
        """They may skip ahead, as in PoSE, and padding may have any position."""
        steps = self._within_rows(np.flatnonzero(positions[1:] <= positions[:-1]) + 1)
        here, origins = positions[steps], positions[self._edges[rows_at(self._edges, steps)]]
        is_restart = (here == 0) | ((here == origins) & (origins <= _HIGHEST_ORIGIN))
        is_text = ~self._may_be_padding(steps)
        # An example may be a single token, but not several in a row.
        is_stuck = (here == positions[steps - 1]) & (here == near(positions, steps + 1))
        is_stuck &= ~self._may_be_padding(steps + 1) & (steps + 1 < len(positions))
        yield f"{POSITIONS} neither rise nor restart", steps[is_text & (is_stuck | ~is_restart)]
        self._restarts = steps[is_text & is_restart & ~is_stuck]
        if len(self._listed_starts):
            unmatched = np.setdiff1d(self._within_rows(self._listed_starts), steps)
            unlisted = np.setdiff1d(self._restarts, self._listed_starts)
            yield f"{POSITIONS} disagree with {EXAMPLE_LENGTHS}", np.append(unmatched, unlisted)

    def _attention_faults(self, attention: Tokens) -> Faults:
        lowest, starts, ends = attention.min(), self._edges[:-1], self._edges[1:]
        if lowest < 0:
            yield f"{ATTENTION} is negative", np.flatnonzero(attention < 0)
        if lowest <= 0:
            is_hidden = Flags(attention == 0).run_from(starts) >= ends - starts
            has_text = Flags(self._ids[1:] == self._ids[:-1]).run_from(starts) < ends - starts - 1
            yield f"{ATTENTION} hides the whole row", starts[is_hidden & has_text]
        if attention.max() > 1:  # it numbers the examples
            changes = self._within_rows(np.flatnonzero(attention[1:] != attention[:-1]) + 1)
            before, after = attention[changes - 1], attention[changes]
            falls = changes[(after > 0) & (after < before)]
            yield f"{ATTENTION} numbers its examples out of order", falls
            shown = self._restarts[attention[self._restarts] > 0]
            yield f"{ATTENTION} disagrees with {POSITIONS}", np.setdiff1d(shown, changes)

    def _may_be_padding(self, offsets: Offsets) -> Bools:
        ids = near(self._ids, offsets)
        is_repeated: Bools = ids == near(self._ids, offsets - 1)
        is_repeated |= (ids == near(self._ids, offsets + 1)) & (offsets + 1 < len(self._ids))
        if ATTENTION in self._columns:
            is_repeated |= near(self._columns[ATTENTION], offsets) == 0
        return is_repeated

    def _within_rows(self, offsets: Offsets) -> Offsets:
        inner: Offsets = offsets[offsets != self._edges[rows_at(self._edges, offsets)]]
        return inner
