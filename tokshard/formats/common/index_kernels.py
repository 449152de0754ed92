"""Running the index kernels over a file."""

from tokshard.core.errors import TokshardError
from tokshard.core.shard import FileState
from tokshard.core.spread import Spread
from tokshard.core.wording import shell_word
from tokshard.kernels.abi import CHUNK_ENTRIES, IndexJob, MarkerJob
from tokshard.kernels.calls import Input, thread_buffer
from tokshard.storage.files import reopen
from tokshard.storage.guarded_maps import offer, with_maps
from tokshard.storage.local import File

RANGE_ENTRIES = 1 << 21
EACH_A_DOCUMENT = -1  # as `documents_offset`: no table groups the sequences


def run_kernel(file: File, kernel: str, entries: range, **fields: int) -> IndexJob:
    scratch = thread_buffer("index", 16 * (CHUNK_ENTRIES + 1)).address

    def run() -> IndexJob:
        offer(file, 0, file.size)
        job = IndexJob(scratch=scratch, first=entries.start, stop=entries.stop, **fields)
        Input([(file, 0, file.size)]).run("index", kernel, job)
        return job

    return with_maps(run) if len(entries) > CHUNK_ENTRIES else run()


def fitting_markers(data: File, table: File, window_bytes: int, **fields: int) -> int:
    """How many entries, from the first on, rise and point at the marker."""
    job = MarkerJob(
        entries=thread_buffer("entries", 4 * CHUNK_ENTRIES).address,
        window=thread_buffer("markers", window_bytes + 4).address,
        window_bytes=window_bytes,
        data_bytes=data.size,
        entry_count=table.size // 4,
        **fields,
    )
    Input([(data, 0, data.size), (table, 0, table.size)]).run("index", "follow_markers", job)
    return job.fitting


def first_stray_byte(mask: FileState, spread: Spread) -> int | None:
    """The offset of the first in a loss mask that is neither 0 nor 1."""

    def search(words: range) -> int | None:
        with reopen(mask) as file:
            wrong = run_kernel(file, "check_flags", words, data_bytes=mask.size).wrong_lengths
        return wrong.numbers[0] if wrong.count else None

    offsets = spread(search, entry_ranges(-(-mask.size // 8)))
    return min((offset for offset in offsets if offset is not None), default=None)


def entry_ranges(count: int) -> list[range]:
    """One for each task."""
    return [range(n, min(n + RANGE_ENTRIES, count)) for n in range(0, count, RANGE_ENTRIES)]


def contradiction(path: str, document: int) -> TokshardError:
    return TokshardError(
        f"{path}: the index contradicts itself about document {document}; "
        f"for the cause, run tokshard scan {shell_word(path)}"
    )
