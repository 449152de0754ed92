"""The .idx file, for n sequences and d - 1 documents. Its arrays are not aligned.

0         9 bytes  magic
9         u64      version
17        u8       type code
18        u64      n
26        u64      d
34        i32[n]   sequence_lengths, in tokens
34 + 4n   i64[n]   sequence_pointers, in bytes
34 + 12n  i64[d]   document_indices
then      i8[n]    sequence_modes, in multimodal sets only

fairseq's has no d, and ends with the pointers.
"""

import re
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tokshard.core import dtypes
from tokshard.core.rows import Rows, batches_of
from tokshard.core.shard import Boundaries, FileState
from tokshard.formats.common.index_kernels import EACH_A_DOCUMENT, contradiction, run_kernel
from tokshard.kernels.abi import CHUNK_ENTRIES, IndexJob
from tokshard.kernels.calls import address_of
from tokshard.storage.files import reopen
from tokshard.storage.local import File, changed

if TYPE_CHECKING:
    from tokshard.tokens.offsets import Offsets

# The lengths of sequences `first` to `stop`.
ReadLengths = Callable[[int, int], "Offsets"]
# Batches of the sequence numbers at which documents end.
ReadEnds = Callable[[], Iterator["Offsets"]]

MAGIC = b"MMIDIDX\0\0"
VERSION = 1
HEADER = struct.Struct("<9sQBQQ")
SHORT_HEADER = struct.Struct("<9sQBQ")
# 9 and 10 are from fairseq and Paddle. 6 and 7 are floats.
TYPE_CODES = {
    1: dtypes.UINT8,
    2: dtypes.INT8,
    3: dtypes.INT16,
    4: dtypes.INT32,
    5: dtypes.INT64,
    8: dtypes.UINT16,
    9: dtypes.UINT32,
    10: dtypes.UINT64,
}
_TEXT_MODES = re.compile(b"\0+")


def has_traces_of_magic(head: bytes) -> bool:
    """Whether it is Megatron's, but for a damaged byte or two."""
    return sum(ours != theirs for ours, theirs in zip(MAGIC, head, strict=False)) <= 2


def type_code(dtype: dtypes.TokenType) -> int:
    return next(code for code, known in TYPE_CODES.items() if known == dtype)


@dataclass(frozen=True, slots=True)
class MegatronIndex:
    file: FileState
    sequence_count: int
    document_entries: int
    width: int
    data_bytes: int  # where the last sequence ends
    text_only: bool
    lists_documents: bool = True  # if not, each sequence is one

    @property
    def document_count(self) -> int:
        return max(self.document_entries - 1, 0)

    def length_offset(self, sequence: int) -> int:
        return (HEADER if self.lists_documents else SHORT_HEADER).size + 4 * sequence

    def pointer_offset(self, sequence: int) -> int:
        return self.length_offset(self.sequence_count) + 8 * sequence

    def document_offset(self, document: int) -> int:
        return self.pointer_offset(self.sequence_count) + 8 * document * self.lists_documents

    def mode_offset(self, sequence: int) -> int:
        return self.document_offset(self.document_entries) + sequence

    @contextmanager
    def open(self) -> Iterator["MegatronReader"]:
        with reopen(self.file) as file:
            yield MegatronReader(self, file)

    def rows(
        self, lengths: "ReadLengths | None" = None, ends: "ReadEnds | None" = None
    ) -> Iterator[Rows]:
        """A repair passes what it has worked out in place of a damaged array."""
        import numpy as np  # a scan does without it

        first = offset = 0
        for batch in (ends or self.document_ends)():
            stop = int(batch[-1])
            edges = np.concatenate([[offset], (lengths or self.lengths)(first, stop)])
            np.cumsum(edges, out=edges)
            modes = None
            if not self.text_only:
                modes = self.array(self.mode_offset(first), "i1", stop - first).astype(np.int8)
            yield Rows(edges, np.concatenate([[0], batch - first]), modes)
            first, offset = stop, int(edges[-1])

    def lengths(self, first: int, stop: int) -> "Offsets":
        return self.array(self.length_offset(first), "<i4", stop - first)

    def document_ends(self) -> "Iterator[Offsets]":
        import numpy as np

        for first, stop in batches_of(self.document_count):
            if self.lists_documents:
                yield self.array(self.document_offset(first + 1), "<i8", stop - first)
            else:
                yield np.arange(first + 1, stop + 1)

    def array(self, byte_offset: int, dtype: str, count: int) -> "Offsets":
        import numpy as np

        with reopen(self.file) as file:
            data = file.read(byte_offset, count * np.dtype(dtype).itemsize)
        return np.frombuffer(data, dtype).astype(np.int64, copy=False)


class MegatronReader(Boundaries):
    index: MegatronIndex

    def __init__(self, index: MegatronIndex, file: File) -> None:
        self.index, self.file = index, file

    def length(self, sequence: int) -> int:
        return self.file.integer(self.index.length_offset(sequence), 4)

    def pointer(self, sequence: int) -> int:
        if sequence == self.index.sequence_count:
            return self.index.data_bytes
        return self.file.integer(self.index.pointer_offset(sequence), 8)

    def first_sequence(self, document: int) -> int:
        if not self.index.lists_documents:
            return document
        return self.file.integer(self.index.document_offset(document), 8)

    def start_of(self, document: int) -> int:
        return self.pointer(self.first_sequence(document)) // self.index.width

    def span_of(self, document: int) -> tuple[int, int]:
        index = self.index
        first, stop = self.first_sequence(document), self.first_sequence(document + 1)
        if 0 <= first <= stop <= index.sequence_count:
            lengths = self.file.read(index.length_offset(first), 4 * (stop - first))
            length = sum(value for (value,) in struct.iter_unpack("<i", lengths))
            start, end = self.pointer(first), self.pointer(stop)
            if 0 <= start <= end == start + length * index.width <= index.data_bytes:
                return start // index.width, end // index.width
        raise contradiction(index.file.path, document)

    def sequence_span(self, sequence: int) -> tuple[int, int]:
        start = self.pointer(sequence) // self.index.width
        return start, start + self.length(sequence)

    def read_starts(self, first: int, starts: memoryview) -> None:
        job = self.run("gather_starts", first, first + len(starts), starts=address_of(starts))
        if job.wrong_documents.count:
            raise changed(self.file.path)

    def text_spans(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        index = self.index
        if index.text_only:
            yield start, stop
            return
        sequences = range(index.sequence_count)
        first = bisect_right(sequences, start * index.width, key=self.pointer) - 1
        for chunk in sequences[max(first, 0) :: CHUNK_ENTRIES]:
            if self.pointer(chunk) >= stop * index.width:
                return
            for text in _TEXT_MODES.finditer(
                self.file.read(index.mode_offset(chunk), CHUNK_ENTRIES)
            ):
                begin, end = (self.pointer(chunk + edge) // index.width for edge in text.span())
                if begin >= stop:
                    return
                if max(begin, start) < min(end, stop):
                    yield max(begin, start), min(end, stop)

    def run(self, kernel: str, first: int, stop: int, **more: int) -> IndexJob:
        index = self.index
        if kernel == "check_documents" and not index.lists_documents:
            return IndexJob()
        return run_kernel(
            self.file,
            kernel,
            range(first, stop),
            lengths_offset=index.length_offset(0),
            pointers_offset=index.pointer_offset(0),
            documents_offset=index.document_offset(0) if index.lists_documents else EACH_A_DOCUMENT,
            sequence_count=index.sequence_count,
            width=index.width,
            data_bytes=index.data_bytes,
            **more,
        )
