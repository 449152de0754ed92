"""Which files belong together, by their names alone."""

import os

from tokshard.formats import automodel, containers, npy
from tokshard.formats.datatrove import sidecars as datatrove
from tokshard.formats.megatron.pair import DATA_SUFFIX, INDEX_SUFFIX, index_path
from tokshard.formats.olmo import mask as olmo_mask
from tokshard.formats.olmo import table as olmo
from tokshard.formats.slices import Slices
from tokshard.storage.paths import lexists

# These stand for a shard themselves if its tokens are missing.
INDEX_SUFFIXES = (INDEX_SUFFIX, datatrove.SUFFIX + datatrove.INDEX)
SUFFIXES = (DATA_SUFFIX, npy.SUFFIX, datatrove.SUFFIX, *INDEX_SUFFIXES)
_CANDIDATES = (*SUFFIXES, *containers.SUFFIXES)

# From a sidecar's suffix to its token file's.
_OWNERS = {
    automodel.SUFFIX: DATA_SUFFIX,
    olmo.SUFFIX: npy.SUFFIX,
    **{datatrove.SUFFIX + suffix: datatrove.SUFFIX for suffix in datatrove.SIDECARS},
}


def is_candidate(name: str) -> bool:
    """Whether a search of a folder takes a file of this name."""
    return name.endswith(_CANDIDATES) and (name[0] != "." or name in containers.ZARR_FILES)


def file_of_prefix(prefix: str) -> str | None:
    if lexists(prefix + DATA_SUFFIX):
        return token_file(prefix + DATA_SUFFIX)
    if not lexists(prefix + INDEX_SUFFIX):
        return None
    slices = Slices.under(prefix)
    return slices.first_present if slices else prefix + INDEX_SUFFIX


def token_file(path: str) -> str:
    """The file that stands for a shard, given any of its files."""
    if path.endswith(DATA_SUFFIX):
        return slices.first_present if (slices := Slices.of(path)) else path
    if path.endswith(INDEX_SUFFIX):
        path = file_of_prefix(path.removesuffix(INDEX_SUFFIX)) or path
    if (masked := olmo_mask.tokens_path(path)) and lexists(masked):
        return masked
    for suffix, owner in _OWNERS.items():
        if path.endswith(suffix) and lexists(tokens := path.removesuffix(suffix) + owner):
            return tokens
    return path


def companions(path: str) -> list[str]:
    """The other files that may belong to a token file."""
    if slices := Slices.of(path):
        return [*(each for each in slices.paths if each != path), index_path(path)]
    if path.endswith(DATA_SUFFIX):
        return [index_path(path), automodel.table_path(path)]
    if path.endswith(datatrove.SUFFIX):
        return [path + suffix for suffix in datatrove.SIDECARS]
    if path.endswith(npy.SUFFIX):
        return [olmo.table_path(path), *filter(None, [olmo_mask.mask_path(path)])]
    return []


def stem_of(path: str) -> str:
    """A shard's path without what its format adds."""
    return slices.prefix if (slices := Slices.of(path)) else os.path.splitext(path)[0]
