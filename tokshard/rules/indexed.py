"""Delimiter rules for shards whose index marks the documents."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from tokshard.core.catalogue import Fix
from tokshard.core.delimiter import Delimiter
from tokshard.core.findings import MAX_EXAMPLES, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.summary import Delimiting, Tally
from tokshard.core.vocabulary import Tokenizer, may_be_a_marker
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.dataset.members import Evidence
from tokshard.rules import cuts
from tokshard.rules.convention import (
    closed_documents,
    delimiting,
    documents_without,
    end_of_text,
    ends_with,
    known_markers,
    likely_closer,
    usual_closer,
)
from tokshard.rules.ids import burst
from tokshard.rules.stream import doubled, empty_documents, severity_for

_LONG_DOCUMENT_TOKENS = 256  # on average; sentences and most prompts are far shorter
_PROMPTS = re.compile("prompt|question|inputs", re.IGNORECASE)


def judge_indexed(
    evidence: Evidence, settings: Settings, *, series_has_it: bool
) -> Iterator[Finding]:
    """`series_has_it` if the delimiter ends the documents of another shard of the series."""
    # Rows that cannot be read count as empty, and have their own finding.
    empty = [] if evidence.shard.broken_rows else [evidence.summary.zero_length_documents]
    if delimiter := evidence.delimiter:
        seen = delimiting(evidence.summary, delimiter.id)
        if finding := _merged_documents(evidence, delimiter, seen):
            yield finding
            return
        empty.append(seen.only_markers)
        for finding in _about_the_delimiter(evidence, delimiter, seen, settings):
            is_odd_one_out = series_has_it and finding.explained_by == "--eot none"
            yield replace(finding, explained_by=None) if is_odd_one_out else finding
        if evidence.shard.traits.cuts_into_chunks and seen.unclosed.total:
            return  # a chunk may begin with the delimiter of a text that lies elsewhere
    elif (token := likely_closer(evidence.summary)) is not None and not cuts.are_chunk_edges(
        evidence, delimiting(evidence.summary, token).unclosed
    ):
        yield _unconfirmed(evidence, token)
    if settings.tokenizer and settings.eot is None:
        yield from _never_appended(evidence, settings.tokenizer)
    if count := sum(tally.total for tally in empty):
        spots = sorted((spot for tally in empty for spot in tally.first), key=lambda s: s.document)
        yield empty_documents(evidence, count, evidence.examples(spots[:MAX_EXAMPLES]))


def has_long_documents(evidence: Evidence) -> bool:
    """As in pre-training, which needs a delimiter: not sentences, prompts or rows of one length."""
    shard = evidence.shard
    assert shard.index is not None
    if (
        shard.token_count < _LONG_DOCUMENT_TOKENS * shard.index.sequence_count
        or cuts.has_rows_of_one_length(evidence)
    ):
        return False
    is_text = shard.index.text_only and not _PROMPTS.search(os.path.basename(shard.path))
    return is_text and shard.index.document_count >= MAX_EXAMPLES


def _never_appended(evidence: Evidence, tokenizer: Tokenizer) -> Iterator[Finding]:
    shard, summary, delimiter = evidence
    if tokenizer.eos is None or shard.faults or likely_closer(summary) is not None:
        return
    if delimiter:  # the text may spell it here and there
        seen = delimiting(summary, delimiter.id)
        has_it = documents_without(seen, delimiter.position).total < seen.documents
        if has_it or 20 * seen.occurrences > seen.documents:
            return
    if has_long_documents(evidence):
        token = next(iter(end_of_text(tokenizer)), tokenizer.eos)
        yield found(
            "eot-absent",
            shard.path,
            f"none of its {evidence.document_count:,} documents ends in the tokenizer's delimiter "
            f"{token}, so in training they run into each other",
            f"tokenise with --append-eod, or repair it with --eot {token} --fix eot-absent; if the "
            "set has no delimiter by design, pass --eot none",
            severity="warning",
            fix="none",
            explained_by="--eot none",
        )


def _about_the_delimiter(
    evidence: Evidence, delimiter: Delimiter, seen: Delimiting, settings: Settings
) -> Iterator[Finding]:
    token, is_stated = delimiter.id, delimiter.source == "stated"
    lacking = documents_without(seen, delimiter.position)
    having = seen.documents - lacking.total
    if is_stated and 2 * having < max(seen.documents, 1):
        rival = usual_closer(evidence.summary, settings.pad)
        if rival is None and may_be_a_marker(
            likely := likely_closer(evidence.summary), evidence.summary.highest
        ):
            rival = likely
        if rival is not None and rival != token:
            yield _mismatch(evidence, token, rival, lacking, settings)
            return
    if not seen.occurrences:
        if not evidence.shard.has("truncated") and not _wiped(evidence, lacking):
            yield _absent(evidence, token, seen)
        return
    yield from doubled(evidence, delimiter, settings)
    if 2 * having < seen.documents and cuts.has_rows_of_one_length(evidence):
        return
    if lacking.total and not cuts.are_chunk_edges(evidence, lacking, delimiter.position):
        if finding := _out_of_line(evidence, delimiter, seen):
            yield finding
            return
        # An id that is merely expected may occur only because the text spells it.
        is_in_use = is_stated or having > max(seen.inside.total, seen.documents / 100)
        if _are_cut_from_a_stream(seen, lacking):
            if is_in_use:
                yield _cut_from_a_stream(evidence, delimiter, seen)
            return
        if is_in_use and not _wiped(evidence, lacking):
            yield _missing(evidence, delimiter, seen)
    if seen.inside.total:
        yield from _inside(evidence, delimiter, seen)


def _absent(evidence: Evidence, token: int, seen: Delimiting) -> Finding:
    are_all_cut = cuts.are_nearly_of_one_length(seen.endings, seen.documents)
    return found(
        "eot-absent",
        evidence.shard.path,
        f"the delimiter {token} never occurs",
        "check --eot; if the set has no delimiter by design, pass --eot none; if it should have "
        "one, tokenise with --append-eod",
        fix="none" if are_all_cut and seen.documents > 3 else "lossless",
        explained_by="--eot none",
    )


def _merged_documents(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> Finding | None:
    """If some documents are empty because their neighbour has their text, and their delimiters."""
    empty, inside = evidence.summary.zero_length_documents, seen.inside
    if not (empty.last and inside.last and empty.total == inside.total):
        return None
    if abs(empty.last.document - inside.last.document) > empty.total or seen.unclosed.total:
        return None
    if not seen.documents_with_inside < max(inside.total, 2):
        return None  # each empty text and each spelt delimiter stands by itself
    return found(
        "bad-document-index",
        evidence.shard.path,
        f"the index leaves {counted(empty.total, 'document')} empty, and joins as many to "
        f"document {inside.first[0].document:,}, which holds their delimiters",
        "restore the index from its source",
        evidence.examples(empty.first),
        count=empty.total,
        severity=severity_for(delimiter.source),
    )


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
            "the delimiters, so bytes were lost or added in the middle of the file"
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


def _are_cut_from_a_stream(seen: Delimiting, lacking: Tally) -> bool:
    are_alike = cuts.are_nearly_of_one_length(seen.endings, seen.documents)
    are_most = 2 * lacking.total > seen.documents
    return cuts.hold_their_delimiters(seen, lacking) or (are_most and are_alike)


def _cut_from_a_stream(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> Finding:
    """Rows that are not whole documents must not get a delimiter."""
    lacking = documents_without(seen, delimiter.position)
    # A damaged index also puts the delimiters inside the rows, but its rows have nothing in common.
    others = evidence.summary.candidates.values()
    end_alike = any(closed_documents(each) >= 0.9 * seen.documents for each in others)
    is_by_design = 2 * lacking.total > seen.documents and (
        end_alike or cuts.are_nearly_of_one_length(seen.endings, seen.documents)
    )
    return found(
        "eot-missing",
        evidence.shard.path,
        f"{lacking.total:,} of {counted(seen.documents, 'row')} do not end in the delimiter "
        f"{delimiter.id}, but it occurs inside {seen.documents_with_inside:,} of them, as in chats "
        "or in rows that were cut from a packed stream",
        "if the rows were packed, or end in a chat's line break, nothing is wrong; if each should "
        "be one document, restore the index",
        evidence.examples(lacking.first),
        count=lacking.total,
        severity="note"
        if is_by_design or evidence.shard.has_cut_documents
        else severity_for(delimiter.source),
        fix="none",
    )


def _missing(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> Finding:
    lacking, shard = documents_without(seen, delimiter.position), evidence.shard
    verb = "open with" if delimiter.position == "start" else "end in"
    finding = found(
        "eot-missing",
        shard.path,
        f"{lacking.total:,} of {counted(seen.documents, 'document')} do not {verb} the delimiter "
        f"{delimiter.id}",
        "in training these run into their neighbours; tokenise every part with --append-eod",
        evidence.examples(lacking.first),
        count=lacking.total,
        severity="note" if shard.has_cut_documents else severity_for(delimiter.source),
    )
    if _are_overwritten(lacking, delimiter.id):
        message = f"{finding.message}; the tokens found there instead look like damage"
        return replace(finding, message=message, advice=FETCH_AGAIN, fix="none")
    is_text = not may_be_a_marker(delimiter.id, evidence.summary.highest)
    if is_text or seen.documents - lacking.total <= seen.inside.total:
        advice = f"if the set has no delimiter by design, pass --eot none; if not, {finding.advice}"
        finding = replace(finding, advice=advice, explained_by="--eot none")
    elif shard.mask:
        advice = "the writer cuts a masked tail off a document, and its delimiter with it"
        return replace(finding, advice=advice, explained_by="--ignore eot-missing")
    caps = cuts.length_caps(seen.endings, lacking.total, seen.documents)
    if not (caps and seen.endings and delimiter.position == "end"):
        return finding
    cut, cap = sum(caps.values()), " or ".join(f"{length:,}" for length in caps)
    if cut < lacking.total:
        message = f"{finding.message}; {cut:,} of those were cut at {cap} tokens, so they lack it"
        return replace(finding, message=message)
    if seen.endings.closed > 4 * cut:  # this writer does close the rows of that length
        return replace(finding, advice=FETCH_AGAIN, fix="none")
    return replace(
        finding,
        rule="length-cap",
        severity="note" if shard.has_cut_documents else "warning",
        message=f"{cut:,} of {counted(seen.documents, 'document')} stop at {cap} tokens without "
        f"the delimiter {delimiter.id}, so they were cut at a length limit",
        advice="if that is not intended, tokenise again without truncation; a delimiter there "
        "would teach the model to stop in mid-sentence",
        fix="none",
        explained_by=None,
    )


def _are_overwritten(lacking: Tally, token: int) -> bool:
    """Whether most of those documents have 0 in its place, or the delimiter with a bit flipped."""
    ids = [spot.token for spot in lacking.first if spot.token is not None]
    # Every small id is a bit or two away from another.
    damaged = [
        each for each in ids if not each or (token > 255 and (each ^ token).bit_count() == 1)
    ]
    return 2 * len(damaged) > len(ids)


def _inside(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> Iterator[Finding]:
    # Chats and sentence pairs have the tokenizer's marker after each part.
    has_parts = delimiter.source == "tokenizer" and 2 * seen.documents_with_inside > seen.documents
    also_opens = 2 * seen.unopened.total < seen.documents
    if has_parts or also_opens or cuts.has_rows_of_one_length(evidence):
        return
    yield found(
        "eot-inside",
        evidence.shard.path,
        f"the delimiter {delimiter.id} occurs inside {seen.documents_with_inside:,} of "
        f"{counted(seen.documents, 'document')}, at {counted(seen.inside.total, 'place')}",
        "if the text itself contains it, tokenise with special tokens treated as ordinary text",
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


def _mismatch(
    evidence: Evidence, token: int, rival: int, lacking: Tally, settings: Settings
) -> Finding:
    seen, markers = delimiting(evidence.summary, rival), known_markers(settings)
    closed = closed_documents(seen)
    message = f"{closed:,} of {counted(seen.documents, 'document')} end in {rival}, not in {token}"
    is_added = token > rival >= evidence.summary.highest
    # Text may end in a full stop, and lack its delimiter. It does not end in a marker.
    is_mistyped = rival in markers and token not in markers and not is_added
    is_confirmed = (
        token in markers
        and rival not in markers
        and may_be_a_marker(rival, evidence.summary.highest)
    )
    return found(
        "eot-mismatch",
        evidence.shard.path,
        message + f", so {rival} is the likely delimiter" * is_mistyped,
        f"if the model's delimiter is {rival}, pass --eot {rival}; if not, tokenise again",
        evidence.examples(spot for spot in lacking.first if spot.token == rival),
        count=closed,
        fix="none" if is_mistyped else None,
        explained_by=None if is_confirmed else f"--eot {rival}",
    )


def _have_slipped(delimiter: Delimiter, seen: Delimiting) -> bool:
    """Whether the delimiters that documents lack turn up inside those same documents."""
    if delimiter.position != "end" or not (seen.unclosed.last and seen.inside.last):
        return False
    lacking = range(seen.unclosed.first[0].document - 1, seen.unclosed.last.document + 2)
    return seen.inside.last.document in lacking and 2 * seen.inside.total >= seen.unclosed.total


def _is_once_each(evidence: Evidence, delimiter: Delimiter, seen: Delimiting) -> bool:
    """Packed rows may be as many as their documents by chance, but not as long."""
    documents, endings = seen.documents + seen.only_markers.total, seen.endings
    if seen.occurrences != documents or not ends_with(evidence, delimiter.id):
        return False
    are_as_long = endings is not None and abs(endings.longest - endings.longest_delimited) <= 1
    return are_as_long or 2 * seen.unclosed.total <= documents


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
