"""Many documents of one length: truncation, or a sliding window."""

from collections.abc import Iterator
from dataclasses import replace

from tokshard.core.findings import Finding, found
from tokshard.core.wording import counted
from tokshard.dataset.members import Evidence
from tokshard.rules.convention import delimiting, documents_without


def judge_pile(evidence: Evidence) -> Iterator[Finding]:
    shard, summary, delimiter = evidence
    if (pile := summary.pile) is None or not (pile.overlap or _are_whole_documents(evidence)):
        return
    longest, examples = summary.longest, evidence.examples(pile.spots)
    if not shard.index:  # the kernel jumps over most delimiters, so it does not number these
        examples = [replace(example, document=None) for example in examples]
    share = f"{longest.total:,} of {counted(evidence.document_count, 'document')}"
    if pile.overlap:
        message = (
            f"{share} have exactly {longest.length:,} tokens, and the next one repeats their last "
            f"{pile.overlap:,}, so they are a sliding window"
        )
        advice = (
            "the overlap is trained on more than once; if that is not intended, tokenise again "
            "without a stride"
        )
    else:
        assert delimiter is not None
        message = (
            f"{share} have exactly {longest.length:,} tokens and none has more, so they were cut "
            "at a length limit"
        )
        advice = (
            "if that is not intended, tokenise again without truncation; the delimiter "
            f"{delimiter.id} teaches the model to stop there in mid-sentence"
        )
    yield found(
        "length-cap",
        shard.path,
        message,
        advice,
        examples,
        count=longest.total,
        severity="note" if shard.has_cut_documents else "warning",
    )


def _are_whole_documents(evidence: Evidence) -> bool:
    """Packed rows hold several, padded ones end in a run, and cut ones have a rule of their own."""
    shard, summary, delimiter = evidence
    if delimiter is None:
        return False
    seen = delimiting(summary, delimiter.id)
    if not shard.index:
        return 10 * seen.triples < seen.boundaries
    are_marked = 2 * documents_without(seen, delimiter.position).total < summary.longest.total
    return are_marked and 2 * seen.documents_with_inside < summary.longest.total
