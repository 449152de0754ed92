"""The pass over every token."""

from numba import int64

from tokshard.core.findings import MAX_EXAMPLES
from tokshard.core.summary import ECHO_DISTANCE, ECHO_STRIDE
from tokshard.kernels.abi import TokenJob, Watch
from tokshard.kernels.loops.documents import visit_documents
from tokshard.kernels.loops.longest import rank_delimited
from tokshard.kernels.loops.machine import (
    Pointer,
    address_of,
    compiled,
    count_bits,
    first_bits,
    highest_bit,
    int64_pointer,
    lowest_bit,
    prefetch,
    without_lowest_bit,
)
from tokshard.kernels.loops.openings import check_delimited_openings, check_indexed_openings
from tokshard.kernels.loops.runs import follow_runs
from tokshard.kernels.loops.vectors import (
    above,
    below,
    equal,
    lanes_of,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    where,
)
from tokshard.kernels.loops.window import (
    delimiters_before,
    is_done,
    note,
    note_each,
    open_window,
)

# A mapped window comes from memory, and the CPU's own prefetching stops at each page.
_AHEAD_BYTES, _LINE_BYTES = 4096, 64


@compiled
def scan_tokens(job: TokenJob, window: Pointer) -> None:
    # Runs once even for no tokens, which may still hold documents of length 0.
    while True:
        tokens = open_window(job, window)
        if job.source.failed:
            return
        scan_window(job, tokens)
        if is_done(job):
            return


@compiled
def scan_window(job: TokenJob, tokens: Pointer) -> None:
    if job.window_start < job.window_stop:
        has_bad_ids, has_repeats = sweep(job, tokens)
        if has_bad_ids:
            find_bad_ids(job, tokens)
        if has_repeats or job.bos != job.delimiter:
            find_repeats(job, tokens)
        count_watched(job, tokens, job.beyond_model)
        count_watched(job, tokens, job.unassigned)
        follow_runs(job, tokens)
        count_echoes(job, tokens)
        if not job.document_starts:
            note_openers(job, tokens)
            rank_delimited(job, tokens)
            if job.opener != job.delimiter:
                check_delimited_openings(job, tokens)
    first = job.next_document
    job.next_document = visit_documents(job, tokens, first)
    if job.opener != job.delimiter:
        check_indexed_openings(job, tokens, first, job.next_document)


@compiled
def count_echoes(job: TokenJob, tokens: Pointer) -> None:
    """They are rare in text, and the rule where one id is nearly all of it."""
    offset, stop = (
        max(job.window_start + -job.window_start % ECHO_STRIDE, ECHO_STRIDE),
        job.window_stop,
    )
    while offset < stop:
        if tokens[offset] == tokens[offset - ECHO_DISTANCE]:
            token = int64(tokens[offset])
            job.echoes += token != job.delimiter and token != job.pad
        offset += ECHO_STRIDE


@compiled
def note_openers(job: TokenJob, tokens: Pointer) -> None:
    offset, stop = job.window_start, job.window_stop
    has_delimiters = job.delimiters > job.delimiters_before_window
    while has_delimiters and offset < stop and job.openers.count < MAX_EXAMPLES:
        found = equal(load(tokens, offset), job.delimiter) & first_bits(stop - offset)
        while found and offset + lowest_bit(found) + 1 < job.ceiling:
            following = offset + lowest_bit(found) + 1
            note(job.openers, following, int64(tokens[following]), 0)
            found = without_lowest_bit(found)
        offset += lanes_of(tokens)


@compiled
def sweep(job: TokenJob, tokens: Pointer) -> tuple[bool, bool]:
    """The hot loop, which has no branch: extremes and the number of delimiters.

    Tells whether any id is out of range, and whether any delimiter follows another.
    """
    offset, stop, delimiter = job.window_start, job.window_stop, job.delimiter
    lanes, count, repeated = lanes_of(tokens), 0, 0
    carried = int64(int64(tokens[offset - 1]) == delimiter)
    low = high = splat(tokens, tokens[offset])
    while offset + lanes <= stop:
        block, ahead = load(tokens, offset), address_of(tokens, offset) + _AHEAD_BYTES
        prefetch(ahead), prefetch(ahead + _LINE_BYTES)
        low, high = minimum(low, block), maximum(high, block)
        found = equal(block, delimiter)
        count += count_bits(found)
        repeated |= found & (found << 1 | carried)
        carried = found >> lanes - 1 & 1
        offset += lanes
    live = first_bits(stop - offset)
    block = where(live, load(tokens, offset), low)
    low, high = minimum(low, block), maximum(high, block)
    found = equal(block, delimiter) & live
    repeated |= found & (found << 1 | carried)

    job.delimiters += count + count_bits(found)
    job.lowest = smallest(minimum(low, splat(tokens, job.lowest)))
    job.highest = largest(maximum(high, splat(tokens, job.highest)))
    return (below(low, job.lowest_valid) | above(high, job.highest_valid)) != 0, repeated != 0


@compiled
def find_repeats(job: TokenJob, tokens: Pointer) -> None:
    offset, stop, delimiter = job.window_start, job.window_stop, job.delimiter
    count = job.delimiters_before_window
    while offset < stop:
        found = equal(load(tokens, offset), delimiter) & first_bits(stop - offset)
        if found:
            previous = load(tokens, offset - 1)
            after_one = found & equal(previous, delimiter)
            repeats = after_one | found & equal(previous, job.bos)
            if repeats:
                after_two = after_one & equal(load(tokens, offset - 2), delimiter)
                after_three = after_two & equal(load(tokens, offset - 3), delimiter)
                note_each(job.repeats, tokens, offset, repeats, found, count)
                note_each(job.pairs, tokens, offset, after_one & ~after_two, found, count)
                job.adjacent += count_bits(after_one)
                job.triples += count_bits(after_two & ~after_three)
            count += count_bits(found)
        offset += lanes_of(tokens)


@compiled
def find_bad_ids(job: TokenJob, tokens: Pointer) -> None:
    offset, stop = job.window_start, job.window_stop
    lowest_valid, highest_valid = job.lowest_valid, job.highest_valid
    allowed_ids = int64_pointer(job.allowed_ids)
    low, high = splat(tokens, job.lowest_bad), splat(tokens, job.highest_bad)
    while offset < stop:
        block = load(tokens, offset)
        bad = (below(block, lowest_valid) | above(block, highest_valid)) & first_bits(stop - offset)
        for number in range(job.allowed_count):
            bad &= ~equal(block, allowed_ids[number])
        if bad:
            low = minimum(low, where(bad, block, low))
            high = maximum(high, where(bad, block, high))
            last = offset + highest_bit(bad)
            while bad and job.bad.count < MAX_EXAMPLES:
                place = offset + lowest_bit(bad)
                note(job.bad, place, int64(tokens[place]), delimiters_before(job, tokens, place))
                bad = without_lowest_bit(bad)
            job.bad.count += count_bits(bad)
            job.bad.last_offset = last
        offset += lanes_of(tokens)
    job.lowest_bad, job.highest_bad = smallest(low), largest(high)
    if job.bad.count and job.bad.last_offset >= job.window_start:
        job.bad.last_document = delimiters_before(job, tokens, job.bad.last_offset)


@compiled
def count_watched(job: TokenJob, tokens: Pointer, watch: Watch) -> None:
    if not watch.counts or below(splat(tokens, job.highest), watch.lowest):
        return
    offset, stop, counts = job.window_start, job.window_stop, int64_pointer(watch.counts)
    lowest, highest, delimiters = watch.lowest, watch.highest, job.delimiters_before_window
    while offset < stop:
        block = load(tokens, offset)
        live = first_bits(min(stop - offset, lanes_of(tokens)))
        within = live & ~(below(block, lowest) | above(block, highest))
        found = equal(block, job.delimiter)
        watched = 0
        while within:
            lane = lowest_bit(within)
            place = min(max(int64(tokens[offset + lane]), lowest), highest) - lowest
            is_watched = counts[place] >= 0
            counts[place] += is_watched
            watched |= int64(is_watched) << lane
            within = without_lowest_bit(within)
        note_each(watch.places, tokens, offset, watched, found, delimiters)
        delimiters += count_bits(found)
        offset += lanes_of(tokens)
