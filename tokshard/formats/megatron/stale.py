"""Where the sample orders lie that a repair makes stale."""

import os
from contextlib import suppress
from functools import lru_cache

from tokshard.core.errors import RefusedError
from tokshard.core.shard import Shard
from tokshard.core.urls import is_url
from tokshard.formats.megatron.pair import prefix_of
from tokshard.storage.call import per_call
from tokshard.storage.paths import isdir, listdir


def caches_beside(shard: Shard) -> list[str]:
    prefix = prefix_of(shard.path)
    folder, name = os.path.split(prefix)
    if is_url(folder):
        maps = [each for each in listdir(folder) if "_indexmap_" in each]
    else:
        maps = _listed_folder()(os.path.abspath(folder), os.stat(folder or ".").st_mtime_ns)
    places = [f"{prefix}_*_indexmap_*"] * any(each.startswith(f"{name}_") for each in maps)
    with suppress(RefusedError):  # a signed link opens nothing else
        if isdir(cache := os.path.join(prefix, "cache")) and _may_hold_files(cache):
            places.append(cache)
    return places


def _may_hold_files(folder: str) -> bool:
    try:
        return bool(listdir(folder))
    except OSError:
        return True


def _index_maps(folder: str, _modified_ns: int) -> list[str]:
    """Listed once for all the pairs of a folder."""
    return [name for name in os.listdir(folder) if "_indexmap_" in name]


_listed_folder = per_call(lambda: lru_cache(1)(_index_maps))
