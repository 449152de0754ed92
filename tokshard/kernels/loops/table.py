"""The offsets in the rows of OLMo's CSV tables."""

from tokshard.kernels.abi import BAD_ROW, ROW_OUT_OF_ORDER, TableJob
from tokshard.kernels.loops.machine import (
    Pointer,
    compiled,
    int64_pointer,
    lowest_bit,
    uint8_pointer,
)
from tokshard.kernels.loops.vectors import equal, lanes_of, load

_TAB, _LINE_FEED, _RETURN, _SPACE, _QUOTE, _COMMA, _ZERO, _NINE = b'\t\n\r ",09'
_MOST_DIGITS = 17


@compiled
def read_table(job: TableJob) -> None:
    text, ends, at = uint8_pointer(job.text), int64_pointer(job.ends), 0
    while at < job.text_bytes:
        job.start, comma = _number(text, at)
        if comma == at:
            at = _after_blank_line(text, at)
        elif text[comma] == _COMMA:
            job.end, rest = _number(text, comma + 1)
            at = _after_row(text, rest, job.text_bytes) if rest > comma + 1 else 0
            if at and not job.previous == job.start <= job.end:
                job.fault = ROW_OUT_OF_ORDER
                return
            ends[job.row_count] = job.previous = job.end
            job.row_count += 1
        else:
            at = 0
        if not at:
            job.fault = BAD_ROW
            return


@compiled
def _number(text: Pointer, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value, at = 0, start
    while _ZERO <= text[at] <= _NINE and at < start + _MOST_DIGITS:
        value, at = 10 * value + (text[at] & 15), at + 1
    return value, at


@compiled
def _after_blank_line(text: Pointer, at: int) -> int:
    """0 if it is not blank."""
    while text[at] != _LINE_FEED and (text[at] == _SPACE or _TAB <= text[at] <= _RETURN):
        at += 1
    return at + 1 if text[at] == _LINE_FEED else 0


@compiled
def _after_row(text: Pointer, at: int, stop: int) -> int:
    """From the end of its second field, or 0 if it does not end as a row must."""
    has_more, is_quoted = text[at] == _COMMA, False
    while has_more and at < stop:
        block = load(text, at)
        found = equal(block, _QUOTE) | equal(block, _LINE_FEED) | equal(block, _RETURN)
        at += lowest_bit(found) if found else lanes_of(text)
        if found and (is_quoted or text[at] == _QUOTE):
            is_quoted, at = is_quoted != (text[at] == _QUOTE), at + 1
        elif found:
            has_more = False
    while at < stop and text[at] == _RETURN:
        at += 1
    return at + 1 if at < stop and text[at] == _LINE_FEED else 0
