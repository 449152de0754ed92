"""A look at a shard whose sampled tokens suggest that one id is nearly all of it."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from tokshard.core.shard import Shard
from tokshard.core.spread import Spread
from tokshard.core.summary import ECHO_STRIDE, Flood, Summary
from tokshard.scanner.query import Query
from tokshard.scanner.shards import summarise
from tokshard.tokens.source import TokenSource

_FLOOD = 0.9
_ENOUGH_TOKENS = 2000
_PLACES, _PLACE_TOKENS = 64, 64
_ROW_SAMPLE_TOKENS, _SHORTEST_ROW = 1 << 14, 16
_TEXT_IDS = 16  # padding has some text beside it


def may_hold_a_flood(shard: Shard, summary: Summary) -> bool:
    """At 90% of the tokens, 80% of the sample echo. The rest is room for a small sample."""
    if summary.echoes < 2 or shard.token_count < _ENOUGH_TOKENS:
        return False
    is_a_mask = summary.highest <= 1
    return not is_a_mask and summary.echoes >= 0.4 * (shard.token_count // ECHO_STRIDE)


def find_flood(shard: Shard, exempt: Collection[int], spread: Spread) -> Flood | None:
    count = shard.token_count
    with TokenSource.of(shard) as source:
        starts = range(0, count, max(count // _PLACES | 1, _PLACE_TOKENS))
        sample = Counter(token for at in starts for token in source.ids(at, at + _PLACE_TOKENS))
        [(token, sampled)] = sample.most_common(1)
        if token in exempt or sampled < 0.8 * _FLOOD * sample.total():
            return None
        if _pads_rows(source.ids(0, _ROW_SAMPLE_TOKENS), token):
            return None
    counted = summarise(replace(shard, index=None), Query(candidates=(token,)), spread)
    total = counted.candidates[token].occurrences
    return Flood(token, total) if total >= _FLOOD * count else None


def _pads_rows(ids: list[int], token: int) -> bool:
    """Whether its runs all start, or all stop, at the edges of rows of one length."""
    pairs = [*enumerate(pairwise(ids), 1)]
    starts = [n for n, (before, here) in pairs if before != token == here]
    stops = [n for n, (before, here) in pairs if before == token != here]
    row_tokens = max(math.gcd(*edges) for edges in (starts, stops))
    return len(set(ids)) >= _TEXT_IDS and row_tokens >= _SHORTEST_ROW
