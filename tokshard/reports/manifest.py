"""What `manifest` did, for a person."""

from tokshard.core.report import Report
from tokshard.core.wording import counted
from tokshard.reports.text import Paint, as_text, fault_paragraphs, faults


def render_manifest(report: Report, verifying_scan: str | None, paint: Paint) -> str:
    """`verifying_scan` is None if nothing was written."""
    totals = report.totals
    if verifying_scan:
        closing = [
            f"recorded {counted(totals.shards, 'shard')} and {counted(totals.tokens, 'token')}",
            f"to verify: {verifying_scan}  # or name a copy",
        ]
    elif report.exit_status == 1:
        closing = ["nothing was written: mend the errors, or record them too with --allow-errors"]
    else:
        closing = ["nothing was written, since the scan is incomplete"]
    return as_text(*fault_paragraphs(faults(report), paint), closing)
