"""What is usual in a set, from a sample of it, and how far a row is from that."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tokshard.inspect.draws import draw
from tokshard.replay.run import Replay
from tokshard.replay.signs import Mask, SignReader
from tokshard.tokens.offsets import Offsets
from tokshard.trainers.order import TokenRange

_SAMPLED_TOKENS, _FEWEST_ROWS, _MOST_ROWS = 1 << 22, 256, 4096
_USUAL_PERCENTILE = 95
# How far beyond the usual a sign must go: so many tokens, or else a quarter of the row.
_LEAST_TOKENS, _LEAST_GARBAGE, _LEAST_SHARE = 256, 64, 0.25
_BAD_ID_SCORE = 100  # above any other: one such id stops a run


class Oddness(NamedTuple):
    score: float
    reasons: dict[str, Mask]  # those beyond what is usual, the strongest first, with their tokens


class Norm:
    def __init__(self, run: Replay) -> None:
        places = _sample_of(run)
        sample = [(run.ids([place]), run.delimiter_of(place.shard)) for place in places]
        self._reader = SignReader(sample, run.settings)
        signs = [
            self._reader.signs(*row, place.shard.path)
            for row, place in zip(sample, places, strict=True)
        ]
        self.row_count = len(sample)
        self._shares = {
            name: np.sort([row[name].mean() if name in row else 0 for row in signs])
            for name in {name for row in signs for name in row}
        }
        self.odd_places = [
            place
            for place, row, (ids, _) in zip(places, signs, sample, strict=True)
            if self._judge(row, len(ids)).reasons
        ]
        # Rows are counted, or a few with tiny documents would make all others look long.
        with_an_end = sum(bool((ids == delimiter).any()) for ids, delimiter in sample)
        sampled_tokens = sum(len(ids) for ids, _ in sample)
        self.document_tokens = sampled_tokens / with_an_end if with_an_end else None

    def oddness(self, ids: Offsets, delimiter: int | None, path: str) -> Oddness:
        return self._judge(self._reader.signs(ids, delimiter, path), len(ids))

    def _judge(self, signs: dict[str, Mask], length: int) -> Oddness:
        """A sign scores the share of the row that has it, times the bits of surprise at that."""
        scores, reasons = {}, []
        for name, mask in signs.items():
            share, usual, as_many = np.count_nonzero(mask) / length, 0.0, 0
            if (shares := self._shares.get(name)) is not None:
                usual = shares[(len(shares) - 1) * _USUAL_PERCENTILE // 100]
                as_many = len(shares) - int(shares.searchsorted(share))
            scores[name] = share * math.log2((self.row_count + 1) / (as_many + 1))
            scores[name] += _BAD_ID_SCORE * (name == "bad-ids")
            least = (_LEAST_GARBAGE if name == "garbage" else _LEAST_TOKENS) / length
            if name == "bad-ids" or share - usual >= max(usual, min(least, _LEAST_SHARE)):
                reasons.append(name)
        reasons.sort(key=lambda name: -scores[name])
        return Oddness(sum(scores.values()), {name: signs[name] for name in reasons})


def _sample_of(run: Replay) -> Sequence[TokenRange]:
    """Rows of the run's length, from each shard in proportion to its part in the run."""
    order, length = run.order, run.order.row_tokens
    count = min(max(_SAMPLED_TOKENS // length, _FEWEST_ROWS), _MOST_ROWS)
    edges = [*accumulate(order.weights())]
    turns = Counter(bisect_right(edges, (n + 0.5) / count * edges[-1]) for n in range(count))
    return [
        TokenRange(shard, row * length, min((row + 1) * length, shard.token_count))
        for number, rows in turns.items()
        for shard in [order.shards[number]]
        for row in sorted(draw(rows, max(shard.token_count // length, 1), seed=number))
    ]
