"""A vocabulary file's tokens, before the settings beside it add any."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple


class Engine(NamedTuple):
    """A library's two calls. They know only the base tokens."""

    decode: Callable[[list[int]], str]
    encode: Callable[[str], list[int]]


@dataclass(frozen=True, kw_only=True)
class Base:
    pieces: Mapping[int, str]  # spelt as in the file
    files: tuple[str, ...]
    engine: Callable[[], Engine]
    added: Mapping[int, str] = field(default_factory=dict)  # by the file or its kind
    unspoken: frozenset[int] = frozenset()  # special tokens that the engine does not spell out
    special: frozenset[int] = frozenset()  # others that the file sets apart from ordinary text
    markers: Mapping[str, str] = field(default_factory=dict)  # the file's own, by role
    byte_level: bool = False  # each character of a piece stands for a byte, as in GPT-2
    separator: str = ""  # between whole tokens in text


def gaps_between(ids: Iterable[int], start: int = 0) -> tuple[range, ...]:
    neighbours = pairwise([start - 1, *sorted(ids)])
    return tuple(range(low + 1, high) for low, high in neighbours if high > low + 1)
