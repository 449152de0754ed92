"""How the parts of one shard are shared out, whoever does the work."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

Item = TypeVar("Item")


Result = TypeVar("Result")


class Spread(Protocol):
    """Like `map`, perhaps on several threads."""

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...
