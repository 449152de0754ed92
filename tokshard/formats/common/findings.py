"""The findings about structure that several formats make."""

import os
from dataclasses import replace

from tokshard.core.findings import Finding, found
from tokshard.core.shard import Shard, Traits
from tokshard.storage.local import File


def empty_shard(path: str, cause: str) -> Finding:
    advice = "delete it if the job had nothing to write; otherwise tokenise or download it again"
    return found("empty-shard", path, cause, advice)


def missing_data(index: File, data_path: str, traits: Traits) -> Shard:
    message = f"there is an index, but no {os.path.basename(data_path)} beside it"
    data_suffix, suffix = (os.path.splitext(path)[1] for path in (data_path, index.path))
    advice = f"restore the {data_suffix}, or delete the {suffix} if it is left over"
    finding = found("missing-data", data_path, message, advice)
    return Shard(data_path, traits, companions=(index.state,), findings=(finding,))


def distrusted(shard: Shard, cause: Finding) -> Shard:
    """Without its index."""
    return replace(shard, index=None, index_is_lost=True).with_finding(cause)
