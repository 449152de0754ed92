"""The top-level index of a Megatron blend, at any sample, without building all that precedes it.

For sample i, Megatron takes from the part with the greatest deficit, weight * i - count
(`build_blending_indices` in helpers.cpp). So each choice depends on all earlier ones, and a blend
may have billions. Yet the counts at sample i can be proved from a short run-up:

1. The deficits add up to 0, so a part is never chosen while its deficit is negative. That gives an
   upper bound for every count. The bounds add up to i and some surplus.
2. Step the bounds like counts. The sample that they choose can be the true choice only if every
   more urgent sample has been taken, and so only if the whole surplus is among the less urgent.
   If it cannot be, the bounds stay as they are, and the surplus falls by one.
3. Once the surplus is 0, the bounds are the counts.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tokshard.kernels.abi import BlendJob
from tokshard.kernels.calls import run_in_memory
from tokshard.tokens.offsets import Offsets

_ROUNDING = 1e-3  # far above the error of any deficit
_WORK_PER_CALL = 1 << 26  # so that Ctrl-C is heard
_FIRST_RUN_UP = 1024
_LOOK_AHEAD = 256


def normalised(weights: Sequence[float]) -> list[float]:
    """With NumPy's sum, as in Megatron: the last bit decides ties."""
    array = np.array(weights, np.float64)
    return list((array / array.sum()).tolist())


class WeightedIndex:
    def __init__(self, weights: Sequence[float], size: int) -> None:
        self.size = size
        self._weights = np.array(weights, np.float64)
        self._begin_at(0)
        self._last_sought = 0, self._counts.copy()

    def picks(self, samples: range) -> tuple[Offsets, Offsets]:
        """The part of each sample, and its turn in that part."""
        self._seek(samples.start)
        before, parts = self._counts.copy(), np.empty(len(samples), np.int64)
        self._last_sought = samples.start, before
        self._advance(samples.stop, parts)
        by_part, turns = np.argsort(parts, kind="stable"), np.empty_like(parts)
        grouped = parts[by_part]
        turns[by_part] = before[grouped] + np.arange(len(parts)) - grouped.searchsorted(grouped)
        return parts, turns

    def samples_of(self, part: int, turns: Offsets) -> Iterator[int]:
        """For ascending turns."""
        for turn in turns.tolist():
            # Its deficit is negative before this, so it is taken no earlier.
            start = max(int((turn - _ROUNDING) / self._weights[part]) - 1, 0)
            length = _LOOK_AHEAD
            while start < self.size:
                parts, taken = self.picks(range(start, min(start + length, self.size)))
                if len(hits := np.flatnonzero((parts == part) & (taken == turn))):
                    yield start + int(hits[0])
                    break
                start, length = start + length, min(2 * length, 1 << 20)

    def _seek(self, sample: int) -> None:
        states = (self._job.sample, self._counts), self._last_sought, (0, 0 * self._counts)
        known, counts = next(state for state in states if state[0] <= sample)
        run_up = _FIRST_RUN_UP
        while sample - run_up > known:
            self._begin_at(sample - run_up)
            self._advance(sample)
            if not self._job.surplus:
                return
            run_up *= 4
        self._begin_at(known, counts.copy())
        self._advance(sample)

    def _begin_at(self, sample: int, counts: Offsets | None = None) -> None:
        """Without the counts, from their upper bounds."""
        if counts is None:
            counts = (self._weights * sample + _ROUNDING).astype(np.int64) + bool(sample)
        self._counts = counts
        self._job = BlendJob(
            parts=len(counts),
            weights=self._weights.ctypes.data,
            counts=counts.ctypes.data,
            surplus=int(counts.sum()) - sample,
            sample=sample,
        )

    def _advance(self, stop: int, chosen: Offsets | None = None) -> None:
        job, first = self._job, self._job.sample
        while job.sample < stop:
            job.stop = min(stop, job.sample + _WORK_PER_CALL // job.parts)
            job.chosen = 0 if chosen is None else chosen[job.sample - first :].ctypes.data
            run_in_memory("blend", "choose_parts", job)
