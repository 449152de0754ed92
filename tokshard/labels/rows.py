"""How rows begin and end: their prompts, the tokens that stop their answers, and their padding."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokshard.core.training import Reach, Sign
from tokshard.core.vocabulary import LOW_MARKERS, may_be_a_marker
from tokshard.labels.flags import Bools, Flags, among, firsts, near, rows_at
from tokshard.tokens.offsets import Offsets, Tokens

_STOP_DISTANCE = 3  # templates put up to two tokens of white space before it, as Axolotl allows
_SHORTEST_FILL = 3  # two stops in a row are an answer's own, and the EOS that a tokenizer added
_SHORTEST_GUESS = 4
_TELLING_ANSWERS = 20
_HIGH_MARKERS = 16
LOW_IDS = 1024  # classes are among these; a marker above them was added after the ordinary tokens

Signs = Iterator[tuple[Sign, Offsets]]


class EndIds(NamedTuple):
    stops: tuple[int, ...]  # the ids that end an answer
    pad: int | None
    are_all_known: bool  # if not, a chat template may have another stop


def likely_stop(ids: Tokens, trained: Flags, edges: Offsets) -> int | None:
    """A marker that follows nearly all answers, which have no stop of their own."""
    ends = np.setdiff1d(trained.stops, edges)
    if len(ends) < _TELLING_ANSWERS:
        return None
    following, last, second_last = (_usual(near(ids, ends - back)) for back in range(3))
    if following is None or not may_be_a_marker(following, int(ids.max())):
        return None
    if last is None:
        return following
    # A full stop also occurs within answers. So does a newline, but that would follow a stop.
    is_text = np.count_nonzero((ids == last) & trained.values) > 1.1 * len(trained.stops)
    return following if is_text and second_last is None else None


def _usual(ids: Tokens) -> int | None:
    distinct, counts = np.unique(ids, return_counts=True)
    return int(distinct[counts.argmax()]) if counts.max() >= 0.9 * len(ids) else None


class TrainedRows:
    """Rows of ids, none of them empty, with the tokens that are trained."""

    def __init__(self, ids: Tokens, trained: Flags, edges: Offsets, end_ids: EndIds) -> None:
        self.ids, self.trained, self.end_ids = ids, trained, end_ids
        self.edges = edges[firsts(edges)]
        self.starts, self.ends = self.edges[:-1], self.edges[1:]

    @cached_property
    def stop_offsets(self) -> Offsets:
        return np.flatnonzero(among(self.ids, self.end_ids.stops))

    @cached_property
    def _repeats(self) -> Flags:
        """Whether each id equals the next."""
        return Flags(self.ids[1:] == self.ids[:-1])

    def _opening_runs(self, starts: Offsets, ends: Offsets) -> Offsets:
        """Where the run of each row's first id stops."""
        return np.minimum(starts + self._repeats.run_from(starts) + 1, ends)

    def _may_stop(self, offsets: Offsets) -> Bools:
        """Without a tokenizer, any marker may be a stop. They lie at either end of the ids."""
        ids, stops = self.ids[offsets], self.end_ids.stops
        matches = among(ids, stops)
        if not stops or self.end_ids.are_all_known:
            return matches
        if min(stops) >= LOW_IDS:
            return matches | (ids > min(stops))
        # The highest ids at hand are ordinary text, unless they close many answers.
        is_high = ids > max(int(self.ids.max()) - _HIGH_MARKERS, LOW_IDS)
        are_common = 10 * np.count_nonzero(is_high) >= len(ids)
        matches |= (ids < LOW_MARKERS) | (is_high & are_common)
        return matches

    def stopping(self, *, may_pad_after_a_cut: bool) -> Signs:
        if not self.end_ids.stops:
            return
        # Left padding may be the EOS, and so may a BOS.
        text_starts = self._opening_runs(self.starts, self.ends)
        span_ends = self.trained.stops
        closing = np.append(span_ends - 1, span_ends - 2).clip(0)
        learnt = np.append(self.stop_offsets, closing[self._may_stop(closing)])
        learnt = np.sort(learnt[self.trained.values[learnt]])
        is_stopped = learnt.searchsorted(self.ends) > learnt.searchsorted(text_starts)
        yield "stopped", self.starts[is_stopped]
        rows = rows_at(self.edges, span_ends - 1)
        stops = np.append(self.stop_offsets, len(self.ids))
        following = stops[stops.searchsorted(span_ends)]
        is_close = following < np.minimum(span_ends + _STOP_DISTANCE, self.ends[rows])
        masked = following[is_close & ~is_stopped[rows] & (span_ends > text_starts[rows])]
        yield "unstopped", masked
        # LLaMA-Factory packs a truncated example into a row that is one token longer.
        if may_pad_after_a_cut and np.ptp(self.ends - self.starts) == 0:
            masked = masked[masked + 1 < self.ends[rows_at(self.edges, masked)]]
        yield "unstopped-early", masked

    def padding(self, attention: Tokens | None, *, needs_a_stop: bool = False) -> Signs:
        """`needs_a_stop` is for labels that may be classes, one of which equals the pad id."""
        ids, starts, ends, count = self.ids, self.starts, self.ends, self.trained.count
        stops, pads = self.end_ids.stops, [pad for pad in [self.end_ids.pad] if pad is not None]
        tails = np.maximum(ends - 1 - self._repeats.run_before(ends - 1), starts)
        last, in_tail = ids[ends - 1], count(tails, ends)
        is_pad, is_stop = among(last, pads), among(last, stops)
        follows_a_stop = among(near(ids, tails - 1), stops) & (tails > starts)
        if needs_a_stop:
            known = tails[is_pad & follows_a_stop & (in_tail > 0)]
            is_filled = is_stop & (in_tail >= _SHORTEST_GUESS) & (ids.max() >= LOW_IDS)
            yield "known-padding", known
            yield "padding", np.union1d(known, tails[is_filled])
            return
        least = np.where(is_stop, _SHORTEST_FILL, np.where(follows_a_stop, 1, 2))
        is_likely = (is_stop | follows_a_stop) & (in_tail >= _SHORTEST_GUESS)
        is_filled = count(starts, self._opening_runs(starts, ends)) >= _SHORTEST_FILL
        places = [
            (tails + is_stop)[is_pad & (in_tail >= least)],
            starts[is_filled & among(ids[starts], pads)],
            *(() if attention is None else self._unattended(attention)),
        ]
        yield "known-padding", np.concatenate(places)
        guesses = (tails + is_stop)[is_likely], starts[is_filled & among(ids[starts], stops)]
        yield "padding", np.concatenate([*places, *guesses])

    def _unattended(self, attention: Tokens) -> Iterator[Offsets]:
        """A mask that was made by comparing with the pad id also hides the one real EOS."""
        hidden, starts, ends = Flags(attention == 0), self.starts, self.ends
        heads = np.minimum(starts + hidden.run_from(starts), ends)
        tails = np.maximum(ends - hidden.run_before(ends), starts)
        has_text = heads < ends
        yield starts[has_text & (self.trained.count(starts + 1, heads - 1) > 0)]
        yield tails[has_text & (self.trained.count(tails + 1, ends) > 0)] + 1

    def prompts(self, examples: Offsets, reach: Reach) -> tuple[dict[Sign, Offsets], Reach]:
        """`examples` are the edges of rows, or of what is packed into them."""
        starts, ends = examples[:-1], examples[1:]
        first, last = self.trained.first_from(starts), self.trained.last_before(ends)
        # Left padding and a BOS are no prompt.
        text_starts = self._opening_runs(starts, ends)
        text_starts += text_starts > starts + 1
        is_prompted = (first > text_starts) & (first < ends)
        is_open = (first <= text_starts) & (last > text_starts)
        stops = self.stop_offsets[~self.trained.values[self.stop_offsets]]
        gaps = last + 1 - first - self.trained.count(starts, ends)
        is_unmasked = is_open & (gaps <= stops.searchsorted(last) - stops.searchsorted(first))
        is_resumed = is_open & ~is_unmasked
        is_unmasked &= ~self._continue_a_split_row(starts)
        lengths = last + 1 - starts
        shortest = [*lengths[is_unmasked].tolist(), reach.shortest_unmasked]
        reach = Reach(
            max(reach.longest, int(lengths.max())),
            min(filter(None, shortest), default=None),
            reach.prompted_tokens + int(lengths[is_prompted].sum()),
        )
        signs: dict[Sign, Offsets] = {
            "prompted": starts[is_prompted],
            "unmasked": starts[is_unmasked],
            "resumed": starts[is_resumed],
        }
        return signs, reach

    def _continue_a_split_row(self, offsets: Offsets) -> Bools:
        """Whether a row of the greatest length breaks off there, in the middle of its answer."""
        lengths, last = self.ends - self.starts, self.ends - 1
        is_split = (lengths == lengths.max()) & self.trained.values[last]
        is_split &= ~self._may_stop(last)
        if not (is_split.any() and (self.end_ids.stops or np.ptp(lengths))):
            return np.zeros(len(offsets), bool)
        # The row before the first is no longer at hand.
        return np.isin(offsets, np.append(0, self.ends[is_split]))
