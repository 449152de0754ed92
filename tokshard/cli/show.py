from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from tokshard.cli import options, terminal
from tokshard.core import limits
from tokshard.core.job import Job
from tokshard.core.settings import Settings
from tokshard.core.version import SCHEMA
from tokshard.core.wording import printable, steps_named
from tokshard.dataset.opening import open_one

if TYPE_CHECKING:
    from tokshard.core.excerpts import Excerpt

_PLACES = ("doc", "random", "seq", "at", "sample", "step")


@click.command()
@options.paths
@click.option(
    "--doc",
    type=options.Numbers(),
    metavar="N|A:B",
    help="A document, counted from 0; or those from A to B, excluding B.",
)
@click.option(
    "--random", type=options.Number(1), metavar="N", help="N random documents of all the paths."
)
@click.option("--seq", type=options.Number(0), metavar="N", help="A sequence of an indexed set.")
@click.option(
    "--at", type=options.Number(0), metavar="OFFSET", help="The tokens around this token offset."
)
@click.option(
    "--context",
    type=options.Number(0),
    default=50,
    metavar="N",
    help="Tokens on either side of --at; by default 50.",
)
@click.option(
    "--sample",
    type=options.Numbers(),
    metavar="A:B",
    help="A run's samples from A to B, excluding B.",
)
@click.option(
    "--step",
    type=options.Numbers(1),
    metavar="N|A:B",
    help="The rows of a run's step, counted from 1.",
)
@options.cache_key
@click.option(
    "--limit",
    type=options.Number(1),
    default=1_000_000,
    metavar="N",
    help="The most tokens to show of a document; by default 1,000,000.",
)
@options.settings("show")
@options.as_json
def show(paths: tuple[str, ...], as_json: bool, **stated: Any) -> None:
    """Print documents, the tokens at an offset, or the rows of a training step.

    With --tokenizer it prints text as well as ids. Delimiters and bad ids appear in ⟦brackets⟧.
    Where labels or masks say so, ⟦trained⟧ and ⟦masked⟧ open each span.

    \b
      tokshard show val.bin --doc 0 --tokenizer gpt2
      tokshard show data/ --random 5 --tokenizer gpt2
      tokshard show val.bin --at 70,000 --vocab 50257
      tokshard show --data-cache cache/ --step 31000 --global-batch 512
      tokshard show data/ --step 31000 --config run.toml
    """
    asked = {name: stated.pop(name) for name in (*_PLACES, "context", "cache", "limit")}
    if sum(asked[name] is not None for name in _PLACES) != 1:
        raise click.UsageError(
            "Pass one of --doc, --random, --seq, --at, --sample and --step, such as --doc 0."
        )
    flags = stated | {"paths": paths}
    if asked["step"] or asked["sample"]:
        _show_rows(options.job_of_run(flags), asked, as_json)
    elif asked["random"]:
        limits.SHOWN_DOCUMENTS.require(f"--random {asked['random']}", asked["random"])
        # Not the config's seed, which is the run's.
        _show_random(options.job(flags), asked | {"seed": stated["seed"]}, as_json)
    else:
        if stated["seed"] is not None:
            raise click.UsageError("--seed is only for --random, --step and --sample.")
        if (numbers := asked["doc"]) is not None:
            flag = f"--doc {numbers.start}:{numbers.stop}"
            limits.SHOWN_DOCUMENTS.require(flag, numbers.stop - numbers.start)
        if len(paths) != 1 or stated["from_file"]:
            raise click.UsageError("Name one shard.")
        job = options.job(flags)
        _show_place(job.paths[0], asked, job.common_settings(), as_json)


def _show_place(path: str, asked: dict[str, Any], settings: Settings, as_json: bool) -> None:
    from tokshard.inspect.show import ShardViewer

    reader = ShardViewer(open_one(path, settings), settings, asked["limit"])
    excerpts: Iterable[Excerpt]
    if asked["at"] is not None:
        excerpts = [reader.around(asked["at"], asked["context"])]
    elif asked["seq"] is not None:
        excerpts = [reader.sequence(asked["seq"])]
    else:
        excerpts = reader.documents(asked["doc"])
    _finish(_print(excerpts, as_json, with_ids=True), reader.notes, settings, as_json)


def _show_random(job: Job, asked: dict[str, Any], as_json: bool) -> None:
    from tokshard.inspect.random_documents import RandomDocuments

    documents = RandomDocuments(job, asked["limit"])
    kept = _print(documents.excerpts(asked["random"], asked["seed"] or 0), as_json, with_ids=True)
    lacking = (source.settings for source in job.sources if source.settings.tokenizer is None)
    _finish(kept, documents.notes, next(lacking, job.sources[0].settings), as_json)


def _show_rows(job: Job, asked: dict[str, Any], as_json: bool) -> None:
    from tokshard.replay.run import Replay

    run, steps = Replay(job, asked["step"], asked["cache"], asked["limit"]), asked["step"]
    samples = run.batches.samples_of(steps) if steps else asked["sample"]
    excerpts = map(run.excerpt, run.rows(samples))
    kept, notes = _print(excerpts, as_json, with_ids=run.settings.tokenizer is None), []
    if steps:
        notes = [f"{steps_named(steps)}: samples {samples.start:,} to {samples[-1]:,}"]
    _finish(kept, [*notes, *run.notes], run.settings, as_json)


def _print(excerpts: "Iterable[Excerpt]", as_json: bool, *, with_ids: bool) -> list[dict[str, Any]]:
    """Text is printed as it comes. JSON is returned."""
    from tokshard.reports.excerpts import render_excerpt

    if as_json:
        return [excerpt.to_dict() for excerpt in excerpts]
    for number, excerpt in enumerate(excerpts):
        terminal.show(
            "\n" * bool(number) + render_excerpt(excerpt, terminal.paint, with_ids=with_ids)
        )
    return []


def _finish(
    kept: list[dict[str, Any]], notes: list[str], settings: Settings, as_json: bool
) -> None:
    notes = list(dict.fromkeys(notes))
    if as_json:
        terminal.show_json({"schema": SCHEMA, "excerpts": kept, "notes": notes})
    elif notes := notes + ["pass --tokenizer for the text"] * (settings.tokenizer is None):
        terminal.show("".join(f"\nnote: {printable(note)}" for note in notes))
