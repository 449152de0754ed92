"""The arguments and flags that commands share. Those of the settings come from their table."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from tokshard.config.file import find_config, read_config
from tokshard.config.resolve import make_job
from tokshard.core.dtypes import TOKEN_TYPES
from tokshard.core.job import Job
from tokshard.core.options import SWITCH, Option
from tokshard.core.settings import options_of
from tokshard.formats.detect import FORMATS
from tokshard.trainers.loaders import DEFAULT_LOADER, LOADERS, TRAINERS

Command = TypeVar("Command", bound=Callable[..., Any])
_CHOICES = {
    "format": sorted(FORMATS),
    "dtype": [*TOKEN_TYPES],
    "trainer": [*TRAINERS],
    "loader": [*LOADERS],
}
_SHORT_FLAGS = {"jobs": ["-j"]}
_HINTS = {"vocab": "; a tokenizer's name goes after --tokenizer"}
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

    def __init__(
        self, lowest: int | None = None, *, hint: str = "", word: str | None = None
    ) -> None:
        self._range, self._word = click.IntRange(lowest), word
        self._hint = f" or {word!r}" if word else hint

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).lower() == self._word:
            return self._word
        try:
            number = int(_THOUSANDS.sub("", str(value)))
        except ValueError:
            self.fail(f"{value!r} is not a whole number{self._hint}.", param, ctx)
        return self._range.convert(number, param, ctx)


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """One number, or A:B for those from A to before B."""

    name = "range"

    def __init__(self, lowest: int = 0) -> None:
        self._lowest = lowest

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> range:
        first, is_range, last = str(value).partition(":")
        if is_range and not (first and last):
            self.fail(f"{value!r} needs a number on both sides, such as 10:20.", param, ctx)
        start = Number(self._lowest).convert(first, param, ctx)
        stop = Number(0).convert(last, param, ctx) if is_range else start + 1
        if stop <= start:
            self.fail(f"{stop} is not in the range x>={start + 1}; A:B excludes B.", param, ctx)
        return range(start, stop)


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
cache_key = click.option(
    "--cache", metavar="KEY", help="Part of the name of Megatron's cache, if several match."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_config = _together(
    click.option(
        "--config", type=click.Path(), metavar="FILE", help="Read this instead of tokshard.toml."
    ),
    click.option("--no-config", is_flag=True, help="Read no config file."),
    click.option("--source", metavar="NAME", help="Only this [[source]] of the config."),
)


def settings(command: str) -> Callable[[Command], Command]:
    """A flag for each setting that the command takes, and those that choose the config."""
    return _together(*(_flag(each) for each in options_of(command) if each.help), _config)


def _flag(option: Option) -> Callable[[Command], Command]:
    kind, names, help = option.kind, [f"--{option.key}"], option.help or ""
    more: dict[str, Any] = {}
    if kind is SWITCH:  # with an opposite, so that it can overrule the config
        return click.option(f"--{option.key}/--no-{option.key}", default=None, help=help)
    if choices := _CHOICES.get(option.name):
        more["type"], help = click.Choice(choices), f"{help[:-1]}: {', '.join(choices)}."
    elif kind.word:
        more["type"] = Number(word=kind.word)
    elif str not in kind.types:
        more["type"] = Number(hint=_HINTS.get(option.name, ""))
    elif kind.place == "path":
        more["type"] = click.Path(readable=False)
    if kind.is_repeatable:
        help = f"{help[:-1]}; repeatable."
    names += _SHORT_FLAGS.get(option.name, [])
    return click.option(
        *names, multiple=kind.is_repeatable, metavar=kind.metavar, help=help, **more
    )


def job(flags: Mapping[str, Any], *, needs_paths: bool = True) -> Job:
    """From all of a command's flags that are shared."""
    flags = dict(flags)
    named, path, is_off = flags.pop("paths"), flags.pop("config"), flags.pop("no_config")
    config = None if is_off else find_config() if path is None else read_config(path)
    return make_job(
        click.get_current_context().command.name or "",
        named,
        flags,
        config,
        needs_paths=needs_paths,
    )


def job_of_run(flags: Mapping[str, Any]) -> Job:
    """Megatron's --data-cache-path names the run's data itself, so the config's paths stay out."""
    bare = job(flags, needs_paths=False)
    is_cached = bare.whole.data_cache and bare.whole.loader in (None, DEFAULT_LOADER)
    return bare if bare.paths or is_cached else job(flags)
