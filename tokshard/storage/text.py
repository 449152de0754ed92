"""The files that people write, read whole."""

import io
import json
from collections.abc import Callable
from typing import Any

from tokshard.core import slips
from tokshard.core.errors import UnreadableError
from tokshard.core.limits import Limit
from tokshard.storage.files import open_file

_AS_UTF8 = "check that this is the right file, and save it as UTF-8"
_HOLE = bytes(16)


def read_whole(path: str, limit: Limit) -> bytes:
    with open_file(path) as file:
        limit.require(path, file.size)
        return file.read(0, file.size)


def decode(path: str, data: bytes, errors: str = "strict", *, may_hold_nul: bool = False) -> str:
    """Without a byte-order mark, and with any kind of line end as a newline."""
    if data.count(0) > (2 + len(data) // 16 if may_hold_nul else 0) or _HOLE in data:
        cause = "is not UTF-8 text: it holds NUL bytes, as UTF-16 and binary files do"
        raise UnreadableError(path, cause, _AS_UTF8)
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableError(path, f"is not UTF-8 text in line {line:,}", _AS_UTF8) from error


def parse_json(
    path: str,
    text: str | bytes,
    advice: str,
    *,
    fault: str = "is not valid JSON",
    as_object: Callable[[list[tuple[str, Any]]], Any] | None = None,
) -> Any:
    """`advice` is for when the cause is none of the usual ones."""
    try:
        return json.loads(text, object_pairs_hook=as_object)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError):
            advice = slips.in_syntax(error.doc, error.pos) or advice
        raise UnreadableError(path, f"{fault} ({error})", advice) from error
