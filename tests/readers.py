"""Shards read back as the upstream loaders do. Nothing here uses tokshard."""

import struct
from pathlib import Path

import numpy as np

from tests.writers import EOT, TYPE_CODES


def read_llmc(path):
    magic, version, count = np.fromfile(path, "<i4", 3)
    tokens = np.fromfile(
        path, {(20240520, 1): "<u2", (20240801, 7): "<u4"}[magic, version], offset=1024
    )
    assert len(tokens) == count
    return tokens.tolist()


def read_raw(path, dtype="uint16"):
    return np.fromfile(path, dtype).tolist()


def read_sentences(path):
    """Each document as a list of its sequences."""
    index, data = Path(path).with_suffix(".idx").read_bytes(), Path(path).read_bytes()
    code, count, entries = struct.unpack_from("<BQQ", index, 17)
    dtype = next(name for name, known in TYPE_CODES.items() if known == code)
    lengths = np.frombuffer(index, "<i4", count, 34)
    pointers = np.frombuffer(index, "<i8", count, 34 + 4 * count)
    firsts = np.frombuffer(index, "<i8", entries, 34 + 12 * count)
    sequences = [
        np.frombuffer(data, dtype, *place).tolist() for place in zip(lengths, pointers, strict=True)
    ]
    return [sequences[firsts[n] : firsts[n + 1]] for n in range(entries - 1)]


def read_megatron(path):
    return [[token for sequence in doc for token in sequence] for doc in read_sentences(path)]


def texts(tokens, position):
    """The documents of a stream, without their delimiters."""
    parts = [[]]
    for token in tokens:
        parts.append([]) if token == EOT else parts[-1].append(token)
    assert parts[0 if position == "start" else -1] == [], "a fragment"
    return parts[1:] if position == "start" else parts[:-1]


def snapshot(folder=".", hidden=False):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in files
        if hidden or not any(part.startswith(".") for part in path.relative_to(folder).parts)
    }
