"""Writes the files of dolma's MemmapWriter. A repair keeps each document's id and source."""

import zlib
from collections.abc import Iterator
from itertools import chain, compress, count, islice

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import TokenType
from tokshard.core.shard import Shard
from tokshard.formats.base import Create, Origin, Writer
from tokshard.formats.common.recovery import Clues, Recovery, Remedy, Unfixable
from tokshard.formats.common.reindex import recover_rows
from tokshard.formats.olmo.table import TableIndex, read_rows, table_path
from tokshard.tokens.offsets import Offsets, document_lengths


def recover(shard: Shard, clues: Clues) -> Recovery:
    if shard.has("bad-sidecar"):
        raise Unfixable("the ids and sources in its table cannot be reconstructed")
    remedies = {"bad-magic": Remedy("lossless", "remove the NumPy header")}
    recovery = recover_rows(shard, clues, remedies if shard.has("bad-magic") else {})
    if any(remedy.fix == "lossy" for remedy in recovery.remedies.values()):
        raise Unfixable("its delimiters and the rows of its table differ in number")
    return recovery


class OlmoWriter(Writer):
    def __init__(
        self, create: Create, name: str, _: TokenType, origin: Origin, *, with_tokens: bool
    ) -> None:
        index = origin.shard.index if origin.shard else None
        self._data = create(name) if with_tokens else None
        self._table = create(table_path(name)) if index or not origin.shard else None
        self._deflater, self._end = zlib.compressobj(wbits=31), 0
        self._rests = _made_up(name)
        if isinstance(index, TableIndex):
            self._rests = (rest for _, _, rest in chain.from_iterable(read_rows(index.file)))
        self._kept: list[bytes] | None = None

    def add_tokens(self, data: memoryview) -> None:
        assert self._data is not None
        self._data.write(data)

    def keep_documents(self, kept: NDArray[np.bool_]) -> None:
        self._kept = [*compress(islice(self._rests, len(kept)), kept.tolist())]

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: object) -> None:
        if self._table is None:
            return
        edges = np.cumsum(np.append(self._end, document_lengths(lengths, counts))).tolist()
        rests = islice(self._rests, len(counts)) if self._kept is None else self._kept
        rows = (b"%d,%d%b" % row for row in zip(edges[:-1], edges[1:], rests, strict=True))
        self._table.write(self._deflater.compress(b"".join(rows)))
        self._end = edges[-1]

    def finish(self) -> None:
        if self._table:
            self._table.write(self._deflater.flush())
        for output in filter(None, (self._data, self._table)):
            output.finish()

    def close(self) -> None:
        self._rests = iter(())  # which closes the old table


def _made_up(name: str) -> Iterator[bytes]:
    """For documents from elsewhere: their number as the id, and this shard as the source."""
    source = name.replace('"', '""').encode(errors="replace")
    return (b',%d,"%b",%d\r\n' % (number, source, number + 1) for number in count())
