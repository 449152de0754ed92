from typing import Any

import click

from tokshard.cli import options, suggestions
from tokshard.cli.terminal import paint, progress_bar, show, show_json

_CHOICES = ("allow_loss", "fix", "bad_tokens", "max_loss", "too_long")
_USUAL_WAY = "drop-document"


@click.command()
@click.option("--in-place", is_flag=True, help="Apply the plan, and keep the originals for undo.")
@click.option(
    "--out",
    type=click.Path(),
    metavar="DIR",
    help="Apply the plan to a copy of the whole set in this folder.",
)
@click.option("--allow-loss", is_flag=True, help="Also make the fixes that drop tokens.")
@click.option(
    "--fix",
    multiple=True,
    metavar="RULE",
    help="Also fix this warning or note, or add delimiters; repeatable.",
)
@click.option(
    "--bad-tokens",
    default=_USUAL_WAY,
    metavar="HOW",
    help="For bad ids: drop-document (the default), drop-token or replace:ID.",
)
@click.option(
    "--max-loss",
    metavar="SHARE",
    help="Decline to drop a larger share of the documents or tokens; by default 5%.",
)
@click.option(
    "--too-long",
    type=click.Choice(["split", "truncate", "drop"]),
    metavar="HOW",
    help="For sequences above --max-len: split, truncate or drop.",
)
@options.paths
@options.settings("repair")
@options.as_json
def repair(
    as_json: bool,
    in_place: bool,
    out: str | None,
    **stated: Any,
) -> int:
    """Print a repair plan; apply it with --in-place or --out.

    Pass the PATHS and settings of the scan. Only lossless fixes of errors are made by default.
    Each result is scanned before it is used.

    The exit status is that of a scan of what is left, so a plan alone exits as scan would.

    \b
      tokshard repair data/ --vocab 50257 --allow-loss
      tokshard repair data/ --vocab 50257 --allow-loss --in-place
    """
    from tokshard.repairs.choices import parse_choices
    from tokshard.repairs.repair import run_repair
    from tokshard.reports.rewrites import render_repair

    chosen = {name: stated.pop(name) for name in _CHOICES}
    job = options.job(stated)
    choices = parse_choices(job.common_settings(), **chosen)
    with progress_bar() as progress:
        report = run_repair(job, choices, in_place=in_place, out=out, progress=progress)
    if as_json:
        show_json(report.to_dict())
    else:
        unusual = {name: value for name, value in chosen.items() if value != _USUAL_WAY}
        same = suggestions.same_repair(job, stated, unusual)
        show(render_repair(report, job.paths, same, paint))
    return report.exit_status
