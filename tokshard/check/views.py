"""A shard as NumPy views of its mapped files: what `tokshard.open` returns."""

from __future__ import annotations

import mmap
import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from tokshard.core.errors import TokshardError
from tokshard.core.shard import FileState, Shard, pieces
from tokshard.rules.convention import side_in
from tokshard.storage.maps import map_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Tokens = NDArray[Any]

_SEARCH_TOKENS = 1 << 22
_LARGEST_COPY_BYTES = 1 << 31


class OpenShard:
    """Arrays taken from it stay valid after it is closed."""

    def __init__(self, shard: Shard, delimiter: int | None) -> None:
        if shard.dtype is None:
            raise TokshardError(f"{shard.path}: holds no tokens, so there is nothing to open")
        self.path: str = shard.path
        self.format: str = shard.traits.name
        self.dtype: str = shard.dtype.name
        self._shard, self._delimiter, self._width = shard, delimiter, shard.dtype.width
        self._maps: dict[FileState, mmap.mmap] = {
            file: map_file(file) for file in shard.token_files if file.size
        }
        self._files, self._is_closed = ExitStack(), False

    def __enter__(self) -> OpenShard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.format} shard {self.path!r}: {self._shard.token_count:,} {self.dtype}>"

    def close(self) -> None:
        self._maps, self._is_closed = {}, True
        self._files.close()

    @property
    def tokens(self) -> Tokens:
        """Every token, read-only. A copy if they lie in several places, or are stored shifted."""
        if len(self._shard.extents) > 1 and self._shard.byte_count > _LARGEST_COPY_BYTES:
            raise TokshardError(
                f"{self.path}: its slices cannot be viewed as one array; use its documents"
            )
        return self._view(0, self._shard.token_count)

    @cached_property
    def documents(self) -> Sequence[Tokens]:
        """Each with its delimiter. Without an index, the first use reads all the tokens."""
        self._require_open()
        if index := self._shard.index:
            boundaries = self._files.enter_context(index.open())
            return _Documents(index.document_count, boundaries.span_of, self)
        edges = self._edges_from_delimiters()
        return _Documents(len(edges) - 1, lambda n: (int(edges[n]), int(edges[n + 1])), self)

    def _require_open(self) -> None:
        if self._is_closed:
            raise TokshardError(f"{self.path}: the shard is closed; take views before closing it")

    def _view(self, start: int, stop: int) -> Tokens:
        import numpy as np  # a scan does without it, and starts much sooner

        self._require_open()
        parts = [
            np.frombuffer(self._maps[part.file], np.uint8, part.byte_count, part.byte_offset)
            for part in pieces(self._shard.extents, start * self._width, stop * self._width)
        ]
        stored = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])
        tokens = stored.view(np.dtype(self.dtype).newbyteorder("<"))
        if self._shard.id_bias:
            tokens = tokens - self._shard.id_bias
        tokens.flags.writeable = False
        return tokens

    def _edges_from_delimiters(self) -> Tokens:
        import numpy as np

        delimiter, count = self._delimiter, self._shard.token_count
        if not count:
            return np.zeros(1, np.int64)
        found = np.empty(0, np.int64)
        if delimiter is not None and self._shard.can_hold(delimiter):
            found = np.concatenate(
                [
                    start + np.flatnonzero(self._view(start, start + _SEARCH_TOKENS) == delimiter)
                    for start in range(0, count, _SEARCH_TOKENS)
                ]
            )
        if not len(found):
            cause = "nothing marks" if delimiter is None else f"{delimiter} never occurs to mark"
            raise TokshardError(f"{self.path}: {cause} its documents; give the delimiter as eot=ID")
        opens, closes = int(found[0]) == 0, int(found[-1]) == count - 1
        if side_in(self._shard, opens=opens, closes=closes) == "start":
            return np.append(found, count)  # any head belongs to the previous shard
        return np.unique(np.concatenate([[0], found + 1, [count]]))


class _Documents(Sequence["Tokens"]):
    def __init__(
        self, count: int, span_of: Callable[[int], tuple[int, int]], shard: OpenShard
    ) -> None:
        self._numbers, self._span_of, self._shard = range(count), span_of, shard

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, number: int) -> Tokens: ...

    @overload
    def __getitem__(self, number: slice) -> list[Tokens]: ...

    def __getitem__(self, number: int | slice) -> Tokens | list[Tokens]:
        if isinstance(number, slice):
            return [self[each] for each in self._numbers[number]]
        if not -len(self) <= operator.index(number) < len(self):
            raise IndexError(f"there is no document {number:,}; the shard has {len(self):,}")
        self._shard._require_open()
        return self._shard._view(*self._span_of(self._numbers[number]))
