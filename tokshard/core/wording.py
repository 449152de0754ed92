"""How numbers and users' text go into messages."""

import os
import shlex
from collections.abc import Collection

FETCH_AGAIN = "copy, download or tokenise it again"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(text: str) -> str:
    """Escape all that could drive a terminal: controls, direction marks, undecodable bytes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shell_word(path: str) -> str:
    """A printable word that a shell passes on as this very path."""
    if path.startswith("-"):
        path = f"./{path}"
    if path.isprintable():
        return shlex.quote(path)
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\!" else f"\\{byte:03o}"
        for byte in os.fsencode(path)
    )
    return f"$'{''.join(escaped)}'"


def unknown(kind: str, name: object, known: Collection[str], otherwise: str = "") -> str:
    """`otherwise` is the remedy if no name is near, and there are too many to list."""
    import difflib  # which a run without mistakes does not need

    nearest = difflib.get_close_matches(str(name), known, n=1)
    otherwise = otherwise or f"choose from {', '.join(known)}"
    remedy = f"did you mean {nearest[0]}?" if nearest else otherwise
    return f"unknown {kind} {name!r}; {remedy}"


def first_line(error: BaseException) -> str:
    """Of a library's message, which may run to paragraphs."""
    return str(error).strip().partition("\n")[0][:160] or type(error).__name__


def steps_named(steps: range) -> str:
    last = steps.stop - 1
    return f"step {last:,}" if last == steps.start else f"steps {steps.start:,} to {last:,}"
