"""A shard as NumPy views of its mapped files: what `tokshard.open` returns."""

from __future__ import annotations

import mmap
import operator
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, overload

from tokshard.core.delimiter import Expected
from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings
from tokshard.core.shard import FileState, Shard
from tokshard.dataset.sides import delimiter_of
from tokshard.storage.call import Call, current_call, within
from tokshard.storage.maps import MappedFile, map_file
from tokshard.tokens.source import TokenSource

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Tokens = NDArray[Any]

_LARGEST_COPY_BYTES = 1 << 31


class OpenShard:
    """Arrays taken from it stay valid after it is closed."""

    def __init__(self, shard: Shard, settings: Settings, expected: Expected | None) -> None:
        if shard.dtype is None:
            raise TokshardError(f"{shard.path}: holds no tokens, so there is nothing to open")
        self.path: str = shard.path
        self.format: str = shard.traits.name
        self.dtype: str = shard.dtype.name
        self._shard, self._settings, self._expected = shard, settings, expected
        self._place, self._layout = os.path.abspath(shard.path), TokenSource.of(shard)
        self._maps: dict[FileState, mmap.mmap] = {
            file: map_file(file) for file in shard.token_files if file.size and not shard.decoder
        }
        self._files, self._is_closed = ExitStack(), False
        self._call = current_call()  # which keeps what has been decoded lately

    def __enter__(self) -> OpenShard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.format} shard {self.path!r}: {self._shard.token_count:,} {self.dtype}>"

    def close(self) -> None:
        self._maps, self._is_closed, self._call = {}, True, Call()
        self._files.close()

    @property
    def tokens(self) -> Tokens:
        """Every token, read-only. A copy if they lie in several places, or are stored shifted."""
        if len(self._shard.extents) > 1 and self._shard.byte_count > _LARGEST_COPY_BYTES:
            raise TokshardError(
                f"{self.path}: its parts cannot be viewed as one array; use its documents"
            )
        return self._view(0, self._shard.token_count)

    @cached_property
    def documents(self) -> Sequence[Tokens]:
        """Each with its delimiter. Without an index, the first use reads all the tokens."""
        self._require_open()
        if index := self._shard.index:
            boundaries = self._files.enter_context(index.open())
            return _DocumentViews(index.document_count, boundaries.span_of, self)
        with within(self._call):
            edges = self._edges_from_delimiters()
        return _DocumentViews(len(edges) - 1, lambda n: (int(edges[n]), int(edges[n + 1])), self)

    def _require_open(self) -> None:
        if self._is_closed:
            raise TokshardError(f"{self.path}: the shard is closed; take views before closing it")

    def _source(self) -> TokenSource:
        """A new one each time, since several threads may use this shard."""
        decoder = self._shard.decoder or (lambda file: MappedFile(file, self._maps[file]))
        return TokenSource.of(replace(self._shard, decoder=decoder))

    def _view(self, start: int, stop: int) -> Tokens:
        import numpy as np  # a scan does without it, and starts much sooner

        self._require_open()
        source, width = self._layout, self._layout.dtype.width
        parts = [*islice(source.pieces(start * width, stop * width), 2)]
        if len(parts) == 1 and parts[0].file in self._maps and not self._shard.stored(0):
            file, byte_offset, byte_count = parts[0]
            memory, dtype = self._maps[file], source.dtype.numpy_name
            tokens = np.frombuffer(memory, dtype, byte_count // width, byte_offset)
        else:
            tokens = self._source().array(start, stop)
        tokens.flags.writeable = False
        return tokens

    def _edges_from_delimiters(self) -> Tokens:
        import numpy as np

        from tokshard.tokens.documents import Documents

        shard, expected, source = self._shard, self._expected, self._source()
        if not shard.token_count:
            return np.zeros(1, np.int64)
        if expected is None or not any(map(len, source.find(expected.id))):
            cause = f"{expected.id} never occurs to mark" if expected else "nothing marks"
            raise TokshardError(f"{self.path}: {cause} its documents; pass the delimiter as eot=ID")
        placed = replace(shard, path=self._place)
        delimiter = delimiter_of(placed, expected, self._settings, source.first_and_last)
        first, *rest = Documents(source, delimiter=delimiter).edges()
        return np.concatenate([first, *(edges[1:] for edges in rest)])


class _DocumentViews(Sequence["Tokens"]):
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
        with within(self._shard._call):
            return self._shard._view(*self._span_of(self._numbers[number]))
