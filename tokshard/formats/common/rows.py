"""For writers that need each document whole."""

import numpy as np

from tokshard.core.dtypes import TokenType
from tokshard.formats.base import Writer
from tokshard.tokens.offsets import NOWHERE, Offsets, Tokens, document_lengths, edges_of


class RowWriter(Writer):
    """Gathers the rows and their tokens, and hands on those that are complete."""

    def __init__(self, dtype: TokenType, batch_tokens: int) -> None:
        self._dtype, self._batch_bytes = dtype, batch_tokens * dtype.width
        self._lengths, self._tokens = NOWHERE, bytearray()

    def write_rows(self, edges: Offsets, ids: Tokens) -> None:
        raise NotImplementedError

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: object) -> None:
        self._lengths = np.append(self._lengths, document_lengths(lengths, counts))

    def add_tokens(self, data: memoryview) -> None:
        self._tokens += data
        if len(self._tokens) >= self._batch_bytes:
            self.flush()

    def flush(self) -> None:
        edges = edges_of(self._lengths)
        if rows := int(edges[1:].searchsorted(len(self._tokens) // self._dtype.width, "right")):
            ids = np.frombuffer(self._tokens, self._dtype.numpy_name, edges[rows])
            self.write_rows(edges[: rows + 1], ids)
            self._lengths, self._tokens = self._lengths[rows:], self._tokens[ids.nbytes :]
