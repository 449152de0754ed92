"""What a tokenizer and a model say about ids, whatever files they came from."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tokshard.core.errors import TokshardError

MARKERS = ("eos", "bos", "pad", "unk")
LOW_MARKERS, _HIGH_MARKERS = 4, 256


def may_be_a_marker(token: int | None, highest_id: int) -> bool:
    """Tokenizers keep their markers at either end of their ids."""
    return token is not None and not LOW_MARKERS <= token < highest_id - _HIGH_MARKERS


class Codec(Protocol):
    """Between ids and text. It takes only ids that have a token."""

    def decode(self, ids: Sequence[int]) -> str:
        """With special tokens spelt out, and U+FFFD for part of a character."""

    def piece(self, token: int) -> str:
        """One token as it reads in mid-text, with any space that it stands for."""

    def encode_plainly(self, text: str) -> list[int]:
        """As if there were no special tokens, and adding none. Empty if this one cannot encode."""


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    name: str  # as the user gave it
    size: int  # the highest id + 1
    base_size: int  # likewise, before any token was added
    added: Mapping[int, str] = field(default_factory=dict)  # the tokens from `base_size` on
    gaps: tuple[range, ...] = ()  # the ids below `size` that have no token, ascending
    eos: int | None = None
    bos: int | None = None
    pad: int | None = None
    unk: int | None = None
    spellings: Mapping[int, str] = field(default_factory=dict)  # of those four markers
    # The ids below `base_size` that are not ordinary text: special, added or renamed, or a marker.
    special_ids: frozenset[int] = frozenset()
    files: tuple[str, ...] = ()  # that were read
    # Cheap after its first call, which may download, and raises `TokshardError` if it cannot.
    codec: Callable[[], Codec] = field(compare=False, repr=False)
    # Each token's own bytes, where `Codec.piece` would lose those that are part of a character.
    token_bytes: Callable[[int], bytes] | None = field(default=None, compare=False, repr=False)

    def has(self, token: int) -> bool:
        return 0 <= token < self.size and not any(token in gap for gap in self.gaps)

    def spelling(self, token: int) -> str | None:
        """None if the id has no token, or the tokenizer's text cannot be loaded."""
        with suppress(TokshardError):
            return self.codec().piece(token) if self.has(token) else None
        return None


class Model(NamedTuple):
    name: str  # as the user gave it
    rows: int  # the ids that its embedding accepts
    positions: int | None  # the longest sequence that it takes; None if it has no such limit
    is_encoder_decoder: bool = False  # so that its labels are a text of their own
