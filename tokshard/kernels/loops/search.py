"""Finding needles in the text of some tokens."""

from numba import int64

from tokshard.kernels.abi import DOCUMENT_END, NEEDLE_END, PLACE_BITS, Hit, SearchJob
from tokshard.kernels.loops.machine import (
    Pointer,
    compiled,
    first_bits,
    int64_pointer,
    lowest_bit,
    prefetch,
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
    """The table may be far larger than the cache. Each pass fetches what the next one reads."""
    needles, candidates = job.needles, uint32_pointer(job.candidates)
    words, keys, hashes = (
        int64_pointer(needles.filter),
        int64_pointer(needles.keys),
        int64_pointer(job.hashes),
    )
    first, stride, shift, count = job.probe, job.stride, needles.shift, job.candidate_count
    probes = (max(job.filled - job.ahead - first, 0) + stride - 1) // stride
    text, shingle_bytes, filter_address = job.text + first, needles.shingle_bytes, needles.filter
    for number in range(probes):
        hashes[number] = hashed = shingle_hash(text + number * stride, shingle_bytes)
        prefetch(filter_address + 8 * (hashed >> shift))
    for number in range(probes):
        candidates[count] = first + number * stride
        count += filter_bits(hashes[number]) & ~words[hashes[number] >> shift] == 0
    job.probe, job.candidate_count = first + probes * stride, count
    for number in range(count if probes else 0):
        hashes[number] = shingle_hash(job.text + candidates[number], shingle_bytes)
        prefetch(needles.buckets + 4 * (hashes[number] >> shift))
    for number in range(count if probes else 0):
        prefetch(needles.keys + 8 * int64(uint32_pointer(needles.buckets)[hashes[number] >> shift]))
    while job.next_candidate < count:
        if job.hit_count >= job.most_hits:
            return
        hashed = hashes[job.next_candidate]
        buckets = uint32_pointer(needles.buckets + 4 * (hashed >> shift))
        for number in range(buckets[0], buckets[1]):
            if keys[number] >> PLACE_BITS == hashed >> PLACE_BITS:
                verify(job, int64(candidates[job.next_candidate]), keys[number] & PLACE_MASK)
        job.next_candidate += 1
    job.candidate_count = job.next_candidate = 0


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
