"""Short patterns: one that repeats, and the delimiter's spelling as ordinary text."""

from numba import int64

from tokshard.core.summary import (
    LINE_REPEATS,
    LONGEST_INDENT,
    LONGEST_PERIOD,
    REPEATS,
    SHORT_PERIOD,
)
from tokshard.kernels.abi import CensusJob
from tokshard.kernels.loops.hashes import is_marker
from tokshard.kernels.loops.machine import (
    Pointer,
    compiled,
    first_bits,
    highest_bit,
    int64_pointer,
    lowest_bit,
    without_lowest_bit,
)
from tokshard.kernels.loops.vectors import equal, lanes_of, load
from tokshard.kernels.loops.window import delimiters_before, note

_LINE_STRIDE = (REPEATS - 1) * SHORT_PERIOD


@compiled
def find_repetitions(job: CensusJob, tokens: Pointer) -> None:
    """In a repetition, so many tokens in a row equal the one a period back that a few probes do."""
    start, stop = job.scan.window_start, job.scan.window_stop
    for period in range(1, SHORT_PERIOD + 1):
        stride = (REPEATS - 1) * period
        probe = max(start + -start % stride, stride)
        while probe < stop:
            if tokens[probe] == tokens[probe - period]:
                examine_probe(job, tokens, probe, period)
            probe += stride
    probe = max(start + -start % _LINE_STRIDE, _LINE_STRIDE)
    while probe < stop:
        find_line(job, tokens, probe)
        probe += _LINE_STRIDE


@compiled
def examine_probe(job: CensusJob, tokens: Pointer, probe: int, period: int) -> None:
    """Lists the repetition, if this is the first probe in it."""
    stride, before, after = (REPEATS - 1) * period, probe - 1, probe + 1
    if (tokens[before] != tokens[before - period]) & (tokens[after] != tokens[after - period]):
        return
    if not is_plain(job, tokens, probe - period, period):
        return
    start = repeats_from(tokens, probe, period, stride)
    needed = LONGEST_INDENT - 1 if period == 1 and is_blank(job, int64(tokens[probe])) else stride
    if start > probe - stride and repeats_to(job, tokens, probe, period, start + needed):
        list_repetition(job, tokens, probe, start, period)


@compiled
def find_line(job: CensusJob, tokens: Pointer, probe: int) -> None:
    """One probe serves all the longer periods: those at which its token occurs before it."""
    stop, floor = probe, probe - LONGEST_PERIOD
    while stop > floor:
        block = max(stop - lanes_of(tokens), floor)
        found = equal(load(tokens, block), tokens[probe]) & first_bits(stop - block)
        while found:
            period = probe - block - highest_bit(found)
            found &= first_bits(highest_bit(found))
            start = repeats_from(tokens, probe, period, _LINE_STRIDE)
            if start <= probe - _LINE_STRIDE:
                return  # the probe before this one lay in the same repetition
            needed = max(_LINE_STRIDE, (LINE_REPEATS - 1) * period)
            if repeats_to(job, tokens, probe, period, start + needed):
                if period > SHORT_PERIOD and is_plain(job, tokens, probe - period, period):
                    list_repetition(job, tokens, probe, start, period)
                return
        stop = block


@compiled
def repeats_from(tokens: Pointer, probe: int, period: int, reach: int) -> int:
    """From where on each token equals the one a period back, at most `reach` before the probe."""
    start = probe
    while start > max(probe - reach, period) and tokens[start - 1] == tokens[start - 1 - period]:
        start -= 1
    return start


@compiled
def repeats_to(job: CensusJob, tokens: Pointer, probe: int, period: int, stop: int) -> bool:
    offset = probe + 1
    while offset < min(stop, job.scan.ceiling) and tokens[offset] == tokens[offset - period]:
        offset += 1
    return offset >= stop


@compiled
def list_repetition(job: CensusJob, tokens: Pointer, probe: int, start: int, period: int) -> None:
    listed, place = int64_pointer(job.repetitions), 3 * job.repetition_count
    listed[place], listed[place + 1] = start - period, period
    listed[place + 2] = delimiters_before(job.scan, tokens, probe)
    job.repetition_count += 1


@compiled
def is_blank(job: CensusJob, token: int) -> bool:
    blanks, matches = int64_pointer(job.blanks), 0
    for number in range(job.blank_count):
        matches += blanks[number] == token
    return matches > 0


@compiled
def is_plain(job: CensusJob, tokens: Pointer, start: int, period: int) -> bool:
    """Whether these tokens hold no marker, and are not themselves a shorter period's repeats."""
    for offset in range(start, start + period):
        if is_marker(job, int64(tokens[offset])):
            return False
    for shorter in range(1, period // 2 + 1):
        repeats = period % shorter == 0
        for offset in range(start + shorter, start + period * repeats):
            repeats &= tokens[offset] == tokens[offset - shorter]
        if repeats:
            return False
    return True


@compiled
def find_phrase(job: CensusJob, tokens: Pointer) -> None:
    phrase, scan = int64_pointer(job.phrase), job.scan
    offset, stop = scan.window_start, min(scan.window_stop, scan.ceiling - job.phrase_length + 1)
    while offset < stop:
        found = equal(load(tokens, offset), phrase[0]) & first_bits(stop - offset)
        if found:
            for place in range(1, job.phrase_length):
                found &= equal(load(tokens, offset + place), phrase[place])
            while found:
                note(job.phrases, offset + lowest_bit(found), phrase[0], 0)
                found = without_lowest_bit(found)
        offset += lanes_of(tokens)
