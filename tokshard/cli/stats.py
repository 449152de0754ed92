from typing import Any

import click

from tokshard.cli import options, suggestions
from tokshard.cli.terminal import paint, progress_bar, show, show_json
from tokshard.reports.commands import show_command


@click.command()
@click.option(
    "--top",
    type=options.Number(0),
    default=10,
    metavar="N",
    help="How many of the most common ids to list; by default 10.",
)
@options.paths
@options.settings("stats")
@options.as_json
def stats(as_json: bool, top: int, **stated: Any) -> int:
    """Show each source's totals, document lengths, the order and token frequencies.

    It scans as it counts, so it also shows errors and warnings, and exits as scan would.
    """
    from tokshard.inspect.stats import run_stats
    from tokshard.reports.stats import render_stats

    job = options.job(stated)
    with progress_bar() as progress:
        result = run_stats(job, top, progress)
    if as_json:
        show_json(result.to_dict())
        return result.scan.exit_status
    settings = {source.name: source.settings for source in job.sources}
    sources = {shard.path: shard.source for shard in result.scan.shards}

    def look(path: str, place: str) -> str:
        return show_command(path, place, settings[sources[path]], suggestions.config_flags(stated))

    show(render_stats(result, look, paint))
    return result.scan.exit_status
