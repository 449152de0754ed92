"""One .bin that is published in slices of bytes, as Pythia's is (utils/unshard_memmap.py).

NAME-00000-of-00020.bin to NAME-00020-of-00020.bin are 21 files under one NAME.idx. All but the
last are of one size, and a token may straddle two.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tokshard.core.findings import Example, Finding, found
from tokshard.core.shard import Extent, Shard
from tokshard.core.urls import is_url
from tokshard.core.wording import FETCH_AGAIN
from tokshard.formats.base import Create
from tokshard.formats.common.foreign import stand_in
from tokshard.storage.call import per_call
from tokshard.storage.files import open_file
from tokshard.storage.paths import abspath, lexists, listdir

if TYPE_CHECKING:
    from tokshard.storage.output import Output

_NAME = r"(?s)(.*)-([0-9]{5})-of-([0-9]{5})\.bin"


class Slices(NamedTuple):
    prefix: str
    last: int

    @classmethod
    def of(cls, path: str) -> "Slices | None":
        """Independent shards have such names too, but no index in common."""
        if "-of-" not in path or not (match := re.fullmatch(_NAME, path)):
            return None
        slices = cls(match[1], int(match[3]))
        if int(match[2]) > slices.last or lexists(path.removesuffix(".bin") + ".idx"):
            return None
        ends = slices.path(0), slices.path(slices.last)
        is_pythias = slices.prefix.endswith("document") and all(map(lexists, ends))
        return slices if is_pythias or lexists(f"{slices.prefix}.idx") else None

    @classmethod
    def under(cls, prefix: str) -> "Slices | None":
        folder, stem = os.path.split(prefix)
        try:
            modified_ns = 0 if is_url(folder) else os.stat(folder or ".").st_mtime_ns
            names = _listed_folders()(abspath(folder), modified_ns).get(stem, [])
        except (OSError, ValueError):
            return None
        return next(
            filter(None, (cls.of(prefix + name.removeprefix(stem)) for name in names)), None
        )

    def path(self, number: int) -> str:
        return f"{self.prefix}-{number:05}-of-{self.last:05}.bin"

    @property
    def paths(self) -> list[str]:
        return [*map(self.path, range(self.last + 1))]

    @property
    def first_present(self) -> str:
        return next(filter(lexists, map(self.path, range(self.last + 1))), self.path(0))


def _sliced_names(folder: str, _modified_ns: int) -> dict[str, list[str]]:
    """By their stem. Listed once, however many of a folder's indexes lack their tokens."""
    names: dict[str, list[str]] = {}
    for match in filter(None, map(re.compile(_NAME).fullmatch, sorted(listdir(folder)))):
        names.setdefault(match[1], []).append(match[0])
    return names


_listed_folders = per_call(lambda: lru_cache(16)(_sliced_names))


def gather(shard: Shard, slices: Slices) -> Shard:
    """With every slice as an extent, or with none and the reason."""
    states, faults, missing = [], [], []
    for path in slices.paths:
        if not lexists(path):
            missing.append(os.path.basename(path))
            continue
        with open_file(path) as file:
            states.append(file.state)
            if file.size < 4096 and (impostor := stand_in(file, None, path)):
                message = impostor.message.replace("the file", os.path.basename(path), 1)
                faults.append(replace(impostor, path=shard.path, message=message, examples=()))
    if missing:
        message = f"it lacks {len(missing):,} of its {slices.last + 1:,} slices, first {missing[0]}"
        advice = "download the rest; they are numbered from 0 up to and including the last number"
        faults.append(found("missing-data", shard.path, message, advice, count=len(missing)))
    if faults:
        return replace(shard, extents=(), companions=tuple(states), findings=(faults[0],))
    return replace(shard, extents=tuple(Extent(state, 0, state.size) for state in states))


def odd_slice(shard: Shard) -> Finding | None:
    """For a shard of the wrong size. All that follows such a slice is out of place."""
    sizes = Counter(extent.byte_count for extent in shard.extents[:-1])
    usual = max(sizes, key=lambda size: (sizes[size], size), default=0)
    for file, _, size in shard.extents[:-1]:
        if size != usual:
            message = f"{os.path.basename(file.path)} has {size:,} bytes, and the others {usual:,}"
            place = [Example(byte_offset=min(size, usual), file=file.path)]
            rule = "truncated" if size < usual else "trailing-data"
            return found(rule, shard.path, message, FETCH_AGAIN, place, fix="none")
    return None


class SlicedOutput:
    """Fills as many slices as there were, of the old size if the tokens still reach the last."""

    def __init__(self, create: Create, old: Sequence[Extent], byte_count: int) -> None:
        self._create, self._names = create, [os.path.basename(each.file.path) for each in old]
        self._size = old[0].file.size
        if self._size * (len(old) - 1) >= byte_count:
            self._size = byte_count // len(old)
        self._output: Output = create(self._names.pop(0))

    def write(self, data: memoryview) -> None:
        rest = data.cast("B") if len(data) else memoryview(b"")
        while self._names and len(rest) > (room := self._size - self._output.size):
            self._output.write(rest[:room])
            self._output.finish()
            self._output, rest = self._create(self._names.pop(0)), rest[room:]
        self._output.write(rest)

    def finish(self) -> None:
        self._output.finish()
