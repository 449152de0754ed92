from typing import Any

import click

from tokshard.cli import options, suggestions
from tokshard.cli.terminal import paint, progress_bar, show, show_json
from tokshard.reports.manifest import render_manifest


@click.command()
@click.option("--out", required=True, type=click.Path(), metavar="FILE", help="Where to write it.")
@click.option(
    "--update",
    is_flag=True,
    help="Verify the recorded shards and add the new ones. A changed or missing shard is an "
    "error, and its record stays.",
)
@click.option("--allow-errors", is_flag=True, help="Also record a set that has errors.")
@options.paths
@options.settings("manifest")
@options.as_json
def manifest(out: str, update: bool, allow_errors: bool, as_json: bool, **flags: Any) -> int:
    """Record sizes, counts and hashes, for scan --manifest.

    It scans first, and writes nothing if that finds an error. If FILE exists, it lists the shards
    that have changed, and records them as they are now.

    With --update it changes no record, and adds each new shard that has no error.
    """
    from tokshard.judge.recording import record_set, update_set

    job, record = options.job(flags), update_set if update else record_set
    with progress_bar() as progress:
        recording = record(job, out, progress, allows_errors=allow_errors)
    if as_json:
        show_json(recording.to_dict())
    else:
        show(render_manifest(recording, suggestions.verifying_scan(job, flags, out), paint))
    return recording.exit_status
