"""The other formats as their projects write and read them. Nothing here uses tokshard."""

import csv
import gzip
import io
import struct
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from tests.writers import (
    EOT,
    TYPE_CODES,
    as_bytes,
    flat,
    index_bytes,
    llmc_header,
    write,
    write_raw,
)


def ends_of(docs):
    return list(accumulate(map(len, docs)))


def cut_at(tokens, ends):
    return [list(tokens[start:end]) for start, end in pairwise([0, *ends])]


def write_npy(path, tokens, dtype="uint16"):
    np.save(saved := io.BytesIO(), np.asarray(tokens).astype(dtype))
    return write(path, saved.getvalue())


def write_datatrove(path, docs, dtype="uint16", masks=None, tokenizer="gpt2", ends=None):
    count = len(flat(docs))
    rounded = (
        f"{count / 1000:.{max(6 - len(str(count)), 0)}f} kT" if count >= 1000 else f"{count} T"
    )
    lines = f"{tokenizer}|{np.dtype(dtype).itemsize}\n{count}\n{rounded}"
    write(f"{path}.metadata", lines.encode())
    write(f"{path}.index", as_bytes(ends or ends_of(docs), "uint64"))
    if masks is not None:
        write_raw(f"{path}.loss", flat(masks), "uint8")
    return write_raw(path, flat(docs), dtype)


def read_datatrove(path, suffix=""):
    """The documents, or with ".loss" their masks."""
    ends = np.fromfile(f"{path}.index", "<u8").tolist()
    first_line, count, _ = Path(f"{path}.metadata").read_text().splitlines()
    width = first_line.rpartition("|")[2] if "|" in first_line else 2  # as its merger has it
    values = np.fromfile(f"{path}{suffix}", "u1" if suffix else f"<u{width}").tolist()
    assert len(values) == ends[-1] == int(count)
    return cut_at(values, ends)


def write_table(path, rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return write(Path(path).with_suffix(".csv.gz"), gzip.compress(text.getvalue().encode()))


def read_table(path):
    with gzip.open(Path(path).with_suffix(".csv.gz"), "rt", newline="") as file:
        return [(int(start), int(end), *rest) for start, end, *rest in csv.reader(file)]


def write_olmo(path, docs, dtype="uint16", ids=None):
    spans = pairwise([0, *ends_of(docs)])
    ids = ids or [f"doc-{n}" for n in range(len(docs))]
    write_table(path, [(*span, id, "web.jsonl.gz", 1) for span, id in zip(spans, ids, strict=True)])
    return write_raw(path, flat(docs), dtype)


def read_olmo(path, dtype="uint16"):
    tokens, rows = np.fromfile(path, dtype).tolist(), read_table(path)
    assert rows[-1][1] == len(tokens)
    return [tokens[start:end] for start, end, *_ in rows]


def write_fairseq(path, docs, dtype="uint16"):
    lengths = np.array([len(doc) for doc in docs])
    pointers = (np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, TYPE_CODES[dtype], len(docs))
    tables = as_bytes(lengths, "int32") + as_bytes(pointers, "int64")
    write(Path(path).with_suffix(".idx"), header + tables)
    return write_raw(path, flat(docs), dtype)


def write_tntidx(path, sequences, doc_idx=None):
    """Megatron's variant with a `doc_idx`, and otherwise fairseq's."""
    count, sizes = len(sequences), [len(sequence) for sequence in sequences]
    counts = [count, count] if doc_idx is None else [count, count, len(doc_idx)]
    words = [1, 4, 4, *counts, *range(count + 1), 0, *ends_of(sequences), *sizes, *(doc_idx or ())]
    write(Path(path).with_suffix(".idx"), b"TNTIDX\0\0" + as_bytes(words, "int64"))
    return write_raw(path, flat(sequences) + (doc_idx is None), "int32")


def write_litpkds(path, tokens, chunk_size=None, marker=EOT):
    chunk = np.full(chunk_size or len(tokens), marker)
    chunk[: len(tokens)] = tokens
    return write(path, b"LITPKDS" + struct.pack("<QBQ", 1, 8, len(chunk)) + as_bytes(chunk, "u2"))


def write_automodel(path, docs, dtype="uint16", in_bytes=True):
    width, starts = np.dtype(dtype).itemsize, np.array([0, *ends_of(docs)[:-1]])
    table = 1024 + width * starts if in_bytes else starts
    write(Path(path).with_suffix(".bos.idx"), as_bytes(table, "int32"))
    header = llmc_header(278895051, 1, len(flat(docs)), width)
    return write(path, header + as_bytes(flat(docs), dtype))


def write_slices(prefix, docs, count=3):
    """The slices have an odd size, so that tokens straddle them. Returns their paths."""
    write(f"{prefix}.idx", index_bytes([len(doc) for doc in docs]))
    data = as_bytes(flat(docs), "uint16")
    size = (len(data) // count + 1) | 1
    return [
        write(f"{prefix}-{n:05}-of-{count - 1:05}.bin", data[n * size : (n + 1) * size])
        for n in range(count)
    ]


def write_eval(path, examples):
    """Each example is its context and four completions."""
    streams = []
    for number, parts in enumerate(examples):
        body = [word for part in parts for word in (len(part), *part)]
        streams.append([65535, 2 * (5 + len(body)), number, number % 4, 4, *body])
    header = llmc_header(20240522, 1, len(streams), max(stream[1] for stream in streams))
    return write(path, header + as_bytes(flat(streams), "uint16"))
