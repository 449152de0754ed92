"""Comparing a file's size with the number of tokens that something promises."""

import os
from collections.abc import Iterator
from dataclasses import replace

from tokshard.core.findings import Example, Finding, found
from tokshard.core.names import numbered
from tokshard.core.settings import Settings
from tokshard.core.shard import Extent, Shard
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.formats.base import Readable
from tokshard.formats.common.findings import empty_shard
from tokshard.formats.common.foreign import describe_extra_data
from tokshard.formats.common.joined import ExtraData, Joining
from tokshard.formats.common.width import check_contents, check_width
from tokshard.storage.local import File
from tokshard.storage.paths import is_offered


def holding_the_rest(shard: Shard, file: File, header_bytes: int) -> Shard:
    return replace(shard, extents=(Extent(file.state, header_bytes, file.size - header_bytes),))


def has_successor(path: str) -> bool:
    """If so, the shard should be full."""
    folder, name = os.path.split(path)
    parts = numbered(name)
    return parts is not None and is_offered(os.path.join(folder, parts.at(parts.number + 1)))


def cut_in_header(file: File, header_bytes: int) -> Finding:
    message = (
        f"the file ends inside its header, after {counted(file.size, 'byte')} of "
        f"{header_bytes:,}; all its tokens are missing"
    )
    end = [Example(byte_offset=file.size)]
    return found("truncated", file.path, message, FETCH_AGAIN, end, fix="none")


def check_header(
    shard: Shard,
    file: File,
    count: int,
    settings: Settings,
    count_at: int,
    joining: Joining | None = None,
) -> Shard:
    """For a shard that holds all that follows its header, which has the count at `count_at`."""
    dtype, held = shard.token_type, shard.byte_count
    if not count and not held:
        cause = empty_shard(file.path, "the file is a header with no tokens")
        return replace(shard, extents=()).with_finding(cause)
    if not count:
        message = f"the header counts 0 tokens, but {counted(held // dtype.width, 'token')} follow"
        advice = "the writer was stopped before it finished; tokenise this shard again"
        slot = [Example(byte_offset=count_at)]
        shard = shard.with_finding(found("unfinished-header", file.path, message, advice, slot))
    if not count or held == count * dtype.width:
        return check_contents(shard, file, settings, "the header")
    end = shard.extents[0].byte_offset + count * dtype.width
    if extra := joining and joining.extra_data_at(file, end):
        return check_count(shard, file, count, "the header", extra)
    shard = check_width(shard, file, count, settings, "the header", signed=dtype.signed)
    return check_count(shard, file, count, "the header")


def check_count(
    shard: Shard, data: Readable, count: int, promiser: str, extra: ExtraData | None = None
) -> Shard:
    """Leaves any extra data out of the extents."""
    dtype, start = shard.token_type, shard.extents[0].byte_offset
    held, promised = shard.byte_count, count * dtype.width
    promise = f"{promiser} promises {counted(count, 'token')}"
    if held < promised:
        missing = counted(promised - held, "byte")
        message = f"{promise}; the file holds {shard.token_count:,} ({missing} missing)"
        end = replace(shard.example(shard.token_count), byte_offset=shard.extents[-1].file.size)
        shard = replace(shard, missing_tokens=count - shard.token_count)
        return shard.with_finding(found("truncated", shard.path, message, FETCH_AGAIN, [end]))
    if held > promised:
        like, advice, fix = extra or ExtraData(
            describe_extra_data(data.read(start + promised, 1024), held - promised, dtype)
        )
        message = (
            f"{promise}, and the file has {counted(held - promised, 'byte')} more; the extra data "
            f"looks like {like}"
        )
        finding = found(
            "trailing-data", shard.path, message, advice, [shard.example(count)], fix=fix
        )
        return replace(shard, extents=tuple(_clipped(shard, promised))).with_finding(finding)
    return shard


def check_whole_tokens(shard: Shard) -> Shard:
    """All that can be asked of a size that nothing declares."""
    if not (odd_bytes := shard.byte_count % shard.token_type.width):
        return shard
    missing = counted(shard.token_type.width - odd_bytes, "byte")
    message = f"the file ends inside a {shard.token_type.name} token (at least {missing} missing)"
    end = Example(token_offset=shard.token_count, byte_offset=shard.extents[-1].file.size)
    return shard.with_finding(found("truncated", shard.path, message, FETCH_AGAIN, [end]))


def _clipped(shard: Shard, byte_count: int) -> Iterator[Extent]:
    for extent in shard.extents:
        yield extent._replace(byte_count=max(min(extent.byte_count, byte_count), 0))
        byte_count -= extent.byte_count
