"""The scan with its costly extras, which see each window while it is still in cache."""

from numba import int64, uint64

from tokshard.kernels.abi import COUNTED_IDS, CensusJob
from tokshard.kernels.loops.hashes import hash_document
from tokshard.kernels.loops.machine import (
    Pointer,
    compiled,
    first_bits,
    int64_pointer,
    lowest_bit,
    uint32_pointer,
    without_lowest_bit,
)
from tokshard.kernels.loops.patterns import find_phrase, find_repetitions
from tokshard.kernels.loops.tokens import scan_window
from tokshard.kernels.loops.vectors import equal, lanes_of, load
from tokshard.kernels.loops.window import fill_window, is_done, next_window


@compiled
def take_census(job: CensusJob, window: Pointer) -> None:
    scan = job.scan
    while True:
        tokens = next_window(scan, window)
        if not fill_window(scan, tokens):  # beside this work, a map would save little
            return
        first_document, first_delimiter = scan.next_document, job.delimiter_count
        scan_window(scan, tokens)
        if job.frequencies:
            count_ids(job, tokens)
        if job.delimiter_offsets:
            list_delimiters(job, tokens)
        if job.hashes:
            hash_documents(job, tokens, first_document, first_delimiter)
        if job.repetitions:
            find_repetitions(job, tokens)
        if job.phrase_length:
            find_phrase(job, tokens)
        if is_done(scan):
            return


@compiled
def hash_documents(
    job: CensusJob, tokens: Pointer, first_document: int, first_delimiter: int
) -> None:
    """Those that end in the window, but for one that began before the range's first delimiter."""
    scan = job.scan
    if scan.document_starts:
        edges, first, stop = int64_pointer(scan.document_starts), first_document, scan.next_document
    else:
        edges = int64_pointer(job.delimiter_offsets)
        first, stop = max(first_delimiter - 1, 0), job.delimiter_count - 1
    for n in range(first, stop):
        number = scan.first_document + n if scan.document_starts else n + 1
        hash_document(job, tokens, edges[n], edges[n + 1], number)


@compiled
def count_ids(job: CensusJob, tokens: Pointer) -> None:
    counts = uint32_pointer(job.frequencies)
    offset = job.scan.window_start
    stop = min(job.scan.window_stop, offset - offset % job.scan.window_tokens + job.counted_tokens)
    while offset + 4 <= stop:
        # All loads first: the CPU cannot know that the stores leave the tokens alone.
        a, b, c, d = tokens[offset], tokens[offset + 1], tokens[offset + 2], tokens[offset + 3]
        count(counts, a)
        count(counts, b)
        count(counts, c)
        count(counts, d)
        offset += 4
    for rest in range(offset, stop):
        count(counts, tokens[rest])


@compiled
def count(counts: Pointer, token: int) -> None:
    counts[min(uint64(int64(token)), uint64(COUNTED_IDS))] += 1


@compiled
def list_delimiters(job: CensusJob, tokens: Pointer) -> None:
    offsets, listed = int64_pointer(job.delimiter_offsets), job.delimiter_count
    offset, stop, delimiter = job.scan.window_start, job.scan.window_stop, job.scan.delimiter
    while offset < stop:
        found = equal(load(tokens, offset), delimiter) & first_bits(stop - offset)
        while found:
            offsets[listed] = offset + lowest_bit(found)
            listed += 1
            found = without_lowest_bit(found)
        offset += lanes_of(tokens)
    job.delimiter_count = listed
