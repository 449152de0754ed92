"""Tables of integer lists, written by pyarrow. Nothing here uses tokshard."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

# As `datasets` stores them. The others are int64.
_TYPES = {"input_ids": pa.int32(), "attention_mask": pa.int8()}


def _table(path, columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return pa.table(
        {
            name: pa.array(rows, pa.list_(_TYPES.get(name, pa.int64())))
            for name, rows in columns.items()
        }
    )


def write_arrow(path, **columns):
    table = _table(path, columns)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=25)
    return Path(path)


def write_parquet(path, columns, **options):
    pq.write_table(_table(path, columns), path, **options)
    return Path(path)


def read_columns(path):
    is_parquet = Path(path).suffix == ".parquet"
    return (
        pq.read_table(path) if is_parquet else pa.ipc.open_stream(str(path)).read_all()
    ).to_pydict()
