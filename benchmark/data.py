"""Benchmark data: ids with the skew of text, in documents with the lengths of web pages."""

import os
import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

VOCAB, EOT = 50257, 50256
BLOCK_TOKENS = 10_000_000


def text(rng: np.random.Generator, count: int) -> NDArray[np.uint16]:
    """Log-uniform ids, which is Zipf's law."""
    return (np.exp(rng.random(count, np.float32) * np.log(EOT)) - 1).astype("<u2")


def block(mean_length: int) -> tuple[NDArray[np.uint16], NDArray[np.int64]]:
    """BLOCK_TOKENS tokens of whole documents that end in EOT, and their lengths."""
    rng = np.random.default_rng(0)
    lengths = 2 + rng.geometric(1 / (mean_length - 2), 2 * BLOCK_TOKENS // mean_length)
    ends = np.cumsum(lengths)
    ends = np.append(ends[ends < BLOCK_TOKENS - 2], BLOCK_TOKENS)
    tokens = text(rng, BLOCK_TOKENS)
    tokens[ends - 1] = EOT
    return tokens, np.diff(ends, prepend=0)


def llmc_header(count: int, width: int = 2) -> bytes:
    magic, version = {2: (20240520, 1), 4: (20240801, 7)}[width]
    return struct.pack("<3i", magic, version, count).ljust(1024, b"\0")


def write_shard(folder: Path, number: int, tokens: NDArray[Any], blocks: int) -> None:
    with open(folder / f"train_{number:06}.bin", "wb") as file:
        file.write(llmc_header(blocks * len(tokens), tokens.itemsize))
        file.writelines([tokens.data] * blocks)


def llmc_shards(
    folder: Path, shards: int, blocks: int, mean_length: int = 700, dtype: str = "<u2"
) -> None:
    tokens = np.roll(block(mean_length)[0], 1).astype(dtype)
    starts = np.flatnonzero(tokens == EOT)
    for number in range(shards):  # no two are equal
        write_shard(folder, number, np.roll(tokens, -starts[number]), blocks)


def wide_shards(folder: Path, shards: int, blocks: int) -> None:
    llmc_shards(folder, shards, blocks, dtype="<u4")


def ids_beyond_the_vocabulary(folder: Path, blocks: int) -> None:
    tokens = np.random.default_rng(0).integers(VOCAB, 2**16, BLOCK_TOKENS, np.uint16)
    write_shard(folder, 0, tokens, blocks)


def only_delimiters(folder: Path, blocks: int) -> None:
    write_shard(folder, 0, np.full(BLOCK_TOKENS, EOT, "<u2"), blocks)


def only_zeros(folder: Path, blocks: int) -> None:
    write_shard(folder, 0, np.zeros(BLOCK_TOKENS, "<u2"), blocks)


def only_long_runs(folder: Path, blocks: int) -> None:
    """As many runs as can be reported, near enough."""
    write_shard(folder, 0, np.repeat(np.arange(1, 4001, dtype="<u2"), BLOCK_TOKENS // 4000), blocks)


def datatrove_shard(folder: Path, blocks: int) -> None:
    tokens, lengths = block(700)
    with open(folder / "a.ds", "wb") as file:
        file.writelines([tokens.data] * blocks)
    np.cumsum(np.tile(lengths, blocks)).astype("<u8").tofile(folder / "a.ds.index")
    (folder / "a.ds.metadata").write_text(f"gpt2|2\n{blocks * BLOCK_TOKENS}\n{10 * blocks} MT")


def distinct_documents(folder: Path, shards: int, blocks: int, mean_length: int) -> None:
    """llm.c shards in which one document in fifty is a copy, and the others are all different."""
    tokens = np.roll(block(mean_length)[0], 1)
    starts = np.flatnonzero(tokens == EOT)
    marked = starts[np.arange(len(starts)) % 50 != 0] + 1
    tokens[marked + 1] = np.arange(len(marked)) % 50_000
    for number in range(shards):
        with open(folder / f"train_{number:06}.bin", "wb") as file:
            file.write(llmc_header(blocks * BLOCK_TOKENS))
            for part in range(blocks):
                tokens[marked] = number * blocks + part
                file.write(tokens.data)


def one_long_set(folder: Path, sequences: int) -> None:
    """The tokens are a hole in the file, which `show` does not mind."""
    write_pair(folder, [], np.full(sequences, 500), np.arange(sequences + 1))
    os.truncate(folder / "corpus.bin", 1000 * sequences)


def shard_with_bad_ids(folder: Path, blocks: int) -> None:
    llmc_shards(folder, 1, blocks)
    with open(folder / "train_000000.bin", "r+b") as file:
        for tenth in range(10):
            file.seek(1024 + 2 * (tenth * blocks * BLOCK_TOKENS // 10 + 12_345))
            file.write(struct.pack("<H", 60_000))


def wrapped_pointers(folder: Path, sequences: int) -> None:
    """From a quarter of the way on, as if they had overflowed there."""
    short_sequences(folder, sequences)
    count = int(np.fromfile(folder / "corpus.idx", "<u8", 1, offset=18)[0])
    pointers = np.memmap(folder / "corpus.idx", "<i8", "r+", 34 + 4 * count, count)
    pointers[count // 4 :] -= 2**32
    pointers.flush()


def small_shards(folder: Path, shards: int) -> None:
    tokens = np.roll(block(100)[0], 1)
    for number in range(shards):
        start = number * 997 % (BLOCK_TOKENS - 4096)
        data = llmc_header(4096) + tokens[start : start + 4096].tobytes()
        (folder / f"train_{number:06}.bin").write_bytes(data)


def small_pairs(folder: Path, pairs: int) -> None:
    tokens, lengths = block(100)
    edges = np.append(0, np.cumsum(lengths))
    for number in range(pairs):
        first = number * 7 % (len(lengths) - 40)
        part = [tokens[edges[first] : edges[first + 40]]]
        write_pair(folder, part, lengths[first : first + 40], np.arange(41), f"part_{number}")


def long_documents(folder: Path, blocks: int) -> None:
    tokens, lengths = block(700)
    lengths = np.tile(lengths, blocks)
    write_pair(folder, [tokens] * blocks, lengths, np.arange(len(lengths) + 1))


def short_sequences(folder: Path, sequences: int) -> None:
    """Sentences of 25 tokens, 7 to every 6 documents, as in real sets for BART."""
    tokens, lengths = block(25)
    starts = np.flatnonzero(np.arange(len(lengths)) % 7 != 1)
    tokens[np.cumsum(lengths)[:-1:7] - 1] = 13
    blocks = -(-sequences // len(lengths))
    documents = (starts + len(lengths) * np.arange(blocks)[:, None]).ravel()
    lengths = np.tile(lengths, blocks)
    write_pair(folder, [tokens] * blocks, lengths, np.append(documents, len(lengths)))


def write_pair(
    folder: Path,
    blocks: list[NDArray[np.uint16]],
    lengths: NDArray[np.int64],
    documents: NDArray[np.int64],
    name: str = "corpus",
) -> None:
    with open(folder / f"{name}.bin", "wb") as file:
        for tokens in blocks:
            file.write(tokens.data)
    with open(folder / f"{name}.idx", "wb") as file:
        file.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, len(lengths), len(documents)))
        file.write(lengths.astype("<i4").data)
        file.write(((np.cumsum(lengths) - lengths) * 2).astype("<i8").data)
        file.write(documents.astype("<i8").data)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *map(int, sys.argv[3:]))
