"""From ids to their text, a window at a time, in a buffer that stays in cache."""

from numba import int64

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
    width_of,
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
    spellings, last_id, ends = job.spellings, job.last_id, uint32_pointer(job.ends - 4 * first)
    text, filled, place = job.text, job.filled, job.next_token
    while place < stop:
        while place + 4 <= stop:
            a, b = (
                row_of(tokens, place, spellings, last_id),
                row_of(tokens, place + 1, spellings, last_id),
            )
            c, d = (
                row_of(tokens, place + 2, spellings, last_id),
                row_of(tokens, place + 3, spellings, last_id),
            )
            lengths = length_of(a), length_of(b), length_of(c), length_of(d)
            if lengths[0] | lengths[1] | lengths[2] | lengths[3] == SLOW_SPELLING:
                break
            filled = ends[place] = store(text, filled, a, lengths[0])
            filled = ends[place + 1] = store(text, filled, b, lengths[1])
            filled = ends[place + 2] = store(text, filled, c, lengths[2])
            filled = ends[place + 3] = store(text, filled, d, lengths[3])
            place += 4
        until = min(place + 4, stop)
        while place < until:
            row = row_of(tokens, place, spellings, last_id)
            if length_of(row) == SLOW_SPELLING:
                token = (row - spellings) // SPELLING_BYTES
                filled += spell_slowly(job, token, job.first_offset + place, text + filled)
            else:
                filled = store(text, filled, row, length_of(row))
            ends[place] = filled
            place += 1
    job.filled, job.next_token = filled, stop


@compiled
def row_of(tokens: Pointer, place: int, spellings: int, last_id: int) -> int:
    """The table has a row for every 16-bit id."""
    token = int64(tokens[place])
    return spellings + SPELLING_BYTES * (token if width_of(tokens) == 2 else min(token, last_id))


@compiled
def length_of(row: int) -> int:
    return int64(uint8_pointer(row)[SPELLING_BYTES - 1])  # type: ignore[no-any-return]


@compiled
def store(text: int, filled: int, row: int, length: int) -> int:
    copy_bytes(text + filled, row, SPELLING_BYTES)
    return filled + length


@compiled
def spell_slowly(job: SearchJob, token: int, offset: int, target: int) -> int:
    """The delimiter; a long token; or part of a character, which is folded once it is whole."""
    if token == job.delimiter:
        int64_pointer(job.marks)[job.mark_count] = offset
        job.mark_count += 1
        return store(target, 0, job.delimiter_row, length_of(job.delimiter_row))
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
        row = job.characters + SPELLING_BYTES * job.code
        return store(target, 0, row, length_of(row))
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
