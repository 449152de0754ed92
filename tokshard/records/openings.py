"""What opening a sound shard found, so that not even its header has to be read again."""

import dataclasses
import os
from typing import NamedTuple

from tokshard.core.dtypes import TokenType
from tokshard.core.shard import Extent, FileState, Shard, Traits
from tokshard.core.urls import is_url
from tokshard.formats.detect import SIMPLE_INDEXES
from tokshard.formats.names import companions

_State = tuple[int, int, int]  # a `FileState` without its path, which may be spelt otherwise later


class _StoredIndex(NamedTuple):
    kind: str
    place: int  # of its file, among those that may lie beside the tokens
    state: _State
    numbers: tuple[bool | int, ...]


class KeptOpening(NamedTuple):
    """Of one file of tokens, and perhaps one index beside it."""

    traits: Traits
    dtype: TokenType
    header: tuple[tuple[str, int | str], ...]
    head_bytes: int
    state: _State
    declared_documents: int | None
    stored_index: _StoredIndex | None

    @classmethod
    def of(cls, shard: Shard) -> "KeptOpening | None":
        """None if there is more to the shard than this can hold."""
        # Only opening a URL tells its version.
        if not (shard.extents and shard.dtype) or is_url(shard.path):
            return None
        index = None
        if (kind := type(shard.index).__name__) in SIMPLE_INDEXES:
            fields = dataclasses.fields(SIMPLE_INDEXES[kind])
            state, *numbers = (getattr(shard.index, field.name) for field in fields)
            if state.path in (beside := companions(shard.path)):
                index = _StoredIndex(kind, beside.index(state.path), state[1:], tuple(numbers))
        file, head_bytes, _ = shard.extents[0]
        described = shard.traits, shard.dtype, shard.header
        opening = cls(*described, head_bytes, file[1:], shard.declared_documents, index)
        return opening if opening.at(shard.path) == shard else None

    def at(self, path: str) -> Shard | None:
        """None if a file has appeared beside it. The caller checks the files' states."""
        beside = companions(path)
        own = beside[self.stored_index.place :][:1] if self.stored_index else []
        if any(os.path.lexists(other) for other in beside if other not in own):
            return None
        file, index, others = FileState(path, *self.state), None, tuple[FileState, ...]()
        if self.stored_index and own:
            others = (FileState(own[0], *self.stored_index.state),)
            index = SIMPLE_INDEXES[self.stored_index.kind](*others, *self.stored_index.numbers)
        return Shard(
            path,
            self.traits,
            self.dtype,
            extents=(Extent(file, self.head_bytes, file.size - self.head_bytes),),
            companions=others,
            index=index,
            declared_documents=self.declared_documents,
            header=self.header,
        )
