"""OLMo-core's NumpyFSLDataset and its loader (data/numpy_dataset.py and data/data_loader.py).

Each file is cut into instances of T tokens, which are numbered on through the files. An epoch
shuffles them in chunks of neighbours, and drops those that do not fill a last step.
"""

import fnmatch
import glob
import os
import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tokshard.core.dtypes import UINT32
from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.storage.files import open_file
from tokshard.storage.maps import map_file
from tokshard.tokens.offsets import positions_of
from tokshard.trainers.order import ReadingOrder, Row, TokenRange


class _Instances(ReadingOrder):
    def __init__(self, shards: Sequence[Shard], settings: Settings, chunk: int) -> None:
        assert settings.global_batch and settings.seq_len  # noqa: PT018
        self.shards, self.row_tokens = shards, settings.seq_len
        self._seed, self._work_dir, self._chunk = settings.seed or 0, settings.data_cache, chunk
        counts = (shard.token_count // (chunk * self.row_tokens) * chunk for shard in shards)
        self._firsts = [0, *accumulate(counts)]
        self._count = self._firsts[-1]
        self.epoch_rows = self._count - self._count % settings.global_batch
        if not (self.epoch_rows and self._count < UINT32.highest):
            raise TokshardError(
                f"these shards have {self._count:,} instances, but OLMo-core needs one step's, and "
                "fewer than 2**32; check the paths, --seq-len and --global-batch"
            )
        self._epoch: tuple[int, NDArray[np.uint32], int] | None = None
        self.notes = (
            "assumes a shuffled NumpyFSLDataset; packed, padded, mixture and variable-length sets "
            "have other orders",
            f"assumes {shards[0].token_type.name} tokens, source_permutation_seed="
            f"{settings.source_permutation_seed} and max_target_sequence_length="
            f"{settings.max_target_sequence_length}",
            "assumes that every file has the size that it had in the run; a truncated one changes "
            "the order, and tokshard scan finds it",
            f"assumes that the run's NumPy shuffled as {np.__version__} does"
            + (
                f", for any epoch that has no global_indices file in {self._work_dir}"
                if self._work_dir
                else "; pass its work folder as --data-cache to use the orders that it saved"
            ),
        )
        if self._work_dir:
            self._require_saved_order(self._work_dir)

    def rows(self, samples: range) -> Iterator[Row]:
        for sample in samples:
            epoch, turn = divmod(sample, self.epoch_rows)
            instance = self._instance(epoch, turn)
            number = bisect_right(self._firsts, instance) - 1
            start = (instance - self._firsts[number]) * self.row_tokens
            yield Row(sample, [TokenRange(self.shards[number], start, start + self.row_tokens)])

    def samples_with(self, shard: Shard, tokens: range, among: range) -> Iterator[int]:
        own = np.arange(tokens.start // self.row_tokens, tokens[-1] // self.row_tokens + 1)
        instances = np.concatenate(
            [
                first + own[first + own < stop]
                for each, first, stop in zip(
                    self.shards, self._firsts, self._firsts[1:], strict=False
                )
                if each is shard  # a mix may list it several times
            ]
        )
        wanted, rows = set(instances.tolist()), self.epoch_rows
        for epoch in range(among.start // rows, among[-1] // rows + 1) if wanted else ():
            chunk = self._order(epoch)[1]
            for place in positions_of(self._order(epoch)[0], instances // chunk).tolist():
                for turn in range(place * chunk, min((place + 1) * chunk, rows)):
                    if self._instance(epoch, turn) in wanted:
                        yield epoch * rows + turn

    def rank_of(self, sample: int, settings: Settings) -> int | None:
        return sample % settings.ranks if settings.ranks else None

    def _instance(self, epoch: int, turn: int) -> int:
        order, chunk = self._order(epoch)
        return int(order[turn // chunk]) * chunk + turn % chunk

    def _order(self, epoch: int) -> tuple[NDArray[np.uint32], int]:
        """The chunks in the order of this epoch, counted from 0, and the instances in each."""
        if self._epoch is None or self._epoch[0] != epoch:
            self._epoch = None  # only one fits in memory
            self._epoch = epoch, *(self._saved(epoch + 1) or self._shuffled(epoch + 1))
        return self._epoch[1:]

    def _shuffled(self, epoch: int) -> tuple[NDArray[np.uint32], int]:
        chunks = np.arange(self._count // self._chunk, dtype=np.uint32)
        np.random.Generator(np.random.PCG64(self._seed + epoch)).shuffle(chunks)
        return chunks, self._chunk

    def _file_name(self, epoch: int | str) -> str:
        chunk = f"chunk{self._chunk}_" if self._chunk > 1 else ""
        size = f"dataset_size{self._count}"
        return f"global_indices_{chunk}{size}_epoch{epoch}_seed{self._seed}_v1.npy"

    def _require_saved_order(self, folder: str) -> None:
        """A name holds the number of instances, so it shows whether these are the run's shards."""
        saved = sorted(glob.glob("global_indices_*", root_dir=folder))
        if not fnmatch.filter(saved, self._file_name("*")):
            others = "".join(f", but it has {name}" for name in saved[:1])
            raise TokshardError(
                f"{folder}: holds no {self._file_name('*')}{others}; check the paths, --dtype, "
                "--seq-len, --seed and --max-target-sequence-length, or leave --data-cache out"
            )

    def _saved(self, epoch: int) -> tuple[NDArray[np.uint32], int] | None:
        name = self._file_name(epoch)
        if not (self._work_dir and os.path.exists(path := os.path.join(self._work_dir, name))):
            return None
        with open_file(path) as file:
            if file.size == 4 * self._count:
                order = np.frombuffer(map_file(file.state), "<u4")
                if order.max() < self._count:
                    return order, 1
        raise UnreadableError(path, "is not an order of the instances", "leave --data-cache out")


def order_of(shards: Sequence[Shard], settings: Settings) -> ReadingOrder:
    assert settings.seq_len
    for shard in shards:
        if shard.dtype != shards[0].dtype:
            raise TokshardError(
                f"{shard.path}: its type differs from that of {shards[0].path}; pass the run's "
                "with --dtype"
            )
        if [extent.byte_offset for extent in shard.extents] != [0] or shard.decoder:
            raise TokshardError(
                f"{shard.path}: OLMo-core reads only bare tokens, and this is {shard.traits.name}; "
                "check the paths and --loader"
            )
    chunk, rest = divmod(settings.max_target_sequence_length or settings.seq_len, settings.seq_len)
    if rest:
        raise TokshardError("--max-target-sequence-length must be a multiple of --seq-len")
    listed = list(shards)
    if settings.source_permutation_seed is not None:
        random.Random(settings.source_permutation_seed).shuffle(listed)
    return _Instances(listed, settings, chunk)
