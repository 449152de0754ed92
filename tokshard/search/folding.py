"""Which differences between two texts a search overlooks."""

import functools
import unicodedata
from collections.abc import Callable
from typing import Literal

from tokshard.kernels.abi import FOLDED_CHARACTERS, SPELLING_BYTES

Folding = Literal["exact", "case", "letters"]


def _letters(character: str) -> str:
    """Without accents too, so that it does not matter how those were composed."""
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(part for part in parts if part.isalnum())


_RULES: dict[Folding, Callable[[str], str]] = {"case": str.casefold, "letters": _letters}


class _Translation(dict[int, str]):
    """Each character by itself, as the kernel has to fold it."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        folded = self._rule(chr(code)) if code < FOLDED_CHARACTERS else chr(code)
        is_storable = len(folded.encode(errors="ignore")) < SPELLING_BYTES
        self[code] = folded if is_storable else chr(code)
        return self[code]


@functools.cache
def folder_for(folding: Folding) -> Callable[[str], bytes]:
    """From a text to its folded UTF-8."""
    if folding == "exact":
        return lambda text: text.encode(errors="ignore")
    translation = _Translation(_RULES[folding])
    lower = bytes(range(256)).lower()
    dropped = bytes(code for code in range(128) if not translation[code])

    def fold(text: str) -> bytes:
        if text.isascii():  # several times as fast
            return text.encode().translate(lower, dropped)
        return text.translate(translation).encode(errors="ignore")

    return fold
