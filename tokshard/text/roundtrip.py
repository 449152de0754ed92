"""Decoding ids and encoding them again. A tokenizer reproduces its own output, and no other's.

Healthy data is often encoded in pieces: turn by turn, line by line, or into a template. So a
difference counts only if it lies inside a word, is away from white space and from a segment's edge,
and has not been seen before.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise

from tokshard.core.text import Window
from tokshard.core.vocabulary import Tokenizer
from tokshard.text.sample import Segment

_EDGE_TOKENS = 3  # a word or a character may be cut there
_SHORTEST_SEGMENT = 2 * _EDGE_TOKENS + 2
_TOKENS_PER_MISFIT = 8  # in a long stretch of nothing but differences
# Text repeats some of its ids within so many tokens. Random ids hardly ever do.
_TELLING_TOKENS, _MISFITS_IF_RANDOM = 100, 4
_SORTED = 0.8  # the share of the words that follow a lower one
_MOST_MARKERS = 6  # different ones in a window

_RESERVED = re.compile(r"(?i)(unused|reserved|special|control)\D*\d")
# A Unigram model has equally good ways to split a ruled line, and rounding picks one.
_RULED_LINE = re.compile(r"(\S)\1{3}")
_INSIDE_A_WORD = re.compile(r"[^\W\d_]{2}|.\ufffd|\ufffd.")


class RoundTrip:
    """For one shard."""

    def __init__(self, tokenizer: Tokenizer, markers: Collection[int]) -> None:
        """Raises `TokshardError` if the tokenizer's text cannot be loaded."""
        self.tokenizer, self.codec = tokenizer, tokenizer.codec()
        self._markers = {*markers, *tokenizer.special_ids}
        # If it puts a space before every text, then texts that are joined never merge.
        self.starts_words = " " in self.codec.decode(2 * self.codec.encode_plainly("a")).strip()
        self._seen: set[tuple[int, ...]] = set()

    def window(self, segments: Sequence[Segment]) -> Window:
        start, ids = segments[0].start, [token for segment in segments for token in segment.ids]
        texts = [text for segment in segments for text in self.plain_parts(segment)]
        plain = [token for text in texts for token in text.ids]
        tokens, misfits, unknown = 0, list[int](), 0
        for text in texts:
            if len(text.ids) >= _SHORTEST_SEGMENT:
                tokens += len(text.ids) - 2 * _EDGE_TOKENS
                misfits += (text.start + place for place in self._misfits(text.ids))
        if self._looks_random(plain, misfits):
            misfits += [start] * (_MISFITS_IF_RANDOM - len(misfits))
        if len(plain) < len(ids):
            unknown = sum(not (n in self._markers or self.tokenizer.has(n)) for n in ids)
            if strays := self._reserved_ids(ids):
                tokens, misfits = max(tokens, len(plain) + strays), misfits + [start] * strays
        return Window(
            start, start + len(ids), tokens, len(misfits), min(misfits, default=None), unknown
        )

    def _looks_random(self, ids: list[int], misfits: list[int]) -> bool:
        """A list of words or numbers repeats no id either, but it is usually in order."""
        if not _TELLING_TOKENS <= len(ids) <= len(set(ids)) + 1:
            return False
        if not (misfits or self.starts_words):  # other tokenizers never reproduce so many
            return False
        words = self.codec.decode(ids).casefold().split()
        return sum(left < right for left, right in pairwise(words)) <= _SORTED * len(words)

    def _reserved_ids(self, ids: list[int]) -> int:
        """Some tokenizers reserve their low ids, where others have their commonest tokens.

        A writer may use a few of them as markers of its own.
        """
        special = self.tokenizer.special_ids.intersection(ids)
        if len(special) <= _MOST_MARKERS:
            return 0
        reserved = sum(bool(_RESERVED.search(self.codec.piece(token))) for token in special)
        return max(reserved - _MOST_MARKERS, 0)

    def is_marker(self, token: int) -> bool:
        return token in self._markers or token >= self.tokenizer.base_size

    def plain_parts(self, segment: Segment) -> Iterator[Segment]:
        """Those between its markers, added tokens and bad ids."""
        start, ids = segment
        size, markers = self.tokenizer.base_size, self._markers
        if (
            ids
            and markers.isdisjoint(ids)
            and min(ids) >= 0
            and max(ids) < size
            and not self.tokenizer.gaps
        ):
            yield segment
            return
        has = self.tokenizer.has
        for is_plain, group in groupby(ids, lambda n: n < size and n not in markers and has(n)):
            part = list(group)
            if is_plain:
                yield Segment(start, part)
            start += len(part)

    def _misfits(self, ids: list[int]) -> Iterator[int]:
        """Their places among the ids."""
        again = self.codec.encode_plainly(self.codec.decode(ids))
        inner = ids[_EDGE_TOKENS:-_EDGE_TOKENS]
        survivors = set(pairwise(again))
        if survivors.issuperset(pairwise(inner)):
            return
        first = 0
        for is_lost, pairs in groupby(pairwise(ids), lambda pair: pair not in survivors):
            stop = first + len(list(pairs))
            run = tuple(ids[first : stop + 1])
            if is_lost and run not in self._seen and self._counts(run, first, len(ids) - 1 - stop):
                self._seen.add(run)
                yield from range(first, stop, _TOKENS_PER_MISFIT)
            first = stop

    def _counts(self, run: tuple[int, ...], before: int, after: int) -> bool:
        """`before` and `after` are the tokens between the run and the segment's edges."""
        is_long = len(run) > 2 * _TOKENS_PER_MISFIT and len(set(run)) > _TOKENS_PER_MISFIT
        if min(before, after) < _EDGE_TOKENS and not is_long:
            return False
        pieces = [*map(self.codec.piece, run)]
        if not is_long and any(not piece or piece[-1].isspace() for piece in pieces):
            return False
        if self.starts_words:
            return is_long or not _RULED_LINE.search("".join(pieces))
        joints = (left[-1:] + right[:1] for left, right in pairwise(pieces))
        return any(map(_INSIDE_A_WORD.fullmatch, joints))


def can_encode(tokenizer: Tokenizer) -> bool:
    """Raises `TokshardError` if the tokenizer's text cannot be loaded."""
    return bool(tokenizer.codec().encode_plainly("a"))
