"""Passes over an index of lengths, pointers and documents, a chunk at a time."""

from numba import int64

from tokshard.core.findings import MAX_EXAMPLES
from tokshard.kernels.abi import CHUNK_ENTRIES, Entries, IndexJob, MarkerJob
from tokshard.kernels.loops.machine import (
    compiled,
    int32_pointer,
    int64_pointer,
    lowest_bit,
    uint32_pointer,
)
from tokshard.kernels.loops.reading import read, view

SECOND_BUFFER = 8 * (CHUNK_ENTRIES + 1)
HIGH_BITS = ~0x0101010101010101  # all but the lowest of each byte


@compiled
def note(entries: Entries, number: int, expected: int) -> None:
    if entries.count < MAX_EXAMPLES:
        entries.numbers[entries.count] = number
        entries.expected[entries.count] = expected
    entries.count += 1


@compiled
def view_pointers(job: IndexJob, first: int, count: int) -> int:
    """The size of the data is the pointer after the last. A copy goes to the first buffer."""
    position, stored = job.pointers_offset + 8 * first, min(count, job.sequence_count - first)
    if stored == count:
        return view(job.source, job.scratch, position, 8 * count)
    int64_pointer(job.scratch)[stored] = job.data_bytes
    return job.scratch * read(job.source, job.scratch, position, 8 * stored)


@compiled
def check_sequences(job: IndexJob) -> None:
    width, shift, running_sum = job.width, lowest_bit(job.width), job.expected
    for first in range(job.first, job.stop, CHUNK_ENTRIES):
        count = min(CHUNK_ENTRIES, job.stop - first)
        lengths_offset = job.lengths_offset + 4 * first
        pointers = int64_pointer(view_pointers(job, first, count + 1))
        lengths = int32_pointer(
            view(job.source, job.scratch + SECOND_BUFFER, lengths_offset, 4 * count)
        )
        if job.source.failed:
            return
        # No branches here, so that it is vectorised.
        faults = pointers[0] ^ running_sum
        for entry in range(count):
            step = pointers[entry + 1] - pointers[entry]
            faults |= (step ^ lengths[entry] << shift) | lengths[entry] >> 31
        if not faults:
            running_sum = pointers[count]
            continue
        for entry in range(count):
            pointer, length = pointers[entry], lengths[entry]
            step = pointers[entry + 1] - pointer
            if length < 0:
                note(job.negative_lengths, first + entry, step // width)
            if pointer != running_sum:
                note(job.wrong_pointers, first + entry, running_sum)
                job.wrapped_pointers += (pointer ^ running_sum) & 0xFFFFFFFF == 0
            if step != length * width:
                note(job.wrong_lengths, first + entry, step // width)
                job.impossible_steps += step <= 0 or step % width != 0
            running_sum += length * width
    job.expected = running_sum


@compiled
def check_documents(job: IndexJob) -> None:
    previous, limit, empty = job.expected, job.sequence_count, 0
    for first in range(job.first, job.stop, CHUNK_ENTRIES):
        count = min(CHUNK_ENTRIES, job.stop - first)
        position = job.documents_offset + 8 * first
        entries = int64_pointer(view(job.source, job.scratch, position, 8 * count))
        if job.source.failed:
            return
        rises, repeats = previous <= entries[0], int64(previous == entries[0])
        for entry in range(count - 1):
            rises &= entries[entry] <= entries[entry + 1]
            repeats += entries[entry] == entries[entry + 1]
        if rises and entries[count - 1] <= limit:
            previous, empty = entries[count - 1], empty + repeats
            continue
        for entry in range(count):
            sequence = entries[entry]
            if not previous <= sequence <= limit:
                note(job.wrong_documents, first + entry, previous)
                if not 0 <= sequence <= limit:
                    continue
            empty += sequence == previous
            previous = sequence
    job.empty_documents = empty


@compiled
def check_sizes(job: IndexJob) -> None:
    """Three int64 tables: lengths, offsets from 0, and at `documents_offset` a count from 0."""
    half = CHUNK_ENTRIES // 2
    offsets, numbers = int64_pointer(job.scratch), int64_pointer(job.scratch + SECOND_BUFFER)
    sizes_at = job.scratch + 8 * (half + 1)
    sizes = int64_pointer(sizes_at)
    for first in range(job.first, job.stop, half):
        count, at = min(half, job.stop - first), 8 * first
        if not (
            read(job.source, job.scratch, job.pointers_offset + at, 8 * count + 8)
            and read(job.source, sizes_at, job.lengths_offset + at, 8 * count)
            and read(
                job.source, job.scratch + SECOND_BUFFER, job.documents_offset + at, 8 * count + 8
            )
        ):
            return
        for entry in range(count):
            step, number = offsets[entry + 1] - offsets[entry], first + entry
            is_counted = numbers[entry] == number and numbers[entry + 1] == number + 1
            if step != sizes[entry] or not is_counted or (number == 0 and offsets[0] != 0):
                note(job.wrong_lengths, number, step)


@compiled
def check_flags(job: IndexJob) -> None:
    """Notes the offset of the first byte that is neither 0 nor 1. An entry is 8 bytes."""
    words = int64_pointer(job.scratch)
    for first in range(job.first, job.stop, 2 * CHUNK_ENTRIES):
        count = min(2 * CHUNK_ENTRIES, job.stop - first)
        words[count - 1] = 0  # the file may end inside it
        if not read(job.source, job.scratch, 8 * first, min(8 * count, job.data_bytes - 8 * first)):
            return
        bits = 0
        for entry in range(count):
            bits |= words[entry]
        if bits & HIGH_BITS == 0:
            continue
        entry = 0
        while words[entry] & HIGH_BITS == 0:
            entry += 1
        byte = lowest_bit(words[entry] & HIGH_BITS) >> 3
        note(job.wrong_lengths, 8 * (first + entry) + byte, 0)
        return


@compiled
def follow_markers(job: MarkerJob) -> None:
    entries, previous, width = uint32_pointer(job.entries), job.previous, job.width
    window_start = window_stop = 0
    for first in range(0, job.entry_count, CHUNK_ENTRIES):
        count = min(CHUNK_ENTRIES, job.entry_count - first)
        if not read(job.source, job.entries, job.data_bytes + 4 * first, 4 * count):
            return
        for entry in range(count):
            place = job.origin + int64(entries[entry]) * job.scale
            if not previous < place <= job.data_bytes - width or place & width - 1:
                return
            if place + width > window_stop:
                window_start, window_stop = place, min(place + job.window_bytes, job.data_bytes)
                if not read(job.source, job.window, place, window_stop - place):
                    return
            word = int64(uint32_pointer(job.window + place - window_start)[0])
            if word & (1 << 8 * width) - 1 != job.marker:
                return
            previous, job.fitting = place, first + entry + 1


@compiled
def gather_starts(job: IndexJob) -> None:
    """The token offsets at which documents `first` to `stop` start."""
    starts, pointers = int64_pointer(job.starts), int64_pointer(job.scratch)
    count, limit, shift = job.stop - job.first, job.sequence_count, lowest_bit(job.width)
    sequences = starts
    if job.documents_offset < 0:  # each sequence is a document
        for entry in range(count):
            starts[entry] = job.first + entry
    else:
        position = job.documents_offset + 8 * job.first
        sequences = int64_pointer(view(job.source, job.starts, position, 8 * count))
        if job.source.failed:
            return
    loaded_from = loaded_to = previous = 0
    for entry in range(count):
        sequence = sequences[entry]
        if not loaded_from <= sequence < loaded_to:
            loaded_from, loaded_to = sequence, min(sequence + CHUNK_ENTRIES, limit + 1)
            is_known = 0 <= sequence <= limit
            address = view_pointers(job, sequence, loaded_to - sequence) if is_known else 0
            if not address:
                job.wrong_documents.count = 1
                return
            pointers = int64_pointer(address)
        start = pointers[sequence - loaded_from] >> shift
        # The index was verified, but may have changed since, and these become memory offsets.
        if start < previous:
            job.wrong_documents.count = 1
            return
        starts[entry] = previous = start


LOOPS = (check_sequences, check_documents, check_sizes, check_flags, follow_markers, gather_starts)
