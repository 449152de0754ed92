"""The window: some hundred KiB of tokens, read once and examined while they are in cache.

`tokens` is always a pointer that is indexed by offset in the shard. It is valid from a halo
before `job.window_start` to a halo after `job.window_stop`, so no loop has to carry its
neighbours over from the last window.
"""

from numba import int64

from tokshard.core.findings import MAX_EXAMPLES
from tokshard.kernels.abi import ASIDE_BYTES, Spots, TokenJob
from tokshard.kernels.loops.machine import (
    Pointer,
    address_of,
    compiled,
    count_bits,
    first_bits,
    highest_bit,
    lowest_bit,
    pointer_like,
    width_of,
    without_lowest_bit,
)
from tokshard.kernels.loops.reading import in_place, read
from tokshard.kernels.loops.vectors import equal, lanes_of, load, unequal


@compiled
def next_window(job: TokenJob, window: Pointer) -> Pointer:
    # Windows lie on a fixed grid, which keeps the copy from the page cache aligned.
    job.window_start = job.window_stop
    grid = job.window_start - job.window_start % job.window_tokens
    job.window_stop = min(grid + job.window_tokens, job.stop)
    job.delimiters_before_window = job.delimiters
    job.counted_to, job.counted = job.window_start, job.delimiters
    return pointer_like(window, address_of(window, -grid))


@compiled
def is_done(job: TokenJob) -> bool:
    return job.window_stop >= job.stop or job.source.failed != 0 or job.pauses != 0


@compiled
def fill_window(job: TokenJob, tokens: Pointer) -> bool:
    width, job.window_address = width_of(tokens), address_of(tokens, job.window_start)
    start = job.window_start - job.halo_tokens
    stop = job.window_stop + job.halo_tokens
    while start < job.floor:
        tokens[start] = job.filler
        start += 1
    while stop > job.ceiling:
        stop -= 1
        tokens[stop] = job.filler
    return read(job.source, address_of(tokens, start), start * width, (stop - start) * width)


@compiled
def open_window(job: TokenJob, window: Pointer) -> Pointer:
    """The next one: in place if it is mapped with its margins, and else a copy, which may fail."""
    tokens = next_window(job, window)
    start, width = job.window_start - job.halo_tokens, width_of(tokens)
    stop = job.window_stop + job.halo_tokens + lanes_of(tokens)
    is_inner = job.floor <= start and stop <= job.ceiling
    address = in_place(job.source, start * width, (stop - start) * width) if is_inner else 0
    if address:
        tokens = pointer_like(tokens, address - start * width)
        job.window_address = address_of(tokens, job.window_start)
    else:
        fill_window(job, tokens)
    return tokens


@compiled
def token_at(job: TokenJob, tokens: Pointer, offset: int) -> int:
    """Any token before the window's end: a document may begin, or be padded from, far back."""
    if offset >= job.window_start:
        return int64(tokens[offset])  # type: ignore[no-any-return]
    width = width_of(tokens)
    if not job.aside_start <= offset < job.aside_stop:
        job.aside_start, job.aside_stop = max(0, offset + 1 - ASIDE_BYTES // width), offset + 1
        byte_count = (job.aside_stop - job.aside_start) * width
        read(job.source, job.aside, job.aside_start * width, byte_count)
    aside = pointer_like(tokens, job.aside)
    return int64(aside[offset - job.aside_start])  # type: ignore[no-any-return]


@compiled
def delimiters_before(job: TokenJob, tokens: Pointer, offset: int) -> int:
    """For an offset in a window whose delimiters have been counted.

    Counts on from the place that was last asked for, or back from the end if that is nearer.
    """
    if offset < job.counted_to:
        job.counted_to, job.counted = job.window_start, job.delimiters_before_window
    if job.counted == job.delimiters:  # none is left
        return job.counted
    if offset - job.counted_to < job.window_stop - offset:
        start, stop, total, sign = job.counted_to, offset, job.counted, 1
    else:
        start, stop, total, sign = offset, job.window_stop, job.delimiters, -1
    while start < stop:
        found = equal(load(tokens, start), job.delimiter) & first_bits(stop - start)
        total += sign * count_bits(found)
        start += lanes_of(tokens)
    job.counted_to, job.counted = offset, total
    return total


@compiled
def skip_back(tokens: Pointer, floor: int, offset: int, token: int, other: int) -> int:
    """Over tokens that are either of two, as far as `floor`, which must lie in the window."""
    lanes = lanes_of(tokens)
    while offset > floor:
        start = max(offset - lanes, floor)
        block = load(tokens, start)
        rest = unequal(block, token) & unequal(block, other) & first_bits(offset - start)
        if rest:
            return start + highest_bit(rest) + 1  # type: ignore[no-any-return]
        offset = start
    return offset


@compiled
def note(spots: Spots, offset: int, token: int, document: int) -> None:
    if spots.count < MAX_EXAMPLES:
        spots.offsets[spots.count] = offset
        spots.tokens[spots.count] = token
        spots.documents[spots.count] = document
    note_more(spots, 1, offset, document)


@compiled
def note_more(spots: Spots, count: int, offset: int, document: int) -> None:
    """Several at once, and where the last of them is."""
    spots.count += count
    spots.last_offset, spots.last_document = offset, document


@compiled
def note_each(
    spots: Spots, tokens: Pointer, offset: int, mask: int, found: int, count: int
) -> None:
    """`found` marks a block's delimiters, and `count` of them came before it."""
    while mask:
        # Once the examples are full, only the count and the last place matter.
        if spots.count >= MAX_EXAMPLES:
            spots.count += count_bits(mask) - 1
            mask = 1 << highest_bit(mask)
        lane = lowest_bit(mask)
        before = count + count_bits(found & first_bits(lane))
        note(spots, offset + lane, int64(tokens[offset + lane]), before)
        mask = without_lowest_bit(mask)
