"""What the user stated, checked once."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from tokshard.core.catalogue import find_rule
from tokshard.core.dtypes import INT64, TOKEN_TYPES, UINT64, TokenType
from tokshard.core.errors import TokshardError
from tokshard.core.wording import unknown

MAX_JOBS = 1024


@dataclass(frozen=True, slots=True)
class Settings:
    vocab: int | None = None
    eot: int | Literal["none"] | None = None
    bos: int | None = None
    pad: int | None = None
    allowed_ids: frozenset[int] = frozenset()
    format: str | None = None
    dtype: TokenType | None = None
    quick: bool = False
    strict: bool = False
    ignored_rules: frozenset[str] = frozenset()
    jobs: int | None = None

    @property
    def padding(self) -> frozenset[int]:
        """The ids that may follow a document's end."""
        return self.allowed_ids if self.pad is None else self.allowed_ids | {self.pad}


def parse_settings(
    *,
    vocab: int | None = None,
    eot: int | Literal["none"] | None = None,
    bos: int | None = None,
    pad: int | None = None,
    allow_id: int | Iterable[int] = (),
    format: str | None = None,
    dtype: str | None = None,
    quick: bool = False,
    strict: bool = False,
    ignore: str | Iterable[str] = (),
    jobs: int | None = None,
) -> Settings:
    """Settings from values under the names of the flags."""
    if dtype is not None and str(dtype) not in TOKEN_TYPES:
        raise TokshardError(unknown("dtype", dtype, TOKEN_TYPES))
    ignored_rules = frozenset(find_rule(name).name for name in several(ignore))
    for rule in ignored_rules & {"unreadable", "interrupted-repair"}:
        raise TokshardError(f"{rule} cannot be ignored; leave those paths out instead")
    return Settings(
        vocab=None if vocab is None else whole_number("vocab", vocab, 1, INT64.highest),
        eot=eot if eot is None or eot == "none" else _token_id("eot", eot),
        bos=None if bos is None else _token_id("bos", bos),
        pad=None if pad is None else _token_id("pad", pad),
        allowed_ids=frozenset(_token_id("allow-id", value) for value in several(allow_id)),
        format=format,
        dtype=None if dtype is None else TOKEN_TYPES[str(dtype)],
        quick=quick,
        strict=strict,
        ignored_rules=ignored_rules,
        jobs=None if jobs is None else whole_number("jobs", jobs, 1, MAX_JOBS),
    )


def several(values: Any) -> Iterable[Any]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _token_id(name: str, value: Any) -> int:
    return whole_number(name, value, INT64.lowest, UINT64.highest)


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TokshardError(f"{name} must be a whole number, not {value!r}")
    if value < lowest:
        raise TokshardError(f"{name} must be at least {lowest}, not {value}")
    if value > highest:
        raise TokshardError(f"{name} must be at most {highest}, not {value}")
    return operator.index(value)
