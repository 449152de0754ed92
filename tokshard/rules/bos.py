"""Rules about the marker that opens documents."""

from collections.abc import Iterator

from tokshard.core.findings import MAX_EXAMPLES, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.summary import Openings, Spot, Summary, Tally
from tokshard.core.vocabulary import may_be_a_marker
from tokshard.core.wording import counted
from tokshard.dataset.members import Evidence
from tokshard.rules.convention import closed_documents, delimiting
from tokshard.rules.cuts import has_rows_of_one_length, is_cut_with_the_file
from tokshard.vocab.known import tokenizers_of_size

_ENOUGH_OPENED = 5  # to show that the writer adds a BOS that nobody has stated
_GEMMA_MARKERS = (2, 1)  # its BOS and its EOS


def looks_like_a_bos(
    token: int, delimiter: int | None, highest_id: int, settings: Settings
) -> bool:
    """Templates open documents alike too, but not with an id just below the delimiter's.

    Those just above it are often a chat's markers, or those of fill-in-the-middle.
    """
    if token == settings.bos:
        return True
    if settings.tokenizer:
        return token == settings.tokenizer.bos
    known = tokenizers_of_size(settings.vocab or 0)
    if token and any(token in each.markers and len(each.markers) > 1 for each in known):
        return True
    if delimiter is not None:
        return 0 <= delimiter - token <= 2 or (token, delimiter) == _GEMMA_MARKERS
    return (token <= 2 and not known) or token == highest_id


def usual_bos(evidence: Evidence, settings: Settings) -> int | None:
    """The one that opens each of the first few documents."""
    _, summary, delimiter = evidence
    if len(summary.openers) < MAX_EXAMPLES or len(set(summary.openers)) > 1:
        return None
    token, closer = summary.openers[0], delimiter.id if delimiter else None
    return token if looks_like_a_bos(token, closer, summary.highest, settings) else None


def first_lacks_bos(summary: Summary, delimiter: int) -> bool:
    """A stream may begin in mid-document, so its start counts only if most documents lack it."""
    seen, runs = summary.openings, summary.runs
    if seen is None or runs is None or runs.head.token in (seen.bos, delimiter):
        return False
    return seen.missing.total > seen.opened


def judge_bos(evidence: Evidence, settings: Settings, *, is_continued: bool) -> Iterator[Finding]:
    """`is_continued` if the shard before it ends in mid-document."""
    shard, summary, delimiter = evidence
    if (seen := summary.openings) is None or not (shard.index or delimiter):
        return
    if not shard.index:
        seen = _with_the_first(evidence, seen, is_continued=is_continued)
    is_stated, documents = seen.bos == settings.bos, seen.opened + seen.missing.total
    is_usual = 2 * seen.opened >= documents
    is_known = is_stated or settings.tokenizer is not None
    is_marker = may_be_a_marker(seen.bos, summary.highest) or (
        settings.tokenizer is not None and seen.bos == settings.tokenizer.bos
    )
    can_be_fixed = is_known and not (seen.are_within_rows or _has_fixed_lengths(evidence))
    # Without an index, a wrong --eot shows documents where there are none.
    is_evident = is_usual and is_marker
    if not shard.index and delimiter:
        is_evident &= may_be_a_marker(delimiter.id, summary.highest)
    confirm = "" if is_known else f"confirm with --bos {seen.bos}; "
    if seen.doubled.total and (is_usual or (is_marker and is_known)):
        yield found(
            "bos-doubled",
            shard.path,
            f"{seen.doubled.total:,} of {counted(documents, 'document')} open with the BOS "
            f"{seen.bos} twice",
            f"{confirm}tokenise again, and let either the tokenizer or the script add it",
            evidence.examples(seen.doubled.first),
            count=seen.doubled.total,
            severity="error" if is_stated else "warning",
            fix="lossless" if can_be_fixed else "none",
            explained_by=None if is_evident else "--ignore bos-doubled",
        )
    if is_cut_with_the_file(evidence, seen.missing, "start"):
        return
    cut_rows = _cut_rows(evidence, seen)
    if seen.missing.total > cut_rows and (is_stated or _is_meant_for_all(evidence, seen)):
        advice = f"{confirm}tokenise every part with the same special tokens"
        if is_stated and not is_usual:
            advice = f"if the model expects no BOS, leave out --bos; if it does, {advice}"
        # A pile shows a limit on the length. Under a mask, the new token's bit would be a guess.
        can_be_added = can_be_fixed and not (cut_rows or summary.pile or shard.mask)
        yield found(
            "bos-missing",
            shard.path,
            f"{seen.missing.total:,} of {counted(documents, 'document')} do not open with the BOS "
            f"{seen.bos}",
            advice,
            evidence.examples(seen.missing.first),
            count=seen.missing.total,
            severity="error" if is_stated else "warning",
            fix="lossless" if can_be_added else "none",
            explained_by=None if is_evident else "--ignore bos-missing",
        )


def _has_fixed_lengths(evidence: Evidence) -> bool:
    """Whether its rows, or its file, were padded or packed to a length that must stay."""
    shard, summary, delimiter = evidence
    if shard.index:
        return has_rows_of_one_length(evidence)
    assert delimiter is not None
    seen = delimiting(summary, delimiter.id)
    return shard.traits.has_fixed_size or 10 * seen.triples > seen.boundaries


def _with_the_first(evidence: Evidence, seen: Openings, *, is_continued: bool) -> Openings:
    """The kernel sees only the documents that follow a delimiter."""
    _, summary, delimiter = evidence
    if summary.runs is None or delimiter is None:
        return seen
    head = summary.runs.head
    if head.token == seen.bos:
        doubled = _after(Spot(1, seen.bos, 0), seen.doubled) if head.stop > 1 else seen.doubled
        return seen._replace(opened=seen.opened + 1, doubled=doubled)
    if delimiter.position == "end" and not is_continued and first_lacks_bos(summary, delimiter.id):
        return seen._replace(missing=_after(Spot(0, head.token, 0), seen.missing))
    return seen


def _after(spot: Spot, later: Tally) -> Tally:
    return Tally(later.total + 1, (spot, *later.first)[:MAX_EXAMPLES], later.last or spot)


def _cut_rows(evidence: Evidence, seen: Openings) -> int:
    """How many of those without it may be the rest of a document that another row begins."""
    shard, summary, delimiter = evidence
    if not shard.index or delimiter is None or delimiter.position == "start":
        return 0
    counts = delimiting(summary, delimiter.id)
    if seen.are_within_rows:  # after a row that happens to end in it, any other may follow
        return closed_documents(counts)
    if not (counts.unclosed.total and closed_documents(counts)):
        return 0
    # A shuffled chunk begins in mid-document even if the one before it does not end there.
    return counts.unclosed.total * (2 if shard.traits.cuts_into_chunks else 1)


def _is_meant_for_all(evidence: Evidence, seen: Openings) -> bool:
    """A tokenizer that has a BOS need not use it, so the other documents must show that it does."""
    missing = seen.missing
    if seen.opened < _ENOUGH_OPENED or missing.last is None or 10 * seen.opened < missing.total:
        return False
    if evidence.shard.index and not seen.are_within_rows:
        return True
    # A chat's turns and a pair's second sentence follow the delimiter too, and so does text that
    # spells it. But those do not come many in a row, each with another token.
    first = missing.first
    are_in_a_row = first[-1].document - first[0].document < MAX_EXAMPLES == len(first)
    return are_in_a_row and len({spot.token for spot in first}) > 1
