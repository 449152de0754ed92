"""The structs that Python and the kernels share. Every scalar and address is an int64."""

import ctypes
import inspect
from typing import TYPE_CHECKING, TypeVar

from tokshard.core.findings import MAX_EXAMPLES

BLOCK_BYTES = 128  # the most that one vector load covers
HALO_BYTES = 64  # the least context that is read on either side of a window
ASIDE_BYTES = 512  # the buffer for tokens that lie before the window
SPARE_BYTES = 64 << 10  # the buffer for documents that begin before the window
CHUNK_ENTRIES = 8192  # index entries read at a time
COUNTED_IDS = 1 << 22  # far above the largest vocabularies in use
BAD_ROW, ROW_OUT_OF_ORDER = 1, 2  # the faults of a `TableJob`

# No UTF-8 text holds these two bytes.
DOCUMENT_END, NEEDLE_END = 0xFE, 0xFF
SPELLING_BYTES, SLOW_SPELLING = 16, 255
FOLDED_CHARACTERS = 0x30000  # none beyond has a case or a decomposition
LONG_SHINGLE_BYTES, PLACE_BITS = 32, 28

if TYPE_CHECKING:
    Examples = list[int]
else:
    Examples = ctypes.c_int64 * MAX_EXAMPLES

Struct = TypeVar("Struct", bound=ctypes.Structure)


def struct(cls: type[Struct]) -> type[Struct]:
    annotations = inspect.get_annotations(cls).items()
    cls._fields_ = [(name, ctypes.c_int64 if kind is int else kind) for name, kind in annotations]
    return cls


@struct
class OpenExtent(ctypes.Structure):
    descriptor: int
    byte_offset: int
    byte_count: int
    mapped: int  # the address of the file, or 0 if it has to be copied


@struct
class KernelFiles(ctypes.Structure):
    pread: int  # the address of a function like POSIX's
    extents: int
    extent_count: int
    failed: int  # 0, or 1 + the number of the extent that gave too few bytes
    last_result: int  # of pread


@struct
class Spots(ctypes.Structure):
    count: int
    offsets: Examples
    tokens: Examples
    documents: Examples
    last_offset: int
    last_document: int


@struct
class StoredRun(ctypes.Structure):
    start: int
    stop: int
    token: int
    before: int
    after: int
    delimiters_before: int


@struct
class Watch(ctypes.Structure):
    """Counts some of the ids from `lowest` to `highest`."""

    lowest: int
    highest: int
    counts: int  # an int64 for each, which is negative if it is of no interest; 0 for no watch
    places: Spots


@struct
class Ranking(ctypes.Structure):
    """The two greatest lengths of documents."""

    shortest: int  # that can still change it
    length: int
    total: int
    next_length: int
    next_total: int
    starts: Examples


@struct
class TokenJob(ctypes.Structure):
    """Calls on successive stretches add up. Ids are stored values, not shifted by any bias."""

    source: KernelFiles
    window: int  # has a halo before it, and a halo and a block after
    window_tokens: int
    halo_tokens: int
    aside: int
    pauses: int  # if so, the kernel returns after each window, for Python to read it
    # The stretch to scan, and the bounds beyond which `filler` stands in for context.
    start: int
    stop: int
    floor: int
    ceiling: int
    filler: int
    # What to look for. An absent `bos`, `opener` or `pad` is given as the delimiter.
    lowest_valid: int
    highest_valid: int
    allowed_ids: int
    allowed_count: int
    delimiter: int
    bos: int
    opener: int  # the BOS that is counted; unlike `bos`, it may be a guess
    pad: int
    shortest_run: int
    beyond_model: Watch
    unassigned: Watch
    # The indexed documents that overlap the stretch: `document_count + 1` token offsets.
    document_starts: int
    document_count: int
    first_document: int
    usual_length: int
    # Working state.
    window_start: int
    window_stop: int  # starts at `start`
    window_address: int  # of the token at `window_start`
    next_document: int  # the first of them that has not ended; starts at 0
    delimiters_before_window: int
    counted_to: int  # a place in the window, and the delimiters before it
    counted: int
    aside_start: int
    aside_stop: int
    # Results.
    lowest: int
    highest: int
    bad: Spots
    lowest_bad: int
    highest_bad: int
    runs: int  # the first run, all long ones and the last; room for tokens / shortest_run + 2
    run_count: int
    delimiters: int
    adjacent: int
    repeats: Spots
    pairs: Spots
    triples: int
    openers: Spots  # the first token of each of the first few documents
    text_documents: int
    odd_lengths: int
    zero_length: Spots
    only_markers: Spots
    unclosed: Spots
    unopened: Spots
    inside: Spots
    documents_with_inside: int
    with_opener: int
    without_opener: Spots
    second_openers: Spots
    longest: Ranking
    first_delimiter: int  # these two are offsets, and only kept without an index
    last_delimiter: int  # starts at -1
    echoes: int


@struct
class DocumentHash(ctypes.Structure):
    low: int
    high: int  # its lowest bit is set if the document is tiny
    token_offset: int  # of its text
    number: int  # in the index, or else of the delimiters before it


@struct
class CensusJob(ctypes.Structure):
    """A scan, and costlier work on each of its windows. An address of 0 leaves that work out."""

    scan: TokenJob
    frequencies: int  # a uint32 for each stored value below `COUNTED_IDS`, and one for all others
    counted_tokens: int  # at the start of each window of the grid; the rest are not counted
    delimiter_offsets: int  # room for an int64 a token
    delimiter_count: int
    markers: int  # the int64 values that are no text
    marker_count: int
    hashes: int  # room for a `DocumentHash` a token, and one more
    hash_count: int
    id_bias: int
    spare: int
    repetitions: int  # three int64 for each: its start, its period and the delimiters before it
    repetition_count: int
    blanks: int  # the int64 values that indent code
    blank_count: int
    phrase: int
    phrase_length: int
    phrases: Spots


@struct
class Entries(ctypes.Structure):
    count: int
    numbers: Examples
    expected: Examples


@struct
class IndexJob(ctypes.Structure):
    """An index of int32 lengths, int64 byte pointers, and int64 first sequences of documents."""

    source: KernelFiles
    scratch: int  # room for 2 * (CHUNK_ENTRIES + 1) int64
    lengths_offset: int
    pointers_offset: int
    documents_offset: int
    sequence_count: int
    width: int
    data_bytes: int  # stands in for the pointer after the last
    # The entries to visit, and what the first is compared with.
    first: int
    stop: int
    expected: int  # the running sum of lengths, in bytes, or the previous document entry
    # Results of `check_sequences`.
    negative_lengths: Entries
    wrong_pointers: Entries  # not the running sum
    wrapped_pointers: int  # of those, the ones that are right modulo 2**32
    wrong_lengths: Entries  # not the distance to the next pointer
    impossible_steps: int  # of those distances, the ones that no length could be
    # Results of `check_documents`.
    wrong_documents: Entries
    empty_documents: int
    # `gather_starts` writes here, and sets `wrong_documents.count` if the index makes no sense.
    starts: int


@struct
class MarkerJob(ctypes.Structure):
    """Tokens, and after them a table of uint32 entries that each give the place of a marker."""

    source: KernelFiles
    entries: int  # room for CHUNK_ENTRIES of them
    window: int  # room for `window_bytes`, and 4 more
    window_bytes: int
    data_bytes: int
    entry_count: int
    width: int
    marker: int
    # An entry is at byte `origin + entry * scale`, which must be beyond the one before it.
    origin: int
    scale: int
    previous: int
    fitting: int  # the result: how many entries fit before the first that does not


@struct
class GatherJob(ctypes.Structure):
    """Copies part of some pieces of a file, as if they lay end to end. The tables are int64."""

    source: KernelFiles
    scratch: int
    scratch_bytes: int
    starts: int  # of each piece, in the file
    edges: int  # of each piece among the others, and the end of the last
    # Optional: what the 8 bytes before each piece must be, and which of their bits count.
    heads: int
    head_masks: int
    # The bytes to copy, the piece that holds the first, and where the last ends in the file.
    first: int
    stop: int
    piece: int
    last_end: int
    target: int
    wrong_heads: int  # the result


@struct
class TableJob(ctypes.Structure):
    """Rows of CSV that begin with two offsets. Each must start where the one before it ends."""

    text: int  # whole lines, which at least a block of other bytes follows
    text_bytes: int
    ends: int  # room for an int64 a row
    previous: int  # the end of the row before
    # Results. After a fault, `start` and `end` are those of its row.
    row_count: int
    fault: int
    start: int
    end: int


@struct
class BlendJob(ctypes.Structure):
    """Steps through a Megatron blend, from `sample` to `stop`."""

    parts: int
    weights: int  # a float64 for each part
    counts: int  # an int64 for each: the samples that it has given, or more
    surplus: int  # by how many the counts are too high in all
    sample: int
    stop: int
    chosen: int  # optional: an int64 for each step, which gets the number of its part


@struct
class Needles(ctypes.Structure):
    """Texts to look for, and a hash table of their shingles: the pieces of one length in them."""

    text: int  # `NEEDLE_END` stands before and after each
    text_bytes: int
    shingle_bytes: int  # up to 8, or else 16 or `LONG_SHINGLE_BYTES`
    most_shingles: int  # of each text, from its start
    keys: int  # sorted int64: a shingle's hash above `PLACE_BITS`, and its place in `text` below
    key_count: int
    shift: int  # from a hash to its bucket
    filter: int  # an int64 for each bucket, with a few bits for each of its hashes
    buckets: int  # a uint32 for each, and one more: its first key
    # For `drop_common_shingles`.
    item_edges: int
    item_count: int
    common_items: int


@struct
class Hit(ctypes.Structure):
    position: int  # among the bytes that were spelt
    length: int
    needle_place: int  # in the needles' text
    token_offset: int


@struct
class SearchJob(ctypes.Structure):
    """Spells tokens as text, and finds needles in that. Calls on successive chunks add up."""

    needles: Needles
    # A spelling is up to 15 bytes and their number, or else `SLOW_SPELLING` as its last byte.
    spellings: int
    last_id: int  # whose spelling stands for all higher ones
    slow_edges: int  # an int64 for each id, and one more: its bytes in `slow_bytes`
    slow_bytes: int
    characters: int  # a spelling for each below `FOLDED_CHARACTERS`; 0 leaves the bytes as they are
    drops_first_space: int
    delimiter: int  # whose spelling is slow, so that its places can be listed; or else -1
    delimiter_row: int  # its real spelling
    # The chunk. A document ends before each of the cuts, which are places in it.
    tokens: int
    token_count: int
    first_offset: int
    cuts: int
    cut_count: int
    is_last: int
    # A probe looks at every Nth position, and at so many bytes around it.
    stride: int
    behind: int
    ahead: int
    shortest_run: int  # that counts as a hit; 0 if only a whole needle does
    is_single: int  # there is one needle, which needs no hashes
    # Working state.
    window_tokens: int
    text: int
    filled: int
    probe: int
    base: int  # the bytes that were spelt before the text's first
    carried: int  # so many of its bytes are from earlier windows
    origins: int  # an int64 token offset for each of those
    ends: int  # a uint32 for each token of the window: where its bytes end in the text
    window_offset: int
    window_count: int
    next_token: int
    next_cut: int
    candidates: int  # the positions that have passed the filter, as uint32
    hashes: int  # an int64 for each probe of a window, and then for each candidate
    candidate_count: int
    next_candidate: int
    code: int  # of a character that is split over tokens
    due_bytes: int
    due_offset: int
    # Results. The kernel returns early once there are `most_hits`, and goes on when called again.
    hits: int
    hit_count: int
    most_hits: int
    is_done: int
    marks: int  # the int64 offset of each delimiter; room for one a token
    mark_count: int
