"""`triage --step`: the rows of some steps, oddest first."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from tokshard.core import limits
from tokshard.core.errors import DamagedDataError
from tokshard.core.triage import ReadRow, StepSummary, TriageReport
from tokshard.core.wording import counted
from tokshard.records.places import writing_places
from tokshard.replay.documents import OddPlace, write_documents
from tokshard.replay.norm import Norm
from tokshard.replay.run import Replay
from tokshard.replay.steps import StepJudge
from tokshard.trainers.order import Row
from tokshard.workers.progress import Progress

_CHANCE = 0.05  # that any of the steps stands out, if all are like the set
_NEAR_ROWS = 4  # rows that are odd in one way, and so near, are taken for one document


def run_triage(
    run: Replay, steps: range, top: int, places: str | None, progress: Progress
) -> TriageReport:
    """The `top` rows get an excerpt, if they are odd."""
    samples = run.batches.samples_of(steps)
    limits.TRIAGED_ROWS.require(f"--step {steps.start}:{steps.stop}", samples.stop - samples.start)
    cut_off = Counter[str]()
    replayed = _still_there(run.rows(samples), cut_off)
    rows, summaries, odd = list[ReadRow](), list[StepSummary](), dict[int, list[OddPlace]]()
    with writing_places(places) as writer:
        norm = Norm(run)
        judge = StepJudge(run, norm, _CHANCE / len(steps))
        progress.begin(len(samples) * run.order.row_tokens)
        for step, own in groupby(replayed, lambda row: run.batches.step_of(row.sample)):
            summary, judged = judge.judge(step, [*own])
            summaries.append(summary)
            rows += [row for row, _ in judged]
            odd |= {row.sample: found for row, found in judged if row.reasons}
            progress.advance(summary.rows * run.order.row_tokens)
        if not summaries:
            raise DamagedDataError(
                f"{min(cut_off)}: is truncated, and every row of these steps lies in what is "
                "missing; restore it, or ask for other steps"
            )
        found = [place for each in odd.values() for place in each]
        listed = None if writer is None else write_documents(writer, found, run)
    ranked = _ranked(rows, _NEAR_ROWS * run.order.row_tokens)
    oddest = (odd[row.sample][0] for row in ranked[:top] if row.reasons)
    return TriageReport(
        rows=tuple(ranked),
        steps=tuple(summaries),
        excerpts=tuple(run.glimpse(place.shard, place.first) for place in oddest),
        sampled_rows=norm.row_count,
        sampled_odd_rows=len(norm.odd_places),
        listed_documents=listed,
        notes=(*_not_checked(run, norm, cut_off), *run.notes),
    )


def _still_there(rows: Iterable[Row], cut_off: Counter[str]) -> Iterator[Row]:
    """The others are counted, by the shard that has lost their tokens."""
    for row in rows:
        if lost := [each for each in row.ranges if each.stop > each.shard.token_count]:
            cut_off[lost[0].shard.path] += 1
        else:
            yield row


def _ranked(rows: Sequence[ReadRow], near: int) -> list[ReadRow]:
    """The oddest row of each kind, then of each document, or one document would hide all else."""
    by_score = sorted(rows, key=lambda row: (not row.reasons, -row.score))
    odd = [row for row in by_score if row.reasons]
    document_of, document = dict[int, int](), 0
    in_place = sorted(odd, key=lambda row: (row.reasons[0], row.path, row.token_offset))
    for previous, row in zip([*in_place[:1], *in_place], in_place, strict=False):
        is_alike = (previous.reasons[0], previous.path) == (row.reasons[0], row.path)
        document += not (is_alike and row.token_offset - previous.token_offset <= near)
        document_of[row.sample] = document
    of_kinds = {*{row.reasons[0]: row.sample for row in reversed(odd)}.values()}
    of_documents = {*{document_of[row.sample]: row.sample for row in reversed(odd)}.values()}
    return sorted(by_score, key=lambda r: (r.sample not in of_kinds, r.sample not in of_documents))


def _not_checked(run: Replay, norm: Norm, cut_off: Counter[str]) -> Iterator[str]:
    if cut_off:
        rows = counted(cut_off.total(), "row")
        yield f"{rows} could not be checked, since shards such as {min(cut_off)} are truncated"
    if run.settings.vocab is None:
        yield "the range of the ids was not checked; pass --vocab or --tokenizer"
    if run.settings.tokenizer is None:
        yield "without --tokenizer, there is no text, and garbage shows only as rare ids"
    if norm.document_tokens is None:
        yield "no delimiter was seen, so the documents' lengths were not checked; pass --eot"
