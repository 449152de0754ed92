"""From ids to their text, a window at a time, in a buffer that stays in cache."""

from numba import int64, uint64

from tokshard.kernels.abi import (
    DOCUMENT_END,
    FOLDED_CHARACTERS,
    SLOW_SPELLING,
    SPELLING_BYTES,
    SearchJob,
)
from tokshard.kernels.loops.machine import (
    Pointer,
    compiled,
    copy_bytes,
    int64_pointer,
    uint8_pointer,
    uint32_pointer,
)


@compiled
def spell_window(job: SearchJob, tokens: Pointer) -> None:
    first, cuts = job.next_token, int64_pointer(job.cuts)
    stop = min(first + job.window_tokens, job.token_count)
    job.window_offset, job.window_count = job.first_offset + first, stop - first
    while job.next_token < stop:
        until = stop
        if job.next_cut < job.cut_count and cuts[job.next_cut] == job.next_token:
            end_document(job, 1)
            job.next_cut += 1
        if job.next_cut < job.cut_count:
            until = min(stop, cuts[job.next_cut])
        spell_tokens(job, tokens, until, first)


@compiled
def spell_tokens(job: SearchJob, tokens: Pointer, stop: int, first: int) -> None:
    """The hot loop: one wide store for each token, of which the next overwrites the unused part."""
    spellings, text, ends = job.spellings, job.text, uint32_pointer(job.ends - 4 * first)
    filled, last_id = job.filled, uint64(job.last_id)
    for place in range(job.next_token, stop):
        token = int64(min(uint64(tokens[place]), last_id))
        spelling = spellings + SPELLING_BYTES * token
        length = int64(uint8_pointer(spelling)[SPELLING_BYTES - 1])
        copy_bytes(text + filled, spelling, SPELLING_BYTES)
        if length == SLOW_SPELLING:
            length = spell_slowly(job, token, job.first_offset + place, text + filled)
        filled += length
        ends[place] = filled
    job.filled, job.next_token = filled, stop


@compiled
def spell_slowly(job: SearchJob, token: int, offset: int, target: int) -> int:
    """A long token, or one with part of a character, which can be folded only once it is whole."""
    edges = int64_pointer(job.slow_edges)
    start, stop = edges[token], edges[token + 1]
    if not job.characters:
        return copy_bytes(target, job.slow_bytes + start, stop - start)  # type: ignore[no-any-return]
    length, due = 0, job.due_bytes * (job.due_offset == offset)
    for place in range(start, stop):
        byte = int64(uint8_pointer(job.slow_bytes)[place])
        if byte >= 0xC0:
            due = 1 + (byte >= 0xE0) + (byte >= 0xF0)
            job.code = byte & 0x3F >> due
        elif byte < 0x80 or due:
            job.code, due = (byte, 0) if byte < 0x80 else (job.code << 6 | byte & 0x3F, due - 1)
            length += 0 if due else spell_character(job, target + length)
    job.due_bytes, job.due_offset = due, offset + 1
    return length


@compiled
def spell_character(job: SearchJob, target: int) -> int:
    if job.code < FOLDED_CHARACTERS:
        spelling = job.characters + SPELLING_BYTES * job.code
        copy_bytes(target, spelling, SPELLING_BYTES)
        return int64(uint8_pointer(spelling)[SPELLING_BYTES - 1])  # type: ignore[no-any-return]
    encoded = uint8_pointer(target)
    encoded[0] = 0xF0 | job.code >> 18 & 7
    for place in range(1, 4):
        encoded[place] = 0x80 | job.code >> 18 - 6 * place & 0x3F
    return 4


@compiled
def end_document(job: SearchJob, count: int) -> None:
    for place in range(job.filled, job.filled + count):
        uint8_pointer(job.text)[place] = DOCUMENT_END
    job.filled, job.due_bytes = job.filled + count, 0


@compiled
def keep_the_end(job: SearchJob) -> None:
    """Moves what the next probes look at to the front, with the token that each byte is from."""
    text, origins = uint8_pointer(job.text), int64_pointer(job.origins)
    first = min(job.probe - job.behind, job.filled)
    for place in range(first, job.filled):
        text[place - first], origins[place - first] = text[place], token_of(job, place)
    job.base, job.probe = job.base + first, job.probe - first
    job.filled = job.carried = job.filled - first
    job.window_count = 0


@compiled
def token_of(job: SearchJob, place: int) -> int:
    """The offset of the token that spelt this byte of the text."""
    if place < job.carried:
        return int64(int64_pointer(job.origins)[place])  # type: ignore[no-any-return]
    ends, low, high = uint32_pointer(job.ends), 0, job.window_count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ends[middle] <= place else (low, middle)
    return job.window_offset + low
