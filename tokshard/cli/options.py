"""Arguments and options that mean the same on every command that takes them."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from tokshard.check.config import find_config, read_config
from tokshard.check.job import Job, make_job
from tokshard.core.dtypes import TOKEN_TYPES
from tokshard.formats.detect import FORMATS
from tokshard.formats.trainers import TRAINERS

Command = TypeVar("Command", bound=Callable[..., Any])
_THOUSANDS = re.compile(r",(?=[0-9]{3}\b)")


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


class Number(click.ParamType):  # type: ignore[type-arg]
    """Also with the commas that reports print, but not a list such as 1,2."""

    name = "integer"

    def __init__(self, lowest: int | None = None, *, hint: str = "") -> None:
        self._range, self._hint = click.IntRange(lowest), hint

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            number = int(_THOUSANDS.sub("", str(value)))
        except ValueError:
            self.fail(f"{value!r} is not a whole number{self._hint}.", param, ctx)
        return self._range.convert(number, param, ctx)


def _number_or(word: str, noun: str) -> Callable[[Any, Any, str | None], int | str | None]:
    def convert(_: click.Context, __: click.Parameter, value: str | None) -> int | str | None:
        if value is None or value.lower() == word:
            return value and word
        try:
            return int(value)
        except ValueError:
            raise click.BadParameter(f"{value!r} is neither {noun} nor {word!r}.") from None

    return convert


paths = _together(
    click.argument("paths", nargs=-1, type=click.Path(readable=False)),
    click.option(
        "--from",
        "from_file",
        type=click.Path(readable=False),
        metavar="FILE",
        help="Read paths from a list, a Megatron blend or its per-split JSON.",
    ),
)
ids = _together(
    click.option(
        "--vocab",
        type=Number(hint="; a tokenizer's name goes after --tokenizer"),
        metavar="N",
        help="Valid ids are 0 to N-1; 50257 for GPT-2.",
    ),
    click.option(
        "--tokenizer",
        metavar="NAME",
        help="A name such as gpt2, or a path. It supplies the vocabulary, markers and text.",
    ),
    click.option(
        "--model",
        metavar="NAME",
        help="A Hugging Face name, or a path. It supplies embedding rows and positions.",
    ),
    click.option(
        "--eot",
        callback=_number_or("none", "a token id"),
        metavar="ID|none",
        help="The document delimiter (EOT, EOD or EOS); by default inferred.",
    ),
    click.option("--bos", type=int, metavar="ID", help="A second marker that opens documents."),
    click.option("--pad", type=int, metavar="ID", help="The id that pads documents."),
    click.option(
        "--allow-id",
        type=int,
        multiple=True,
        metavar="ID",
        help="A legal marker, such as -100; repeatable.",
    ),
)
labels = click.option(
    "--labels",
    multiple=True,
    metavar="GLOB",
    help="Shards of labels that run parallel to inputs; repeatable.",
)
max_len = click.option(
    "--max-len",
    callback=_number_or("model", "a number"),
    metavar="N|model",
    help="Each sequence goes to the model whole, and must fit.",
)
cache_places = _together(
    click.option("--run-dir", type=click.Path(), metavar="DIR", help="Where the trainer runs."),
    click.option(
        "--data-cache", type=click.Path(), metavar="DIR", help="Megatron's --data-cache-path."
    ),
    click.option("--split", metavar="A,B,C", help="Megatron's --split, such as 969,30,1."),
)
loader = _together(
    click.option(
        "--trainer",
        type=click.Choice(list(TRAINERS)),
        metavar="NAME",
        help=f"Check that this trainer can load the set: {', '.join(TRAINERS)}.",
    ),
    click.option(
        "--min-shard-tokens",
        metavar="N",
        help="The least that a shard must hold; for llm.c, ranks * B * T + 1.",
    ),
)
detection = _together(
    click.option(
        "--format",
        type=click.Choice(sorted(FORMATS)),
        metavar="FORMAT",
        help=f"Overrule detection: {', '.join(sorted(FORMATS))}.",
    ),
    click.option(
        "--dtype",
        type=click.Choice(list(TOKEN_TYPES)),
        metavar="TYPE",
        help="The tokens' type, such as uint16 or int32.",
    ),
)
ignore = click.option(
    "--ignore", multiple=True, metavar="RULE", help="Leave out one of tokshard rules; repeatable."
)
jobs = click.option("--jobs", "-j", type=int, metavar="N", help="Threads; by default, one a core.")
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Read on a Dask cluster, such as tcp://node0:8786."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
scan_cache = _together(
    click.option(
        "--scan-cache",
        type=click.Path(),
        metavar="DIR",
        help="Remember results there, and read only what has changed.",
    ),
    click.option(
        "--recheck",
        metavar="AGE",
        help="With --scan-cache, also reread what was last read this long ago, such as 7d.",
    ),
)
config = _together(
    click.option(
        "--config", type=click.Path(), metavar="FILE", help="Read this in place of tokshard.toml."
    ),
    click.option("--no-config", is_flag=True, help="Read no config file."),
    click.option("--source", metavar="NAME", help="Only this [[source]] of the config."),
)
as_for_scan = _together(ids, labels, paths, detection, ignore, config, jobs, as_json)


def switch(name: str, help: str) -> Callable[[Command], Command]:
    """With an opposite, so that it can overrule the config."""
    return click.option(f"--{name}/--no-{name}", default=None, help=help)


def job(flags: Mapping[str, Any], *, needs_paths: bool = True) -> Job:
    """From all of a command's flags that are shared."""
    flags = dict(flags)
    named, path, is_off = flags.pop("paths"), flags.pop("config"), flags.pop("no_config")
    config = None if is_off else find_config() if path is None else read_config(path)
    return make_job(named, flags, config, needs_paths=needs_paths)
