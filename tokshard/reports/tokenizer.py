"""What a tokenizer holds, as text or as JSON."""

from collections.abc import Sequence
from typing import Any

from tokshard.core.version import SCHEMA
from tokshard.core.vocabulary import MARKERS, Tokenizer
from tokshard.core.wording import counted, printable

_SHOWN = 10
_SPELLING_CHARACTERS = 60


def tokenizer_to_dict(tokenizer: Tokenizer) -> dict[str, Any]:
    markers = {
        role: {"id": token, "token": tokenizer.spellings.get(token)}
        for role, token in _markers(tokenizer).items()
    }
    return {
        "schema": SCHEMA,
        "name": tokenizer.name,
        "size": tokenizer.size,
        "base_size": tokenizer.base_size,
        "added": [{"id": token, "token": piece} for token, piece in tokenizer.added.items()],
        "markers": dict.fromkeys(MARKERS) | markers,
        "gaps": [{"first": gap[0], "last": gap[-1]} for gap in tokenizer.gaps],
        "files": list(tokenizer.files),
    }


def render_tokenizer(tokenizer: Tokenizer) -> str:
    added = [_token(token, piece) for token, piece in tokenizer.added.items()]
    unassigned = counted(sum(map(len, tokenizer.gaps)), "id")
    gaps = [f"{unassigned} without a token", *_first(list(map(_span, tokenizer.gaps)))]
    markers = {
        role: [_token(token, tokenizer.spellings.get(token, ""))]
        for role, token in _markers(tokenizer).items()
    }
    sections = {
        "tokenizer": [tokenizer.name],
        "base": [f"{counted(tokenizer.base_size, 'id')}, {_span(range(tokenizer.base_size))}"],
        "added": [counted(len(added), "token"), *_first(added)] if added else ["none"],
        "total": [f"{counted(tokenizer.size, 'id')}, {_span(range(tokenizer.size))}"],
        "gaps": gaps if tokenizer.gaps else ["none"],
        **{role: markers.get(role, ["none"]) for role in MARKERS},
        "files": list(tokenizer.files) or ["none; this encoding's sizes are built in"],
    }
    return "\n".join(
        f"{'' if number else label:<11}{printable(line)}"
        for label, lines in sections.items()
        for number, line in enumerate(lines)
    )


def _markers(tokenizer: Tokenizer) -> dict[str, int]:
    return {role: token for role in MARKERS if (token := getattr(tokenizer, role)) is not None}


def _token(token: int, piece: str) -> str:
    cut = "..." if len(piece) > _SPELLING_CHARACTERS else ""
    return f"{token} {piece[:_SPELLING_CHARACTERS]!r}{cut}"


def _span(ids: range) -> str:
    return f"{ids[0]} to {ids[-1]}" if len(ids) > 1 else str(ids[0])


def _first(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _SHOWN
    return [*lines[:_SHOWN], *([f"and {more:,} more; --json lists all"] if more > 0 else [])]
