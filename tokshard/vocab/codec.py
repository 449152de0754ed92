"""Text for the tokenizers that are read from files."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from tokshard.vocab.base import Base

# GPT-2's alphabet: visible Latin-1 stands for itself, and the other bytes follow from U+0100.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(code): byte for code, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}), 0x100)
}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class ByteTableCodec:
    """From each token's bytes, which is not enough to encode."""

    def __init__(self, tokens: Sequence[bytes]) -> None:
        self._tokens = tokens

    def decode(self, ids: Sequence[int]) -> str:
        return b"".join(self._tokens[token] for token in ids).decode(errors="replace")

    def piece(self, token: int) -> str:
        return self.decode([token])

    def encode_plainly(self, text: str) -> list[int]:
        return []


class SplicingCodec:
    """A Hugging Face tokenizer's text: its library's, with the added tokens spliced in."""

    def __init__(self, base: Base, literals: Mapping[int, str]) -> None:
        self._engine, self._separator, self._literals = base.engine(), base.separator, literals
        # Decoders drop the space at the start of a text, so mid-text is decoded after a word.
        words = (
            [token]
            for token, piece in base.pieces.items()
            if piece.isascii() and piece.isalpha() and token not in literals
        )
        self._word = next(words, [])
        self._word_length = len(self._engine.decode(self._word))

    def decode(self, ids: Sequence[int]) -> str:
        parts: list[str] = []
        for literal, group in groupby(map(int, ids), self._literals.__contains__):
            run = list(group)
            if literal:
                text = self._separator.join(self._literals[token] for token in run)
                parts.append(self._separator + text if parts else text)
            else:
                parts.append(self._in_mid_text(run) if parts else self._engine.decode(run))
        return "".join(parts)

    def piece(self, token: int) -> str:
        if token in self._literals:
            return self._separator + self._literals[token]
        return self._in_mid_text([int(token)])

    def encode_plainly(self, text: str) -> list[int]:
        return self._engine.encode(text)

    def _in_mid_text(self, ids: list[int]) -> str:
        return self._engine.decode(self._word + ids)[self._word_length :]


def spelt_bytes(base: Base, token: int) -> bytes | None:
    """The bytes that a base token's spelling gives, if it is a spelling of bytes."""
    piece = base.pieces[token]
    if base.byte_level:
        with suppress(KeyError):
            return bytes(map(_BYTES.__getitem__, piece))
    elif fallback := _FALLBACK_BYTE.fullmatch(piece):
        return bytes.fromhex(fallback[1])
    return None
