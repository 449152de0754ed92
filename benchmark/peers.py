"""The programs that tokshard is timed against: `peers.py NAME FILE...`, each a whole process."""

import os
import sys
from collections.abc import Callable

VOCAB, EOT, RUN = 50257, 50256, 2048
READ_BYTES, SHARE_BYTES = 1 << 20, 64 << 20


def numpy_max(paths: list[str], dtype: str = "<u2") -> None:
    import numpy as np

    for path in paths:
        np.memmap(path, dtype, "r").max()


def numpy_max_wide(paths: list[str]) -> None:
    numpy_max(paths, "<u4")


def numpy_checks(paths: list[str]) -> None:
    """Range, delimiters and runs, a shard at a time."""
    import numpy as np

    for path in paths:
        tokens = np.memmap(path, "<u2", "r", offset=1024)
        delimiters = np.flatnonzero(tokens == EOT)
        repeats = np.flatnonzero(tokens[1:] == tokens[:-1])
        print(
            tokens.min(),
            tokens.max() >= VOCAB,
            len(delimiters),
            np.count_nonzero(np.diff(delimiters) == 1),
            np.any(repeats[RUN - 2 :] - repeats[: 2 - RUN] == RUN - 2),
        )


def numpy_bincount(paths: list[str]) -> None:
    import numpy as np

    for path in paths:
        np.bincount(np.memmap(path, "<u2", "r", offset=1024))


def mapped_read(paths: list[str]) -> None:
    """Every core maps its share, and reads each byte of it with NumPy's quickest reduction."""
    import numpy as np

    def read(path: str, start: int, stop: int) -> None:
        np.bitwise_or.reduce(np.memmap(path, "<u8", "r", start, (stop - start) // 8))

    _in_shares(read, paths)


def bare_read(paths: list[str]) -> None:
    """Every core copies its share into an aligned buffer, and looks at none of it."""
    import mmap

    def read(path: str, start: int, stop: int) -> None:
        buffers = [mmap.mmap(-1, READ_BYTES, mmap.MAP_PRIVATE)]
        with open(path, "rb", buffering=0) as file:
            for offset in range(start, stop, READ_BYTES):
                os.preadv(file.fileno(), buffers, offset)

    _in_shares(read, paths)


def _in_shares(read: Callable[[str, int, int], None], paths: list[str]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        shares = [
            pool.submit(read, path, start, min(start + SHARE_BYTES, size))
            for path, size in zip(paths, map(os.path.getsize, paths), strict=True)
            for start in range(0, size, SHARE_BYTES)
        ]
        for share in shares:
            share.result()


def read_each(folders: list[str]) -> None:
    for entry in os.scandir(folders[0]):
        with open(entry, "rb") as file:
            file.read()


def unzip(paths: list[str]) -> None:
    """On one core."""
    import gzip

    for path in paths:
        with gzip.open(path) as file:
            while file.read(READ_BYTES):
                pass


def datatrove_check(paths: list[str]) -> None:
    """It checks sizes and the last token of each document, and no other id."""
    os.environ["TQDM_DISABLE"] = "1"
    from types import SimpleNamespace

    from datatrove.io import get_datafolder
    from datatrove.tools import check_dataset as tool

    # It would download a tokenizer, only to look up the delimiter.
    tool.load_tokenizer = lambda _: SimpleNamespace(token_to_id=lambda _: EOT)
    tool.check_dataset(get_datafolder(os.path.dirname(paths[0])))


def megatron_loop(paths: list[str]) -> None:
    import warnings

    warnings.simplefilter("ignore")  # about the GPU libraries that it would like
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    dataset = IndexedDataset(os.path.splitext(paths[0])[0])
    for number in range(len(dataset)):
        sequence = dataset[number]
        assert sequence.max() < VOCAB
        assert sequence[-1] == EOT


def parquet_read(folders: list[str]) -> None:
    """On all cores, a file at a time. It looks at none of the ids."""
    import pyarrow.parquet as pq

    for name in sorted(os.listdir(folders[0])):
        pq.read_table(os.path.join(folders[0], name), columns=["input_ids"])


def parquet_loop(folders: list[str]) -> None:
    import pyarrow.parquet as pq

    for name in sorted(os.listdir(folders[0])):
        for batch in pq.ParquetFile(os.path.join(folders[0], name)).iter_batches(1000):
            for row in batch.column("input_ids").to_pylist():
                assert 0 <= min(row) <= max(row) < VOCAB


def datasets_loop(folders: list[str]) -> None:
    """As NumPy arrays, which is its quickest form."""
    from datasets import load_from_disk

    for row in load_from_disk(folders[0]).with_format("numpy"):
        assert 0 <= row["input_ids"].min() <= row["input_ids"].max() < VOCAB


def litdata_loop(folders: list[str]) -> None:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    from litdata import StreamingDataset, TokensLoader

    for row in StreamingDataset(folders[0], item_loader=TokensLoader(1024)):
        assert 0 <= row.min() <= row.max() < VOCAB


def streaming_loop(folders: list[str]) -> None:
    from types import ModuleType

    # These parts need torchvision and transformers, and touch no shard.
    for name in ("multimodal", "text", "vision", "base.dataloader"):
        sys.modules[f"streaming.{name}"] = module = ModuleType(name)
        vars(module)["StreamingDataLoader"] = None
    from streaming import LocalDataset

    dataset = LocalDataset(folders[0])
    for number in range(len(dataset)):
        row = dataset[number]["tokens"]
        assert 0 <= row.min() <= row.max() < VOCAB


def download(urls: list[str]) -> None:
    """Sixteen objects at a time, each as one stream that is thrown away as it arrives."""
    import asyncio

    import s3fs
    from fsspec.asyn import sync

    system = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": 16})

    async def drain(path: str) -> None:
        bucket, key, _ = system.split_path(path)
        reply = await system._call_s3("get_object", Bucket=bucket, Key=key)
        while await reply["Body"].read(1 << 20):
            pass

    async def drain_all(paths: list[str]) -> None:
        await asyncio.gather(*map(drain, paths))

    sync(system.loop, drain_all, [path for url in urls for path in system.ls(url)])


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2:])
