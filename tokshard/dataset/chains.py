"""Shards that read as one stream, because no index says that their documents end with them."""

import os
from collections.abc import Iterable, Sequence

from tokshard.core.names import numbered
from tokshard.core.shard import Shard
from tokshard.dataset.series import adjacent_file


def chains_of(series: Iterable[Sequence[Shard]]) -> list[list[Shard]]:
    """Each shard is in one. llm.c's validation shard leads on into its training shards."""
    chains: list[list[Shard]] = []
    for shards in series:
        for before, shard in zip([None, *shards], shards, strict=False):
            if before and _are_alike(before, shard) and _number(shard) - _number(before) == 1:
                chains[-1].append(shard)
            else:
                chains.append([shard])
    by_head = {os.path.normpath(chain[0].path): chain for chain in chains}
    for chain in (each for each in chains if len(each) == 1 and "val" in each[0].path):
        rest = by_head.get(os.path.normpath(adjacent_file(chain[0].path, 1) or "/"))
        if rest and _are_alike(chain[0], rest[0]):
            rest.insert(0, chain.pop())
    return [*filter(None, chains)]


def _are_alike(before: Shard, after: Shard) -> bool:
    """A cut shard has lost what would lead on."""
    are_streams = before.is_stream and after.is_stream and not before.has("truncated")
    return are_streams and (before.dtype, before.decoder) == (after.dtype, after.decoder)


def _number(shard: Shard) -> int:
    name = numbered(os.path.basename(shard.path))
    return name.number if name else 0
