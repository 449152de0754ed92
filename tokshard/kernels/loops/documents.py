"""How the delimiter lies in the documents that an index marks."""

from numba import int64

from tokshard.core.findings import MAX_EXAMPLES
from tokshard.kernels.abi import TokenJob
from tokshard.kernels.loops.longest import rank
from tokshard.kernels.loops.machine import (
    Pointer,
    compiled,
    first_bits,
    int64_pointer,
    lowest_bit,
    without_lowest_bit,
)
from tokshard.kernels.loops.vectors import equal, lanes_of, load
from tokshard.kernels.loops.window import note, note_more, skip_back, token_at


@compiled
def visit_documents(job: TokenJob, tokens: Pointer, first: int) -> int:
    """Examine the documents that end in the window. Returns the first that does not."""
    starts = int64_pointer(job.document_starts)
    unexplained = job.delimiters - job.delimiters_before_window
    document = first
    while document < job.document_count and starts[document + 1] <= job.window_stop:
        start, stop = starts[document], starts[document + 1]
        job.odd_lengths += stop - start != job.usual_length
        rank(job.longest, start, stop - start)
        if start == stop:
            note(job.zero_length, start, job.delimiter, job.first_document + document)
            document += 1
            continue
        examine_ends(job, tokens, start, stop, job.first_document + document)
        closed = stop > job.window_start and int64(tokens[stop - 1]) == job.delimiter
        alike = count_alike(job, tokens, document + 1, closed)
        unexplained -= closed * (1 + alike)
        document += 1 + alike
    if unexplained:
        for overlapping in range(first, min(document + 1, job.document_count)):
            start, stop = starts[overlapping], starts[overlapping + 1]
            find_inside(job, tokens, start, stop, job.first_document + overlapping)
    return document


@compiled
def count_alike(job: TokenJob, tokens: Pointer, first: int, closed: bool) -> int:
    """The quick way through ordinary documents that are all closed, or all not: few stores."""
    if job.unopened.count < MAX_EXAMPLES or (job.unclosed.count < MAX_EXAMPLES and not closed):
        return 0
    starts = int64_pointer(job.document_starts)
    delimiter, pad, usual_length = job.delimiter, job.pad, job.usual_length
    window_start, window_stop, count = job.window_start, job.window_stop, job.document_count
    document, odd_lengths, shortest_ranked = first, 0, job.longest.shortest
    while document < count:
        start, stop = starts[document], starts[document + 1]
        if not window_start <= start < stop - 2 or stop > window_stop:
            break
        first_token, last_of_text = int64(tokens[start]), int64(tokens[stop - 1 - closed])
        if first_token == delimiter or last_of_text == delimiter or last_of_text == pad:
            break
        if closed and int64(tokens[stop - 1]) != delimiter:
            break
        odd_lengths += stop - start != usual_length
        if stop - start >= shortest_ranked:
            rank(job.longest, start, stop - start)
            shortest_ranked = job.longest.shortest
        document += 1
    alike = document - first
    if alike:
        job.odd_lengths += odd_lengths
        job.text_documents += alike
        note_more(job.unopened, alike, starts[document - 1], job.first_document + document - 1)
        if not closed:
            note_more(job.unclosed, alike, starts[document] - 1, job.first_document + document - 1)
    return alike


@compiled
def examine_ends(job: TokenJob, tokens: Pointer, start: int, stop: int, document: int) -> None:
    closed, last = False, job.delimiter
    while stop > start and not job.source.failed:
        last = token_at(job, tokens, stop - 1)
        if last != job.delimiter and last != job.pad:
            break
        # Padding may be long. Once a delimiter has been seen, it is as good as padding.
        closed |= last == job.delimiter
        floor, other = max(start, job.window_start), job.delimiter if closed else job.pad
        stop = skip_back(tokens, floor, stop - 1, job.pad, other)
    opener = token_at(job, tokens, start)
    if stop == start or (stop == start + 1 and opener == job.bos):
        note(job.only_markers, start, opener, document)
        return
    job.text_documents += 1
    note(job.openers, start, opener, document)
    if not closed:
        note(job.unclosed, stop - 1, last, document)
    if opener != job.delimiter:
        note(job.unopened, start, opener, document)


@compiled
def find_inside(job: TokenJob, tokens: Pointer, start: int, stop: int, document: int) -> None:
    """Delimiters that do not open the document, and that more of its text follows."""
    offset, stop = max(start + 1, job.window_start), min(stop - 1, job.window_stop)
    while offset < stop:
        following = load(tokens, offset + 1)
        inside = equal(load(tokens, offset), job.delimiter) & first_bits(stop - offset)
        inside &= ~(equal(following, job.delimiter) | equal(following, job.pad))
        while inside:
            job.documents_with_inside += (
                not job.inside.count or job.inside.last_document != document
            )
            note(job.inside, offset + lowest_bit(inside), job.delimiter, document)
            inside = without_lowest_bit(inside)
        offset += lanes_of(tokens)
