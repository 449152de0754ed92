import click

from tokshard.cli import options
from tokshard.cli.terminal import show, show_json
from tokshard.config.resolve import all_paths


@click.command()
@click.option("--discard", is_flag=True, help="Keep the repairs, and delete the kept originals.")
@options.paths
@options.as_json
def undo(paths: tuple[str, ...], from_file: str | None, discard: bool, as_json: bool) -> None:
    """Restore the bytes that the last in-place repair replaced.

    PATHS are the repaired shards, or their folders. It needs no settings.

    It refuses if a file has changed since. Run it again to undo the repair before that.
    """
    from tokshard.repairs.undo import run_undo
    from tokshard.reports.rewrites import render_undo

    report = run_undo(all_paths(paths, from_file), discard=discard)
    if as_json:
        show_json(report.to_dict())
    else:
        show(render_undo(report))
