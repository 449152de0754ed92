"""The tables with which the kernel spells ids as text."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from tokshard.core.vocabulary import Tokenizer
from tokshard.kernels.abi import DOCUMENT_END, FOLDED_CHARACTERS, SLOW_SPELLING, SPELLING_BYTES
from tokshard.search.folding import Folding, folder_for
from tokshard.tokens.offsets import Offsets, Tokens, edges_of

_END = bytes([DOCUMENT_END])
_MOST_GROWTH = 5  # of a character's bytes when it is folded


class Spelling(NamedTuple):
    table: Tokens  # its last row is for the ids that have no token
    slow_edges: Offsets
    slow_bytes: Tokens
    characters: Tokens | None
    drops_first_space: bool = False

    @property
    def longest(self) -> int:
        """The most bytes that one token can add."""
        return _MOST_GROWTH * max(int(np.diff(self.slow_edges).max()), SPELLING_BYTES)

    @property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(self.table.tobytes() + self.slow_bytes.tobytes())

    def ending_documents_at(self, markers: Collection[int]) -> "Spelling":
        table = self.table.copy()
        table[[marker for marker in markers if 0 <= marker < len(table)]] = _as_rows([_END])
        return self._replace(table=table)


def spell_text(tokenizer: Tokenizer, folding: Folding) -> Spelling:
    codec, fold = tokenizer.codec(), folder_for(folding)
    spell = tokenizer.token_bytes or (lambda token: codec.piece(token).encode())
    gaps = {token for gap in tokenizer.gaps for token in gap}
    pieces = [_END if token in gaps else spell(token) for token in range(tokenizer.size)]
    quick: list[bytes | None] = [*pieces]
    if folding != "exact":
        quick = [
            _END if token in gaps else _folded(piece, fold) for token, piece in enumerate(pieces)
        ]
    return _spelling(quick, pieces, folding)._replace(
        drops_first_space=_drops_first_space(tokenizer, pieces)
    )


def spell_ids(ids: Sequence[int]) -> tuple[Spelling, bytes]:
    """Each of these as a character of its own, and all others as an end. Also gives their text."""
    characters = {token: chr(0x10000 + number).encode() for number, token in enumerate(set(ids))}
    pieces = [characters.get(token, _END) for token in range(max(ids) + 1)]
    return _spelling([*pieces], pieces, "exact"), b"".join(characters[token] for token in ids)


def _folded(piece: bytes, fold: Callable[[str], bytes]) -> bytes | None:
    """None if it holds part of a character."""
    try:
        return fold(piece.decode())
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
    fold = folder_for(folding)
    return _as_rows([fold(chr(code)) for code in range(FOLDED_CHARACTERS)])


def _drops_first_space(tokenizer: Tokenizer, pieces: list[bytes]) -> bool:
    """As SentencePiece does, which has put it there."""
    words = (
        token for token, piece in enumerate(pieces) if piece[:1] == b" " and piece[1:].isalpha()
    )
    word = next(words, None)
    return word is not None and not tokenizer.codec().decode([word]).startswith(" ")
