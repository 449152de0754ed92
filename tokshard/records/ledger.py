"""Finds equal documents among more hashes than fit in memory."""

import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A shard's number is its place in the scan, and the lowest bit of `high` marks a tiny document.
ENTRY = np.dtype(
    [("low", "u8"), ("high", "u8"), ("token_offset", "i8"), ("number", "u4"), ("shard", "u4")]
)
LedgerRows = NDArray[Any]
# Hears of some entries, and for each the shard that has its original.
Listener = Callable[[LedgerRows, NDArray[np.uint32]], None]

BATCH_ENTRIES = 1 << 19  # larger arrays are fresh pages each time, and no faster
_PARTS = 256


class HashParts:
    """Brings equal hashes together. A subclass judges each part."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def settle(self, batches: Iterator[LedgerRows], depth: int = 0) -> None:
        """Sorts by a byte of the hash into files, until each part fits."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            held, count, has_spilt = list[LedgerRows](), 0, False
            # Spilling a part again only pays if it is far too large.
            limit = BATCH_ENTRIES * (8 if depth else 1)
            for batch in batches:
                if count >= limit and depth < 8:
                    self._spill(_joined(held), folder, depth)
                    count, has_spilt = 0, True
                held.append(batch)
                count += len(batch)
            if not has_spilt:
                self._judge(_joined(held))
                return
            self._spill(_joined(held), folder, depth)
            for name in os.listdir(folder):
                self.settle(read_entries(os.path.join(folder, name), ENTRY), depth + 1)
                os.remove(os.path.join(folder, name))

    def _spill(self, entries: LedgerRows, folder: str, depth: int) -> None:
        if depth:
            # One document may fill a part by itself, and no byte of the hash would split that.
            entries = self._thinned(entries)
        parts = (entries["low"] >> np.uint64(8 * depth)).astype(np.uint8)
        order = np.argsort(parts, kind="stable")
        edges = np.append(0, np.cumsum(np.bincount(parts, minlength=_PARTS)))
        for part in np.flatnonzero(np.diff(edges)):
            with open(os.path.join(folder, str(part)), "ab") as file:
                file.write(entries.take(order[edges[part] : edges[part + 1]]).data)

    def _thinned(self, entries: LedgerRows) -> LedgerRows:
        return entries

    def _judge(self, entries: LedgerRows) -> None:
        raise NotImplementedError


class Ledger(HashParts):
    """A copy is a document that an earlier one of its own side equals: held out, or training."""

    def __init__(
        self, folder: str, is_held_out: NDArray[np.bool_], on_copies: Listener, on_leaks: Listener
    ) -> None:
        super().__init__(folder)
        self._is_held_out = is_held_out
        self._on_copies, self._on_leaks = on_copies, on_leaks

    def _thinned(self, entries: LedgerRows) -> LedgerRows:
        """Without the copies among the training documents."""
        entries, originals = self._sorted(entries)
        is_copy = (originals != np.arange(len(entries))) & ~self._is_held_out[entries["shard"]]
        self._on_copies(entries[is_copy], entries["shard"][originals[is_copy]])
        return entries.compress(~is_copy)

    def _judge(self, entries: LedgerRows) -> None:
        lows = np.sort(entries["low"])
        if not len(repeated := np.unique(lows[1:][lows[1:] == lows[:-1]])):
            return
        # A sieve first, since most documents have no equal. Searching for each would be slower.
        bits = len(repeated).bit_length() + 6
        sieve, shift = np.zeros(1 << bits, bool), np.uint64(64 - bits)
        sieve[repeated >> shift] = True
        entries, originals = self._sorted(entries.compress(sieve[entries["low"] >> shift]))
        shards, places = entries["shard"], np.arange(len(entries))
        is_copy = originals != places
        self._on_copies(entries[is_copy], shards[originals[is_copy]])
        # Training sorts first, so it is what comes just before a held-out original.
        before = originals[np.maximum(originals - 1, 0)]
        is_leak = self._is_held_out[shards] & ~self._is_held_out[shards[before]]
        is_leak &= _are_equal(entries, entries.take(before))
        self._on_leaks(entries[is_leak], shards[before[is_leak]])

    def _sorted(self, entries: LedgerRows) -> tuple[LedgerRows, NDArray[np.intp]]:
        """Equal ones together, and for each the place of the first of its side."""
        side = self._is_held_out[entries["shard"]]
        keys = entries["token_offset"], entries["shard"], side, entries["high"], entries["low"]
        order = np.lexsort(keys)
        entries, side = entries.take(order), side[order]
        is_first = np.ones(len(entries), bool)
        is_first[1:] = ~_are_equal(entries[1:], entries[:-1]) | (side[1:] != side[:-1])
        return entries, np.flatnonzero(is_first)[np.cumsum(is_first) - 1]


class Surplus(HashParts):
    """Of each document, the occurrences that one side has beyond the other's."""

    def __init__(
        self, folder: str, first_of_b: int, on_surplus: Callable[[LedgerRows], None]
    ) -> None:
        """The shards of the second side are numbered from `first_of_b`."""
        super().__init__(folder)
        self._first_of_b, self._on_surplus = first_of_b, on_surplus

    def _judge(self, entries: LedgerRows) -> None:
        entries = entries.take(np.argsort(entries["low"]))
        is_first = np.append(True, ~_are_equal(entries[1:], entries[:-1]))[: len(entries)]
        groups, signs = (
            np.cumsum(is_first) - 1,
            np.where(entries["shard"] < self._first_of_b, 1, -1),
        )
        balances = np.bincount(groups, signs).astype(np.int64)[groups] * signs
        is_alone = (
            np.bincount(groups)[groups] == 1
        )  # as most are, if the sets have little in common
        self._on_surplus(entries.compress(is_alone))
        is_left = (balances > 0) & ~is_alone
        entries, groups, balances = (each.compress(is_left) for each in (entries, groups, balances))
        # The last ones are the surplus.
        order = np.lexsort((entries["token_offset"], entries["shard"], groups))
        from_the_end = groups.searchsorted(groups, "right") - np.arange(len(groups))
        self._on_surplus(entries.take(order)[from_the_end <= balances])


def read_entries(
    path: str, dtype: np.dtype[Any], start: int = 0, stop: int | None = None
) -> Iterator[LedgerRows]:
    """From these bytes of the file."""
    stop, step = os.path.getsize(path) if stop is None else stop, max(BATCH_ENTRIES // 4, 1)
    with open(path, "rb") as file:
        file.seek(start)
        for left in range((stop - start) // dtype.itemsize, 0, -step):
            batch = np.empty(min(left, step), dtype)
            yield batch[: file.readinto(batch.data) // dtype.itemsize]


def _joined(held: list[LedgerRows]) -> LedgerRows:
    """Empties the list, so that the entries are held only once."""
    joined = np.concatenate([np.empty(0, np.uint8), *(each.view(np.uint8) for each in held)])
    held.clear()
    return joined.view(ENTRY)


def _are_equal(ours: LedgerRows, theirs: LedgerRows) -> NDArray[np.bool_]:
    return (ours["low"] == theirs["low"]) & (ours["high"] == theirs["high"])  # type: ignore[no-any-return]
