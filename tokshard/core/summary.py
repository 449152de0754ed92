"""What a pass over some tokens saw: of bounded size, and free of judgement."""

from collections.abc import Mapping
from typing import NamedTuple

ZERO_FILL_BYTES = 4096
CONSTANT_RUN_TOKENS = 2048
NAMED_IDS = 8
REPEATS, LONGEST_PERIOD = 32, 13  # of a repetition, as OLMo 2 filters them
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


class Profile(NamedTuple):
    """What `--deep` adds."""

    commonest: tuple[tuple[int, int], ...]  # ids and their counts, without markers
    distinct_ids: int
    unknown_tokens: int
    bands: tuple[int, ...]  # how many tokens lie in each of some ranges of ids
    repetitions: Tally  # each spot's length is the period
    spellings: Tally  # of the delimiter, as ordinary text
    markers: tuple[int, ...]  # what was left out of the documents' hashes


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
    # The rest is of whole shards, and only measured where it is needed.
    overlong: Overlong | None = None
    delimited: tuple[int, int] | None = None  # the first and last delimiter, without an index
    lengths: tuple[int, ...] | None = None  # entry n counts the inner documents of n bits
    profile: Profile | None = None
