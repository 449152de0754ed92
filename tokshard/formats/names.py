"""Which files belong together, by the names that each format gives them."""

import os

from tokshard.formats import containers
from tokshard.formats.base import Naming
from tokshard.formats.detect import FORMATS, INDEX_SUFFIXES
from tokshard.formats.megatron import pair
from tokshard.formats.megatron.slices import Slices

_NAMINGS = dict.fromkeys(each.naming for each in FORMATS.values())
_WITH_SIDECARS = [each for each in _NAMINGS if each.sidecars or type(each) is not Naming]
SUFFIXES = (*dict.fromkeys(each.suffix for each in reversed(_NAMINGS)), *INDEX_SUFFIXES)
_CANDIDATES = (
    *SUFFIXES,
    *(s for each in _NAMINGS for s in each.other_suffixes),
    *containers.SUFFIXES,
)

file_of_prefix = pair.file_of_prefix


def is_candidate(name: str) -> bool:
    """Whether a search of a folder takes a file of this name."""
    return name.endswith(_CANDIDATES) and (name[0] != "." or name in containers.ZARR_FILES)


def token_file(path: str) -> str:
    """The file that stands for a shard, given any of its files."""
    return next(filter(None, (each.token_file(path) for each in _WITH_SIDECARS)), path)


def companions(path: str) -> list[str]:
    """The other files that may belong to a token file."""
    return [other for each in _WITH_SIDECARS for other in each.companions(path)]


def stem_of(path: str) -> str:
    """A shard's path without what its format adds."""
    return slices.prefix if (slices := Slices.of(path)) else os.path.splitext(path)[0]
