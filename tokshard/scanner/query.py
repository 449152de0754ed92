"""What a pass over a shard is to look for."""

from typing import NamedTuple

from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.kernels.abi import COUNTED_IDS


class Query(NamedTuple):
    vocab: int | None = None
    allowed_ids: frozenset[int] = frozenset()
    candidates: tuple[int, ...] = ()  # for the delimiter; each beyond the first costs a pass
    bos: int | None = None
    opener: int | None = None  # the BOS to count, stated or not
    pad: int | None = None
    pad_is_assumed: bool = False  # a pad of 0 then excuses no zero fill
    beyond_model: tuple[range, ...] = ()
    unassigned: tuple[range, ...] = ()
    hashes_blocks: bool = False  # for ranges that begin at a block

    @classmethod
    def of(cls, shard: Shard, settings: Settings) -> "Query":
        beyond_model, unassigned = _suspects(settings)
        return cls(
            settings.vocab,
            settings.allowed_in(shard.path),
            bos=settings.bos,
            pad=settings.pad,
            pad_is_assumed=settings.pad != settings.stated_pad,
            beyond_model=beyond_model,
            unassigned=unassigned,
        )


def _suspects(settings: Settings) -> tuple[tuple[range, ...], tuple[range, ...]]:
    tokenizer, model = settings.tokenizer, settings.model
    if settings.vocab is None or not (tokenizer or model):
        return (), ()
    vocab = min(settings.vocab, COUNTED_IDS)
    rows, size = min(model.rows, vocab) if model else vocab, tokenizer.size if tokenizer else vocab
    beyond = range(rows, min(size, vocab))
    gaps = [range(gap.start, min(gap.stop, rows)) for gap in tokenizer.gaps] if tokenizer else []
    gaps.append(range(size, rows))
    # Whoever states a marker knows that the tokenizer lacks it.
    for marker in {settings.eot, settings.bos, settings.stated_pad}:
        if isinstance(marker, int):
            gaps = [part for gap in gaps for part in _without(gap, marker)]
    return tuple(filter(None, [beyond])), tuple(filter(None, gaps))


def _without(ids: range, token: int) -> tuple[range, ...]:
    return (range(ids.start, token), range(token + 1, ids.stop)) if token in ids else (ids,)
