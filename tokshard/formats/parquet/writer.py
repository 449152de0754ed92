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
from tokshard.formats.parquet.reading import footer_of, read_batches
from tokshard.storage.files import reopen
from tokshard.storage.local import File
from tokshard.storage.streams import OutputWriter
from tokshard.tokens.offsets import NOWHERE, Offsets, document_lengths, edges_of

_COLUMN = "input_ids"
_GROUP_TOKENS, _SHARD_TOKENS = 1 << 22, 250_000_000
_GROUP_BYTES = 128 << 20  # of a copy; a larger row group is divided, to bound the memory


def _copy_rows(shard: Shard, kept: Kept, create: Create, name: str) -> None:
    output = create(name)
    with reopen(shard.extents[0].file) as file:
        footer = footer_of(file)
        first_group = footer.metadata.row_group(0)
        columns = [*map(first_group.column, range(first_group.num_columns))]
        with pq.ParquetWriter(
            OutputWriter(output),
            footer.schema,
            compression={
                each.path_in_schema: each.compression.replace("UNCOMPRESSED", "NONE")
                for each in columns
            },
            use_compliant_nested_type=not any(
                ".list.item" in each.path_in_schema for each in columns
            ),
            use_deprecated_int96_timestamps=any(each.physical_type == "INT96" for each in columns),
            write_page_checksum=True,
        ) as writer:
            for group in range(footer.metadata.num_row_groups):
                own, kept = np.split(kept, [footer.metadata.row_group(group).num_rows])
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


class _DocumentWriter(Writer):
    def __init__(self, create: Create, name: str, dtype: TokenType) -> None:
        self._output, self._dtype, self._name = create(name), dtype, name
        self._schema = pa.schema({_COLUMN: pa.list_(pa.type_for_alias(dtype.name))})
        self._writer = pq.ParquetWriter(
            OutputWriter(self._output), self._schema, write_page_checksum=True
        )
        self._lengths, self._tokens = NOWHERE, bytearray()  # that wait to be written

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: object) -> None:
        lengths = document_lengths(lengths, counts)
        if lengths.max(initial=0) * self._dtype.width > limits.DECODED_BYTES.most:
            raise TokshardError(
                f"{self._name}: a document of {lengths.max():,} tokens is too long for one row; "
                "pass the delimiter with --eot, so that it is cut into documents"
            )
        self._lengths = np.append(self._lengths, lengths)

    def add_tokens(self, data: memoryview) -> None:
        self._tokens += data
        if len(self._tokens) >= _GROUP_TOKENS * self._dtype.width:
            self._write_whole_rows()

    def finish(self) -> None:
        self._write_whole_rows()
        self._writer.close()
        self._output.finish()

    def close(self) -> None:
        with suppress(OSError):  # after a failure, the file is discarded anyway
            self._writer.close()

    def _write_whole_rows(self) -> None:
        edges, width = edges_of(self._lengths), self._dtype.width
        if rows := int(edges[1:].searchsorted(len(self._tokens) // width, "right")):
            ids = np.frombuffer(self._tokens, self._dtype.numpy_name, edges[rows])
            column = pa.ListArray.from_arrays(edges[: rows + 1].astype(np.int32), ids)
            self._writer.write_table(pa.table([column], schema=self._schema), rows)
            self._lengths, self._tokens = self._lengths[rows:], self._tokens[ids.nbytes :]


def _writer(create: Create, name: str, dtype: TokenType, origin: Origin) -> Writer:
    if origin.shard:
        return RowCopier(_copy_rows, create, name, dtype, origin)
    return _DocumentWriter(create, name, dtype)


REWRITING = Rewriting(
    (INT32, INT64, UINT16, UINT32), _writer, salvage, _SHARD_TOKENS, holds_rows=True
)
