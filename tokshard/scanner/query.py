"""What a pass over a shard is to look for."""

from typing import NamedTuple

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard

IGNORE_INDEX = -100  # PyTorch's mark for a label that adds no loss


class Query(NamedTuple):
    vocab: int | None = None
    allowed_ids: frozenset[int] = frozenset()
    candidates: tuple[int, ...] = ()  # for the delimiter; each beyond the first costs a pass
    bos: int | None = None
    pad: int | None = None

    @classmethod
    def of(cls, shard: Shard, settings: Settings) -> "Query":
        allowed = settings.allowed_ids | ({IGNORE_INDEX} if shard.holds_labels else set())
        return cls(settings.vocab, allowed, bos=settings.bos, pad=settings.pad)
