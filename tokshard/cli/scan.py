import time
from typing import Any

import click

from tokshard.check.config import USUAL_FILES
from tokshard.check.run import run_scan
from tokshard.cli import options
from tokshard.cli.main import Attempt
from tokshard.cli.terminal import paint, progress_bar, show, show_json
from tokshard.core.report import Report
from tokshard.reports.text import render_scan


@click.command()
@options.ids
@options.max_len
@options.labels
@options.loader
@options.cache_places
@click.option(
    "--val", multiple=True, metavar="GLOB", help="The validation shards, for --deep; repeatable."
)
@click.option(
    "--expect-shards",
    type=options.Number(),
    metavar="N",
    help="The shards that the set should have.",
)
@click.option(
    "--expect-tokens",
    metavar="N",
    help="The tokens that it should have: exactly, or rounded, as 10.3B.",
)
@options.paths
@options.detection
@options.switch("quick", "Check headers, sizes and indexes only.")
@options.switch("deep", "Add the costly rules: duplicates, leaks and frequencies.")
@options.switch("strict", "Fail on warnings, and if the range is unchecked.")
@options.ignore
@click.option(
    "--manifest",
    type=click.Path(),
    metavar="FILE",
    help="Verify the set against a file that tokshard manifest wrote.",
)
@options.scan_cache
@click.option(
    "--report",
    multiple=True,
    type=click.Path(),
    metavar="FILE",
    help="Also write a .json, .xml (JUnit), .prom, .md or .html file; repeatable.",
)
@options.config
@options.jobs
@options.scheduler
@options.as_json
def scan(as_json: bool, **flags: Any) -> int:
    """Read every token and report what is wrong.

    PATHS are files, folders, quoted globs, Megatron prefixes or URLs. Nothing is written to them.
    Give --vocab, --tokenizer or --model, or the range of the ids is not checked.

    A tokshard.toml in the working folder may hold the paths and the options, under their names.

    The exit status is 0 for no error, 1 for bad data, and 2 if the scan is incomplete.

    \b
      tokshard scan data/ --vocab 50257
      tokshard scan data/ --vocab 50257 --deep --scan-cache .scan-cache --report scan.html
    """
    job, attempt = options.job(flags), click.get_current_context().ensure_object(Attempt)
    if job.reports:
        from tokshard.check.publish import require_report_paths

        inputs = {
            "manifest": [job.manifest],
            "config": [flags["config"], *USUAL_FILES],
            "list of paths": [flags["from_file"]],
            "tokenizer": [flags["tokenizer"]],
        }
        require_report_paths(job.reports, inputs)
        job = job.needing(measures_lengths=any(path.endswith(".html") for path in job.reports))
        attempt.owed = [*dict.fromkeys(job.reports)]
    with progress_bar() as progress:
        report = run_scan(job, progress)
    command, look = "", None
    if report.findings:
        from tokshard.cli.suggestions import first_look, first_repair

        command, look = first_repair(job, flags, report), first_look(job, flags, report)
    try:
        _publish(report, command, attempt)
    finally:
        if as_json:
            show_json(report.to_dict())
        else:
            show(render_scan(report, command, look, paint))
    return report.exit_status


def _publish(report: Report, command: str, attempt: Attempt) -> None:
    if owed := attempt.owed:
        from tokshard.check.publish import write_reports

        times = {"began": attempt.began, "ended": time.time()}
        write_reports(report, [*owed], next_command=command, written=owed.remove, **times)
