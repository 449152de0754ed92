"""Walking and globbing a store, by its listings."""

import fnmatch
import re
from collections.abc import Callable, Iterator
from typing import Any

from tokshard.core import limits
from tokshard.storage.remote.driver import StoreObject
from tokshard.storage.remote.listings import children, children_of_listed


def has_wildcard(url: str) -> bool:
    return bool(re.search(r"[*?[]", url.split("/", 3)[-1])) and url.count("/") > 2


def walk(folder: str, order: Callable[[str], Any], depth: int = 0) -> Iterator[str]:
    """Its files and then its folders' files, without dot-entries."""
    entries = _entries(folder, depth)
    names = sorted((name for name in entries if name[:1] not in ("", ".")), key=order)
    for name in sorted(names, key=lambda name: entries[name].is_folder):
        url = f"{folder.rstrip('/')}/{name}"
        yield from walk(url, order, depth + 1) if entries[name].is_folder else [url]


def glob(pattern: str) -> list[str]:
    scheme, _, host, *parts = pattern.rstrip("/").split("/")
    plain = next(n for n, part in enumerate(parts) if re.search(r"[*?[]", part))
    top = "/".join([scheme, "", host, *parts[:plain]])
    return list(dict.fromkeys(_matches(top, parts[plain:], 0)))


def _entries(folder: str, depth: int) -> dict[str, StoreObject]:
    # A web server shows a link to a folder above as endless folders.
    limits.URL_DEPTH.require(folder, depth)
    return children_of_listed(folder) if depth else children(folder)


def _matches(folder: str, parts: list[str], depth: int) -> Iterator[str]:
    if parts == ["**"]:
        yield folder
        return
    part, *rest = parts
    if part == "**":
        yield from _matches(folder, rest, depth)
        rest = parts
    for name, entry in _entries(folder, depth).items():
        if fnmatch.fnmatchcase(name, part) and name.startswith(".") <= part.startswith("."):
            if not rest:
                yield f"{folder}/{name}"
            elif entry.is_folder:
                yield from _matches(f"{folder}/{name}", rest, depth + 1)
