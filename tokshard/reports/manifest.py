"""What `manifest` did, for a person."""

from collections.abc import Iterator

from tokshard.core.recording import KINDS, Recording
from tokshard.core.wording import counted, printable
from tokshard.reports.text import (
    SHOWN,
    Paint,
    as_text,
    fault_paragraphs,
    faults,
    first_and_more,
    skipped_lines,
)

_ROLES = {"changed": "error", "missing": "error", "new": "ok", "left_out": "note"}


def render_manifest(recording: Recording, verifying_scan: str, paint: Paint) -> str:
    report = recording.scan
    outcome = _updated(recording) if recording.is_update else _recorded(recording)
    closing = [*skipped_lines(report.shards), *map(printable, outcome)]
    if not recording.exit_status:
        closing.append(f"to verify: {verifying_scan}  # or name a copy")
    return as_text(*fault_paragraphs(faults(report), paint), _changes(recording, paint), closing)


def _changes(recording: Recording, paint: Paint) -> Iterator[str]:
    against = printable(f"against the earlier {recording.path}")
    if recording.not_compared:
        yield f"changes {against} are unknown: {printable(recording.not_compared)}"
    if recording.differences is None:
        return
    groups = {kind: [each for each in recording.differences if each.kind == kind] for kind in KINDS}
    labels = {kind: kind.replace("_", " ") for kind, group in groups.items() if group}
    counts = ", ".join(f"{len(groups[kind]):,} {label}" for kind, label in labels.items())
    yield f"{against}: {counts or 'no change'}"
    for kind, label in labels.items():
        # Once the old records are replaced, this list is all that is left of them.
        is_whole = kind in ("changed", "missing") and not recording.is_update
        for each in groups[kind] if is_whole else groups[kind][:SHOWN]:
            has_cause = is_whole and kind == "changed"
            cause = f": {each.finding.message}" if has_cause and each.finding else ""
            yield f"  {paint(label, _ROLES[kind])}  {printable(each.path + cause)}"
        if not is_whole and len(groups[kind]) > SHOWN:
            yield f"  and {len(groups[kind]) - SHOWN:,} more"


def _recorded(recording: Recording) -> Iterator[str]:
    if recording.exit_status == 2:
        yield "nothing was written, since the scan is incomplete"
        return
    if recording.exit_status:
        yield "nothing was written: fix the errors, or record them too with --allow-errors"
        return
    totals = recording.scan.totals
    yield f"recorded {counted(totals.shards, 'shard')} and {counted(totals.tokens, 'token')}"
    if any(each.kind != "new" for each in recording.differences or ()):
        yield "the earlier records are replaced; to keep them and only add shards, pass --update"


def _updated(recording: Recording) -> Iterator[str]:
    if recording.exit_status == 2:
        yield "nothing was written, since the scan is incomplete"
        return
    is_first, new = recording.differences is None, recording.paths("new")
    if is_first:
        new = [shard.path for shard in recording.scan.shards if shard.status != "skipped"]
    if recording.added:
        place = f"a new manifest, {recording.path}" if is_first else recording.path
        yield f"added {counted(len(recording.added), 'shard')} to {place}"
    elif recording.is_written:
        yield f"added no shard; {recording.path} now has the set's new location"
    else:
        yield "added no shard, so nothing was written"
    added = set(recording.added)
    if refused := [path for path in new if path not in added]:
        yield f"not added: {first_and_more(refused)}; fix the errors, or pass --allow-errors"
    if kept := len(recording.paths("changed")) + len(recording.paths("missing")):
        yield f"kept the earlier record of {counted(kept, 'changed or missing shard')}"
