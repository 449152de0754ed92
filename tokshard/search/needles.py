"""The texts that a search looks for, as the kernel takes them."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xxhash

from tokshard.kernels.abi import LONG_SHINGLE_BYTES, NEEDLE_END, Needles
from tokshard.kernels.calls import run_in_memory
from tokshard.storage.decoded import decoded
from tokshard.tokens.offsets import Offsets

_END = bytes([NEEDLE_END])
_RUN_STRIDE, _LONGEST_STRIDE = 16, 32
# Any equal run of this length holds a whole shingle at a position that is probed.
SHORTEST_RUN = LONG_SHINGLE_BYTES + _RUN_STRIDE - 1
_KEYS_PER_BUCKET = 8  # at most; about one probe in seventy then passes the filter in vain
_FEWEST_BUCKET_BITS, _MOST_BUCKET_BITS = 12, 23
_COMMON_ITEMS = 5
_LENGTH_CLASSES = (12, 20)


class NeedleTable:
    """With `item_edges`, it finds any long run of their bytes. Otherwise it finds whole needles."""

    def __init__(
        self, text: bytes, item_edges: Offsets | None = None, first_place: int = 0
    ) -> None:
        """`text` is from `joined`. An item is one or more needles, and is given by its bytes.

        Hits count their places in the text from `first_place`.
        """
        self._source, self.first_place = (text, item_edges, first_place), first_place
        self.digest = xxhash.xxh3_128_digest(
            text + (b"" if item_edges is None else item_edges.tobytes())
        )
        self.text = np.frombuffer(bytearray(text + bytes(8)), np.uint8)  # for loads of 8 bytes
        lengths = np.diff(np.flatnonzero(self.text == NEEDLE_END)) - 1
        self.is_single = item_edges is None and len(lengths) == 1
        self.shortest_run = 0 if item_edges is None else SHORTEST_RUN
        if item_edges is None:
            shortest, self.ahead = int(lengths.min()), int(lengths.max())
            shingle_bytes = (
                16 if shortest >= _LENGTH_CLASSES[-1] else min(shortest, shortest // 2 + 2, 8)
            )
            self.stride = most_shingles = min(shortest - shingle_bytes + 1, _LONGEST_STRIDE)
            self.ahead, room = max(self.ahead, 16), len(lengths) * most_shingles
        else:
            shingle_bytes, self.stride, self.ahead = LONG_SHINGLE_BYTES, _RUN_STRIDE, SHORTEST_RUN
            most_shingles = room = len(text)
        self.struct = Needles(
            text=self.text.ctypes.data,
            text_bytes=len(text),
            shingle_bytes=shingle_bytes,
            most_shingles=most_shingles,
        )
        self._index(room, item_edges)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker builds its own, once, since the table is twelve times as large as its text."""
        return _rebuilt, (self.digest, *self._source)

    @property
    def nbytes(self) -> int:
        return self._keys.nbytes

    def _index(self, room: int, item_edges: Offsets | None) -> None:
        job, run = self.struct, partial(run_in_memory, "search", job=self.struct)
        self._keys = np.empty(room, np.int64)
        job.keys = self._keys.ctypes.data
        run("hash_shingles")
        self._keys[: job.key_count].sort()
        if item_edges is not None:
            job.item_edges, job.item_count = item_edges.ctypes.data, len(item_edges) - 1
            job.common_items = min(max(job.item_count // 2 + 1, 2), _COMMON_ITEMS)
            run("drop_common_shingles")
        bits = (job.key_count // _KEYS_PER_BUCKET).bit_length()
        # While it fits the cache anyway, a sparser filter costs nothing.
        bits = min(max(bits, min(bits + 3, 15), _FEWEST_BUCKET_BITS), _MOST_BUCKET_BITS)
        self._filter, self._buckets = (
            np.zeros(1 << bits, np.int64),
            np.zeros(1 + (1 << bits), np.uint32),
        )
        job.shift, job.filter, job.buckets = (
            63 - bits,
            self._filter.ctypes.data,
            self._buckets.ctypes.data,
        )
        run("fill_buckets")
        self.largest_bucket = int(np.diff(self._buckets).max())


def tables_for(needles: Iterable[bytes]) -> list[NeedleTable]:
    """One for each class of lengths, so that a short needle does not make all shingles short."""
    classes: dict[int, list[bytes]] = {}
    for needle in dict.fromkeys(needles):
        classes.setdefault(bisect_right(_LENGTH_CLASSES, len(needle)), []).append(needle)
    return [NeedleTable(joined(each)) for each in classes.values()]


def joined(needles: Sequence[bytes]) -> bytes:
    return _END.join([b"", *needles, b""])


def _rebuilt(digest: bytes, *source: Any) -> NeedleTable:
    return decoded(("needles", source[-1]), digest, lambda: NeedleTable(*source))
