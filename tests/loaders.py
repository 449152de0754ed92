"""What each format's own loader makes of a shard. Nothing here uses tokshard.

A loader returns the documents, or one list of tokens if its format marks none. It raises one of
`REFUSALS` where the real one would refuse the shard or read outside it.
"""

import csv
import gzip
import json
import struct
import tokenize
import zlib
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.container_writers import items_of, mds_array, zstd
from tests.writers import TYPE_CODES

REFUSALS = (
    *(AssertionError, EOFError, LookupError, OSError, OverflowError, SyntaxError, TypeError),
    *(ValueError, csv.Error, struct.error, tokenize.TokenError, zlib.error),
)
_TYPES = {code: np.dtype(name) for name, code in TYPE_CODES.items()}


def _array(data, dtype, count, byte_offset):
    assert count >= 0
    return np.frombuffer(data, dtype, count, byte_offset).tolist()


def _grouped(sequences, firsts):
    assert (firsts[0], firsts[-1], firsts) == (0, len(sequences), sorted(firsts))
    return [[token for each in sequences[a:b] for token in each] for a, b in pairwise(firsts)]


def _spans(data, dtype, spans):
    return [_array(data, dtype, b - a, a * np.dtype(dtype).itemsize) for a, b in spans]


def llmc(path, _=None):
    data = Path(path).read_bytes()
    magic, version, count, width = struct.unpack_from("<4i", data)
    width = {(20240520, 1): 2, (20240801, 7): 4, (278895051, 1): width}[magic, version]
    assert len(data) == 1024 + count * width
    return [_array(data, f"<u{width}", count, 1024)]


def llmc_eval(path, _=None):
    data, examples, at = Path(path).read_bytes(), [], 1024
    magic, version, count, longest = struct.unpack_from("<4i", data)
    assert (magic, version) == (20240522, 1)
    assert 0 < longest < 2**16
    for number in range(count):
        marker, size, stored_number, label, completions = struct.unpack_from("<5H", data, at)
        assert (marker, stored_number, completions) == (65535, number, 4)
        assert label < completions
        assert size <= longest
        words, tokens = _array(data, "<u2", size // 2 - 5, at + 10), []
        for _ in range(1 + completions):
            tokens, words = tokens + words[1 : 1 + words[0]], words[1 + words[0] :]
        examples.append(tokens)
        at += size
    return examples


def megatron(path, _=None, lists_documents=True):
    """`path` may be the first of several slices."""
    prefix, is_sliced, _ = str(path).removesuffix(".bin").partition("-00000-of-")
    files = sorted(Path().glob(f"{prefix}-*-of-*.bin")) if is_sliced else [Path(path)]
    index, data = Path(f"{prefix}.idx").read_bytes(), b"".join(map(Path.read_bytes, files))
    magic, version, code, count = struct.unpack_from("<9sQBQ", index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    at = 34 if lists_documents else 26
    lengths, pointers = _array(index, "<i4", count, at), _array(index, "<i8", count, at + 4 * count)
    sequences = [_array(data, _TYPES[code], *each) for each in zip(lengths, pointers, strict=True)]
    if not lists_documents:
        return sequences
    entries = int.from_bytes(index[26:34], "little")
    return _grouped(sequences, _array(index, "<i8", entries, at + 12 * count))


def fairseq(path, _=None):
    return megatron(path, lists_documents=False)


def tntidx(path, _=None):
    index, data = Path(path).with_suffix(".idx").read_bytes(), Path(path).read_bytes()
    magic, version, code, width, count, size_count, entries = struct.unpack_from("<8s6Q", index)
    assert (magic, version) == (b"TNTIDX\0\0", 1)
    words = np.frombuffer(index, "<i8", offset=56 if entries else 48).tolist()
    dimensions, offsets = words[: count + 1], words[count + 1 : 2 * count + 2]
    sizes, firsts = words[2 * count + 2 :][:size_count], words[2 * count + 2 + size_count :]
    assert (dimensions, len(firsts)) == ([*range(len(offsets))], entries)
    sequences = [_array(data, _TYPES[code], sizes[n], offsets[n] * width) for n in range(count)]
    if entries:
        return _grouped(sequences, firsts)
    return [(np.array(each, _TYPES[code]) - 1).tolist() for each in sequences]


def litpkds(path, _=None):
    data = Path(path).read_bytes()
    magic, version, code, count = struct.unpack_from("<7sQBQ", data)
    assert (magic, version) == (b"LITPKDS", 1)
    return [_array(data, _TYPES[code], count, 24)]


def npy(path, _=None):
    return [np.load(path, mmap_mode="r").ravel().tolist()]


def raw(path, dtype):
    return [np.frombuffer(Path(path).read_bytes(), dtype).tolist()]


def datatrove(path, dtype):
    if not (index := Path(f"{path}.index")).exists():
        return raw(path, dtype)
    ends = np.frombuffer(index.read_bytes(), "<u8").tolist()
    return _spans(Path(path).read_bytes(), dtype, pairwise([0, *ends]))


def olmo(path, dtype):
    if not (table := Path(path).with_suffix(".csv.gz")).exists():
        return raw(path, dtype)
    with gzip.open(table, "rt", encoding="latin-1", newline="") as file:
        spans = [(int(row[0]), int(row[1])) for row in csv.reader(file) if row]
    return _spans(Path(path).read_bytes(), dtype, spans)


def _ids_of(table):
    table.validate(full=True)
    return table.column(0).to_pylist()


def arrow(path, _=None):
    data = Path(path).read_bytes()
    begin = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
    only_ids = [begin(data).schema.get_field_index("input_ids")]
    return _ids_of(begin(data, options=pa.ipc.IpcReadOptions(included_fields=only_ids)).read_all())


def parquet(path, _=None):
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        return _ids_of(file.read(["input_ids"], use_threads=False))


def _unpacked(path):
    data = Path(path).read_bytes()
    return zstd.decompress(data) if ".zstd" in Path(path).name else data


def litdata(path, dtype):
    """TokensLoader skips the offsets."""
    data = _unpacked(path)
    return [np.frombuffer(data, dtype, offset=4 * int.from_bytes(data[:4], "little") + 8).tolist()]


def mds(path, dtype):
    """Of columns that all vary in size, with the tokens in the last."""
    data = _unpacked(path)
    count, first = struct.unpack_from("<II", data)
    columns, rows = len(json.loads(data[4 * count + 8 : first])["column_names"]), []
    for sample in items_of(data):
        stored = sample[4 * columns + sum(struct.unpack_from(f"<{columns - 1}I", sample)) :]
        rows.append(mds_array(stored, dtype))
    return rows


# Each takes a path and, for formats that do not declare it, the type of the tokens.
LOADERS = {
    load.__name__.replace("_", "-"): load
    for load in (
        llmc,
        llmc_eval,
        megatron,
        fairseq,
        tntidx,
        litpkds,
        npy,
        raw,
        datatrove,
        olmo,
        arrow,
        parquet,
        litdata,
        mds,
    )
}
