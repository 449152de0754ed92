"""The tables with which the kernel spells ids as text."""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from tokshard.core.dtypes import UINT16
from tokshard.core.vocabulary import Tokenizer
from tokshard.kernels.abi import (
    COUNTED_IDS,
    DOCUMENT_END,
    FOLDED_CHARACTERS,
    SLOW_SPELLING,
    SPELLING_BYTES,
)
from tokshard.search.folding import Folding, fold, fold_characters
from tokshard.tokens.offsets import Offsets, Tokens, edges_of

_END = bytes([DOCUMENT_END])
_MOST_GROWTH = 5  # of a character's bytes when it is folded


class Spelling(NamedTuple):
    table: Tokens  # its last row is for the ids that have no token
    slow_edges: Offsets
    slow_bytes: Tokens
    characters: Tokens | None
    drops_first_space: bool = False
    delimiter: tuple[int, Tokens] | None = None  # its id, and its row before that was made slow

    @property
    def longest(self) -> int:
        """The most bytes that one token can add."""
        return _MOST_GROWTH * max(int(np.diff(self.slow_edges).max()), SPELLING_BYTES)

    @property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(self.table.tobytes() + self.slow_bytes.tobytes())

    def marked(self, markers: Collection[int], delimiter: int | None) -> "Spelling":
        """The markers end a document. The kernel lists the places of the delimiter."""
        highest = max(each for each in (UINT16.highest, delimiter or 0) if each < COUNTED_IDS)
        table = self.table[
            np.arange(max(highest + 2, len(self.table))).clip(max=len(self.table) - 1)
        ]
        table[[marker for marker in markers if 0 <= marker < len(table)]] = _as_rows([_END])
        if delimiter is None or not 0 <= delimiter <= highest:
            return self._replace(table=table)
        row = table[delimiter].copy()
        table[delimiter] = _as_rows([None])
        return self._replace(table=table, delimiter=(delimiter, row))


def spell_text(tokenizer: Tokenizer, folding: Folding) -> Spelling:
    spell = tokenizer.token_bytes or (lambda token: tokenizer.codec().piece(token).encode())
    gaps = {token for gap in tokenizer.gaps for token in gap}
    pieces = [_END if token in gaps else spell(token) for token in range(tokenizer.size)]
    quick: list[bytes | None] = [*pieces]
    if folding != "exact":
        texts = [_as_text(piece) for piece in pieces]
        folded = fold([text or "" for text in texts], folding)
        quick = [
            each if text is not None else None for text, each in zip(texts, folded, strict=True)
        ]
        for token in gaps:
            quick[token] = _END
    return _spelling(quick, pieces, folding)._replace(
        drops_first_space=_drops_first_space(tokenizer, pieces)
    )


def spell_ids(ids: Sequence[int]) -> tuple[Spelling, bytes]:
    """Each of these as a character of its own, and all others as an end. Also gives their text."""
    characters = {token: chr(0x10000 + number).encode() for number, token in enumerate(set(ids))}
    pieces = [characters.get(token, _END) for token in range(max(ids) + 1)]
    return _spelling([*pieces], pieces, "exact"), b"".join(characters[token] for token in ids)


def _as_text(piece: bytes) -> str | None:
    """None if it holds part of a character."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return None


def _spelling(quick: list[bytes | None], pieces: list[bytes], folding: Folding) -> Spelling:
    quick = [each if each is not None and len(each) < SPELLING_BYTES else None for each in quick]
    slow = [piece if each is None else b"" for each, piece in zip(quick, pieces, strict=True)]
    return Spelling(
        table=_as_rows([*quick, _END]),
        slow_edges=edges_of(np.array([*map(len, slow), 0])),
        slow_bytes=np.frombuffer(b"".join(slow) + _END, np.uint8),
        characters=None if folding == "exact" else _characters(folding),
    )


def _as_rows(spellings: Sequence[bytes | None]) -> Tokens:
    stored = np.array([each or b"" for each in spellings], f"S{SPELLING_BYTES}")
    rows = stored.view(np.uint8).reshape(-1, SPELLING_BYTES)
    rows[:, -1] = [SLOW_SPELLING if each is None else len(each) for each in spellings]
    return rows


@functools.cache
def _characters(folding: Folding) -> Tokens:
    """A ligature that stands for a whole phrase does not fit, and is left out."""
    folded = fold_characters(FOLDED_CHARACTERS, folding)
    return _as_rows([each if len(each) < SPELLING_BYTES else b"" for each in folded])


def _drops_first_space(tokenizer: Tokenizer, pieces: list[bytes]) -> bool:
    """As SentencePiece does, which has put it there."""
    words = (
        token for token, piece in enumerate(pieces) if piece[:1] == b" " and piece[1:].isalpha()
    )
    word = next(words, None)
    return word is not None and not tokenizer.codec().decode([word]).startswith(" ")
