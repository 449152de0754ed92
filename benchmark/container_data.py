"""`container_data.py FORMAT FOLDER BLOCKS ROW_TOKENS` writes a set in files of the usual sizes."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmark.data import BLOCK_TOKENS, block, llmc_header
from tests import container_writers as writers

_CHUNK_TOKENS = 16_000_000  # 64 MB, as litdata and MDS are usually written
_TABLE_TOKENS = 125_000_000  # 500 MB, as datasets writes them
_GROUP_TOKENS = 25_000_000  # 100 MB, likewise
_BATCH_ROWS, _FEW_TOKENS = 1000, 20_000


def _files(blocks: int, file_tokens: int, row_tokens: int) -> Iterator[tuple[Any, Any]]:
    """The tokens of each, and the edges of its documents. No two files are equal."""
    tokens, lengths = block(row_tokens)
    total, ends = blocks * BLOCK_TOKENS or _FEW_TOKENS, np.cumsum(lengths)
    for number, start in enumerate(range(0, total, file_tokens)):
        size = min(file_tokens, total - start)
        copies = -(-size // BLOCK_TOKENS)
        edges = np.cumsum(np.append(0, np.tile(np.roll(lengths, -number - 1), copies)))
        edges = edges[edges <= size]
        yield np.tile(np.roll(tokens, -ends[number]), copies)[: edges[-1]].astype("<i4"), edges


def _tables(blocks: int, row_tokens: int) -> Iterator[Any]:
    for tokens, edges in _files(blocks, _TABLE_TOKENS, row_tokens):
        yield pa.table({"input_ids": pa.ListArray.from_arrays(edges.astype("<i4"), tokens)})


def llmc(folder: Path, blocks: int, row_tokens: int) -> None:
    for number, (tokens, _) in enumerate(_files(blocks, 100_000_000, row_tokens)):
        with open(folder / f"train_{number}_.bin", "wb") as file:
            file.writelines([llmc_header(len(tokens), 4), np.roll(tokens, 1).data])


def arrow(folder: Path, blocks: int, row_tokens: int) -> None:
    tables = enumerate(_tables(blocks, row_tokens))
    paths = [writers.write_arrow(folder / f"data-{n:05}.arrow", t, _BATCH_ROWS) for n, t in tables]
    writers.write_state(folder, [Path(path).name for path in paths])


def parquet(folder: Path, blocks: int, row_tokens: int) -> None:
    for number, table in enumerate(_tables(blocks, row_tokens)):
        path = folder / f"train-{number:05}.parquet"
        writers.write_parquet(path, table, _GROUP_TOKENS // row_tokens)


def litdata(folder: Path, blocks: int, row_tokens: int) -> None:
    files = _files(blocks, _CHUNK_TOKENS, row_tokens)
    writers.write_litdata(folder, (np.split(tokens, edges[1:-1]) for tokens, edges in files))


def mds(folder: Path, blocks: int, row_tokens: int, **options: Any) -> None:
    """Packed rows, as llm-foundry writes them."""
    files = (tokens for tokens, _ in _files(blocks, _CHUNK_TOKENS, 1024))
    rows = (each[: len(each) // row_tokens * row_tokens].reshape(-1, row_tokens) for each in files)
    writers.write_mds(folder, rows, **options)


def mds_hashed(folder: Path, blocks: int, row_tokens: int) -> None:
    mds(folder, blocks, row_tokens, hashes=["xxh64"])


def mds_zstd(folder: Path, blocks: int, row_tokens: int) -> None:
    mds(folder, blocks, row_tokens, compression="zstd")


if __name__ == "__main__":
    name, path, *numbers = sys.argv[1:]
    Path(path).mkdir()
    globals()[name](Path(path), *map(int, numbers))
