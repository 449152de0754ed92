"""An index of the offsets at which sequences end, perhaps with a second table of documents."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tokshard.core.dtypes import TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.rows import Rows, batches_of
from tokshard.core.settings import Settings
from tokshard.core.shard import Boundaries, FileState
from tokshard.core.spread import Spread
from tokshard.formats.common.index_kernels import (
    EACH_A_DOCUMENT,
    contradiction,
    entry_ranges,
    run_kernel,
)
from tokshard.formats.common.width import apparent_width, is_mostly_wide, likely_type, type_of_width
from tokshard.kernels.abi import Entries
from tokshard.kernels.calls import address_of
from tokshard.storage.files import reopen
from tokshard.storage.local import File, changed

MOST_TOKENS = 1 << 56


@dataclass(frozen=True, slots=True)
class OffsetIndex:
    file: FileState
    sequence_count: int
    document_count: int
    ends_offset: int = 0
    documents_offset: int = EACH_A_DOCUMENT  # of each one's first sequence, and the number of all

    @property
    def text_only(self) -> bool:
        return True

    @contextmanager
    def open(self) -> Iterator["OffsetReader"]:
        with reopen(self.file) as file:
            yield OffsetReader(self, file)

    def rows(self) -> Iterator[Rows]:
        import numpy as np  # a scan does without it

        with self.open() as reader:
            for first, stop in batches_of(self.document_count):
                sequences = np.arange(first, stop + 1, dtype=np.int64)
                if self.documents_offset != EACH_A_DOCUMENT:
                    stored = reader.file.read(self.documents_offset + 8 * first, sequences.nbytes)
                    sequences = np.frombuffer(stored, "<i8")
                begin = int(sequences[0])
                ends = np.frombuffer(reader.ends(begin, int(sequences[-1])), "<i8")
                yield Rows(np.append(reader.edge(begin), ends), sequences - begin)


class OffsetReader(Boundaries):
    index: OffsetIndex

    def __init__(self, index: OffsetIndex, file: File) -> None:
        self.index, self.file = index, file

    def ends(self, first: int, stop: int) -> bytes:
        """Of these sequences, as int64."""
        return self.file.read(self.index.ends_offset + 8 * first, 8 * (stop - first))

    def edge(self, sequence: int) -> int:
        """Where it starts, and the one before it ends."""
        stored = self.ends(sequence - 1, sequence) if sequence > 0 else b""
        return int.from_bytes(stored, "little", signed=True)

    def first_sequence(self, document: int) -> int:
        offset = self.index.documents_offset
        return (
            document if offset == EACH_A_DOCUMENT else self.file.integer(offset + 8 * document, 8)
        )

    def start_of(self, document: int) -> int:
        return self.edge(self.first_sequence(document))

    def span_of(self, document: int) -> tuple[int, int]:
        count = self.index.sequence_count
        first, stop = self.first_sequence(document), self.first_sequence(document + 1)
        start, end = self.edge(first), self.edge(stop)
        if 0 <= first <= stop <= count and 0 <= start <= end <= self.edge(count):
            return start, end
        raise contradiction(self.file.path, document)

    def sequence_span(self, sequence: int) -> tuple[int, int]:
        return self.edge(sequence), self.edge(sequence + 1)

    def read_starts(self, first: int, starts: memoryview) -> None:
        index = self.index
        if first == 0 and index.ends_offset == 0:  # no 0 is stored before the first end
            starts[0], first, starts = 0, 1, starts[1:]
        job = run_kernel(
            self.file,
            "gather_starts",
            range(first, first + len(starts)),
            pointers_offset=index.ends_offset - 8,
            documents_offset=index.documents_offset,
            sequence_count=index.sequence_count,
            width=1,
            data_bytes=self.edge(index.sequence_count),
            starts=address_of(starts),
        )
        if job.wrong_documents.count:
            raise changed(self.file.path)


def falling_entries(
    state: FileState, byte_offset: int, count: int, limit: int, spread: Spread
) -> Entries | None:
    """Those of a table that are below the one before, or outside 0 to the limit."""

    def check(entries: range) -> Entries:
        with reopen(state) as file:
            before = file.integer(byte_offset + 8 * entries.start - 8, 8) if entries.start else 0
            fields = {"documents_offset": byte_offset, "sequence_count": limit}
            job = run_kernel(file, "check_documents", entries, expected=max(before, 0), **fields)
        return job.wrong_documents

    is_sound = not any(wrong.count for wrong in spread(check, entry_ranges(count)))
    return None if is_sound else check(range(count))


def about_entries(
    rule: str, path: str, problem: str, advice: str, table: tuple[str, int], wrong: Entries
) -> Finding:
    """`table` is a file and the byte offset of its first entry."""
    file, byte_offset = table
    numbers = wrong.numbers[: wrong.count]
    places = (Example(byte_offset=byte_offset + 8 * number, file=file) for number in numbers)
    message = f"{problem}, first at entry {numbers[0]:,}"
    return found(rule, path, message, advice, places, count=wrong.count)


def fitting_width(byte_count: int, token_count: int | None) -> int | None:
    return next((width for width in (2, 4) if token_count == byte_count / width), None)


def type_for_count(file: File, token_count: int | None, settings: Settings) -> TokenType:
    """For a bare array. Its contents come first, since a file may be cut to just its half."""
    if (fitting := fitting_width(file.size, token_count)) is None:
        # Or the rest of a cut file would pass for extra data, which a repair cuts off.
        has_extra = token_count and file.size > 2 * token_count and not settings.dtype
        if has_extra and not apparent_width(file, 0, settings.vocab) and is_mostly_wide(file):
            return type_of_width(4, signed=False)
        return likely_type(file, 0, settings, signed=False)
    return type_of_width(apparent_width(file, 0, settings.vocab) or fitting, signed=False)
