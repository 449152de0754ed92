"""The loss mask of a fine-tuning set (open-instruct's numpy_dataset_conversion.py).

Beside token_ids_part_N.npy lies labels_mask_part_N.npy. It has no header, and a byte for each
token: 1 if that token is a target, else 0.
"""

import os
from dataclasses import replace

from tokshard.core.findings import Example, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Traits
from tokshard.core.spread import Spread
from tokshard.core.wording import counted
from tokshard.formats.common.index_kernels import first_stray_byte
from tokshard.storage.files import open_file
from tokshard.storage.local import File
from tokshard.storage.paths import lexists

_TOKENS, _MASK = "token_ids", "labels_mask"
_CONVERT_AGAIN = "restore the set, or convert its chats again"


def mask_path(path: str) -> str | None:
    return _renamed(path, _TOKENS, _MASK)


def tokens_path(path: str) -> str | None:
    """None if the path is not that of a mask."""
    return _renamed(path, _MASK, _TOKENS)


def _renamed(path: str, old: str, new: str) -> str | None:
    if f"{old}_part_" not in path or not path.endswith(".npy"):
        return None
    folder, name = os.path.split(path)
    return os.path.join(folder, name.replace(old, new)) if old in name else None


def with_mask(shard: Shard) -> Shard:
    if not ((path := mask_path(shard.path)) and lexists(path)):
        return shard
    with open_file(path) as file:
        return replace(
            shard,
            companions=(*shard.companions, file.state),
            mask=file.state,
            why_read_only=f"{_CONVERT_AGAIN}; no fix keeps its loss mask aligned",
        )


def without_tokens(mask: File, path: str, traits: Traits) -> Shard:
    message = f"there is a loss mask, but no {os.path.basename(path)} beside it"
    finding = found("missing-data", path, message, _CONVERT_AGAIN)
    return Shard(path, traits, companions=(mask.state,), findings=(finding,))


def check_mask(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    # Under another fault, the mask may well be the one that is right.
    if (mask := shard.mask) is None or shard.faults:
        return shard
    if mask.size != shard.token_count:
        problem = f"has {counted(mask.size, 'byte')} for {counted(shard.token_count, 'token')}"
        byte_offset = min(mask.size, shard.token_count)
    elif not settings.quick and (stray := first_stray_byte(mask, spread)) is not None:
        problem, byte_offset = "holds bytes other than 0 and 1", stray
    else:
        return shard
    message = f"{os.path.basename(mask.path)} {problem}"
    place = [Example(byte_offset=byte_offset, file=mask.path)]
    return shard.with_finding(
        found("bad-sidecar", shard.path, message, _CONVERT_AGAIN, place, fix="none")
    )
