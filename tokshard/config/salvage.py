"""What can still be read from a config that may be faulty: the files that it names."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tokshard.config.file import parse_toml, placed
from tokshard.core import limits
from tokshard.core.errors import TokshardError
from tokshard.core.options import several
from tokshard.storage.text import decode, read_whole

_HEADER = r"[ \t]*\[+[ \t]*[A-Za-z_]"
_KEY = r"""[ \t]*[\w."'-]+[ \t]*="""
_OUR_HEADER = r"(?m)^[ \t]*\[+[ \t]*tool\.tokshard\b"
_OUR_KEYS = r"""[ \t]*["']?(report|manifest|baseline|paths|from)["']?[ \t]*="""


class Salvaged(NamedTuple):
    reports: list[str]
    inputs: list[str]  # manifests and baselines
    has_paths: bool


def salvage_config(path: str) -> Salvaged:
    try:
        text = decode(path, read_whole(path, limits.CONFIG_BYTES), "replace")
    except TokshardError:
        return Salvaged([], [], has_paths=False)
    try:
        tables = _own_tables(path, parse_toml(path, text))
    except TokshardError:
        tables = [*_statements(path, text)]
    return Salvaged(
        [*_files(path, tables, "report")],
        [*_files(path, tables, "manifest"), *_files(path, tables, "baseline")],
        has_paths=any(table.get("paths") or table.get("from") for table in tables),
    )


def _own_tables(path: str, whole: dict[str, Any]) -> list[dict[str, Any]]:
    """With its sources: a key that stands below a [[source]] by mistake belongs to that."""
    own: Any = whole
    if isinstance(tool := whole.get("tool"), dict):
        own = tool.get("tokshard")
    elif os.path.basename(path) == "pyproject.toml":
        own = None
    if not isinstance(own, dict):
        return []
    sources = own.get("source")
    tables = [own, *(sources if isinstance(sources, list) else [sources])]
    return [table for table in tables if isinstance(table, dict)]


def _statements(path: str, text: str) -> Iterator[dict[str, Any]]:
    """After a syntax error: each statement that matters, parsed alone."""
    sections = re.split(f"(?m)^(?={_HEADER})", text)
    if os.path.basename(path) == "pyproject.toml" or re.search(r"(?m)^[ \t]*\[tool\b", text):
        sections = [section for section in sections if re.match(_OUR_HEADER, section)]
    for section in sections:
        for statement in re.split(f"(?m)^(?={_KEY})", section):
            if not (key := re.match(_OUR_KEYS, statement)):
                continue
            if key[1] in ("paths", "from"):
                yield {"paths": True}  # their value does not matter, so it may be the faulty one
                continue
            # The error may be on a later line that is no statement at all.
            value = statement[key.end() :]
            for part in (value, value.partition("\n")[0], value.partition("]")[0] + "]"):
                with suppress(TokshardError):
                    yield parse_toml(path, f"{key[1]} ={part}")
                    break


def _files(path: str, tables: list[dict[str, Any]], key: str) -> Iterator[str]:
    for table in tables:
        for value in () if isinstance(table.get(key), dict) else several(table.get(key)):
            if isinstance(value, str) and "\0" not in value:
                with suppress(TokshardError):
                    yield placed(path, key, value)
