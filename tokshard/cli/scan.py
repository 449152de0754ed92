import time
from typing import Any

import click

from tokshard.cli import options
from tokshard.cli.attempt import Attempt
from tokshard.cli.terminal import paint, progress_bar, show, show_json
from tokshard.config.file import USUAL_FILES
from tokshard.core.report import Report
from tokshard.judge.verdict import run_scan
from tokshard.reports.steps import Steps
from tokshard.reports.text import render_scan


@click.command()
@options.paths
@options.settings("scan")
@options.as_json
def scan(as_json: bool, **flags: Any) -> int:
    """Read every token and report what is wrong.

    PATHS are files, folders, quoted globs, Megatron prefixes or URLs. Nothing is written to them.
    Pass --vocab, --tokenizer or --model, or the range of the ids is not checked.

    A tokshard.toml in the working folder may hold the paths and the options, under their names.

    The exit status is 0 for no error, 1 for bad data, and 2 if the scan is incomplete.

    \b
      tokshard scan data/ --vocab 50257
      tokshard scan data/ --vocab 50257 --deep --scan-cache .scan-cache --report scan.html
    """
    job, attempt = options.job(flags), click.get_current_context().ensure_object(Attempt)
    if job.whole.reports:
        from tokshard.cli.report_files import require_report_paths

        inputs = {
            "manifest": [job.whole.manifest],
            # Or tonight's damage would be accepted tomorrow, with nobody having seen it.
            "baseline": [job.whole.baseline],
            "config": [flags["config"], *USUAL_FILES],
            "list of paths": [flags["from_file"]],
            "tokenizer": [flags["tokenizer"]],
        }
        require_report_paths(job.whole.reports, inputs)
        job = job.with_settings(
            measures_lengths=any(path.endswith(".html") for path in job.whole.reports)
        )
        attempt.owed = [*dict.fromkeys(job.whole.reports)]
    with progress_bar() as progress:
        if job.whole.places:
            from tokshard.places.scan import scan_and_list

            report = scan_and_list(job, job.whole.places, progress)
        else:
            report = run_scan(job, progress)
    steps = Steps()
    if report.findings:
        from tokshard.cli.suggestions import steps_after

        steps = steps_after(job, flags, report)
    try:
        _publish(report, steps, attempt)
    finally:
        if as_json:
            show_json(report.to_dict())
        else:
            show(render_scan(report, steps, paint))
    return report.exit_status


def _publish(report: Report, steps: Steps, attempt: Attempt) -> None:
    if owed := attempt.owed:
        from tokshard.cli.report_files import write_reports

        times = {"began": attempt.began, "ended": time.time()}
        write_reports(report, [*owed], steps=steps, written=owed.remove, **times)
