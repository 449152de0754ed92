"""The longest documents, where those that were truncated pile up."""

from tokshard.core.findings import MAX_EXAMPLES
from tokshard.kernels.abi import Ranking, TokenJob
from tokshard.kernels.loops.machine import Pointer, compiled, first_bits, highest_bit, lowest_bit
from tokshard.kernels.loops.vectors import equal, lanes_of, load


@compiled
def rank(ranking: Ranking, start: int, length: int) -> None:
    if length < ranking.shortest:
        return
    if length > ranking.length:
        ranking.next_length, ranking.next_total = ranking.length, ranking.total
        ranking.length, ranking.total = length, 0
    if length == ranking.length:
        if ranking.total < MAX_EXAMPLES:
            ranking.starts[ranking.total] = start
        ranking.total += 1
    elif length > ranking.next_length:
        ranking.next_length, ranking.next_total = length, 1
    else:
        ranking.next_total += 1
    ranking.shortest = max(ranking.shortest, ranking.next_length)


@compiled
def rank_delimited(job: TokenJob, tokens: Pointer) -> None:
    """Measures only the documents that cover a probe, so it sees few of the delimiters."""
    if job.delimiters == job.delimiters_before_window:
        return
    delimiter = job.delimiter
    offset = next_place(tokens, job.window_start, job.window_stop, delimiter)
    if job.last_delimiter < 0:
        job.first_delimiter = offset
    else:
        rank(job.longest, job.last_delimiter + 1, offset - job.last_delimiter)
    last = job.last_delimiter = last_place(tokens, offset, job.window_stop, delimiter)
    lanes = lanes_of(tokens)
    stride = job.longest.shortest - lanes  # so that a document of interest covers a whole probe
    probe = offset + stride
    while probe < last:
        if equal(load(tokens, probe), delimiter) == 0:
            before = last_place(tokens, offset, probe, delimiter)
            probe = next_place(tokens, probe, job.window_stop, delimiter)
            rank(job.longest, before + 1, probe - before)
            stride = job.longest.shortest - lanes
        probe += stride


@compiled
def next_place(tokens: Pointer, offset: int, stop: int, token: int) -> int:
    """Of a token that was seen before `stop`."""
    while offset < stop:
        found = equal(load(tokens, offset), token)
        if found:
            return min(offset + lowest_bit(found), stop - 1)
        offset += lanes_of(tokens)
    return stop - 1


@compiled
def last_place(tokens: Pointer, known: int, stop: int, token: int) -> int:
    """Of a token before `stop`. It is known to occur at `known`."""
    lanes = lanes_of(tokens)
    while stop - lanes > known:
        stop -= lanes
        found = equal(load(tokens, stop), token)
        if found:
            return stop + highest_bit(found)  # type: ignore[no-any-return]
    found = equal(load(tokens, known), token) & first_bits(stop - known)
    return known + highest_bit(found)  # type: ignore[no-any-return]
