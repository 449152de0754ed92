"""The hash table of the texts that a search looks for."""

from numba import int64

from tokshard.kernels.abi import LONG_SHINGLE_BYTES, NEEDLE_END, PLACE_BITS, Needles
from tokshard.kernels.loops.hashes import KEY_A, KEY_B, KEY_C, KEY_D
from tokshard.kernels.loops.machine import (
    compiled,
    first_bits,
    fold_product,
    int64_pointer,
    uint8_pointer,
    uint32_pointer,
    word_at,
)

PLACE_MASK = (1 << PLACE_BITS) - 1
_HASH_MASK = (1 << 63) - 1 - PLACE_MASK
_MOST_REPEATS = 8  # of a shingle in one item, so that a row of dashes costs no quadratic time


@compiled
def shingle_hash(address: int, shingle_bytes: int) -> int:
    if shingle_bytes <= 8:
        return (word_at(address) & first_bits(8 * shingle_bytes)) * (KEY_C | 1) >> 1 & _HASH_MASK  # type: ignore[no-any-return]
    first = fold_product(word_at(address) ^ KEY_A, word_at(address + 8) ^ KEY_B)
    if shingle_bytes < LONG_SHINGLE_BYTES:
        return first & _HASH_MASK  # type: ignore[no-any-return]
    second = fold_product(word_at(address + 16) ^ KEY_C, word_at(address + 24) ^ KEY_D)
    return (first ^ second) & _HASH_MASK  # type: ignore[no-any-return]


@compiled
def filter_bits(hashed: int) -> int:
    mixed = (hashed >> PLACE_BITS) * KEY_D
    return 1 << (mixed >> 58 & 63) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63)


@compiled
def hash_shingles(job: Needles) -> None:
    text, keys = uint8_pointer(job.text), int64_pointer(job.keys)
    start = count = 0
    for place in range(job.text_bytes):
        first = place + 1 - job.shingle_bytes
        if text[place] == NEEDLE_END:
            start = place + 1
        elif start <= first < start + job.most_shingles:
            keys[count] = shingle_hash(job.text + first, job.shingle_bytes) | first
            count += 1
    job.key_count = count


@compiled
def drop_common_shingles(job: Needles) -> None:
    """Those that many items share lose their keys, and their bytes become ends of needles."""
    text, keys = uint8_pointer(job.text), int64_pointer(job.keys)
    first = kept = 0
    while first < job.key_count:
        stop = first + 1
        while stop < job.key_count and keys[stop] >> PLACE_BITS == keys[first] >> PLACE_BITS:
            stop += 1
        group, items, item_end = kept, 0, 0
        for number in range(first, stop):
            if stop - first >= job.common_items and keys[number] & PLACE_MASK >= item_end:
                items, item_end = items + 1, end_of_item(job, keys[number] & PLACE_MASK)
            if items >= job.common_items:
                break
        for number in range(first, stop):
            place = keys[number] & PLACE_MASK
            if items >= job.common_items:
                for byte in range(place, place + job.shingle_bytes):
                    text[byte] = NEEDLE_END
            elif kept - group < _MOST_REPEATS * job.common_items:
                keys[kept] = keys[number]
                kept += 1
        first = stop
    job.key_count = kept


@compiled
def end_of_item(job: Needles, place: int) -> int:
    edges, low, high = int64_pointer(job.item_edges), 0, job.item_count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if edges[middle] <= place else (low, middle)
    return int64(edges[low])  # type: ignore[no-any-return]


@compiled
def fill_buckets(job: Needles) -> None:
    keys, words, buckets = (
        int64_pointer(job.keys),
        int64_pointer(job.filter),
        uint32_pointer(job.buckets),
    )
    for number in range(job.key_count):
        words[keys[number] >> job.shift] |= filter_bits(keys[number])
        buckets[(keys[number] >> job.shift) + 1] += 1
    for bucket in range(1 << 63 - job.shift):
        buckets[bucket + 1] += buckets[bucket]


LOOPS = (hash_shingles, drop_common_shingles, fill_buckets)
