"""The sample orders that Megatron caches (gpt_dataset.py and blended_dataset.py).

For one prefix, `document_index` lists its sequences, shuffled, for all epochs. Laid end to end,
they are cut into samples: row k of `sample_index` is the place in `document_index`, and the offset
in that sequence, at which sample k begins. Training reads sample `shuffle_index[i]` i-th. A blend
reads, i-th, sample `dataset_sample_index[i]` of its member `dataset_index[i]`.
"""

import json
import math
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from tokshard.core import limits
from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.options import parse_split
from tokshard.core.shard import Shard
from tokshard.formats import npy
from tokshard.storage.files import open_file
from tokshard.storage.local import unreadable
from tokshard.storage.maps import map_file
from tokshard.storage.text import read_whole
from tokshard.tokens.documents import Documents
from tokshard.tokens.offsets import Offsets, positions_of
from tokshard.trainers.loaders import split_bounds

_DESCRIPTION = re.compile(r"(\w{32})-\w*(GPT|Blended)\w*-(train|valid|test)-description\.txt")
# Megatron-DeepSpeed, gpt-neox and Megatron before 2023 have no description but the name.
# gpt-neox adds its packing to it. Its other packings pad their samples, and are not read.
_INDEX_MAP = re.compile(
    r"(.*)_(train|valid|test)\w*_indexmap_(\d+|None)ns_(\d+)sl_(\d+)s"
    r"(?:_packedpi(?:_ac)?)?_doc_idx\.npy"
)
_OLD_NAMES = {"document_index": "doc_idx", "sample_index": "sample_idx"}
_ARRAYS = ("shuffle_index", "sample_index", "document_index")
_SPLITS = ("train", "valid", "test")
_BATCH = 1 << 20
_MISREADINGS = ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError
_DELETE = "delete this cache, and Megatron will build it again"


class _Description(msgspec.Struct):
    dataset_path: str | None  # None for --mock-data
    sequence_length: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    random_seed: int | None
    split: str | None
    num_samples: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None


class Piece(NamedTuple):
    """The part of a sequence that lies in a sample."""

    sequence: int
    start: int
    stop: int | None  # None for its end


@dataclass(frozen=True)
class SampleCache:
    key: str  # tells it from the others
    stem: str  # its files' path, up to the name of the array
    split_name: str
    prefix: str | None = None  # as the run spelt it; None for a blend
    sequence_length: int = 0
    seed: int | None = None
    split: tuple[float, ...] | None = None
    wanted: int | None = None  # the samples that it was built for; None for one epoch
    members: tuple["SampleCache | None", ...] = ()  # of a blend; None for one whose files are gone

    @property
    def sets(self) -> list["SampleCache"]:
        return [member for member in self.members if member] if self.members else [self]

    @property
    def files(self) -> str:
        return f"{self.stem}*"

    @property
    def sample_count(self) -> int:
        return len(self.array("dataset_index" if self.members else "shuffle_index"))

    @property
    def modified_ns(self) -> int:
        with open_file(self._path("sample_index")) as file:
            return file.state.modified_ns

    @property
    def has_description(self) -> bool:
        return not self.stem.endswith("_")

    def misfit(self) -> UnreadableError:
        return UnreadableError(self.files, "its arrays do not fit together", _DELETE)

    def pieces(self, numbers: Iterable[int]) -> list[list[Piece]]:
        """What training reads at these turns: the inputs, and the token that the last predicts."""
        shuffle, samples, order = map(self.array, _ARRAYS)
        try:
            return [_pieces(samples, order, int(_at(shuffle, number))) for number in numbers]
        except IndexError as error:
            raise self.misfit() from error

    def turns_of(self, first: tuple[int, int], last: tuple[int, int]) -> Offsets:
        """Those that read any token between two, each given as a sequence and an offset in it."""
        shuffle, samples, order = map(self.array, _ARRAYS)
        rows = set[int]()
        for place in positions_of(order, np.arange(first[0], last[0] + 1)).tolist():
            start = place, first[1] if order[place] == first[0] else 0
            end = place, last[1] if order[place] == last[0] else math.inf
            # A sample also holds the first token of the next.
            low, high = (
                bisect_left(samples, start, key=tuple),
                bisect_right(samples, end, key=tuple),
            )
            rows.update(range(low - 1, high))
        return positions_of(shuffle, np.array([*rows], np.int64))

    def disagreement(self, shard: Shard) -> str | None:
        """How it differs from the cache that the shard's lengths would give today."""
        lengths = np.concatenate(
            [np.diff(rows.sequence_edges).astype(np.int32) for rows in Documents.of(shard).rows()]
        )
        order, samples = self.array("document_index"), self.array("sample_index")
        used = range(int(order.min()), int(order.max()) + 1)
        fits = used.start >= 0 and used.stop <= len(lengths)
        if fits and self.split:
            fits = used == split_bounds(self.split, len(lengths))[_SPLITS.index(self.split_name)]
        if not fits:
            return (
                f"it was built on sequences {used.start:,} to {used[-1]:,}, which is not its part "
                f"of the current {len(lengths):,}"
            )
        # The last row may end a short validation sample.
        for number, begins in self._sample_starts(order, samples[:-1], lengths):
            due = (number + np.arange(len(begins))) * self.sequence_length
            if len(wrong := np.flatnonzero(begins != due)):
                return f"sample {number + wrong[0] - 1:,} no longer has the run's sequence length"
        total = sum(int(lengths[batch].sum()) for _, batch in _batches(order))
        if abs(total - 1 - (len(samples) - 1) * self.sequence_length) >= self.sequence_length + 2:
            return f"its {len(samples) - 1:,} samples do not fit the current number of tokens"
        return None

    def _sample_starts(
        self, order: Offsets, samples: Offsets, lengths: Any
    ) -> Iterator[tuple[int, Offsets]]:
        """Batches of their offsets in the sequences laid end to end, each with its first number."""
        total = number = 0
        for first, batch in _batches(order):
            ends = total + np.cumsum(lengths[batch], dtype=np.int64)
            starts, total = ends - lengths[batch], int(ends[-1])
            # NumPy's own search would copy the column.
            stop = bisect_left(samples, first + len(batch), number, key=lambda row: row[0])
            for skipped, rows in _batches(samples[number:stop]):
                places = (rows[:, 0] - first).clip(0, len(batch) - 1)
                begins = starts[places] + rows[:, 1]
                yield number + skipped, np.where(begins <= ends[places], begins, -1)
            number = stop

    def _path(self, name: str) -> str:
        if not self.has_description:
            name = _OLD_NAMES.get(name, "shuffle_idx")
        return f"{self.stem}{name}.npy"

    def array(self, name: str) -> Offsets:
        """A map, which holds a descriptor for as long as it is kept."""
        with open_file(path := self._path(name)) as file:
            header = npy.read_header(file)
        row = (2,) if name == "sample_index" else ()
        is_shaped = header and header.is_in_order and header.shape and header.shape[1:] == row
        if not (header and is_shaped):
            raise UnreadableError(path, f"is not Megatron's {name}", _DELETE)
        count = math.prod(header.shape)
        if not count or file.size != header.byte_count + count * header.dtype.width:
            raise UnreadableError(path, "is not a complete NumPy array", _DELETE)
        memory, dtype = map_file(file.state), header.dtype.numpy_name
        return np.frombuffer(memory, dtype, count, header.byte_count).reshape(header.shape)


def find_caches(folders: Iterable[str]) -> list[SampleCache]:
    """Those that lie right in these folders, or where Megatron puts them under a prefix."""
    by_real_path: dict[str, str] = {}
    for top in folders:
        for below in ("", "GPTDataset_indices", "cache/GPTDataset_indices"):
            if os.path.isdir(folder := os.path.join(top, below) or "."):
                by_real_path.setdefault(os.path.realpath(folder), folder)
    return [cache for folder in by_real_path.values() for cache in _caches_in(folder)]


def _caches_in(folder: str) -> list[SampleCache]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise unreadable(folder, error) from error
    sets: dict[str, SampleCache] = {}
    blends = []
    for name in names:
        path = os.path.normpath(os.path.join(folder, name))
        if match := _INDEX_MAP.fullmatch(name):
            stem, prefix = path.removesuffix("doc_idx.npy"), os.path.join(folder, match[1])
            key = os.path.basename(stem).rstrip("_")
            prefix = os.path.abspath(prefix)
            wanted = None if match[3] == "None" else int(match[3])
            length, seed = int(match[4]), int(match[5])
            sets[key] = SampleCache(key, stem, match[2], prefix, length, seed, wanted=wanted)
        elif match := _DESCRIPTION.fullmatch(name):
            named = match[1], path.removesuffix("description.txt"), match[3]
            text = read_whole(path, limits.DESCRIPTION_BYTES)
            try:
                description = json.loads(text)
                if match[2] == "Blended":
                    blends.append((named, [*map(json.dumps, description["datasets"])]))
                elif cache := _described(*named, description):
                    sets[json.dumps(description)] = cache
            except (*_MISREADINGS, TokshardError) as error:
                raise UnreadableError(path, "is not Megatron's description", _DELETE) from error
    return [
        *(SampleCache(*named, members=tuple(map(sets.get, members))) for named, members in blends),
        *sets.values(),
    ]


def _described(key: str, stem: str, split_name: str, fields: object) -> SampleCache | None:
    description = msgspec.convert(fields, _Description)
    prefix, length, seed, split, wanted = msgspec.structs.astuple(description)
    if prefix is None:
        return None
    if b"\0" in os.fsencode(prefix):
        raise ValueError(prefix)
    return SampleCache(
        key, stem, split_name, prefix, length, seed, parse_split(split) if split else None, wanted
    )


def _pieces(samples: Offsets, order: Offsets, row: int) -> list[Piece]:
    (first, start), (last, end) = _at(samples, row).tolist(), _at(samples, row + 1).tolist()
    if not (0 <= first <= last < len(order) and start >= 0):
        raise IndexError(row)
    return [
        Piece(sequence, start * (place == first), end + 1 if place == last else None)
        for place, sequence in enumerate(order[first : last + 1].tolist(), first)
    ]


def _at(items: Any, number: Any) -> Any:
    """A negative number is damage, and must not count from the end."""
    if number < 0:
        raise IndexError(number)
    return items[int(number)]


def _batches(array: Offsets) -> Iterator[tuple[int, Offsets]]:
    return ((first, array[first : first + _BATCH]) for first in range(0, len(array), _BATCH))
