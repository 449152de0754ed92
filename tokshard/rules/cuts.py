"""Why an indexed row may lack the delimiter by design: its writer cut it out of a longer text."""

import math

from tokshard.core.delimiter import Position
from tokshard.core.summary import Delimiting, Endings, Longest, Summary, Tally
from tokshard.dataset.members import Evidence

_ROUND_LENGTHS = (128, 1000)
_WHOLE_CHUNKS = 3
_SHARING_BY_CHANCE = 9  # so many texts may have one length, if some are copies


def are_of_one_length(rows: int, odd_rows: int) -> bool:
    """But for the odd remainder of each part."""
    return odd_rows <= max(rows // 20, rows > 3)


def has_rows_of_one_length(evidence: Evidence) -> bool:
    return are_of_one_length(evidence.document_count, evidence.summary.odd_length_documents)


def are_nearly_of_one_length(endings: Endings | None, rows: int) -> bool:
    return endings is not None and rows - endings.nearly_as_long <= max(rows // 10, rows > 3)


def hold_their_delimiters(seen: Delimiting, lacking: Tally) -> bool:
    """Whether it stands inside the rows that lack it, too often for a text that spells it."""
    if not (lacking.last and seen.inside.last):
        return False
    first, last = lacking.first[0].document - 1, lacking.last.document + 1
    overlaps = seen.inside.first[0].document <= last and seen.inside.last.document >= first
    return overlaps and 10 * seen.documents_with_inside >= lacking.total


def are_pieces_of_a_stream(summary: Summary) -> bool:
    """Whether the rows hold delimiters, but begin and end anywhere. Chats all end alike."""
    counts = summary.candidates.values()
    return any(seen.inside.total for seen in counts) and all(
        2 * min(seen.unclosed.total, seen.unopened.total) > seen.documents for seen in counts
    )


def is_a_pile(longest: Longest, documents: int) -> bool:
    """Far more have the greatest length than the next one, or than an average one."""
    stands_out = longest.total > 6 * longest.next_total + _SHARING_BY_CHANCE
    return stands_out and longest.total * longest.length > 2 * documents


def length_caps(endings: Endings | None, lacking: int, rows: int) -> dict[int, int]:
    """The lengths at which rows were cut, each with their number. Sources may differ in it."""
    caps = {}
    for length, (count, usual) in endings.cut.items() if endings else ():
        is_round = any(length % step == 0 for step in _ROUND_LENGTHS)
        if endings and length == endings.longest:
            is_cap = count > 4 * usual + 1 or is_round or count == lacking < rows
        else:
            is_cap = count > 4 * usual + (1 if is_round else _SHARING_BY_CHANCE)
        if is_cap:
            caps[length] = count
    return caps


def is_cut_with_the_file(evidence: Evidence, lacking: Tally, side: Position) -> bool:
    """Whether the one document that lacks a marker on this side has it in a neighbouring file."""
    if side not in evidence.shard.cut_ends or lacking.total != 1:
        return False
    return lacking.first[0].document + 1 == (1 if side == "start" else evidence.document_count)


def are_chunk_edges(evidence: Evidence, lacking: Tally, side: Position = "end") -> bool:
    """Whether the documents that lack the delimiter were cut at every Nth token, to be shuffled."""
    shard = evidence.shard
    if not (shard.traits.cuts_into_chunks and lacking.last):
        return is_cut_with_the_file(evidence, lacking, side)
    # Its name says so. With a mask, the rows may have been cut for another reason.
    if (shard.has_cut_documents and not shard.mask) or _are_pieces_of_chunks(evidence, lacking):
        return True
    edges = (spot.token_offset + (side == "end") for spot in (*lacking.first, lacking.last))
    chunk_tokens = math.gcd(shard.token_count, *edges)
    chunks = shard.token_count // chunk_tokens
    return chunk_tokens > 1 and chunks <= 2 * lacking.total <= 2 * chunks


def _are_pieces_of_chunks(evidence: Evidence, lacking: Tally) -> bool:
    """Once they are shuffled again, the longest rows are whole chunks, and each chunk cuts one."""
    longest = evidence.summary.longest
    if not _WHOLE_CHUNKS <= longest.total < 0.9 * lacking.total:
        return False
    chunks = evidence.shard.token_count / longest.length
    return abs(lacking.total - chunks) <= 0.05 * chunks


def needs_endings(seen: Delimiting, *, is_stated: bool, is_packed: bool) -> bool:
    """They cost another pass, so they are measured only where a rule is about to ask for them."""
    having = seen.documents - seen.unclosed.total
    if not (seen.unclosed.total and seen.unopened.total):
        return False
    if is_packed and seen.occurrences and 2 * having < seen.documents:
        return False
    is_in_use = having > max(seen.inside.total, seen.documents / 100)
    return is_stated or is_in_use or seen.occurrences == seen.documents + seen.only_markers.total
