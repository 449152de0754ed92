"""The small files that describe a tokenizer or a model, read whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tokshard.core import limits
from tokshard.core.errors import UnreadableError
from tokshard.core.wording import first_line
from tokshard.storage.text import decode, parse_json, read_whole

MAX_FILE_BYTES, MAX_IDS = limits.TOKENIZER_BYTES.most, limits.TOKENIZER_IDS.most
RESTORE = "download or save it again"

Json = dict[str, Any]


def read_bytes(path: str) -> bytes:
    return read_whole(path, limits.TOKENIZER_BYTES)


def read_lines(path: str) -> list[str]:
    text = decode(path, read_bytes(path), may_hold_nul=True)  # that too can be a token
    limits.TOKENIZER_IDS.require(path, text.count("\n"))
    # Not `splitlines`: U+2028 and U+0085 are tokens in real vocabularies.
    return [line.rstrip(" \t") for line in text.split("\n")]


def read_json_value(path: str) -> Any:
    return parse_json(path, decode(path, read_bytes(path)), RESTORE)


def read_json(path: str) -> Json:
    value = read_json_value(path)
    if not isinstance(value, dict):
        raise UnreadableError(path, "holds no JSON object", RESTORE)
    return value


@contextmanager
def laid_out_as(kind: str, path: str) -> Iterator[None]:
    """For code that walks a file's JSON, where any entry may be absent or of another type."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise UnreadableError(path, f"is not laid out as {kind}", RESTORE) from error


@contextmanager
def blamed_on(path: str, library: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no `Exception`
        cause = f"the {library} library rejects it ({first_line(error)})"
        raise UnreadableError(path, cause, f"{RESTORE}, or upgrade {library}") from error


def checked_id(path: str, spelling: object, token: object) -> int:
    if isinstance(spelling, str) and type(token) is int and 0 <= token < MAX_IDS:
        return token
    cause = f"gives {spelling!r:.40} the id {token!r:.40}, not an integer from 0 to {MAX_IDS - 1:,}"
    raise UnreadableError(path, cause, f"correct that entry, or {RESTORE}")
