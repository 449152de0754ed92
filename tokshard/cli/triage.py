import re
from typing import Any

import click

from tokshard.cli import options, suggestions
from tokshard.cli.terminal import paint, progress_bar, show, show_json

_PLACE = re.compile(r"(.+?):([0-9][0-9,]*(?::[0-9][0-9,]*)?)", re.DOTALL)
_GLIMPSE_TOKENS = 1000


@click.command()
@options.paths
@click.option(
    "--step",
    "steps",
    type=options.Numbers(1),
    metavar="N|A:B",
    help="A step, counted from 1; or those from A to B, excluding B.",
)
@click.option(
    "--find", metavar="PATH:OFFSET", help="List the steps that read this token, or PATH:A:B."
)
@click.option(
    "--top",
    type=options.Number(0),
    default=10,
    metavar="N",
    help="Print the text of so many odd rows; by default 10.",
)
@options.cache_key
@options.settings("triage")
@options.as_json
def triage(
    as_json: bool, steps: range | None, find: str | None, top: int, cache: str | None, **flags: Any
) -> None:
    """Rank the rows of some training steps, or find the steps that read a place.

    It replays the run's loader, and compares each row with a sample of the whole set. It cannot
    tell whether the data caused a loss spike.

    \b
      tokshard triage --data-cache cache/ --global-batch 512 --step 30950:31001 --tokenizer gpt2
      tokshard triage data/ --config run.toml --find data/train_000042.bin:70,000
    """
    from tokshard.replay.find import find_steps
    from tokshard.replay.remedy import remedy_after
    from tokshard.replay.run import Replay
    from tokshard.replay.triage import run_triage
    from tokshard.reports.triage import render_find, render_triage

    if find is not None and flags["places"]:
        raise click.UsageError("--places is for the odd rows of --step, so leave --find out.")
    place = None if find is None else _place(find)
    if not (place or steps):
        raise click.UsageError("Pass --step A:B, or --find PATH:OFFSET.")
    job = options.job_of_run(flags)
    run = Replay(job, steps, cache, _GLIMPSE_TOKENS)
    if place:
        found = find_steps(run, *place, steps)
        show_json(found.to_dict()) if as_json else show(render_find(found, paint))
    elif steps:
        with progress_bar() as progress:
            report = run_triage(run, steps, top, flags["places"], progress)
        if as_json:
            show_json(report.to_dict())
        else:
            remedy = remedy_after(run, report, flags["places"], suggestions.config_flags(flags))
            show(render_triage(report, suggestions.look_at(job, flags), remedy, paint))


def _place(text: str) -> tuple[str, range]:
    if not (match := _PLACE.fullmatch(text)):
        raise click.UsageError(f"--find is a shard and a token, as in a.bin:5000, not {text!r}.")
    return match[1], options.Numbers().convert(match[2], None, None)
