"""Which samples belong to a step, where the batch size may change.

Megatron's rules are in core/num_microbatches_calculator.py and training/training.py.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings


class Phase(NamedTuple):
    """A run of Megatron builds its data anew for each phase, and begins again at sample 0."""

    first_step: int = 1
    last_step: int | None = None  # None for the last phase
    samples: int | None = None  # that its data was built for, if that is known


class _Level(NamedTuple):
    """The steps of one batch size."""

    first_step: int
    first_sample: int
    batch: int


class Batches:
    """Steps count from 1."""

    def __init__(self, changes: Sequence[tuple[int, int]], first_step: int = 1) -> None:
        """A change has the consumed samples from which a batch size holds, and that size."""
        self._levels = [_Level(first_step, 0, changes[0][1])]
        for threshold, batch in changes[1:]:
            last = self._levels[-1]
            steps = max(-((last.first_sample - threshold) // last.batch), 0)
            sample = last.first_sample + steps * last.batch
            self._levels.append(_Level(last.first_step + steps, sample, batch))

    def samples_of(self, steps: range) -> range:
        return range(self._first_sample(steps.start), self._first_sample(steps.stop))

    def step_of(self, sample: int) -> int:
        level = self._levels[bisect_right(self._levels, sample, key=lambda x: x.first_sample) - 1]
        return level.first_step + (sample - level.first_sample) // level.batch

    def _first_sample(self, step: int) -> int:
        level = self._levels[bisect_right(self._levels, step, key=lambda x: x.first_step) - 1]
        return level.first_sample + (step - level.first_step) * level.batch


def phase_of(steps: range | None, settings: Settings) -> Phase:
    transitions, batch = settings.phase_transition_iterations, settings.global_batch
    if not transitions:
        return Phase(samples=settings.train_samples)
    if not batch or settings.rampup_batch_size or settings.step_batch_size_schedule:
        raise TokshardError("phases have one batch size; pass --global-batch, and no other")
    if steps is None:
        raise TokshardError("each phase has its own order; choose steps of one with --step A:B")
    began = max(each for each in (0, *transitions) if each < steps.start)
    last = min((each for each in transitions if each >= steps.start), default=None)
    if last is not None and steps[-1] > last:
        raise TokshardError(f"a phase ends with step {last:,}; ask for one phase at a time")
    total = settings.train_samples if last is None else last * batch
    return Phase(began + 1, last, total and total - began * batch)


def batches_of_run(settings: Settings, seq_len: int, phase: Phase) -> Batches:
    if schedule := settings.step_batch_size_schedule:
        if settings.rampup_batch_size:
            raise TokshardError("a run has a batch size schedule or a ramp-up; pass only one")
        changes = [(tokens // seq_len, batch) for tokens, batch in schedule]
    elif not settings.global_batch:
        raise TokshardError("which rows a step has depends on --global-batch; pass the run's")
    elif settings.rampup_batch_size:
        changes = [*_rampup(settings.global_batch, *settings.rampup_batch_size)]
    else:
        changes = [(0, settings.global_batch)]
    return Batches([(at, _whole(batch, settings)) for at, batch in changes], phase.first_step)


def _rampup(full: int, start: int, increment: int, samples: int) -> Iterator[tuple[int, int]]:
    levels, rest = divmod(full - start, increment)
    if levels < 1 or rest or not samples:
        raise TokshardError(
            f"a ramp-up cannot go from {start:,} to {full:,} in steps of {increment:,} over "
            f"{samples:,} samples; check --rampup-batch-size and --global-batch"
        )
    per_level = samples / levels  # as a float, which decides the samples on the border
    for level in range(levels + 1):
        threshold = bisect_left(range(samples + 1), level, key=lambda used: int(used / per_level))
        yield threshold, start + level * increment


def _whole(batch: int, settings: Settings) -> int:
    """A step is whole micro-batches on every rank."""
    rows = (settings.ranks or 1) * (settings.micro_batch or 1)
    if settings.decrease_batch_size_if_needed:
        if not (settings.ranks and settings.micro_batch):
            raise TokshardError(
                "with --decrease-batch-size-if-needed, the order depends on --ranks and "
                "--micro-batch; pass the run's"
            )
        if batch >= rows:
            return batch - batch % rows
    if batch % rows:
        raise TokshardError(
            f"a batch of {batch:,} rows is no multiple of --ranks times --micro-batch, {rows:,}; "
            "check them, and whether a Megatron run had --decrease-batch-size-if-needed"
        )
    return batch
