"""Which of some tokenizers wrote a shard."""

from collections.abc import Sequence

from tokshard.core.settings import IGNORE_INDEX
from tokshard.core.shard import Shard
from tokshard.core.text import Candidate, TextSample
from tokshard.core.vocabulary import Tokenizer
from tokshard.text.measure import find_misfit, take_sample
from tokshard.text.roundtrip import can_encode
from tokshard.tokens.source import TokenSource
from tokshard.vocab.text import as_text

_QUOTED_TOKENS = 16
_STRAY_SHARE = 0.001  # of ids that a tokenizer lacks; so few may be a writer's own markers


def rank(shard: Shard, tokenizers: Sequence[Tokenizer], windows: int) -> list[Candidate]:
    """The best first. Raises `TokshardError` for a tokenizer whose text cannot be loaded."""
    candidates = (_try(shard, tokenizer, windows) for tokenizer in tokenizers)
    return sorted(candidates, key=_badness)


def _try(shard: Shard, tokenizer: Tokenizer, windows: int) -> Candidate:
    sample = take_sample(shard, None, tokenizer, [IGNORE_INDEX], windows)
    start, compared = sample.windows[0].start, sum(window.tokens for window in sample.windows)
    read = sum(window.stop - window.start for window in sample.windows)
    unknown = sum(window.unknown for window in sample.windows) / read
    text = as_text(TokenSource.of(shard).ids(start, start + _QUOTED_TOKENS), tokenizer)
    # A delimiter that the writer added is no evidence against a tokenizer, but many such ids are.
    lacks_ids = unknown > _STRAY_SHARE and len(_unknown_ids(shard, sample, tokenizer)) > 2
    if not (compared and can_encode(tokenizer)):
        return Candidate(tokenizer.name, False if lacks_ids else None, None, unknown, text)
    share = sum(window.misfits for window in sample.windows) / compared
    return Candidate(tokenizer.name, not (lacks_ids or find_misfit(sample)), share, unknown, text)


def _unknown_ids(shard: Shard, sample: TextSample, tokenizer: Tokenizer) -> set[int]:
    with TokenSource.of(shard) as source:
        windows = (source.ids(each.start, each.stop) for each in sample.windows if each.unknown)
        return {token for ids in windows for token in ids if not tokenizer.has(token)}


def _badness(candidate: Candidate) -> tuple[int, float]:
    order = (True, None, False).index(candidate.fits)
    return order, (candidate.misfit_share or 0) + candidate.unknown_share
