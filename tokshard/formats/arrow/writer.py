"""Writes a repaired copy of an Arrow stream or file, with its schema and its batches."""

from functools import partial

import numpy as np
import pyarrow as pa

from tokshard.core.shard import Shard
from tokshard.formats.arrow.messages import framing_of
from tokshard.formats.arrow.reading import read_batch, read_schema, whole_batches
from tokshard.formats.base import Create, Rewriting
from tokshard.formats.common.copying import Kept, RowCopier, salvage
from tokshard.formats.common.decoding import kept_rows
from tokshard.storage.files import reopen
from tokshard.storage.streams import OutputWriter


def _copy_rows(shard: Shard, kept: Kept, create: Create, name: str) -> None:
    output = create(name)
    with reopen(shard.extents[0].file) as file:
        framing = framing_of(file)
        schema = read_schema(file, framing)
        batches = whole_batches(framing, schema)
        # LZ4 is what Feather uses, so every reader of compressed batches has it.
        compression = None if all(batch.is_plain for batch in batches) else "lz4"
        options = pa.ipc.IpcWriteOptions(compression=compression, emit_dictionary_deltas=True)
        begin = pa.ipc.new_file if framing.is_file else pa.ipc.new_stream
        with begin(OutputWriter(output), schema, options=options) as writer:
            for batch in batches:
                own, kept = np.split(kept, [batch.rows])
                if own.any():
                    writer.write_batch(kept_rows(read_batch(file, framing, batch), own))
    output.finish()


REWRITING = Rewriting((), partial(RowCopier, _copy_rows), salvage, holds_rows=True)
