"""What a pass over some tokens saw: of bounded size, and free of judgement."""

from collections.abc import Mapping
from typing import NamedTuple

ZERO_FILL_BYTES = 4096
CONSTANT_RUN_TOKENS = 2048
NAMED_IDS = 8
MOST_BOS_IN_A_ROW = 3  # from a template, a script and the tokenizer; more are padding
REPEATS, SHORT_PERIOD = 32, 13  # of a repetition, as OLMo 2 filters them
LINE_REPEATS, LONGEST_PERIOD = 8, 120  # of a line that repeats
LONGEST_INDENT = 256  # fewer spaces or tabs in a row are no repetition
# Shorter documents are not ranked by length, since finding each would slow a scan down.
SHORTEST_RANKED, SHORTEST_RANKED_IN_STREAM = 60, 250
# Every so many tokens, one is compared with the one a few places before it.
ECHO_STRIDE, ECHO_DISTANCE = 509, 7
BLOCK_BYTES = 16 << 20  # that one content hash covers


class Spot(NamedTuple):
    token_offset: int
    token: int | None
    document: int  # from the index; without one, the number of delimiters before this spot
    length: int | None = None
    sequence: int | None = None


class Tally(NamedTuple):
    """How often something happened, the first few places, and where it last did."""

    total: int = 0
    first: tuple[Spot, ...] = ()
    last: Spot | None = None


class Run(NamedTuple):
    """One id repeated, with the ids on either side."""

    start: int
    stop: int
    token: int
    before: int
    after: int
    delimiters_before: int


class BadIds(NamedTuple):
    places: Tally
    lowest: int
    highest: int


class Suspects(NamedTuple):
    """Occurrences of ids that are within the vocabulary, but that a query has singled out."""

    places: Tally
    counts: Mapping[int, int]  # of the `NAMED_IDS` lowest
    highest: int


class Overlong(NamedTuple):
    """Sequences above a limit, or without an index, documents. Each spot has its length."""

    limit: int
    total: int
    first: tuple[Spot, ...]
    longest: int


class Runs(NamedTuple):
    """`head` and `tail` may go on in the next range, so they are tallied only at the end."""

    head: Run
    tail: Run
    zero_fills: Tally = Tally()
    zero_tokens: int = 0
    constant: Tally = Tally()
    constant_tokens: int = 0


class Endings(NamedTuple):
    """About the documents of an indexed shard, some of which lack the delimiter."""

    longest: int
    closed: int  # those of that length that the delimiter ends, with no room for padding
    nearly_as_long: int  # all within a tenth of it
    longest_delimited: int  # if the delimiters marked the documents
    # By a few lengths: how many end in neither delimiter nor padding, and how many that is usually.
    cut: Mapping[int, tuple[int, float]]


class Delimiting(NamedTuple):
    """How one candidate for the delimiter lies in the tokens and in the indexed documents."""

    occurrences: int = 0
    repeats: Tally = Tally()  # occurrences right after another, or after the BOS
    boundaries: int = 0  # unbroken groups of occurrences
    pairs: Tally = Tally()  # the second occurrence of a group
    triples: int = 0  # groups that have a third
    documents: int = 0  # indexed documents with text; the remaining fields are about those
    unclosed: Tally = Tally()
    unopened: Tally = Tally()
    inside: Tally = Tally()
    documents_with_inside: int = 0
    only_markers: Tally = Tally()
    endings: Endings | None = None  # of the whole shard, and only measured where it is needed


class Openings(NamedTuple):
    """How the documents with text begin. Without an index, only those after a delimiter count."""

    bos: int
    opened: int
    missing: Tally
    doubled: Tally  # the second BOS
    are_within_rows: bool = False  # counted by the delimiters, in rows that were cut from a stream


class Longest(NamedTuple):
    """The two greatest lengths of documents, and how many documents have each."""

    length: int = 0
    total: int = 0
    next_length: int = 0
    next_total: int = 0
    starts: tuple[int, ...] = ()  # of the first few of the greatest length


class Pile(NamedTuple):
    """A closer look at some of the longest documents, where there are many."""

    spots: tuple[Spot, ...]
    overlap: int  # the tokens that the next one repeats, as in a sliding window


class Flood(NamedTuple):
    """An id that is nearly all of a shard."""

    token: int
    total: int


class Profile(NamedTuple):
    """What `--deep` adds."""

    commonest: tuple[tuple[int, int], ...]  # ids and their counts, without markers
    distinct_ids: int
    unknown_tokens: int
    bands: tuple[int, ...]  # how many tokens lie in each of some ranges of ids
    repetitions: Tally  # each spot's length is the period
    spellings: Tally  # of the delimiter, as ordinary text
    markers: tuple[int, ...]  # what was left out of the documents' hashes
    blanks: tuple[int, ...] = ()  # the ids that were taken for indentation


class Summary(NamedTuple):
    lowest: int
    highest: int
    bad_ids: BadIds | None
    runs: Runs | None  # None if there were no tokens, as in a range of image bytes
    candidates: Mapping[int, Delimiting]
    zero_length_documents: Tally
    odd_length_documents: int  # those of another length than a sample suggests
    beyond_model: Suspects | None = None
    unassigned: Suspects | None = None
    openers: tuple[int, ...] = ()  # of the first few documents; without an index, after delimiters
    block_hashes: tuple[str, ...] = ()
    openings: Openings | None = None
    longest: Longest = Longest()  # without an index, of the documents between two delimiters
    outer_delimiters: tuple[int, int] | None = None  # the first and the last, without an index
    echoes: int = 0  # sampled tokens that equal an earlier one, and are no delimiter or padding
    # The rest is of whole shards, and only measured where it is needed.
    pile: Pile | None = None
    flood: Flood | None = None
    overlong: Overlong | None = None
    delimited: tuple[int, int] | None = None  # the first and last delimiter, without an index
    lengths: tuple[int, ...] | None = None  # entry n counts the inner documents of n bits
    profile: Profile | None = None


def repetition_tokens(period: int) -> int:
    """The fewest that make a repetition. A line must fill as many as the longest short period."""
    if period <= SHORT_PERIOD:
        return REPEATS * period
    return max((REPEATS - 1) * SHORT_PERIOD + period, LINE_REPEATS * period)
