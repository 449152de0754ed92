"""Shards that each have a header, and were joined with cat."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tokshard.core.catalogue import Fix
from tokshard.core.dtypes import TokenType
from tokshard.core.shard import Extent
from tokshard.core.wording import FETCH_AGAIN
from tokshard.formats.common.recovery import Recovery, Remedy
from tokshard.storage.files import reopen
from tokshard.storage.local import File


class ExtraData(NamedTuple):
    """What follows the tokens that a file declares."""

    looks_like: str
    advice: str = FETCH_AGAIN
    fix: Fix | None = None  # if not the rule's own


class JoinedPart(NamedTuple):
    """What one header says."""

    dtype: TokenType
    header_bytes: int
    token_count: int


class Joining(NamedTuple):
    """How one format tells its parts."""

    part_at: Callable[[File, int], JoinedPart | None]  # takes a byte offset
    name: str  # of a further part
    advice: str

    def extra_data_at(self, file: File, byte_offset: int) -> ExtraData | None:
        if byte_offset >= file.size or not self.part_at(file, byte_offset):
            return None
        fix: Fix = "lossless" if self._extents(file) else "lossy"
        return ExtraData(f"{self.name}, appended with cat", self.advice, fix)

    def rejoined(self, recovery: Recovery) -> Recovery:
        """With the tokens of every part, if the extra data is whole parts."""
        shard = recovery.shard
        with reopen(shard.extents[0].file) as file:
            extents = self._extents(file) if shard.has("trailing-data") else []
        if not extents:
            return recovery
        remedy = Remedy("lossless", f"make one shard from the {len(extents):,} that were joined")
        return recovery._replace(
            shard=replace(shard, extents=tuple(extents)),
            remedies=recovery.remedies | {"trailing-data": remedy},
        )

    def _extents(self, file: File) -> list[Extent]:
        """The tokens of each part, if the file is whole parts of one type, end to end."""
        first, extents, end = self.part_at(file, 0), [], 0
        while first and end < file.size:
            part = self.part_at(file, end)
            if part is None or part.dtype != first.dtype:
                return []
            byte_count = part.token_count * part.dtype.width
            extents.append(Extent(file.state, end + part.header_bytes, byte_count))
            end += part.header_bytes + byte_count
        return extents if end == file.size else []
