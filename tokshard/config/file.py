"""`tokshard.toml`, or `[tool.tokshard]` in `pyproject.toml`."""

import glob
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokshard.core import limits
from tokshard.core.errors import TokshardError
from tokshard.core.names import Glob
from tokshard.core.options import COUNT, FILE, Kind, Scope, several
from tokshard.core.settings import OPTIONS
from tokshard.core.urls import is_url
from tokshard.core.wording import unknown
from tokshard.storage.files import open_file

VERSION = 1
USUAL_FILES = ("tokshard.toml", "pyproject.toml")  # the first that exists counts

_PATHS = {"paths": FILE.repeated(), "from": FILE}
_OF_A_SOURCE = _PATHS | {
    option.key: option.kind
    for option in OPTIONS.values()
    if option.scope in (Scope.SOURCE, Scope.TOTAL)
}
_OF_THE_FILE = (
    _PATHS
    | {option.key: option.kind for option in OPTIONS.values()}
    | {"version": COUNT, "source": Kind("", (list,))}
)
_REPAIR_CHOICES = ("allow-loss", "in-place", "fix", "bad-tokens", "max-loss", "too-long", "out")
_TYPE_NAMES = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class Config(NamedTuple):
    """The keys are those of the keyword arguments, and paths start from the working folder."""

    path: str
    values: dict[str, Any]
    sources: dict[str, dict[str, Any]]


def find_config() -> Config | None:
    """In the working folder."""
    if os.path.lexists("tokshard.toml"):
        return read_config("tokshard.toml")
    if not os.path.isfile("pyproject.toml"):
        return None
    # Most have no such table, and are not worth the parser's import. UTF-16 must not hide one.
    with open_file("pyproject.toml") as file:
        data = file.read(0, limits.CONFIG_BYTES.most).replace(b"\0", b"")
    if not (b"tokshard" in data and re.search(rb"tool\W+tokshard|\[tool]", data)):
        return None
    table = _tool_table("pyproject.toml", _parse("pyproject.toml"))
    return _checked("pyproject.toml", table) if table else None


def read_config(path: str) -> Config:
    table = _parse(path)
    if not isinstance(table.get("tool"), dict) and os.path.basename(path) != "pyproject.toml":
        return _checked(path, table)
    if (own := _tool_table(path, table)) is None:
        raise TokshardError(f"{path}: has no [tool.tokshard] table; add one, or name another file")
    return _checked(path, own)


def _tool_table(path: str, table: Mapping[str, Any]) -> Any:
    own = tool.get("tokshard") if isinstance(tool := table.get("tool"), dict) else None
    # In any other file they may be another program's, and so may a table such as [model].
    is_ours = os.path.basename(path) in USUAL_FILES
    strays = [
        key
        for key, value in table.items()
        if key != "version" and (kind := _OF_THE_FILE.get(key.replace("_", "-")))
        if type(value) in kind.types
    ]
    if own is not None and strays and is_ours:
        raise TokshardError(
            f"{path}: {strays[0]} is outside [tool.tokshard]; write tool.tokshard.{strays[0]}"
        )
    return own


def _parse(path: str) -> dict[str, Any]:
    from tokshard.storage.text import decode, read_whole

    return parse_toml(path, decode(path, read_whole(path, limits.CONFIG_BYTES)))


def parse_toml(path: str, text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    from tokshard.core import slips

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        advice = None
        # Before Python 3.14, only the message has the place.
        if place := re.search(r"line ([0-9]+), column ([0-9]+)\)$", str(error)):
            line_start = len(text) - len(text.split("\n", int(place[1]) - 1)[-1])
            advice = slips.in_syntax(text, line_start + int(place[2]) - 1)
        raise TokshardError(
            f"{path}: is not valid TOML: {error}; {advice or 'fix that line'}"
        ) from error


def _checked(path: str, table: Any) -> Config:
    version = table.get("version") if isinstance(table, dict) else None
    if type(version) is int and version != VERSION:
        raise TokshardError(f"{path}: has version {version}, not {VERSION}; upgrade tokshard")
    values, sources = _values(path, table, _OF_THE_FILE), {}
    values.pop("version", None)
    for source in values.pop("source", []):
        own = _values(path, source, _OF_A_SOURCE | {"name": Kind("NAME")})
        name = own.pop("name", None)
        if not name or name in sources or not (own.get("paths") or own.get("from_file")):
            raise TokshardError(f"{path}: each [[source]] needs a name of its own, and paths")
        sources[name] = own
    return Config(path, values, sources)


def _values(path: str, table: Any, kinds: Mapping[str, Kind]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise TokshardError(f"{path}: {table!r} is not a table; write [[source]] above its keys")
    values: dict[str, Any] = {}
    for spelt, value in table.items():
        key = spelt.replace("_", "-")
        name = "from_file" if key == "from" else key.replace("-", "_")
        if key in _REPAIR_CHOICES:
            raise TokshardError(f"{path}: a config cannot choose a repair; pass --{key} as a flag")
        if key in _OF_THE_FILE and key not in kinds:
            raise TokshardError(f"{path}: {spelt} is for the whole scan; move it above [[source]]")
        if key not in kinds:
            raise TokshardError(f"{path}: {unknown('key', spelt, kinds)}")
        if "\\x00" in repr(value):
            raise TokshardError(f"{path}: {spelt} holds a NUL character; remove it")
        if name in values:
            raise TokshardError(f"{path}: {key} is given twice; keep one")
        _require_type(path, spelt, value, kinds[key])
        values[name] = _from_its_folder(path, key, value, kinds[key])
    return values


def _require_type(path: str, key: str, value: Any, kind: Kind) -> None:
    are_texts = kind.is_repeatable and str in kind.types
    if type(value) in kind.types and not (are_texts and any(type(v) is not str for v in value)):
        return
    wanted = " or ".join(_TYPE_NAMES[each] for each in kind.types)
    is_quoted = isinstance(value, str) and re.fullmatch(r"true|false|-?[0-9_]+", value)
    advice = "remove the quotes" if is_quoted and list not in kind.types else "correct it"
    raise TokshardError(f"{path}: {key} must be {wanted}, not {value!r:.80}; {advice}")


def _from_its_folder(config: str, key: str, value: Any, kind: Kind) -> Any:
    if kind.place is None:
        return value
    if isinstance(value, dict):
        return {placed(config, key, each): rules for each, rules in value.items()}
    if kind.is_repeatable:
        return [placed(config, key, each) for each in several(value)]
    return placed(config, key, value)


def placed(config: str, key: str, value: str) -> str:
    from tokshard.core import slips

    place = _OF_THE_FILE[key].place
    if place != "glob" and (not value or is_url(value)):
        return value
    folder, expanded = os.path.dirname(config), os.path.expanduser(value)
    path = folder or value if value == "." else os.path.join(folder, expanded)
    if re.search(slips.BACKSLASH, value) and not os.path.lexists(path):
        raise TokshardError(f"{config}: {key} has {value!r:.80}; {slips.SLASHES}")
    if place == "glob":
        pattern = Glob(expanded)
        pattern.folder = folder or "."
        return pattern
    if key == "paths" and glob.escape(value) != value and not os.path.lexists(path):
        return os.path.join(glob.escape(folder), expanded)
    return value if place == "path or name" and not os.path.lexists(path) else path
