"""Shards as the upstream writers lay them out. Nothing here uses tokshard."""

import hashlib
import json
import struct
from pathlib import Path

import numpy as np

VOCAB, EOT = 50257, 50256
TYPE_CODES = {
    "uint8": 1,
    "int8": 2,
    "int16": 3,
    "int32": 4,
    "int64": 5,
    "uint16": 8,
    "uint32": 9,
    "uint64": 10,
}


def words(count, seed=0, below=50000):
    """Ordinary ids: never 0, and never a delimiter."""
    return np.random.default_rng(seed).integers(10, below, count)


def documents(count=50, seed=0, below=50000, before=(), after=(EOT,)):
    """Document n has 20 + n % 30 ids of text."""
    return [
        [*before, *words(20 + n % 30, 1000 * seed + n, below).tolist(), *after]
        for n in range(count)
    ]


def flat(docs):
    return np.array([token for doc in docs for token in doc], np.int64)


def start_of(docs, number):
    return sum(map(len, docs[:number]))


def as_bytes(tokens, dtype):
    return np.asarray(tokens).astype(np.dtype(dtype).newbyteorder("<")).tobytes()


def llmc_header(*slots):
    return np.array([*slots, *[0] * (256 - len(slots))]).astype("<i4").tobytes()


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)
    return Path(path)


def write_raw(path, tokens, dtype="uint16"):
    return write(path, as_bytes(tokens, dtype))


def write_llmc(path, tokens, dtype="uint16", header=None):
    variant = {"uint16": (20240520, 1), "uint32": (20240801, 7)}[dtype]
    return write(path, llmc_header(*(header or (*variant, len(tokens)))) + as_bytes(tokens, dtype))


def index_bytes(lengths, dtype="uint16", pointers=None, document_indices=None, modes=()):
    lengths = np.asarray(lengths, np.int64)
    if pointers is None:
        pointers = (np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize
    if document_indices is None:
        document_indices = range(len(lengths) + 1)
    counts = struct.pack("<QBQQ", 1, TYPE_CODES[dtype], len(lengths), len(document_indices))
    arrays = (lengths, "int32"), (pointers, "int64"), (document_indices, "int64"), (modes, "int8")
    return b"MMIDIDX\0\0" + counts + b"".join(as_bytes(*array) for array in arrays)


def write_megatron(path, sequences, dtype="uint16", lengths=None, **index):
    """`path` is the .bin. `lengths` and the rest overrule what the index should say."""
    lengths = [len(sequence) for sequence in sequences] if lengths is None else lengths
    write(Path(path).with_suffix(".idx"), index_bytes(lengths, dtype, **index))
    return write_raw(path, flat(sequences), dtype)


def patch(path, byte_offset, data):
    with open(path, "r+b") as file:
        file.seek(byte_offset)
        file.write(data)
    return path


def cut(path, byte_count):
    return write(path, Path(path).read_bytes()[:-byte_count])


def append(path, data):
    return write(path, Path(path).read_bytes() + data)


def write_tokenizer(path, tokens, eot):
    """llm.c's file. `tokens` are bytes."""
    table = b"".join(bytes([len(token)]) + token for token in tokens)
    return write(path, llmc_header(20240328, 2, len(tokens), eot) + table)


def write_json(path, value):
    return write(path, json.dumps(value).encode())


def write_cache(
    folder, prefix, lengths, sequence_length, seed=1, split="100,0,0", sequences=None, **described
):
    """Megatron's sample order for two epochs of training. Returns its description."""
    rng = np.random.default_rng(seed)
    order = rng.permutation([*(sequences or range(len(lengths)))] * 2)
    places = [(n, offset) for n, each in enumerate(order) for offset in range(lengths[each])]
    samples = places[::sequence_length]
    description = {
        "class": "GPTDataset",
        "dataset_path": str(prefix),
        "index_split": "train",
        "random_seed": seed,
        "sequence_length": sequence_length,
        "split": split,
        **described,
    }
    shuffle = rng.permutation(len(samples) - 1)
    arrays = {"document_index": order, "sample_index": samples, "shuffle_index": shuffle}
    return write_described(folder, description, arrays)


def write_described(folder, description, arrays):
    text = json.dumps(description, indent=4).encode()
    stem = Path(folder, f"{hashlib.md5(text).hexdigest()}-{description['class']}-train")
    write(f"{stem}-description.txt", text)
    for name, array in arrays.items():
        np.save(f"{stem}-{name}.npy", np.asarray(array, "<i4"))
    return description
