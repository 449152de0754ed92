"""Where a set of shards begins."""

import os
from collections.abc import Iterable

from tokshard.core.errors import RefusedError
from tokshard.core.urls import is_url
from tokshard.storage.paths import abspath, isdir


def common_folder(shards: Iterable[str], named: Iterable[str]) -> str:
    """The deepest that holds the shards, and the folders among the paths that the user named."""
    folders = [*map(abspath, (*filter(_is_folder, named), *map(os.path.dirname, shards)))]
    stores = {"/".join(each.split("/")[:3]) if is_url(each) else "" for each in folders}
    if len(stores) == 1 and (store := stores.pop()):
        below = os.path.commonpath([each.removeprefix(store) or "/" for each in folders])
        return store + below.rstrip("/")
    # Across stores, a URL counts as a relative path.
    return os.path.commonpath([*map(os.path.abspath, folders)])


def _is_folder(path: str) -> bool:
    try:
        return isdir(path)
    except RefusedError:
        return False
