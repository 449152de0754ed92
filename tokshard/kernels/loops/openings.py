"""Whether documents open with the BOS: once, twice or not at all."""

from tokshard.kernels.abi import TokenJob
from tokshard.kernels.loops.machine import Pointer, compiled, count_bits, first_bits, int64_pointer
from tokshard.kernels.loops.vectors import equal, lanes_of, load
from tokshard.kernels.loops.window import note, note_each, token_at


@compiled
def check_indexed_openings(job: TokenJob, tokens: Pointer, first: int, stop: int) -> None:
    """Of these documents, which end in the window."""
    starts = int64_pointer(job.document_starts)
    for document in range(first, stop):
        offset, end, token = starts[document], starts[document + 1], job.delimiter
        # Padding may stand on the left, and the delimiter first.
        while offset < end and not job.source.failed:
            token = token_at(job, tokens, offset)
            if token != job.delimiter and token != job.pad:
                break
            offset += 1
        if offset == end:
            continue
        if token != job.opener:
            note(job.without_opener, offset, token, job.first_document + document)
            continue
        job.with_opener += 1
        if offset + 1 < end and token_at(job, tokens, offset + 1) == token:
            note(job.second_openers, offset + 1, token, job.first_document + document)


@compiled
def check_delimited_openings(job: TokenJob, tokens: Pointer) -> None:
    """A document is noted by the token after its delimiter, which may lie in the next window."""
    offset, stop = job.window_start, min(job.window_stop, job.ceiling - 1)
    delimiter, opener, count = job.delimiter, job.opener, job.delimiters_before_window
    while offset < stop:
        found = equal(load(tokens, offset), delimiter) & first_bits(stop - offset)
        if found:
            following = load(tokens, offset + 1)
            opened = found & equal(following, opener)
            lacking = found & ~(opened | equal(following, delimiter) | equal(following, job.pad))
            twice = opened & equal(load(tokens, offset + 2), opener)
            job.with_opener += count_bits(opened)
            note_each(job.without_opener, tokens, offset + 1, lacking, found, count + 1)
            note_each(job.second_openers, tokens, offset + 2, twice, found, count + 1)
            count += count_bits(found)
        offset += lanes_of(tokens)
