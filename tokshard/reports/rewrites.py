"""What `repair`, `undo` and `convert` did or would do, for a person."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tokshard.core.rewrites import ConvertReport, RepairReport, ShardRepair, UndoReport
from tokshard.core.urls import is_url
from tokshard.core.wording import counted, printable
from tokshard.reports.commands import ONLY_A_PLAN, undo_command
from tokshard.reports.text import (
    SHOWN,
    Paint,
    as_text,
    fault_paragraphs,
    faults,
    skipped_lines,
    verdict_line,
)


def render_repair(
    report: RepairReport, paths: Sequence[str], same: str | None, paint: Paint
) -> str:
    """`same` repeats the command as a plan, if that can be said briefly."""
    notes = Counter(note for shard in report.shards for note in shard.notes)
    common = {note: count for note, count in notes.items() if count > SHOWN}
    paragraphs = [list(_shard(shard, common, paint)) for shard in report.shards]
    paragraphs += [
        [printable(f"note on {count:,} shards: {note}")] for note, count in common.items()
    ]
    told = {(shard.path, each.rule) for shard in report.shards for each in shard.changes}
    told |= {(shard.path, each.rule) for shard in report.shards for each in shard.declined}
    untold = [each for each in faults(report.scan) if (each.path, each.rule) not in told]
    closing = [*_closing(report, paint), *_next_steps(report, paths, same)]
    return as_text(*paragraphs, *fault_paragraphs(untold, paint), closing)


def _shard(shard: ShardRepair, common_notes: Collection[str], paint: Paint) -> Iterator[str]:
    only = (
        f"  (only {' and '.join(shard.files)} change{'s' * (len(shard.files) == 1)})"
        if shard.files and shard.path not in shard.files
        else ""
    )
    yield printable(shard.path + only)
    for change in shard.changes:
        fix = paint(change.fix, "ok" if change.fix == "lossless" else "warning")
        yield f"  {fix}  {change.rule}: {printable(change.description)}"
    for drop in [each for each in shard.drops if each.tokens][:SHOWN]:
        document = "" if drop.document is None else f", document {drop.document:,}"
        within = f" of {printable(drop.file)}" if drop.file else ""
        byte = "" if drop.byte_offset is None else f", byte {drop.byte_offset:,}"
        place = f"token {drop.token_offset:,}{byte}{within}{document}"
        yield f"    {counted(drop.tokens, 'token')} at {place}"
    if shard.log:
        yield printable(f"    every drop is logged in {shard.log}")
    for declined in shard.declined:
        yield f"  {paint('left', 'error')}  {printable(f'{declined.rule}: {declined.reason}')}"
    yield from (printable(f"  note: {note}") for note in shard.notes if note not in common_notes)


def _closing(report: RepairReport, paint: Paint) -> Iterator[str]:
    if report.rolled_back:
        yield printable(f"first rolled back an interrupted repair of {_files(report.rolled_back)}")
        if any(each.rule == "label-mismatch" for each in report.scan.findings):
            yield "if its part in another folder was complete, undo that, and repair again"
    changed = [shard for shard in report.shards if shard.changes]
    tokens = sum(shard.tokens_dropped for shard in changed)
    documents = sum(shard.documents_dropped for shard in changed)
    dropped = f"{counted(tokens, 'token')} and {counted(documents, 'document')}"
    dropped = dropped if tokens or documents else "no token"
    cost = f"{counted(len(changed), 'shard')}, dropping {dropped}"
    if report.max_loss is not None:
        yield f"--max-loss is read as {100 * report.max_loss:g}%"
    if not changed:
        yield "no fix can be made as asked" if report.shards else "nothing to repair"
    else:
        yield f"repaired {cost}" if report.applied else f"plan: repair {cost}; nothing was written"
    if missing := sum(shard.tokens_missing for shard in changed):
        yield (
            f"{counted(missing, 'token')} had already been cut off, so {tokens + missing:,} are "
            "lost in all"
        )
    yield from skipped_lines(report.scan.passed_over)
    if report.out is not None:
        yield printable(f"the whole set is in {report.out}")
    yield verdict_line(report.scan, paint)


def _next_steps(report: RepairReport, paths: Sequence[str], same: str | None) -> Iterator[str]:
    def step(label: str, flags: str, comment: str) -> str:
        again = f"{same} {flags}" if same else f"the same command with {flags}"
        return f"{label}: {again}  {comment}"

    changed = [shard.path for shard in report.shards if shard.changes]
    if changed and not report.applied:
        if any(map(is_url, paths)):
            yield step("next", "--out repaired", "# a local folder")
        else:
            yield step("next", "--in-place", "# or --out DIR")
    elif changed and report.out is None:
        yield f"to go back: {undo_command(changed, paths)}  # or --discard, to free the originals"
    if report.further_flags:
        label = "for what is left" if changed else "next"
        yield step(label, " ".join(report.further_flags), ONLY_A_PLAN if same else "").rstrip()


def render_undo(report: UndoReport) -> str:
    lines = []
    if report.restored:
        lines.append(f"restored {_files(report.restored)}")
    if report.after_kill:
        action = "rolled back" if report.restored else "cleared away"
        lines.append(f"{action} only what a killed repair or undo had left; earlier repairs remain")
        lines.append("to undo those too, run this command again")
    if report.discarded:
        freed = counted(report.bytes_freed, "byte")
        lines.append(f"deleted {freed} of originals, those of {_files(report.discarded)}")
    return (
        "\n".join(map(printable, lines)) or "nothing to undo: these paths have no recorded repair"
    )


def render_convert(report: ConvertReport) -> str:
    documents = "" if report.documents is None else f" in {counted(report.documents, 'document')}"
    types = ", ".join(sorted({shard.dtype for shard in report.shards}))
    lines = [
        f"wrote {counted(report.tokens, 'token')}{documents} as {report.format} {types}",
        f"to {_files([shard.path for shard in report.shards])}",
    ]
    if report.joined:
        lines.append(f"joined {counted(report.joined, 'document')} that crossed shards")
    if report.duplicates:
        lines.append(f"left out {counted(report.duplicates, 'document')} that repeat earlier ones")
    if report.excluded:
        lines.append(
            f"left out {counted(report.excluded, 'document')} found in the excluded shards"
        )
    if report.dropped:
        places = ", ".join(f"{count:,} of {rule}" for rule, count in report.dropped_places.items())
        lines.append(f"left out {counted(report.dropped, 'document')} for the places: {places}")
    if report.fragments:
        fragments = counted(report.fragments, "fragment")
        lines.append(f"kept {fragments} at a gap, cut or split, each as a document of its own")
    if report.left_behind:
        had_masks = any("label" in name or "mask" in name for name in report.left_behind)
        lines.append(
            printable(f"left behind the sources' {', '.join(report.left_behind)}")
            + ": only the ids were written"
            + ", so training on the result learns every token" * had_masks
        )
    if report.passed_over:
        lines.append(
            f"left out token data that tokshard does not read: {_files(report.passed_over)}"
        )
    lines += (f"note: {note}" for note in report.notes)
    return "\n".join(map(printable, lines))


def _files(paths: Sequence[str]) -> str:
    if len(paths) <= SHOWN:
        return ", ".join(paths)
    return f"{len(paths):,} files, from {paths[0]} to {paths[-1]}"
