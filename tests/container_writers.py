"""Arrow, Parquet, litdata and MDS sets as their libraries write them. Nothing here uses tokshard.

`.ci/test_containers.py` holds these writers and readers to the libraries themselves.
"""

import bz2
import gzip
import hashlib
import json
import struct
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {
    "zstd": zstd.compress,
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "br": lambda data: pa.compress(data, "brotli", asbytes=True),
    "snappy": lambda data: pa.compress(data, "snappy", asbytes=True),
}
LITDATA_TYPES = {
    "int32": "no_header_tensor:16",
    "int64": "no_header_tensor:18",
    "uint16": "no_header_numpy:5",
    "uint32": "no_header_numpy:6",
}


def _new(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def parts_of(rows, count):
    return [rows[a:b] for a, b in pairwise(len(rows) * n // count for n in range(count + 1))]


def token_table(rows, dtype="int32", **columns):
    return pa.table({"input_ids": pa.array(rows, pa.list_(pa.type_for_alias(dtype))), **columns})


def write_arrow(path, table, batch_rows=10, *, as_file=False, compression=None):
    begin = pa.ipc.new_file if as_file else pa.ipc.new_stream
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with begin(str(_new(path)), table.schema, options=options) as writer:
        writer.write_table(table, batch_rows)
    return str(path)


def save_to_disk(folder, table, files=1, batch_rows=10):
    names = [f"data-{n:05}-of-{files:05}.arrow" for n in range(files)]
    for name, part in zip(names, parts_of(table, files), strict=True):
        write_arrow(Path(folder, name), part, batch_rows)
    write_state(folder, names)
    return [f"{folder}/{name}" for name in names]


def write_state(folder, names):
    state = {
        "_data_files": [{"filename": name} for name in names],
        "_fingerprint": "0123456789abcdef",
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    Path(folder, "state.json").write_text(json.dumps(state, indent=2, sort_keys=True))
    Path(folder, "dataset_info.json").write_text("{}")


def read_arrow(path):
    data = Path(path).read_bytes()
    return (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()


def write_parquet(path, table, group_rows=10, **options):
    pq.write_table(table, _new(path), row_group_size=group_rows, **options)
    return str(path)


def read_parquet(path):
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read()


def chunk_bytes(items, config=b""):
    offsets = 4 * len(items) + 8 + len(config) + np.cumsum([0, *map(len, items)])
    return np.append(len(items), offsets).astype("<u4").tobytes() + config + b"".join(items)


def items_of(data):
    [count] = struct.unpack_from("<I", data)
    return [data[a:b] for a, b in pairwise(struct.unpack_from(f"<{count + 1}I", data, 4))]


def write_litdata(folder, chunks, dtype="int32", *, compressed=False):
    """`chunks` has the rows of each."""
    entries = []
    for number, rows in enumerate(chunks):
        data = chunk_bytes([np.asarray(row, dtype).tobytes() for row in rows])
        name = f"chunk-0-{number}{'.zstd' * compressed}.bin"
        _new(Path(folder, name)).write_bytes(zstd.compress(data) if compressed else data)
        tokens = sum(map(len, rows))
        entries.append(
            {"chunk_bytes": len(data), "chunk_size": len(rows), "dim": tokens, "filename": name}
        )
    config = {
        "chunk_bytes": None,
        "chunk_size": max(entry["dim"] for entry in entries),
        "compression": "zstd" if compressed else None,
        "data_format": [LITDATA_TYPES[dtype]],
        "data_spec": '[1, {"type": null, "context": null, "children_spec": []}]',
        "encryption": None,
        "item_loader": "TokensLoader",
    }
    write_index(folder, {"chunks": entries, "config": config, "updated_at": "1.0"})
    return [f"{folder}/{entry['filename']}" for entry in entries]


def write_index(folder, index):
    Path(folder, "index.json").write_text(json.dumps(index, sort_keys=True))


def read_index(folder):
    return json.loads(Path(folder, "index.json").read_text())


def read_litdata(folder):
    """The rows of the chunks that the index lists."""
    index, rows = read_index(folder), []
    [dtype] = [
        name for name, code in LITDATA_TYPES.items() if [code] == index["config"]["data_format"]
    ]
    for entry in index["chunks"]:
        data = Path(folder, entry["filename"]).read_bytes()
        data = zstd.decompress(data) if index["config"]["compression"] else data
        own = [np.frombuffer(item, dtype).tolist() for item in items_of(data)]
        assert (len(data), len(own), sum(map(len, own))) == (
            entry["chunk_bytes"],
            entry["chunk_size"],
            entry["dim"],
        )
        rows += own
    return rows


def mds_value(encoding, value):
    kind, *details = encoding.split(":")
    if kind != "ndarray":
        return {"str": str.encode, "int": struct.Struct("<q").pack, "bytes": bytes, "pkl": bytes}[
            kind
        ](value)
    array = np.asarray(value, *details[:1])
    if len(details) == 2:
        return array.tobytes()
    width = next(n for n in range(4) if max(array.shape) < 256 ** (1 << n))
    head = bytes([4 * array.ndim + width]) + np.array(array.shape, f"<u{1 << width}").tobytes()
    code = bytes([8 * array.itemsize + (array.dtype.kind == "i")])
    return code * (not details) + head + array.tobytes()


def mds_array(data, dtype="int32"):
    """From the encoding ndarray:DTYPE."""
    rank, width = data[0] >> 2, 1 << (data[0] & 3)
    shape = np.frombuffer(data, f"<u{width}", rank, 1)
    return np.frombuffer(data, dtype, offset=1 + rank * width).reshape(shape).tolist()


def mds_size(encoding):
    kind, *details = encoding.split(":")
    if len(details) == 2:
        return np.dtype(details[0]).itemsize * int(np.prod([*map(int, details[1].split(","))]))
    return 8 if kind == "int" else None


def write_mds(folder, shards, columns=None, *, compression=None, hashes=()):
    """`shards` has the samples of each: dicts by column, or else rows of tokens."""
    columns = dict(sorted((columns or {"tokens": "ndarray:int32"}).items()))
    config = {
        "column_encodings": [*columns.values()],
        "column_names": [*columns],
        "column_sizes": [*map(mds_size, columns.values())],
        "compression": compression,
        "format": "mds",
        "hashes": [*hashes],
        "size_limit": 1 << 26,
        "version": 2,
    }

    def encoded(sample):
        sample = sample if isinstance(sample, dict) else {"tokens": sample}
        values = [mds_value(encoding, sample[name]) for name, encoding in columns.items()]
        sizes = zip(values, config["column_sizes"], strict=True)
        return b"".join(
            [*(struct.pack("<I", len(value)) for value, size in sizes if size is None), *values]
        )

    def described(name, data):
        digests = {
            each: getattr(xxhash if "xx" in each else hashlib, each)(data).hexdigest()
            for each in hashes
        }
        return {"basename": name, "bytes": len(data), "hashes": digests}

    entries, paths = [], []
    for number, samples in enumerate(shards):
        name = f"shard.{number:05}.mds"
        data = chunk_bytes([*map(encoded, samples)], json.dumps(config, sort_keys=True).encode())
        entry = config | {
            "samples": len(samples),
            "raw_data": described(name, data),
            "zip_data": None,
        }
        if compression:
            name, data = f"{name}.{compression}", COMPRESSORS[compression](data)
            entry["zip_data"] = described(name, data)
        _new(Path(folder, name)).write_bytes(data)
        entries.append(entry)
        paths.append(f"{folder}/{name}")
    write_index(folder, {"shards": entries, "version": 2})
    return paths


def merge_mds(folder, groups):
    entries = []
    for group in groups:
        for entry in read_index(Path(folder, group))["shards"]:
            for file in filter(None, (entry["raw_data"], entry["zip_data"])):
                file["basename"] = f"{group}/{file['basename']}"
            entries.append(entry)
    write_index(folder, {"shards": entries, "version": 2})


def read_mds(folder):
    """The bytes of each sample that the index lists. Sizes and hashes are held to it."""
    samples = []
    for entry in read_index(folder)["shards"]:
        raw, packed = entry["raw_data"], entry["zip_data"]
        stored = data = Path(folder, (packed or raw)["basename"]).read_bytes()
        if packed:
            codec = {"gz": "gzip", "br": "brotli"}.get(entry["compression"], entry["compression"])
            data = (
                bz2.decompress(stored)
                if codec == "bz2"
                else pa.decompress(stored, raw["bytes"], codec, asbytes=True)
            )
        for file, content in ((raw, data), (packed or raw, stored)):
            assert file["bytes"] == len(content)
            for name, digest in file["hashes"].items():
                assert (
                    getattr(xxhash if "xx" in name else hashlib, name)(content).hexdigest()
                    == digest
                )
        assert len(items_of(data)) == entry["samples"]
        samples += items_of(data)
    return samples
