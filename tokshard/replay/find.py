"""`triage --find`: the steps that read a place."""

from tokshard.core import limits
from tokshard.core.errors import TokshardError
from tokshard.core.shard import Shard
from tokshard.core.triage import FindReport, ReadRow
from tokshard.dataset.discovery import files_at
from tokshard.replay.run import Replay
from tokshard.storage.paths import realpath
from tokshard.trainers.order import length_in_the_run

_EPOCHS = 3  # that are searched, of a loader that never ends


def find_steps(run: Replay, path: str, tokens: range, steps: range | None) -> FindReport:
    order, batches, shard = run.order, run.batches, _shard_at(path, run)
    if tokens.stop > (length := length_in_the_run(shard)):
        raise TokshardError(
            f"{shard.path}: there is no token {tokens[-1]:,}; it has {length:,}, numbered from 0"
        )
    limits.TRIAGED_ROWS.require(path, len(tokens) // order.row_tokens)
    notes = []
    last = batches.step_of((order.row_count or _EPOCHS * order.epoch_rows) - 1)
    if steps is None:
        steps = range(1, last + 1)
        if order.row_count is None:
            notes.append(f"the first {_EPOCHS} epochs were searched; --step A:B searches others")
    elif order.row_count is not None and steps.stop > last + 1:
        ending = f"this order ends with step {last:,}"
        if steps.start > last:
            raise TokshardError(f"{ending}; check --step and --global-batch")
        steps = range(steps.start, last + 1)
        notes.append(ending)
    among = batches.samples_of(steps)
    among = range(among.start, min(among.stop, order.row_count or among.stop))
    run.require_reach(among)
    samples = sorted({each for each in order.samples_with(shard, tokens, among) if each in among})
    rows = (
        ReadRow(batches.step_of(sample), sample, run.rank_of(sample), shard.path, tokens.start)
        for sample in samples
    )
    return FindReport(
        path=shard.path, tokens=tokens, searched=steps, rows=tuple(rows), notes=(*notes, *run.notes)
    )


def _shard_at(path: str, run: Replay) -> Shard:
    wanted = [*map(realpath, files_at([path]))]
    for shard in run.order.shards:
        if [realpath(shard.path)] == wanted:
            return shard
    for unread, error in run.order.unreadable.items():
        if [realpath(unread)] == wanted:
            raise error
    raise TokshardError(
        f"{path}: is not one of this run's training shards, such as {run.order.shards[0].path}; "
        "name one of those"
    )
