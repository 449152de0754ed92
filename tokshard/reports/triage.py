"""The results of `triage`, for a person."""

from collections.abc import Iterator

from tokshard.core.excerpts import Excerpt
from tokshard.core.triage import REASONS, FindReport, ReadRow, StepSummary, TriageReport
from tokshard.core.wording import counted, printable, steps_named
from tokshard.reports.excerpts import render_excerpt
from tokshard.reports.searches import LookAt
from tokshard.reports.text import Paint, as_text

_LISTED_STEPS = 10
_LISTED_ROWS = 50


def render_triage(report: TriageReport, look: LookAt, remedy: str, paint: Paint) -> str:
    """`remedy` is the command to run next, if there is one."""
    width = max(len(f"{report.steps[-1].step:,}"), len("step"))
    table = [f"{'step':>{width}}  odd rows", *(_step(each, width, paint) for each in report.steps)]
    rows = [
        [*_row(number, row, excerpt, paint)]
        for number, (row, excerpt) in enumerate(zip(report.rows, report.excerpts, strict=False), 1)
    ]
    verdict = [*_verdict(report, paint)]
    verdict += [f"look: {look(each.path, each.at or 0)}" for each in report.excerpts[:1]]
    if remedy:
        verdict.append(f"next: {remedy}")
    elif report.odd_rows and report.listed_documents is None:
        verdict.append("--places FILE lists the odd documents, for tokshard convert --drop")
    return as_text(table, *rows, _notes(report.notes), verdict)


def render_find(report: FindReport, paint: Paint) -> str:
    tokens, searched = report.tokens, steps_named(report.searched)
    place = f"token {tokens.start:,}"
    if len(tokens) > 1:
        place = f"any of tokens {tokens.start:,} to {tokens[-1]:,}"
    place += f" of {printable(report.path)}"
    lines = [_reader(row) for row in report.rows[:_LISTED_ROWS]]
    if more := len(report.rows[_LISTED_ROWS:]):
        lines.append(f"and {counted(more, 'more row')}; --json lists them all")
    if not report.rows:
        verdict = [f"{paint('not read', 'ok')}: no row of {searched} holds {place}"]
    elif report.searched.start > 1:
        verdict = [f"of {searched}, step {report.rows[0].step:,} is the first to read {place}"]
    else:
        first = report.rows[0].step
        verdict = [
            f"{paint(f'step {first:,}', 'warning')} is the first to read {place}",
            f"a checkpoint after step {first - 1:,} or earlier has not been trained on it"
            if first > 1
            else "every checkpoint has been trained on it",
        ]
    return as_text(lines, _notes(report.notes), verdict)


def _notes(notes: tuple[str, ...]) -> list[str]:
    return [f"note: {printable(note)}" for note in notes]


def _step(step: StepSummary, width: int, paint: Paint) -> str:
    reasons = ", ".join(f"{name} {count:,}" for name, count in step.reasons.items())
    mark = paint("stands out", "warning") if step.stands_out else ""
    cells = f"{step.step:>{width},}", f"{step.odd_rows:,} of {step.rows:,}", reasons, mark
    return "  ".join(filter(None, cells))


def _reader(row: ReadRow) -> str:
    rank = "" if row.rank is None else f", rank {row.rank}"
    return f"step {row.step:,}, sample {row.sample:,}{rank}"


def _row(number: int, row: ReadRow, excerpt: Excerpt, paint: Paint) -> Iterator[str]:
    reasons = "; ".join(f"{paint(name, 'warning')}: {REASONS[name]}" for name in row.reasons)
    amount = f" ({counted(row.odd_tokens, 'token')})" if row.odd_tokens else ""
    yield f"{number}. {_reader(row)}  {reasons}{amount}"
    has_text = any(stretch.text is not None for stretch in excerpt.stretches)
    yield render_excerpt(excerpt, paint, with_ids=not has_text)


def _verdict(report: TriageReport, paint: Paint) -> Iterator[str]:
    rows, outstanding = len(report.rows), [f"{s.step:,}" for s in report.steps if s.stands_out]
    if not report.odd_rows:
        yield (
            f"{paint('nothing stands out', 'ok')}: these {counted(rows, 'row')} are like "
            f"{report.sampled_rows:,} others from the whole set"
        )
        return
    usual = rows * report.sampled_odd_rows / report.sampled_rows
    counts = f"odd rows: {report.odd_rows:,} of {rows:,}, where {usual:,.1f} are usual in this set"
    if outstanding:
        more = " and more" if len(outstanding) > _LISTED_STEPS else ""
        listed = ", ".join(outstanding[:_LISTED_STEPS]) + more
        subject = f"steps {listed} stand" if outstanding[1:] else f"step {listed} stands"
        yield f"{paint(f'{subject} out', 'warning')}; {counts}"
    else:
        yield f"no step stands out; {counts}"
    yield "this does not show that the data caused a spike; to test that, resume without it"
