"""Megatron's choice of a part for each sample of a blend. `trainers/blend.py` has the reasoning."""

import math

from tokshard.kernels.abi import BlendJob
from tokshard.kernels.loops.machine import compiled, float64_pointer, int64_pointer

_ROUNDING = 1e-9


@compiled
def choose_parts(job: BlendJob) -> None:
    weights, counts = float64_pointer(job.weights), int64_pointer(job.counts)
    for sample in range(job.sample, job.stop):
        due, chosen, greatest = float(max(sample, 1)), 0, -math.inf
        for part in range(job.parts):
            deficit = weights[part] * due - counts[part]
            if deficit > greatest:
                chosen, greatest = part, deficit
        if job.surplus and _less_urgent(job, due, greatest) < job.surplus:
            job.surplus -= 1
        else:
            counts[chosen] += 1
        if job.chosen:
            int64_pointer(job.chosen)[sample - job.sample] = chosen
    job.sample = job.stop


@compiled
def _less_urgent(job: BlendJob, due: float, deficit: float) -> int:
    """How many of the counted samples would have no greater a deficit, had they not been taken."""
    weights, counts, count = float64_pointer(job.weights), int64_pointer(job.counts), 0
    for part in range(job.parts):
        count += max(int(deficit - (weights[part] * due - counts[part]) + _ROUNDING), 0)
    return count
