"""Delimiter rules for shards whose index marks the documents."""

import math
from collections.abc import Iterator

from tokshard.core.catalogue import Fix
from tokshard.core.findings import MAX_EXAMPLES, Finding, found
from tokshard.core.report import Delimiter
from tokshard.core.settings import Settings
from tokshard.core.shard import Position
from tokshard.core.summary import Delimiting, Tally
from tokshard.core.wording import counted
from tokshard.formats.base import FETCH_AGAIN
from tokshard.rules.convention import (
    closed_documents,
    delimiting,
    documents_without,
    ends_with,
    likely_closer,
    usual_closer,
)
from tokshard.rules.evidence import Evidence
from tokshard.rules.ids import burst
from tokshard.rules.stream import doubled, empty_documents, severity_for

_APPEND = "check --eot; if it is right, tokenise with --append-eod"


def judge_indexed(evidence: Evidence, settings: Settings) -> Iterator[Finding]:
    empty = [evidence.summary.zero_length_documents]
    if delimiter := evidence.delimiter:
        seen = delimiting(evidence.summary, delimiter.id)
        empty.append(seen.only_markers)
        yield from _about_the_delimiter(evidence, delimiter, seen, settings)
        if evidence.shard.traits.cuts_into_chunks and seen.unclosed.total:
            return  # a chunk may begin with the delimiter of a text that lies elsewhere
    elif (token := likely_closer(evidence.summary)) is not None and not _are_chunk_edges(
        evidence, delimiting(evidence.summary, token).unclosed
    ):
        yield _unconfirmed(evidence, token)
    if count := sum(tally.total for tally in empty):
        spots = sorted((spot for tally in empty for spot in tally.first), key=lambda s: s.document)
        yield empty_documents(evidence, count, evidence.examples(spots[:MAX_EXAMPLES]))


def _about_the_delimiter(
    evidence: Evidence, delimiter: Delimiter, seen: Delimiting, settings: Settings
) -> Iterator[Finding]:
    token, is_stated = delimiter.id, delimiter.source == "stated"
    lacking = documents_without(seen, delimiter.position)
    having = seen.documents - lacking.total
    if is_stated and 2 * having < max(seen.documents, 1):
        rival = usual_closer(evidence.summary, settings.pad)
        if rival is not None and rival != token:
            yield _mismatch(evidence, token, rival, lacking)
            return
    if not seen.occurrences:
        if not evidence.shard.has("truncated") and not _wiped(evidence, lacking):
            message = f"the delimiter {token} never occurs"
            yield found("eot-absent", evidence.shard.path, message, _APPEND, fix="lossless")
        return
    yield from doubled(evidence, delimiter, settings)
    if 2 * having < seen.documents and _is_packed(evidence):
        return
    if lacking.total and not _are_chunk_edges(evidence, lacking, delimiter.position):
        if finding := _out_of_line(evidence, delimiter, seen):
            yield finding
            return
        # An id that is merely expected may occur only because the text spells it.
        is_in_use = is_stated or having > max(seen.inside.total, seen.documents / 100)
        if is_in_use and not _wiped(evidence, lacking):
            yield _missing(evidence, delimiter, seen)
    if seen.inside.total:
        yield from _inside(evidence, delimiter, seen)


def _out_of_line(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> Finding | None:
    """If the delimiters that documents lack are not lost, but lie elsewhere than the index says."""
    if not _have_slipped(delimiter, seen):
        return None
    lacking = seen.unclosed
    fix: Fix
    if evidence.shard.has("truncated", "trailing-data"):
        rule, advice, fix = "eot-missing", FETCH_AGAIN, "none"
        message = (
            f"from document {lacking.first[0].document:,} on, the index no longer lines up with "
            "the delimiters, so the bytes were lost or added in mid-file"
        )
    elif _is_once_each(evidence, delimiter, seen):
        confirm = "" if delimiter.source == "stated" else f"confirm with --eot {delimiter.id}; "
        rule, fix = "bad-lengths", "lossless"
        advice = f"{confirm}restore the index, or merge the parts again"
        message = (
            f"there is one delimiter for each document, but the index ends "
            f"{counted(lacking.total, 'document')} elsewhere, as after a bad merge"
        )
    else:
        return None
    return found(
        rule,
        evidence.shard.path,
        message,
        advice,
        evidence.examples(lacking.first),
        count=lacking.total,
        severity=severity_for(delimiter.source),
        fix=fix,
    )


def _missing(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> Finding:
    lacking = documents_without(seen, delimiter.position)
    verb = "open with" if delimiter.position == "start" else "end in"
    return found(
        "eot-missing",
        evidence.shard.path,
        f"{lacking.total:,} of {counted(seen.documents, 'document')} fail to {verb} the "
        f"delimiter {delimiter.id}",
        "in training these run into their neighbours; tokenise every part with --append-eod",
        evidence.examples(lacking.first),
        count=lacking.total,
        severity="note" if evidence.shard.has_cut_documents else severity_for(delimiter.source),
    )


def _inside(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> Iterator[Finding]:
    # Chats and sentence pairs have the tokenizer's marker after each part.
    has_parts = delimiter.source == "tokenizer" and 2 * seen.documents_with_inside > seen.documents
    also_opens = 2 * seen.unopened.total < seen.documents
    if has_parts or also_opens or _is_packed(evidence):
        return
    yield found(
        "eot-inside",
        evidence.shard.path,
        f"the delimiter {delimiter.id} occurs inside {seen.documents_with_inside:,} of "
        f"{counted(seen.documents, 'document')}, at {counted(seen.inside.total, 'place')}",
        "if the text spells it out, tokenise with special tokens treated as ordinary text",
        evidence.examples(seen.inside.first),
        count=seen.inside.total,
        severity="warning" if 100 * seen.documents_with_inside > seen.documents else "note",
    )


def _unconfirmed(evidence: Evidence, token: int) -> Finding:
    seen = delimiting(evidence.summary, token)
    return found(
        "eot-missing",
        evidence.shard.path,
        f"{token} ends all but {seen.unclosed.total:,} of {counted(seen.documents, 'document')}, "
        "which is too few to be sure that it is the delimiter",
        f"if it is, this shard is damaged: confirm with --eot {token}",
        evidence.examples(seen.unclosed.first),
        count=seen.unclosed.total,
        severity="note",
    )


def _mismatch(evidence: Evidence, token: int, rival: int, lacking: Tally) -> Finding:
    seen = delimiting(evidence.summary, rival)
    closed = closed_documents(seen)
    return found(
        "eot-mismatch",
        evidence.shard.path,
        f"{closed:,} of {counted(seen.documents, 'document')} end in {rival}, not in {token}",
        f"if the model delimits with {rival}, say --eot {rival}; if not, tokenise again",
        evidence.examples(spot for spot in lacking.first if spot.token == rival),
        count=closed,
    )


def _is_packed(evidence: Evidence) -> bool:
    """Rows of one length, but for the odd remainder of each part."""
    rows = evidence.document_count
    return evidence.summary.odd_length_documents <= max(rows // 20, rows > 3)


def _are_chunk_edges(evidence: Evidence, lacking: Tally, side: Position = "end") -> bool:
    """Whether the documents that lack the delimiter were cut at every Nth token, to be shuffled."""
    shard = evidence.shard
    if not (shard.traits.cuts_into_chunks and lacking.last):
        return False
    edges = (spot.token_offset + (side == "end") for spot in (*lacking.first, lacking.last))
    chunk_tokens = math.gcd(shard.token_count, *edges)
    chunks = shard.token_count // chunk_tokens
    return chunk_tokens > 1 and chunks <= 2 * lacking.total <= 2 * chunks


def _have_slipped(delimiter: Delimiter, seen: Delimiting) -> bool:
    """Whether the delimiters that documents lack turn up inside those same documents."""
    if delimiter.position != "end" or not (seen.unclosed.last and seen.inside.last):
        return False
    lacking = range(seen.unclosed.first[0].document - 1, seen.unclosed.last.document + 2)
    return seen.inside.last.document in lacking and 2 * seen.inside.total >= seen.unclosed.total


def _is_once_each(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> bool:
    documents = seen.documents + seen.only_markers.total
    return seen.occurrences == documents and ends_with(evidence, delimiter.id)


def _wiped(evidence: Evidence, lacking: Tally) -> bool:
    """Whether the delimiters are gone only where another rule reports damage."""
    if lacking.last is None:
        return False
    runs, bad = evidence.summary.runs, evidence.summary.bad_ids
    damaged = [bad and burst(evidence.shard, bad)]
    if runs and (last := runs.zero_fills.last):
        start = runs.zero_fills.first[0].token_offset
        damaged.append(range(start, last.token_offset + (last.length or 0)))
    ends = lacking.first[0].token_offset, lacking.last.token_offset
    return any(span and all(offset in span for offset in ends) for span in damaged)
