from typing import Any

import click

from tokshard.cli import options, suggestions
from tokshard.cli.terminal import paint, progress_bar, show, show_json
from tokshard.reports.manifest import render_manifest


@click.command()
@click.option("--out", required=True, type=click.Path(), metavar="FILE", help="Where to write it.")
@click.option("--allow-errors", is_flag=True, help="Also record a set that has errors.")
@options.scan_cache
@options.scheduler
@options.as_for_scan
def manifest(out: str, allow_errors: bool, as_json: bool, **flags: Any) -> int:
    """Record sizes, counts and hashes, for scan --manifest.

    It scans first, and writes nothing if that finds an error.
    """
    from tokshard.check.manifest import require_manifest_path, write_manifest
    from tokshard.check.roots import common_folder
    from tokshard.check.run import scan_and_hash

    job = options.job(flags).needing(hashes_blocks=True)
    require_manifest_path(out)
    with progress_bar() as progress:
        report, reading = scan_and_hash(job, progress)
    status = 0 if report.exit_status == 1 and allow_errors else report.exit_status
    if not status:
        shards = [shard.path for shard in report.shards if shard.status != "skipped"]
        write_manifest(out, report, reading.hashes, common_folder(shards, job.paths))
    if as_json:
        show_json(report.to_dict() | {"manifest": None if status else out})
        return status
    verifying_scan = None if status else suggestions.verifying_scan(job, flags, out)
    show(render_manifest(report, verifying_scan, paint))
    return status
