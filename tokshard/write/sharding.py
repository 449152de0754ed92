"""Writers in front of a format's own: one that cuts a stream into shards, and one that shuffles."""

import tempfile
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from tokshard.core.rows import batches_of
from tokshard.formats.base import Writer
from tokshard.storage.system import read_some
from tokshard.tokens.offsets import Offsets, edges_of

_BLOCK_BYTES = 1 << 21


class Sharder(Writer):
    """Rows must come before their tokens."""

    def __init__(
        self, new_writer: Callable[[], Writer], width: int, limit: int, *, whole_documents: bool
    ) -> None:
        self._new_writer, self._width, self._limit = new_writer, width, limit
        self._whole_documents = whole_documents
        self._writer: Writer | None = None
        # What waits for tokens: whether a shard begins here, the rows, and the bytes still due.
        self._queue: deque[tuple[bool, tuple[Offsets, Offsets, Any] | None, int]] = deque()
        self.token_counts: list[int] = []

    @property
    def _tokens(self) -> int:
        """That the last shard has been given rows for."""
        return self.token_counts[-1] if self.token_counts else 0

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: Any) -> None:
        if not self._whole_documents:
            due = int(lengths.sum())
            while due:
                begins = self._tokens == self._limit
                taken = min(due, self._limit - (0 if begins else self._tokens))
                self._enqueue(begins, None, taken)
                due -= taken
            return
        sequences = edges_of(counts)
        ends = edges_of(lengths)[sequences]
        first = 0
        while first < len(counts):
            size = int(ends[first + 1] - ends[first])
            begins = self._tokens > 0 and size > 0 and self._tokens + size > self._limit
            room = max(self._limit - (0 if begins else self._tokens), size)
            stop = int(np.searchsorted(ends, min(int(ends[first]) + room, ends[-1]), "right")) - 1
            here = slice(sequences[first], sequences[stop])
            rows = lengths[here], counts[first:stop], None if modes is None else modes[here]
            self._enqueue(begins, rows, int(ends[stop] - ends[first]))
            first = stop

    def add_tokens(self, data: memoryview) -> None:
        rest = data.cast("B") if len(data) else memoryview(b"")
        while self._queue:
            begins, rows, due = self._queue.popleft()
            if begins or self._writer is None:
                self._finish_shard()
                self._writer = self._new_writer()
            if rows:
                self._writer.add_rows(*rows)
            if part := rest[:due]:
                self._writer.add_tokens(part)
            if len(part) < due:
                self._queue.appendleft((False, None, due - len(part)))
                return
            rest = rest[due:]

    def finish(self) -> None:
        self.add_tokens(memoryview(b""))
        self._finish_shard()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _enqueue(
        self, begins: bool, rows: tuple[Offsets, Offsets, Any] | None, tokens: int
    ) -> None:
        if begins or not self.token_counts:
            self.token_counts.append(0)
        self.token_counts[-1] += tokens
        self._queue.append((begins, rows, tokens * self._width))

    def _finish_shard(self) -> None:
        if self._writer:
            self._writer.finish()
            self._writer.close()
            self._writer = None


class Shuffler(Writer):
    """Holds the tokens in a nameless file and the rows in memory, until it has them all."""

    def __init__(self, writer: Writer, width: int, seed: int, folder: str) -> None:
        self._writer, self._width, self._seed = writer, width, seed
        self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._rows: list[tuple[Offsets, Offsets, Any]] = []

    def add_rows(self, lengths: Offsets, counts: Offsets, modes: Any) -> None:
        self._rows.append((lengths, counts, modes))

    def add_tokens(self, data: memoryview) -> None:
        self._spool.write(data)

    def finish(self) -> None:
        self._spool.flush()
        lengths, counts, modes = (
            None if column[0] is None else np.concatenate(column)
            for column in zip(*self._rows, strict=True)
        )
        self._rows.clear()
        assert lengths is not None
        assert counts is not None
        sequences = edges_of(counts)
        byte_edges = edges_of(lengths)[sequences] * self._width
        # NumPy promises the same stream for a seed from its bit generators, but not from shuffle.
        order = np.argsort(np.random.PCG64(self._seed).random_raw(len(counts)), kind="stable")
        for first, stop in batches_of(len(order)):
            chosen = order[first:stop]
            sizes = counts[chosen]
            taken = np.arange(sizes.sum()) + np.repeat(
                sequences[chosen] - (sizes.cumsum() - sizes), sizes
            )
            self._writer.add_rows(lengths[taken], sizes, None if modes is None else modes[taken])
            self._copy(byte_edges[chosen].tolist(), byte_edges[chosen + 1].tolist())
        self._writer.finish()

    def close(self) -> None:
        self._spool.close()
        self._writer.close()

    def _copy(self, starts: list[int], stops: list[int]) -> None:
        block, descriptor = bytearray(), self._spool.fileno()
        for start, stop in zip(starts, stops, strict=True):
            for offset in range(start, stop, _BLOCK_BYTES):
                block += read_some(descriptor, min(stop - offset, _BLOCK_BYTES), offset)
                if len(block) >= _BLOCK_BYTES:
                    self._writer.add_tokens(memoryview(block))
                    block = bytearray()
        self._writer.add_tokens(memoryview(block))
