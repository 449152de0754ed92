from typing import Any

import click

from tokshard.cli import options, suggestions
from tokshard.cli.terminal import paint, progress_bar, show, show_json


@click.command()
@click.argument("a", type=click.Path(readable=False))
@click.argument("b", type=click.Path(readable=False))
@options.settings("diff")
@options.as_json
def diff(as_json: bool, a: str, b: str, **flags: Any) -> int:
    """Compare two sets by their documents.

    A and B are each a file, folder, quoted glob, Megatron prefix or URL. Their format, width,
    sharding and side of the delimiter do not matter.

    The exit status is 0 for the same, 1 for different or in another order, and 2 for trouble.

    \b
      tokshard diff data/ exported/ --vocab 50257
    """
    from tokshard.reports.searches import render_diff
    from tokshard.search.diff import run_diff

    job_a, job_b = (options.job({**flags, "paths": (path,)}) for path in (a, b))
    with progress_bar() as progress:
        report = run_diff(job_a, job_b, flags["places"], progress)
    if as_json:
        show_json(report.to_dict())
    else:
        show(render_diff(report, (a, b), suggestions.look_at(job_a, flags), paint))
    return report.exit_status
