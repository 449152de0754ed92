"""What has been decoded lately, so that the several steps of a scan decode it only once."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from tokshard.storage.call import per_call

# Of each kind, a thread keeps its latest, however large, and so much of those before it.
_KEPT_BYTES, _KEPT_COUNT = 32 << 20, 64


class _Weighed(Protocol):
    @property
    def nbytes(self) -> int: ...


Decoded = TypeVar("Decoded", bound=_Weighed)


@dataclass(eq=False)
class _Decoding:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    shelf: Hashable = None  # of the thread that last asked for it


class _Shelves:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: dict[Hashable, _Decoding] = {}
        self._shelves: dict[Hashable, dict[Hashable, _Decoding]] = {}  # each with the latest last

    def take(self, kind: Hashable, key: Hashable) -> _Decoding:
        name, key = (threading.get_ident(), kind), (kind, key)
        with self._lock:
            shelf = self._shelves.setdefault(name, {})
            if known := self._all.get(key):
                del self._shelves[known.shelf][key]
            # Before the next is decoded, so that two large ones are never held at once.
            sizes = [0 if each.value is None else each.value.nbytes for each in shelf.values()]
            while len(sizes) > _KEPT_COUNT or sum(sizes) > _KEPT_BYTES:
                oldest = next(iter(shelf))
                del shelf[oldest], self._all[oldest], sizes[0]
            shelf[key] = self._all[key] = decoding = known or _Decoding()
            decoding.shelf = name
        return decoding


_shelves = per_call(_Shelves)


def decoded(kind: Hashable, key: Hashable, decode: Callable[[], Decoded]) -> Decoded:
    """Things of one kind push each other out. Threads that want the same one share the work."""
    decoding = _shelves().take(kind, key)
    with decoding.lock:
        if decoding.value is None:
            decoding.value = decode()
        value: Decoded = decoding.value
    return value
