"""Writes Parquet: a repaired copy of a table, or a conversion's documents. Pages get checksums."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokshard.core import limits
from tokshard.core.dtypes import INT32, INT64, UINT16, UINT32, TokenType
from tokshard.core.errors import TokshardError
from tokshard.core.shard import Shard
from tokshard.formats.base import Create, Origin, Rewriting, Writer
from tokshard.formats.common.copying import Kept, RowCopier, salvage
from tokshard.formats.common.decoding import decoding, kept_rows
from tokshard.formats.common.rows import RowWriter
from tokshard.formats.parquet.reading import footer_of, read_batches
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.storage.streams import OutputWriter
from tokshard.tokens.offsets import Offsets, Tokens, document_lengths

_COLUMN = "input_ids"
_GROUP_TOKENS, _SHARD_TOKENS = 1 << 22, 250_000_000
_CODECS = {0: "none", 2: "gzip", 4: "brotli", 5: "lz4", 6: "zstd", 7: "lz4"}
_GROUP_BYTES = 128 << 20  # of a copy; a larger row group is divided, to bound the memory


def _copy_rows(shard: Shard, kept: Kept, create: Create, name: str) -> None:
    output = create(name)
    with reopen(shard.extents[0].file) as file:
        footer = footer_of(file)
        columns = [*map(footer.metadata.schema.column, range(footer.metadata.num_columns))]
        with pq.ParquetWriter(
            OutputWriter(output),
            footer.schema,
            compression={
                each.path: _CODECS.get(chunk.codec, "snappy")
                for each, chunk in zip(columns, footer.groups[0].chunks, strict=True)
            },
            use_compliant_nested_type=not any(".list.item" in each.path for each in columns),
            use_deprecated_int96_timestamps=any(each.physical_type == "INT96" for each in columns),
            write_page_checksum=True,
        ) as writer:
            for group, (rows, _) in enumerate(footer.groups):
                own, kept = np.split(kept, [rows])
                for table in _kept_tables(file, group, own) if own.any() else ():
                    writer.write_table(table, len(table))
    output.finish()


def _kept_tables(file: File, group: int, kept: Kept) -> Iterator[Any]:
    batches, size = [], 0
    with decoding(file.path):
        for batch in read_batches(file, group):
            own, kept = np.split(kept, [len(batch)])
            batches += [kept_rows(batch, own)] if own.any() else []
            size += batch.nbytes
            if batches and (size > _GROUP_BYTES or not len(kept)):
                yield pa.Table.from_batches(batches)
                batches, size = [], 0


class _DocumentWriter(RowWriter):
    def __init__(self, create: Create, name: str, dtype: TokenType) -> None:
        super().__init__(dtype, _GROUP_TOKENS)
        self._output, self._name = create(name), name
        self._schema = pa.schema({_COLUMN: pa.list_(pa.type_for_alias(dtype.name))})
        self._writer = pq.ParquetWriter(
            OutputWriter(self._output), self._schema, write_page_checksum=True
        )

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: object) -> None:
        longest = document_lengths(lengths, counts).max(initial=0)
        if longest * self._dtype.width > limits.DECODED_BYTES.most:
            raise TokshardError(
                f"{self._name}: a document of {longest:,} tokens is too long for one row; pass "
                "the delimiter with --eot, so that it is cut into documents"
            )
        super().add_rows(lengths, counts, modes)

    def write_rows(self, edges: Offsets, ids: Tokens) -> None:
        column = pa.ListArray.from_arrays(edges.astype(np.int32), ids)
        self._writer.write_table(pa.table([column], schema=self._schema), len(column))

    def finish(self) -> None:
        self.flush()
        self._writer.close()
        self._output.finish()

    def close(self) -> None:
        with suppress(OSError):  # after a failure, the file is discarded anyway
            self._writer.close()


def _writer(create: Create, name: str, dtype: TokenType, origin: Origin) -> Writer:
    if origin.shard:
        return RowCopier(_copy_rows, create, name, dtype, origin)
    return _DocumentWriter(create, name, dtype)


REWRITING = Rewriting(
    (INT32, INT64, UINT16, UINT32), _writer, salvage, _SHARD_TOKENS, holds_rows=True
)
