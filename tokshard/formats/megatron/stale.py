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


def stale_caches(shard: Shard) -> str:
    prefix = prefix_of(shard.path)
    folder, name = os.path.split(prefix)
    if is_url(folder):
        maps = [each for each in listdir(folder) if "_indexmap_" in each]
    else:
        maps = _listed_folder()(os.path.abspath(folder), os.stat(folder or ".").st_mtime_ns)
    places = [f"{prefix}_*_indexmap_*"] * any(each.startswith(f"{name}_") for each in maps)
    with suppress(RefusedError):  # a signed link opens nothing else
        places += filter(isdir, [os.path.join(prefix, "cache")])
    nearby = "".join(f"{place}, and " for place in places)
    return (
        f"Megatron's cached sample order for this set becomes stale: delete {nearby}any under the "
        "run's --data-cache-path; a resumed run will then see the data in another order"
    )


def _index_maps(folder: str, _modified_ns: int) -> list[str]:
    """Listed once for all the pairs of a folder."""
    return [name for name in os.listdir(folder) if "_indexmap_" in name]


_listed_folder = per_call(lambda: lru_cache(1)(_index_maps))
