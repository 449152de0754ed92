"""The results of `grep` and `diff`, for a person. Text from the data is escaped."""

from collections.abc import Callable

from tokshard.core.searches import DiffReport, GrepReport, Match, Unmatched
from tokshard.core.wording import counted, printable
from tokshard.reports.text import Paint, as_text, fault_paragraphs

LookAt = Callable[[str, int], str]  # from a shard and a token offset to the command that shows it


def render_grep(report: GrepReport, look: LookAt, paint: Paint) -> str:
    lines = [f"{paint(_place(each), 'note')}: {printable(each.context)}" for each in report.matches]
    matches = f"{report.count:,} match{'es' * (report.count != 1)}"
    summary = [
        f"{matches} in {counted(report.shards, 'shard')} of {counted(report.tokens, 'token')}"
    ]
    if report.stopped_early:
        summary = [f"stopped after {matches}"]
    elif len(report.matches) < report.count:
        summary.append(
            f"the first {len(report.matches):,} are listed; --places FILE lists them all"
        )
    summary += map(printable, report.notes)
    if report.not_searched:
        summary.append(f"{paint('INCOMPLETE', 'error')}: some data was not searched")
    summary += [f"look: {look(each.path, each.token_offset)}" for each in report.matches[:1]]
    return as_text(lines, *fault_paragraphs(report.not_searched, paint), summary)


def render_diff(report: DiffReport, names: tuple[str, str], look: LookAt, paint: Paint) -> str:
    paragraphs = []
    for side, name, count in zip("ab", names, (report.only_in_a, report.only_in_b), strict=True):
        if count:
            examples = [each for each in report.examples if each.side == side]
            lines = (f"  {_place(each)}: {printable(each.context)}" for each in examples)
            paragraphs.append([f"{counted(count, 'document')} only in {printable(name)}", *lines])
    common = counted(report.common, "document")
    if paragraphs:
        first = report.examples[0]
        counts = (
            f"{common} in common, {report.only_in_a:,} only in the first, "
            f"{report.only_in_b:,} only in the second"
        )
        verdict = [
            f"{paint('different', 'error')}: {counts}",
            f"look: {look(first.path, first.token_offset)}",
        ]
    elif report.same_order:
        verdict = [f"{paint('the same', 'ok')}: {common}"]
    else:
        verdict = [f"{paint('the same in another order', 'warning')}: {common}"]
    return as_text(*paragraphs, [*map(printable, report.notes), *verdict])


def _place(found: Match | Unmatched) -> str:
    document = "" if found.document is None else f"document {found.document:,}, "
    return f"{printable(found.path)}  {document}token {found.token_offset:,}"
