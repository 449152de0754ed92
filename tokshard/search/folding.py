"""Which differences between two texts a search overlooks."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

Folding = Literal["exact", "case", "letters"]

_LOWER = bytes(range(256)).lower()
_NO_LETTERS = bytes(code for code in range(128) if not chr(code).isalnum())
_OTHER_MARKS = re.compile(r"[^\x00-\x7f\w]+")
_BETWEEN = b"\xff"  # which no UTF-8 holds


def fold(texts: Sequence[str], folding: Folding) -> list[bytes]:
    """As UTF-8. No character's neighbours matter, since the kernel folds each by itself.

    "letters" leaves letters and digits. Their accents go, however those were composed.
    """
    if folding != "letters":
        return [
            (text.casefold() if folding == "case" else text).encode(errors="ignore")
            for text in texts
        ]
    # One translation of them all is several times as fast as one for each.
    joined = _BETWEEN.join(
        [(text if text.isascii() else _without_marks(text)).encode() for text in texts]
    )
    return joined.translate(_LOWER, _NO_LETTERS).split(_BETWEEN)[: len(texts)]


def _without_marks(text: str) -> str:
    return _OTHER_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())


def fold_characters(count: int, folding: Folding) -> list[bytes]:
    """Each of the first so many."""
    others = "\0".join(map(chr, range(128, count)))
    if folding == "letters":  # in one piece, which is much faster
        dropped = _NO_LETTERS.replace(b"\0", b"")
        folded = _without_marks(others).encode().translate(_LOWER, dropped)
    else:
        [folded] = fold([others], folding)
    return [*fold([*map(chr, range(128))], folding), *folded.split(b"\0")]
