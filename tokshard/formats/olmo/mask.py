"""The loss mask of a fine-tuning set (open-instruct's numpy_dataset_conversion.py).

Beside token_ids_part_N.npy lies labels_mask_part_N.npy. It has no header, and a byte for each
token: 1 if that token is a target, else 0.
"""

import os
import re
from dataclasses import replace

from tokshard.core.delimiter import Position
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import FileState, Shard, Traits
from tokshard.core.spread import Spread
from tokshard.core.wording import counted
from tokshard.formats.base import Create
from tokshard.formats.common.flat import FlatWriter
from tokshard.formats.common.index_kernels import first_stray_byte
from tokshard.storage.files import open_file
from tokshard.storage.local import File
from tokshard.storage.paths import lexists, listdir

_TOKENS, _MASK = "token_ids", "labels_mask"
_PARTIAL_FILES = ("_tokens.partial.bin", "_labels.partial.bin", "_boundaries.partial.bin")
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
    if (path := mask_path(shard.path)) is None:
        return shard
    if not lexists(path):
        return _without_mask(shard, path)
    with open_file(path) as file:
        return replace(
            shard,
            traits=shard.traits._replace(is_table=True),
            companions=(*shard.companions, file.state),
            mask=file.state,
            cut_ends=_cut_ends(shard.path),
            why_read_only=None if shard.index else f"{_CONVERT_AGAIN}; no table marks its chats",
        )


def _cut_ends(path: str) -> tuple[Position, ...]:
    """The converter cuts parts at any token, and gives each piece of that chat a line."""
    if not (match := re.fullmatch(r"(?s)(.*_part_)([0-9]{1,9})\.npy", path)):
        return ()
    number = int(match[2])
    is_continued = lexists(f"{match[1]}{number + 1:0{len(match[2])}}.npy")
    ends: dict[Position, bool] = {"start": number > 0, "end": is_continued}
    return tuple(end for end, is_cut in ends.items() if is_cut)


def _without_mask(shard: Shard, path: str) -> Shard:
    folder, name = os.path.split(path)
    if not any(tokens_path(other) for other in listdir(folder)):
        message = f"it is named like a part of a fine-tuning set, but there is no {name}"
        advice = "restore the masks, unless every token is to be trained"
        note = found("bad-sidecar", shard.path, message, advice, severity="note", fix="none")
        return shard.with_finding(note)
    message = (
        f"its mask {name} is missing; the loader pairs masks with parts by their order, so it "
        "fails, or gives the later parts the wrong masks"
    )
    return shard.with_finding(found("missing-data", shard.path, message, _CONVERT_AGAIN))


def is_partial(path: str) -> bool:
    return os.path.basename(path) in _PARTIAL_FILES


def unfinished(file: File, traits: Traits) -> Shard:
    """The converter deletes these files once it has written all the parts."""
    message = (
        "the conversion did not finish, so the parts beside this file may be incomplete or old"
    )
    advice = "resume the conversion, or run it again"
    finding = found("truncated", file.path, message, advice, fix="none")
    return Shard(file.path, traits, findings=(finding,))


def without_tokens(mask: File, path: str, traits: Traits) -> Shard:
    message = f"there is a loss mask, but no {os.path.basename(path)} beside it"
    finding = found("missing-data", path, message, _CONVERT_AGAIN)
    return Shard(path, traits, companions=(mask.state,), findings=(finding,))


def check_mask(shard: Shard, settings: Settings, spread: Spread) -> Shard:
    if (mask := shard.mask) is None or not shard.extents:
        return shard
    held = shard.extents[0].file.size / shard.token_type.width
    if shard.has("truncated", "trailing-data") and mask.size == held:
        problem = f"agrees with the {counted(mask.size, 'token')}, but their table does not"
        return replace(shard, findings=(_bad_mask(shard, mask, problem, 0),))
    is_cut_too = shard.has("truncated") and mask.size >= shard.token_count
    if mask.size != shard.token_count and not (is_cut_too or shard.index_is_lost):
        problem = f"has {counted(mask.size, 'byte')} for {counted(shard.token_count, 'token')}"
        byte_offset = min(mask.size, shard.token_count)
    elif not settings.quick and (stray := first_stray_byte(mask, spread)) is not None:
        problem, byte_offset = "holds bytes other than 0 and 1", stray
    else:
        return shard
    return shard.with_finding(_bad_mask(shard, mask, problem, byte_offset))


def _bad_mask(shard: Shard, mask: FileState, problem: str, byte_offset: int) -> Finding:
    message = f"{os.path.basename(mask.path)} {problem}"
    place = [Example(byte_offset=byte_offset, file=mask.path)]
    return found("bad-sidecar", shard.path, message, _CONVERT_AGAIN, place, fix="none")


def mask_writer(create: Create, name: str) -> FlatWriter:
    return FlatWriter(create(name.replace(_TOKENS, _MASK)), 1, lambda _: b"")
