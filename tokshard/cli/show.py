from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from tokshard.cli import options, terminal
from tokshard.core import limits
from tokshard.core.job import Job
from tokshard.core.settings import Settings
from tokshard.core.version import SCHEMA
from tokshard.core.wording import printable
from tokshard.dataset.opening import open_one

if TYPE_CHECKING:
    from tokshard.core.excerpts import Excerpt

_PLACES = ("doc", "random", "seq", "at", "sample", "step")


class _Numbers(click.ParamType):  # type: ignore[type-arg]
    """One number, or A:B for those from A to before B."""

    name = "range"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> range:
        first, is_range, last = str(value).partition(":")
        if is_range and not (first and last):
            self.fail(f"{value!r} needs a number on both sides, such as 10:20.", param, ctx)
        start = options.Number(0).convert(first, param, ctx)
        stop = options.Number(0).convert(last, param, ctx) if is_range else start + 1
        if stop <= start:
            self.fail(f"{stop} is not in the range x>={start + 1}; A:B excludes B.", param, ctx)
        return range(start, stop)


@click.command()
@click.argument("paths", nargs=-1, metavar="PATH", type=click.Path(readable=False))
@click.option(
    "--doc",
    type=_Numbers(),
    metavar="N|A:B",
    help="A document, counted from 0; or those from A to B, excluding B.",
)
@click.option(
    "--random", type=options.Number(1), metavar="N", help="N random documents of all the paths."
)
@click.option("--seed", type=options.Number(0), metavar="S", help="For --random; by default 0.")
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
    type=_Numbers(),
    metavar="A:B",
    help="A Megatron run's samples from A to B, excluding B.",
)
@click.option(
    "--step",
    type=options.Number(1),
    metavar="N",
    help="A Megatron run's iteration, counted from 1.",
)
@click.option(
    "--global-batch", type=options.Number(1), metavar="G", help="The samples in each --step."
)
@click.option("--cache", metavar="KEY", help="Part of a sample cache's name, if several match.")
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
    """Print documents, the tokens at an offset, or the samples of a Megatron step.

    With --tokenizer it prints text as well as ids. Delimiters and bad ids appear in ⟦brackets⟧.
    Where labels or masks say so, ⟦trained⟧ and ⟦masked⟧ open each span.

    \b
      tokshard show val.bin --doc 0 --tokenizer gpt2
      tokshard show data/ --random 5 --tokenizer gpt2
      tokshard show val.bin --at 70,000 --vocab 50257
      tokshard show --data-cache cache/ --step 31000 --global-batch 512
    """
    asked = {
        name: stated.pop(name)
        for name in (*_PLACES, "seed", "context", "global_batch", "cache", "limit")
    }
    if sum(asked[name] is not None for name in _PLACES) != 1:
        raise click.UsageError(
            "Pass one of --doc, --random, --seq, --at, --sample and --step, such as --doc 0."
        )
    samples = _samples(asked["sample"], asked["step"], asked["global_batch"])
    if asked["random"]:
        limits.SHOWN_DOCUMENTS.require(f"--random {asked['random']}", asked["random"])
        _show_random(options.job(stated | {"paths": paths}), asked, as_json)
        return
    if asked["seed"] is not None:
        raise click.UsageError("--seed is only for --random.")
    if (numbers := asked["doc"]) is not None:
        flag = f"--doc {numbers.start}:{numbers.stop}"
        limits.SHOWN_DOCUMENTS.require(flag, numbers.stop - numbers.start)
    if samples is None and len(paths) != 1:
        raise click.UsageError("Name one shard.")
    job = options.job(stated | {"paths": paths}, needs_paths=False)
    named, settings = job.paths, job.common_settings()
    if not paths and settings.data_cache is None:
        raise click.UsageError("Pass --data-cache, or name the prefix whose cache to read.")
    if samples is None:
        _show_place(named[0], asked, settings, as_json)
    else:
        _show_samples(tuple(named) if paths else (), samples, asked, settings, as_json)


def _samples(numbers: range | None, step: int | None, batch: int | None) -> range | None:
    if (step is None) != (batch is None):
        raise click.UsageError("--step and --global-batch must be used together.")
    if step and batch:
        return range((step - 1) * batch, step * batch)
    return numbers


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


def _show_samples(
    paths: tuple[str, ...], samples: range, asked: dict[str, Any], settings: Settings, as_json: bool
) -> None:
    from tokshard.inspect.samples import MegatronRun

    run = MegatronRun(paths, asked["cache"], settings, asked["limit"])
    kept = _print(run.samples(samples), as_json, with_ids=settings.tokenizer is None)
    notes = run.notes
    if asked["step"]:
        notes.append(
            f"step {asked['step']:,}, counted from 1 as in Megatron's log, is samples "
            f"{samples.start:,} to {samples[-1]:,}; that assumes a constant global batch size, "
            "and the default --dataloader-type single"
        )
    _finish(kept, notes, settings, as_json)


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
