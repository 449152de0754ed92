"""Finding needles in the text of some tokens."""

from tokshard.kernels.abi import DOCUMENT_END, NEEDLE_END, PLACE_BITS, Hit, SearchJob
from tokshard.kernels.loops.machine import (
    Pointer,
    compiled,
    first_bits,
    int64_pointer,
    lowest_bit,
    struct_at,
    uint8_pointer,
    uint32_pointer,
    without_lowest_bit,
)
from tokshard.kernels.loops.needles import PLACE_MASK, filter_bits, shingle_hash
from tokshard.kernels.loops.spelling import end_document, keep_the_end, spell_window, token_of
from tokshard.kernels.loops.vectors import equal, lanes_of, load

hit_at = struct_at(Hit)
_SPACE = 0x20


@compiled
def search_tokens(job: SearchJob, tokens: Pointer) -> None:
    while True:
        if job.is_single:
            probe_every_position(job)
        else:
            probe_shingles(job)
        if job.hit_count >= job.most_hits:
            return
        keep_the_end(job)
        if job.next_token < job.token_count:
            spell_window(job, tokens)
        elif job.is_last:
            end_document(job, job.ahead + job.stride)
            job.is_last = 0
        else:
            job.is_done = 1
            return


@compiled
def probe_every_position(job: SearchJob) -> None:
    """Three bytes of the one needle rule out nearly all."""
    text, needle = uint8_pointer(job.text), uint8_pointer(job.needles.text + 1)
    last, stop, place = job.needles.text_bytes - 3, job.filled - job.ahead, job.probe
    first_byte, middle_byte, last_byte = needle[0], needle[last // 2], needle[last]
    while place < stop and job.hit_count < job.most_hits:
        found = equal(load(text, place), first_byte) & equal(load(text, place + last), last_byte)
        found &= equal(load(text, place + last // 2), middle_byte) & first_bits(stop - place)
        while found:
            verify(job, place + lowest_bit(found), 1)
            found = without_lowest_bit(found)
        place = min(place + lanes_of(text), stop)
    job.probe = place


@compiled
def probe_shingles(job: SearchJob) -> None:
    needles, place, stop = job.needles, job.probe, job.filled - job.ahead
    words, keys = int64_pointer(needles.filter), int64_pointer(needles.keys)
    text, stride, shingle_bytes, shift = job.text, job.stride, needles.shingle_bytes, needles.shift
    while place < stop:
        hashed = shingle_hash(text + place, shingle_bytes)
        if not filter_bits(hashed) & ~words[hashed >> shift]:
            if job.hit_count >= job.most_hits:
                break
            buckets = uint32_pointer(needles.buckets + 4 * (hashed >> shift))
            for number in range(buckets[0], buckets[1]):
                if keys[number] >> PLACE_BITS == hashed >> PLACE_BITS:
                    verify(job, place, keys[number] & PLACE_MASK)
        place += stride
    job.probe = place


@compiled
def verify(job: SearchJob, place: int, needle_place: int) -> None:
    """Compares the bytes on both sides, and notes a hit if enough of them are equal."""
    text, needle = uint8_pointer(job.text + place), uint8_pointer(job.needles.text + needle_place)
    left = right = 0
    while right < job.ahead and text[right] == needle[right] != NEEDLE_END:
        right += 1
    while left < job.behind - 1 and text[-1 - left] == needle[-1 - left] != NEEDLE_END:
        left += 1
    if job.shortest_run:
        is_hit = right >= job.needles.shingle_bytes and left + right >= job.shortest_run
    else:
        is_hit = needle[-1 - left] == NEEDLE_END and needle[right] == NEEDLE_END
        is_hit &= not (
            job.drops_first_space and text[-left] == _SPACE and text[-1 - left] == DOCUMENT_END
        )
    if is_hit:
        hit = hit_at(job.hits, job.hit_count)
        hit.position, hit.length = job.base + place - left, left + right
        hit.needle_place, hit.token_offset = needle_place - left, token_of(job, place - left)
        job.hit_count += 1
