"""Long runs of one id, found from a few probes a window."""

from numba import int64

from tokshard.kernels.abi import StoredRun, TokenJob
from tokshard.kernels.loops.machine import Pointer, compiled, lowest_bit, struct_at
from tokshard.kernels.loops.vectors import lanes_of, load, unequal
from tokshard.kernels.loops.window import delimiters_before, skip_back

run_at = struct_at(StoredRun)


@compiled
def follow_runs(job: TokenJob, tokens: Pointer) -> None:
    """Keep the window's first and last run, which may go on next door, and the long ones."""
    stop = job.window_stop
    stride = job.shortest_run // 2  # so that every long run covers two probes
    probe = kept_to = keep_run(job, tokens, job.window_start)
    while probe + stride < stop:
        if tokens[probe] == tokens[probe + stride] and end_of(job, tokens, probe) > probe + stride:
            probe = kept_to = keep_run(job, tokens, probe)
        else:
            probe += stride
    if kept_to < stop:
        keep_run(job, tokens, stop - 1)


@compiled
def end_of(job: TokenJob, tokens: Pointer, offset: int) -> int:
    token = tokens[offset]
    while offset < job.window_stop:
        others = unequal(load(tokens, offset), token)
        if others:
            return min(offset + lowest_bit(others), job.window_stop)
        offset += lanes_of(tokens)
    return job.window_stop


@compiled
def keep_run(job: TokenJob, tokens: Pointer, offset: int) -> int:
    """Record the run around this offset, as far as it lies in the window. Returns its end."""
    token, stop = int64(tokens[offset]), end_of(job, tokens, offset)
    run = run_at(job.runs, max(job.run_count - 1, 0))
    floor = max(job.window_start, run.stop) if job.run_count else job.window_start
    start = skip_back(tokens, floor, offset, token, token)
    if not (job.run_count and run.stop == start and run.token == token):
        # A short run was only kept in case it went on. The very first stays regardless.
        if job.run_count < 2 or run.stop - run.start >= job.shortest_run:
            run = run_at(job.runs, job.run_count)
            job.run_count += 1
        run.start, run.token, run.before = start, token, int64(tokens[start - 1])
        run.delimiters_before = delimiters_before(job, tokens, start)
    run.stop, run.after = stop, int64(tokens[stop])
    return stop
