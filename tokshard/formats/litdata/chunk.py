"""One chunk. An item is bare tokens, and the loader reads them all as one stream."""

import os
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from tokshard.core.dtypes import UINT32
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, FileState, Shard, Skipped
from tokshard.core.wording import FETCH_AGAIN
from tokshard.formats import containers
from tokshard.formats.common.blocks import BlockIndex
from tokshard.formats.common.chunks import (
    Unpacking,
    lacking_extra,
    read_offsets,
    size_fault,
    stream_fault,
    unusable,
)
from tokshard.formats.common.findings import distrusted, empty_shard
from tokshard.formats.common.packed import copy_fault, with_unpacked_copy
from tokshard.formats.common.width import check_contents, check_stated, likely_type
from tokshard.formats.litdata import inventory
from tokshard.formats.litdata.inventory import ChunkList
from tokshard.storage.decoded import decoded
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.tokens.offsets import Offsets

_SAMPLED_ITEMS, _MOST_LEAVES = 8, 1024
_STATE_THE_TYPE = "pass the token type with --dtype, since no chunk states it (litgpt's is int32)"


@dataclass(frozen=True)
class _ItemEdges:
    unpacking: Unpacking
    width: int
    count: int

    def __call__(self, file: File, _: int) -> Offsets:
        def read() -> Offsets:
            with self.unpacking(file.state) as contents:
                offsets = np.frombuffer(contents.read(4, 4 * self.count + 4), "<u4")
            return (offsets.astype(np.int64) - int(offsets[0])) // self.width

        return decoded("items", (file.state, self), read)


def open_chunk(file: File, base: Shard, settings: Settings, *, thoroughly: bool) -> Shard | Skipped:
    listing, match = inventory.read(os.path.dirname(file.path)), inventory.NAME.fullmatch(file.path)
    if listing.config.get("encryption"):
        return containers.unread(file.path, "an encrypted litdata chunk")
    if file.head.startswith(inventory.FRAMED_MAGIC) or (listing.config and not listing.dtype):
        return _pytree(file)
    unpacking = Unpacking("zstd" if match and match["zstd"] else None, thoroughly)
    if unpacking.method and (extra := lacking_extra(unpacking.method)):
        return containers.without_extra(file.path, "a compressed litdata chunk", extra)
    base = replace(base, decoder=unpacking if unpacking.method else None)
    with unpacking(file.state) as contents:
        fault = stream_fault(contents)
        if fault and fault.fix == "none":
            return base.with_finding(fault)
        shard = _opened(file.state, contents, base, unpacking, listing, settings)
    if isinstance(shard, Skipped):
        return shard
    shard = shard.with_finding(fault) if fault else shard
    return with_unpacked_copy(shard, inventory.unpacked(file.path))


def _pytree(file: File) -> Skipped:
    return containers.unread(file.path, "a litdata pytree chunk")


def _opened(
    state: FileState,
    contents: File,
    base: Shard,
    unpacking: Unpacking,
    listing: ChunkList,
    settings: Settings,
) -> Shard | Skipped:
    if isinstance(offsets := read_offsets(contents), Finding):
        return base.with_finding(offsets)
    count, start = len(offsets) - 1, 4 * len(offsets) + 4
    entry = listing.by_name.get(os.path.basename(state.path))
    facts = entry.facts if entry else {}
    if offsets[0] != start and facts.get("items") != count:
        return base.with_finding(
            unusable(contents, "its count of items does not match its table of offsets")
        )
    leaves = _leaves(contents, offsets)
    is_for_pytrees = listing.config.get("item_loader") == "PyTreeLoader"
    if not listing.config and (leaves > 1 or offsets[0] == offsets[-1] < contents.size):
        return _pytree(contents)
    # A first id may equal its item's length by chance, but then the index counts it as a token.
    is_vouched_for = facts.get("tokens") is not None and facts.get("bytes") == offsets[-1]
    if (leaves == 1 and not is_vouched_for) or is_for_pytrees:
        return base.with_finding(_for_another_loader(contents.path))
    dtype = listing.dtype or likely_type(contents, start, settings, signed=True)
    shard = replace(base, dtype=dtype, declared_documents=count)
    if not (listing.dtype or settings.dtype):
        shard = shard.perhaps_misread(_STATE_THE_TYPE)
    # Where the index confirms the size, the last offset is what is wrong.
    is_size_sound = facts.get("bytes") == contents.size and facts.get("items") == count
    sizes = np.diff(offsets)
    if (
        offsets[0] != start
        or (sizes < 0).any()
        or (sizes % dtype.width).any()
        or (is_size_sound and offsets[-1] != contents.size)
    ):
        shard = _without_items(shard, state, contents, start, facts.get("bytes"))
    else:
        shard = _with_items(shard, state, contents, offsets, unpacking)
    return check_stated(shard, settings, "its index")


def _with_items(
    shard: Shard, state: FileState, contents: File, offsets: Offsets, unpacking: Unpacking
) -> Shard:
    """Those that are whole."""
    width, start = shard.token_type.width, int(offsets[0])
    whole = int(offsets[1:].searchsorted(contents.size, "right"))
    tokens, declared = ((int(offsets[n]) - start) // width for n in (whole, -1))
    shard = replace(
        shard,
        extents=(Extent(state, start, tokens * width),) if tokens else (),
        index=BlockIndex.of(state, [(whole, tokens)], _ItemEdges(unpacking, width, whole)),
        declared_documents=whole,
        missing_tokens=declared - tokens,
        header=(("items", len(offsets) - 1), ("tokens", declared), ("bytes", int(offsets[-1]))),
    )
    if fault := size_fault(contents, offsets, "item"):
        return shard.with_finding(fault)
    return shard if tokens else shard.with_finding(empty_shard(shard.path, "every item is empty"))


def _without_items(
    shard: Shard, state: FileState, contents: File, start: int, listed_bytes: object
) -> Shard:
    message = "its table of offsets is damaged; TokensLoader ignores that, but other readers fail"
    cause = found("bad-index", shard.path, message, FETCH_AGAIN, [Example(byte_offset=4)])
    shard = replace(shard, extents=(Extent(state, start, contents.size - start),))
    if listed_bytes != contents.size:
        message = "its table of offsets is damaged, and no index confirms its size"
        cause = replace(cause, message=message, fix="none")
    return distrusted(shard, cause)


def _leaves(contents: File, offsets: Offsets) -> int:
    """Each item of a pytree begins with the length of each leaf. 0 if these do not."""
    counts = set()
    for start, stop in pairwise(offsets[: _SAMPLED_ITEMS + 1].tolist()):
        words = UINT32.decode_all(
            contents.read(start, 4 * _MOST_LEAVES)[
                : max(min(stop, contents.size) - start, 0) // 4 * 4
            ]
        )
        ends = [*accumulate(word + 4 for word in words)]
        counts.add(ends.index(stop - start) + 1 if stop - start in ends else 0)
    return counts.pop() if len(counts) == 1 else 0


def _for_another_loader(path: str) -> Finding:
    return found(
        "bad-index",
        path,
        "its items were written for litdata's default loader, with a length before each, so "
        "TokensLoader cannot read them",
        "run optimize again with item_loader=TokensLoader(); if you read them with the default "
        "loader, leave them out of the scan",
        fix="none",
    )


def check_chunk(shard: Shard, settings: Settings) -> Shard:
    if shard.faults or settings.quick or not shard.extents:
        return shard
    with (shard.decoder or reopen)(shard.extents[0].file) as contents:
        if fault := copy_fault(shard, contents):
            return shard.with_finding(fault)
        checked = check_contents(shard, contents, settings, "its index")
    # The type is that of the whole folder, so no one chunk can be given another.
    return replace(checked, findings=tuple(replace(each, fix="none") for each in checked.findings))
