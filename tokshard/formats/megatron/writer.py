"""Writes a pair with the same bytes as Megatron's IndexedDatasetBuilder, in bounded memory."""

import os
import tempfile

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import INT32, TokenType
from tokshard.core.errors import TokshardError
from tokshard.formats.base import Create
from tokshard.formats.megatron.index import HEADER, MAGIC, TYPE_CODES, VERSION
from tokshard.formats.megatron.pair import index_path
from tokshard.formats.stream import Offsets

_BLOCK_BYTES = 1 << 20


class PairWriter:
    def __init__(self, create: Create, name: str, dtype: TokenType, *, with_tokens: bool) -> None:
        self._name, self._dtype = name, dtype
        self._data = create(name) if with_tokens else None
        self._index = create(index_path(name))
        self._index.write(bytes(HEADER.size))
        self._sequences, self._entries = 0, 1
        # These come after arrays whose length is not known yet.
        self._documents, self._modes = (
            tempfile.SpooledTemporaryFile(_BLOCK_BYTES, dir=os.path.dirname(self._index.path))  # noqa: SIM115
            for _ in range(2)
        )
        self._documents.write(bytes(8))

    def add_tokens(self, data: memoryview) -> None:
        assert self._data is not None
        self._data.write(data)

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: NDArray[np.int8] | None) -> None:
        if lengths.max(initial=0) > INT32.highest:
            raise TokshardError(
                f"{self._name}: a sequence of {lengths.max():,} tokens does not fit Megatron's "
                "index; give the delimiter with --eot, so that it is cut into documents"
            )
        self._index.write(lengths.astype("<i4").data)
        self._documents.write((self._sequences + np.cumsum(counts, dtype="<i8")).data)
        if modes is not None:
            self._modes.write(modes.tobytes())
        self._sequences += len(lengths)
        self._entries += len(counts)

    def finish(self) -> None:
        index, lengths_end, pointer = self._index, self._index.size, 0
        for offset in range(HEADER.size, lengths_end, _BLOCK_BYTES):
            stored = index.read(offset, min(_BLOCK_BYTES, lengths_end - offset))
            pointers = np.concatenate([[pointer], np.frombuffer(stored, "<i4")], dtype="<i8")
            pointers[1:] *= self._dtype.width
            np.cumsum(pointers, out=pointers)
            index.write(pointers[:-1].data)
            pointer = int(pointers[-1])
        for spool in (self._documents, self._modes):
            spool.seek(0)
            while block := spool.read(_BLOCK_BYTES):
                index.write(block)
        code = next(code for code, dtype in TYPE_CODES.items() if dtype == self._dtype)
        index.overwrite(0, HEADER.pack(MAGIC, VERSION, code, self._sequences, self._entries))
        for output in filter(None, (self._data, index)):
            output.finish()

    def close(self) -> None:
        self._documents.close()
        self._modes.close()
