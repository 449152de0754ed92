"""A set in each kind of container, and what its loader makes of it. Nothing here uses tokshard.

A row is a dict of its columns. Those beside `ids` follow from the ids, so a row shows by itself
whether its columns are still in step.
"""

import gzip
import json
import struct
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tests import container_writers as writers
from tests.format_writers import read_olmo
from tests.writers import flat, write, write_raw

# What a loader raises when it refuses a set.
REFUSALS = (
    *(AssertionError, AttributeError, EOFError, LookupError, OSError, TypeError, ValueError),
    *(pa.ArrowException, struct.error, writers.zstd.ZstdError, zlib.error),
)
_STATE_KEYS = {
    *("_data_files", "_fingerprint", "_split", "_output_all_columns"),
    *("_format_columns", "_format_kwargs", "_format_type"),
}
_MDS_KEYS = {
    *("column_encodings", "column_names", "column_sizes", "compression", "format", "hashes"),
    *("raw_data", "samples", "size_limit", "version", "zip_data"),
}


def full_row(ids):
    prompt = min(2 + ids[0] % 3, len(ids) - 1)
    return {
        "ids": ids,
        "labels": [-100] * prompt + ids[prompt:],
        "mask": [0] * prompt + [1] * (len(ids) - prompt),
        "note": f"n{sum(ids)}",
    }


class Container(NamedTuple):
    format: str
    write: Callable  # takes the folder and the rows of each shard, and gives the shards' paths
    load: Callable  # takes the folder
    columns: tuple[str, ...] = ()  # beside the ids
    is_packed: bool = False  # its ids are not stored as they are

    def rows(self, docs):
        rows = map(full_row, docs)
        return [{name: row[name] for name in ("ids", *self.columns)} for row in rows]

    def make(self, folder, parts):
        """`parts` has the documents of each shard."""
        return [*map(str, self.write(folder, [*map(self.rows, parts)]))]


def _ids(rows):
    return [row["ids"] for row in rows]


def _table(rows):
    others = {name: [row[name] for row in rows] for name in rows[0] if name != "ids"}
    return writers.token_table(_ids(rows), **others)


def _rows_of(table):
    table.validate(full=True)
    names = ["ids" if name == "input_ids" else name for name in table.column_names]
    return table.rename_columns(names).to_pylist()


def _lone_files(format, write_table, read_table, columns=(), *, is_packed=False, **options):
    def write_all(folder, parts):
        return [
            write_table(f"{folder}/t_{n}.{format}", _table(rows), _block_rows(rows), **options)
            for n, rows in enumerate(parts)
        ]

    def load(folder):
        paths = sorted(Path(folder).glob(f"*.{format}"))
        return [row for path in paths for row in _rows_of(read_table(path))]

    return Container(format, write_all, load, columns, is_packed)


def _block_rows(rows):
    return max(len(rows) // 5, 2)


def _save_to_disk(folder, parts):
    names = [f"data-{n:05}-of-{len(parts):05}.arrow" for n in range(len(parts))]
    paths = [
        writers.write_arrow(f"{folder}/{name}", _table(rows), _block_rows(rows))
        for name, rows in zip(names, parts, strict=True)
    ]
    writers.write_state(folder, names)
    return paths


def _load_from_disk(folder):
    state = json.loads(Path(folder, "state.json").read_text())
    assert state.keys() >= _STATE_KEYS
    assert isinstance(json.loads(Path(folder, "dataset_info.json").read_text()), dict)
    files = (Path(folder, each["filename"]).read_bytes() for each in state["_data_files"])
    return [row for data in files for row in _rows_of(pa.ipc.open_stream(data).read_all())]


def _litdata(*, compressed):
    def load(folder):
        config = writers.read_index(folder)["config"]
        assert config["item_loader"] == "TokensLoader"
        assert config["compression"] in (None, "zstd")
        version, leaf = json.loads(config["data_spec"])
        assert (version, leaf) == (1, {"type": None, "context": None, "children_spec": []})
        return [{"ids": ids} for ids in writers.read_litdata(folder)]

    def write_all(folder, parts):
        return writers.write_litdata(folder, [*map(_ids, parts)], compressed=compressed)

    return Container("litdata", write_all, load, is_packed=compressed)


def _mds(columns=(), *, merged=False, **options):
    known = {"labels": "ndarray:int32", "note": "str"}
    encodings = {"tokens": "ndarray:int32"} | {name: known[name] for name in columns}

    def write_all(folder, parts):
        shards = [[row | {"tokens": row["ids"]} for row in rows] for rows in parts]
        if not merged:
            return writers.write_mds(folder, shards, encodings, **options)
        groups = dict(zip("ab", filter(None, (shards[:1], shards[1:])), strict=False))
        paths = [
            path
            for group, own in groups.items()
            for path in writers.write_mds(f"{folder}/{group}", own, encodings, **options)
        ]
        writers.merge_mds(folder, groups)
        return paths

    def load(folder):
        for group in {shard.parent for shard in Path(folder).glob("[ab]/*.mds")}:
            _load_mds(group)
        return _load_mds(folder)

    return Container("mds", write_all, load, columns, "compression" in options)


def _load_mds(folder):
    """By the columns of each entry. A shard's own copy of them is never read."""
    index, samples = writers.read_index(folder), iter(writers.read_mds(folder))
    assert index["version"] == 2
    rows = []
    for entry in index["shards"]:
        assert (entry.keys(), entry["format"], entry["version"]) == (_MDS_KEYS, "mds", 2)
        assert (entry["compression"] is None) == (entry["zip_data"] is None)
        rows += (_mds_row(entry, next(samples)) for _ in range(entry["samples"]))
    return rows


def _mds_row(entry, sample):
    row, count = {}, len(entry["column_names"])
    assert entry["column_sizes"] == [None] * count
    at, sizes = 4 * count, struct.unpack_from(f"<{count}I", sample)
    columns = zip(entry["column_names"], entry["column_encodings"], sizes, strict=True)
    for name, encoding, size in columns:
        data, at = sample[at : at + size], at + size
        decode = {
            "str": partial(bytes.decode, errors="replace"),
            "ndarray:int32": writers.mds_array,
        }[encoding]
        row["ids" if name == "tokens" else name] = decode(data)
    return row


def _write_masked(folder, parts):
    paths = []
    for number, rows in enumerate(parts):
        ends = np.cumsum([len(row["ids"]) for row in rows])
        lines = "".join(f"{a},{b}\n" for a, b in zip([0, *ends[:-1]], ends, strict=True))
        stem = f"{folder}/token_ids_part_{number:04}"
        write(f"{stem}.csv.gz", gzip.compress(lines.encode(), mtime=0))
        mask = flat(row["mask"] for row in rows)
        write_raw(f"{folder}/labels_mask_part_{number:04}.npy", mask, "uint8")
        paths.append(write_raw(f"{stem}.npy", flat(_ids(rows)), "uint32"))
    return paths


def _load_masked(folder):
    rows, files = [], (sorted(Path(folder).glob(f"{name}_*.npy")) for name in ("token", "labels"))
    for path, mask_path in zip(*files, strict=True):
        mask = [*mask_path.read_bytes()]
        assert 4 * len(mask) == path.stat().st_size
        for ids in read_olmo(path, "uint32"):
            rows.append({"ids": ids, "mask": mask[: len(ids)]})
            mask = mask[len(ids) :]
    return rows


_arrow = partial(_lone_files, "arrow", writers.write_arrow, writers.read_arrow)
_parquet = partial(
    _lone_files, "parquet", writers.write_parquet, writers.read_parquet, is_packed=True
)
CONTAINERS = {
    "arrow-stream": _arrow(("labels", "note")),
    "arrow-file": _arrow(as_file=True),
    "arrow-lz4": _arrow(("note",), compression="lz4", is_packed=True),
    "arrow-saved": Container("arrow", _save_to_disk, _load_from_disk),
    "parquet": _parquet(),
    "parquet-checked": _parquet(("note",), write_page_checksum=True, store_schema=False),
    "litdata": _litdata(compressed=False),
    "litdata-zstd": _litdata(compressed=True),
    "mds": _mds(),
    "mds-zstd": _mds(compression="zstd"),
    "mds-columns": _mds(("labels", "note")),
    "mds-hashed": _mds(hashes=("sha1", "xxh64")),
    "mds-merged": _mds(merged=True),
    "olmo-masked": Container("olmo", _write_masked, _load_masked, ("mask",)),
}
