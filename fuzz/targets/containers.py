"""Arrow, Parquet, litdata, MDS and masked OLMo parts, with their inventories."""

from functools import partial
from random import Random

from fuzz.cases import FOLDER, Target
from fuzz.targets import shards
from tests.container_sets import CONTAINERS
from tests.writers import EOT, documents
from tokshard.formats.common import chunks

# The bad id gives a repair something to do, whatever else has changed.
_PARTS = [documents(5), documents(2, 1)]
_SPOILT = [[*documents(4), [7, 8, 60000, EOT]]]


def _check(random: Random) -> None:
    chunks._FRONT_BYTES = random.choice([64, 1 << 18])  # so that small shards open as large ones do
    shards.check(random)


def _of(format: str, share: float) -> Target:
    seeds = [
        partial(container.make, FOLDER, parts)
        for container in CONTAINERS.values()
        if container.format == format
        for parts in (_PARTS, _SPOILT)
    ]
    return Target(seeds, _check, share)


TARGETS = {
    "arrow": _of("arrow", 4),
    "parquet": _of("parquet", 3),
    "litdata": _of("litdata", 3),
    "mds": _of("mds", 4),
    "olmo-masked": _of("olmo", 1),
}
