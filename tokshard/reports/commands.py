"""Commands to suggest, which a shell reads back as intended."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tokshard.core.findings import Finding, is_fixed_by_default, is_repair_advised
from tokshard.core.names import as_typed_here, matches
from tokshard.core.options import WEIGHTS, Kind, Option, Scope
from tokshard.core.settings import OPTIONS, Settings
from tokshard.core.wording import shell_word

SPELT_OUT = 4
_MOST_PATHS = 50
ONLY_A_PLAN = "# prints a plan only"


def command(name: str, *words: str) -> str:
    return " ".join(["tokshard", name, *words])


def repair_command(paths: Sequence[str], settings: Settings) -> str:
    return command("repair", path_words(paths), *repair_flags(settings))


def undo_command(changed: Sequence[str], paths: Sequence[str]) -> str:
    """Never wider than the paths: a folder also stands for earlier repairs of its other shards."""
    named = paths if len(paths) <= SPELT_OUT < len(changed) else changed
    if len(named) > _MOST_PATHS:
        return command("undo", "with the same paths")
    return command("undo", *map(shell_word, named))


def repair_flags(settings: Settings) -> list[str]:
    """Those under which `repair` finds what `scan` found."""
    return _as_flags(settings, lambda option: "repair" in option.commands)


def reading_flags(settings: Settings, name: str) -> list[str]:
    """Those under which this command reads the same tokens."""
    return _as_flags(settings, lambda option: name in option.commands and option.changes_reading)


def show_command(path: str, place: str, settings: Settings, more: Sequence[str]) -> str:
    labels = flag_words(("labels", "*")) if matches(path, settings.label_globs) else []
    reading = reading_flags(settings.without("label_globs"), "show")
    return command("show", shell_word(path), place, *reading, *labels, *more)


def _as_flags(settings: Settings, is_wanted: Callable[[Option], bool]) -> list[str]:
    return flag_words(
        *(
            (option.key, value)
            for name, option in OPTIONS.items()
            if option.scope is Scope.SOURCE and is_wanted(option)
            for value in _as_typed(getattr(settings, name), option.kind)
        )
    )


def _as_typed(value: Any, kind: Kind) -> list[object]:
    if kind.is_repeatable:
        return [*map(as_typed_here, value)] if kind.place == "glob" else sorted(value)
    if value and kind is WEIGHTS:
        return [",".join(f"{weight:.15g}" for weight in value)]
    return [getattr(value, "name", value)]  # a tokenizer, a model and a type have one


def fixable(findings: Iterable[Finding]) -> list[Finding]:
    return [each for each in findings if is_repair_advised(each) and each.severity != "note"]


def fixing_flags(findings: Sequence[Finding]) -> list[str]:
    """Those without which a plan for these would be empty."""
    usual = [each for each in findings if is_fixed_by_default(each)]
    flags = ["--allow-loss"] if any(each.fix == "lossy" for each in usual or findings) else []
    is_splittable = all(each.fix == "lossless" for each in findings if each.rule == "too-long")
    shortening = "--too-long split" if is_splittable else "--too-long drop"
    for rule in () if usual else sorted({each.rule for each in findings}):
        flags.append(shortening if rule == "too-long" else f"--fix {rule}")
    return flags


def flag_words(*flags: tuple[str, object]) -> list[str]:
    """None and False leave a flag out, and True gives it no value."""
    return [
        f"--{name}"
        if value is True
        else f"--{name} {shell_word(value) if isinstance(value, str) else value}"
        for name, value in flags
        if value is not None and value is not False
    ]


def path_words(paths: Sequence[str]) -> str:
    """Many files are named by their folders."""
    if len(paths) > SPELT_OUT:
        paths = list(dict.fromkeys(os.path.dirname(path.rstrip("/")) or "." for path in paths))
    return every_path(paths)


def every_path(paths: Sequence[str]) -> str:
    return " ".join(map(shell_word, paths)) if len(paths) <= _MOST_PATHS else "PATHS"
