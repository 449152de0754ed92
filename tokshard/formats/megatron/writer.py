"""Writes a pair with the same bytes as the builders of Megatron and fairseq, in bounded memory."""

import os
import tempfile

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import INT32, TokenType
from tokshard.core.errors import TokshardError
from tokshard.formats.base import Create, Origin, Writer
from tokshard.formats.megatron.index import HEADER, MAGIC, SHORT_HEADER, VERSION, type_code
from tokshard.formats.megatron.pair import DATA_SUFFIX, INDEX_SUFFIX, index_path
from tokshard.formats.megatron.slices import SlicedOutput
from tokshard.storage.output import Output
from tokshard.tokens.offsets import Offsets

_BLOCK_BYTES = 1 << 20


class PairWriter(Writer):
    def __init__(
        self,
        create: Create,
        name: str,
        dtype: TokenType,
        origin: Origin,
        *,
        with_tokens: bool,
        lists_documents: bool,
    ) -> None:
        self._name, self._dtype, self._lists_documents = name, dtype, lists_documents
        self._header = HEADER if lists_documents else SHORT_HEADER
        self._data: Output | SlicedOutput | None = None
        index_name, old = name.removesuffix(DATA_SUFFIX) + INDEX_SUFFIX, origin.shard
        if old:
            index_name = os.path.basename(index_path(old.path))
        if with_tokens and old and len(old.extents) > 1:
            self._data = SlicedOutput(create, old.extents, origin.token_count * dtype.width)
        elif with_tokens:
            self._data = create(name)
        self._index = create(index_name)
        self._index.write(bytes(self._header.size))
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
                "index; pass the delimiter with --eot, so that it is cut into documents"
            )
        self._index.write(lengths.astype("<i4").data)
        self._documents.write((self._sequences + np.cumsum(counts, dtype="<i8")).data)
        if modes is not None:
            self._modes.write(modes.tobytes())
        self._sequences += len(lengths)
        self._entries += len(counts)

    def finish(self) -> None:
        index, lengths_end, pointer = self._index, self._index.size, 0
        for offset in range(self._header.size, lengths_end, _BLOCK_BYTES):
            stored = index.read(offset, min(_BLOCK_BYTES, lengths_end - offset))
            pointers = np.concatenate([[pointer], np.frombuffer(stored, "<i4")], dtype="<i8")
            pointers[1:] *= self._dtype.width
            np.cumsum(pointers, out=pointers)
            index.write(pointers[:-1].data)
            pointer = int(pointers[-1])
        for spool in (self._documents, self._modes) if self._lists_documents else ():
            spool.seek(0)
            while block := spool.read(_BLOCK_BYTES):
                index.write(block)
        header = HEADER.pack(MAGIC, VERSION, type_code(self._dtype), self._sequences, self._entries)
        index.overwrite(0, header[: self._header.size])
        for output in filter(None, (self._data, index)):
            output.finish()

    def close(self) -> None:
        self._documents.close()
        self._modes.close()
