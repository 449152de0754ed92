"""Writes a repaired chunk. The table of offsets comes first, so the tokens wait in memory."""

import numpy as np

from tokshard.core.dtypes import TokenType
from tokshard.core.shard import Shard
from tokshard.formats.base import Create, Origin, Rewriting, Writer
from tokshard.formats.common.chunks import Unpacking, table_for, write_chunk
from tokshard.formats.common.copying import salvage
from tokshard.formats.common.recovery import Clues, Recovery
from tokshard.formats.common.reindex import recover_rows
from tokshard.tokens.offsets import NOWHERE, Offsets, document_lengths


def _recover(shard: Shard, clues: Clues) -> Recovery:
    remedies = salvage(shard, clues).remedies
    remedies.pop("bad-index", None)
    return recover_rows(shard, clues, remedies)


class _ChunkWriter(Writer):
    def __init__(self, create: Create, name: str, dtype: TokenType, origin: Origin) -> None:
        decoder = origin.shard and origin.shard.decoder
        self._method = decoder.method if isinstance(decoder, Unpacking) else None
        self._create, self._name, self._width = create, name, dtype.width
        self._lengths, self._blocks = [NOWHERE], list[bytes]()

    def add_tokens(self, data: memoryview) -> None:
        self._blocks.append(bytes(data))

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: object) -> None:
        self._lengths.append(document_lengths(lengths, counts))

    def finish(self) -> None:
        table = table_for(np.concatenate(self._lengths) * self._width)
        write_chunk(self._create, self._name, self._method, [table, *self._blocks])


REWRITING = Rewriting((), _ChunkWriter, _recover, holds_rows=True)
