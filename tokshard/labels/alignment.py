"""Whether labels repeat their inputs, and where they do not."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from tokshard.core.training import Alignment
from tokshard.labels.flags import Flags, among, near, per_row, rows_at
from tokshard.labels.rows import LOW_IDS
from tokshard.tokens.offsets import Offsets, Tokens

_TELLING_LABELS = 4  # so many in a row do not equal their inputs by chance
_SAMPLE_ROWS = 200


class Labelled(NamedTuple):
    """Rows of labels. Those that are not masked are live."""

    labels: Tokens
    live: Flags
    edges: Offsets

    @classmethod
    def of(cls, labels: Tokens, edges: Offsets, masking_ids: Collection[int]) -> "Labelled":
        return cls(labels, Flags(~among(labels, masking_ids)), edges)

    @property
    def live_counts(self) -> Offsets:
        return self.live.count(self.edges[:-1], self.edges[1:])

    def unlike(self, inputs: Tokens, shift: int) -> Offsets:
        """The live labels that differ from the input `shift` places on."""
        size, differs = len(inputs), self.live.values.copy()
        here = slice(max(-shift, 0), size - max(shift, 0))
        differs[here] &= self.labels[here] != inputs[max(shift, 0) : size + min(shift, 0)]
        return np.flatnonzero(differs)

    def unexplained(self, unlike: Offsets, shift: int, stops: Collection[int]) -> Offsets:
        """Without the labels that writers set apart on purpose.

        LLaMA-Factory's `efficient_eos` ends each answer with the EOS, whatever the input is there.
        Shifted labels end in a token that the inputs lack. The first of the others is never used.
        """
        rows, labels = rows_at(self.edges, unlike), self.labels[unlike]
        last = self.live.last_before(self.edges[1:])[rows]
        is_like_last = (labels == self.labels[last]) & ((unlike != last) | (shift == 1))
        ends_a_span = ~near(self.live.values, unlike + 1) | (unlike == last)
        is_stop = among(labels, stops) & (ends_a_span | (shift == 1))
        is_unused = (unlike == self.edges[rows]) & (shift == 0)
        kept: Offsets = unlike[~((is_like_last & ends_a_span) | is_stop | is_unused)]
        return kept

    def alignment(self, inputs: Tokens, stops: Collection[int]) -> Alignment:
        """For inputs of the same lengths, and at least one live label."""
        live = self.live_counts

        def fits(shift: int) -> bool:
            unlike = self.unlike(inputs, shift)
            faults = per_row(self.edges, self.unexplained(unlike, shift, stops))
            is_mostly_alike = 2 * per_row(self.edges, unlike) <= live
            is_copy = is_mostly_alike & (faults <= (live >= _TELLING_LABELS))
            return bool(is_copy[live > 0].mean() >= 0.5)

        if fits(0):
            return "copied"
        if fits(1):
            return "shifted"
        if np.count_nonzero(live) <= 2:
            return "apart"
        is_astray = any(map(fits, self._sightings(inputs))) or self._are_misplaced_texts(inputs)
        return "astray" if is_astray else "apart"

    def false_mask(self, inputs: Tokens) -> int | None:
        """The one id that nearly all labels have that are not copies, if the others are text."""
        unlike = self.labels[self.unlike(inputs, 0)]
        if not len(unlike):
            return None
        usual = int(np.median(unlike))
        copies = np.count_nonzero((self.labels == inputs) & (inputs != usual))
        has_text = copies >= _TELLING_LABELS * (len(self.edges) - 1)
        return usual if has_text and np.mean(unlike == usual) >= 0.99 else None

    def _are_misplaced_texts(self, inputs: Tokens) -> bool:
        """Whether the rows' labels are texts that only a decoder-only model is trained on.

        An encoder-decoder's targets follow no masked prompt, and few stand whole in the inputs.
        Tags and the targets of a masked language model are no running text.
        """
        starts, ends = self.edges[:-1][:_SAMPLE_ROWS], self.edges[1:][:_SAMPLE_ROWS]
        firsts = self.live.first_from(starts)
        lengths = np.minimum(self.live.run_from(firsts), ends - firsts)
        text, verdicts = inputs.astype(np.int64).tobytes(), []
        for start, first, length in np.stack([starts, firsts, lengths], 1)[lengths > 0].tolist():
            span = self.labels[first : first + length].astype(np.int64)
            is_text = length >= 2 * _TELLING_LABELS and span.max() >= LOW_IDS
            is_prompted = first - start >= _TELLING_LABELS
            verdicts.append(is_text and (is_prompted or span.tobytes() in text))
        return 4 * sum(verdicts) > 3 * len(verdicts)

    def _sightings(self, inputs: Tokens) -> Iterator[int]:
        """How far from their own place the first labels of a few rows turn up in the inputs."""
        text = inputs.astype(np.int64).tobytes()
        for first in self.live.first_from(self.edges[: -1 : max(len(self.edges) // 4, 1)]).tolist():
            opening = self.labels[first : first + _TELLING_LABELS].astype(np.int64)
            if len(opening) == _TELLING_LABELS and (place := text.find(opening.tobytes())) >= 0:
                yield place // 8 - first

    def repeat_despite_lengths(self, inputs: Tokens, input_edges: Offsets) -> bool:
        """Whether the rows of other lengths still begin or end as their inputs do."""
        rows = np.flatnonzero(np.diff(self.edges) != np.diff(input_edges))[:_SAMPLE_ROWS]
        verdicts = []
        for row in rows.tolist():
            ours, theirs = (slice(*each[row : row + 2]) for each in (self.edges, input_edges))
            labels, live, ids = self.labels[ours], self.live.values[ours], inputs[theirs]
            views = (
                (labels, live, ids),
                (labels, live, ids[1:]),
                (labels[::-1], live[::-1], ids[::-1]),
            )
            verdicts.append(any(_open_alike(*view) for view in views))
        return sum(verdicts) >= 0.9 * len(verdicts)

    def as_trained(self, inputs: Tokens, shift: int) -> tuple[Tokens, Flags]:
        """The ids that the model is taught, and which of them, in the places of the inputs."""
        if not shift:
            return inputs, self.live
        trained = np.append(False, self.live.values[:-1])
        trained[self.edges[self.edges < len(trained)]] = False
        return np.where(trained, np.roll(self.labels, 1), inputs), Flags(trained)


def _open_alike(labels: Tokens, live: Tokens, ids: Tokens) -> bool:
    compared = np.flatnonzero(live[: len(ids)])
    return len(compared) >= _TELLING_LABELS and bool((labels[compared] == ids[compared]).all())
