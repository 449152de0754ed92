"""What editors, Windows and other languages leave in typed text, each with its remedy."""

import re
from collections.abc import Mapping

_CURLY = "[\u2018-\u201f]"
_INVISIBLE = "[\xa0\u2000-\u200f\u202a-\u202f\u2060\u3000\ufeff]"
_STRAIGHTEN = "replace the curly quotes with straight ones"
_RETYPE = "retype it without the invisible character"
SLASHES = "write / between folders, not a backslash"
BACKSLASH = r"[\\\t\n\r\b\f]"  # in double quotes, "data\train" holds a tab

_IN_PATHS = {
    BACKSLASH: SLASHES,
    _CURLY: _STRAIGHTEN,
    _INVISIBLE: _RETYPE,
    "[\udc80-\udcff]": "if the path comes from a list, save that as UTF-8",
    "[\u0300-\u036f]": "retype its accents, which are separate characters here",
    r"\$[{\w]|{.*,": "only a shell expands variables and braces, so write the path out",
    "[,;]": "commas and semicolons count as part of a path, so remove them",
    "^[\"']|[\"']$": "remove the quote, or close it",
    "^ | $": "remove the leading or trailing space",
}
# NUL marks the place at which the parser stopped.
_IN_SYNTAX = {
    f"\0{_CURLY}": _STRAIGHTEN,
    f"\0{_INVISIBLE}": _RETYPE,
    r"\\.?\0|\0\\": SLASHES,
    r",\s*\0[]}]|\0,\s*[]}]": "remove the comma before the closing bracket",
    r"\d(\0[,_ ]|,\0)\d{3}": "write the number with digits only",
    r"\0(True|False|None)\b": "write true and false in lower case, and leave out what is None",
    r"\0(//|/\*|#|;)": "remove the comment",
    r"\0```": "remove the lines of backticks",
    r"\0<{7}": "resolve the merge conflict",
    r"^\s*\0<": "it is a web page, so download the raw file",
    r"^\0version https://git-lfs": "it is a Git LFS pointer, so run git lfs pull",
    r"\0'|= *([\d.]+\0[A-Za-z]|\0[A-Za-z./~*])": "put the text in double quotes",
    r"\w\0:": "write = after a key, not a colon",
}


def in_path(path: str) -> str | None:
    """For one that leads nowhere."""
    return _remedy(_IN_PATHS, path)


def in_syntax(text: str, position: int) -> str | None:
    """For JSON or TOML that fails to parse at this character."""
    before, after = text[max(position - 80, 0) : position], text[position : position + 80]
    return _remedy(_IN_SYNTAX, f"{before}\0{after}")


def _remedy(slips: Mapping[str, str], text: str) -> str | None:
    return next((remedy for pattern, remedy in slips.items() if re.search(pattern, text)), None)
