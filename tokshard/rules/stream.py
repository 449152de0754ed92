"""Delimiter rules that need no index: they see a series as streams of tokens."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import compress, groupby
from typing import NamedTuple

from tokshard.core.catalogue import Severity
from tokshard.core.delimiter import Delimiter, Expected, KnownFrom
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.summary import Spot
from tokshard.core.vocabulary import LOW_MARKERS, may_be_a_marker
from tokshard.core.wording import counted
from tokshard.dataset.members import Evidence
from tokshard.rules.convention import delimiting, ends_with, known_markers, occurrences, starts_with
from tokshard.vocab.known import tokenizers_reaching

# As multiples of a series' mean. In web text, the longest of a thousand documents is about 20.
_ORDINARY_DOCUMENT, _LONG_DOCUMENT = 10, 100


class Siblings(NamedTuple):
    """What the unindexed shards of a series show together."""

    shard_count: int
    have_delimiter: bool
    finished: int  # how many end in the delimiter
    cut_at_one_size: bool
    remainder: str | None  # the last shard, if it is no longer than an ordinary document
    spanned: frozenset[str]  # the shards that may lie wholly inside a long one

    @classmethod
    def of(cls, series: Sequence[Evidence], token: int, padding: Collection[int]) -> "Siblings":
        sizes = [shard.token_count for shard, _, _ in series]
        counts = [occurrences(summary, token) for _, summary, _ in series]
        finished = [ends_with(each, token, padding) for each in series]
        largest, but_last = max(sizes), len(series) - 1
        is_cut = 2 * sizes[:-1].count(largest) > but_last > 2 * sum(finished[:-1])
        # A cut at a fixed size may fall on a delimiter by chance.
        are_all_full = sizes[:-1].count(largest) == but_last > max(sum(finished[:-1]), 1)
        usual = sum(compress(sizes, counts)) / max(sum(counts), 1)
        is_remainder = sizes[-1] < min(largest, _ORDINARY_DOCUMENT * usual)
        return cls(
            shard_count=len(series),
            have_delimiter=any(counts),
            finished=sum(finished),
            cut_at_one_size=is_cut or are_all_full,
            remainder=series[-1].shard.path if is_remainder else None,
            spanned=frozenset(
                series[number].shard.path for number in (_spanned(sizes, counts) if is_cut else ())
            ),
        )


def _spanned(sizes: Sequence[int], counts: Sequence[int]) -> Iterator[int]:
    """The places of full shards in a row that have no delimiter, and could be one document."""
    largest, tokens, documents = max(sizes), sum(sizes), sum(counts)
    if not documents or sizes.count(largest) < 2:
        return
    for has_delimiter, group in groupby(range(len(sizes)), lambda number: counts[number] > 0):
        if not has_delimiter and sizes[(row := list(group))[0]] == largest:
            length = sum(sizes[number] for number in row)
            if length < _LONG_DOCUMENT * (tokens - length) / documents:
                yield from row


def severity_for(source: KnownFrom) -> Severity:
    """A delimiter that was only inferred never makes an error."""
    return "error" if source == "stated" else "warning"


def judge_stream(
    evidence: Evidence, expected: Expected, siblings: Siblings, settings: Settings
) -> Iterator[Finding]:
    delimiter = evidence.delimiter
    if not evidence.shard.traits.is_for_training:
        return
    if delimiter is None or not occurrences(evidence.summary, delimiter.id):
        absent = _absent(evidence, expected, siblings)
        yield from (_with_rival(finding, expected.rival) for finding in absent)
        return
    if expected.rival is not None:
        message = f"the stated delimiter {expected.id} looks like ordinary text here"
        mismatch = found("eot-mismatch", evidence.shard.path, message, "", severity="warning")
        yield _with_rival(mismatch, expected.rival)
        return
    twice = list(doubled(evidence, delimiter, settings))
    yield from twice
    yield from _unfinished(evidence, delimiter, siblings, settings)
    if not twice and delimiter.id not in (settings.bos, settings.stated_pad):
        yield from _repeats(evidence, delimiter)


def _with_rival(finding: Finding, rival: int | None) -> Finding:
    if rival is None:
        return finding
    return replace(
        finding,
        message=f"{finding.message}; {rival} is the likely delimiter",
        advice=f"pass --eot {rival}; if your own --eot is right, pass --ignore {finding.rule}",
        fix="none",
        explained_by=f"--eot {rival}",
    )


def doubled(evidence: Evidence, delimiter: Delimiter, settings: Settings) -> Iterator[Finding]:
    seen, runs = delimiting(evidence.summary, delimiter.id), evidence.summary.runs
    if runs is None or not seen.pairs.total or delimiter.id == settings.stated_pad:
        return
    is_bos, tokenizer = delimiter.id == settings.bos, settings.tokenizer
    # A BOS that also closes documents comes twice by design.
    only_opens = tokenizer and tokenizer.bos == delimiter.id != tokenizer.eos
    if is_bos and not (only_opens and settings.eot is None and delimiter.position == "start"):
        return
    # Around [eot text eot], the first and the last boundary have only one.
    single_ends = sum(
        run.token == delimiter.id and run.stop - run.start == 1 for run in (runs.head, runs.tail)
    )
    twice, boundaries = seen.pairs.total - seen.triples, seen.boundaries - single_ends
    if twice < max(2, 0.9 * boundaries):
        return
    if is_bos:
        yield found(
            "bos-doubled",
            evidence.shard.path,
            f"{twice:,} of {counted(boundaries, 'document')} open with the BOS "
            f"{delimiter.id} twice",
            "tokenise again, and let either the tokenizer or the script add it",
            evidence.examples(seen.pairs.first),
            count=twice,
            severity="error",
        )
    else:
        # One may open the documents that the other closes, unless both stand at an end.
        is_whole = evidence.shard.index or not evidence.shard.traits.documents_cross_files
        edge = runs.tail if delimiter.position == "end" else runs.head
        is_one_sided = is_whole and not single_ends and edge.stop - edge.start == 2
        yield found(
            "eot-doubled",
            evidence.shard.path,
            f"the delimiter {delimiter.id} occurs twice at {twice:,} of {boundaries:,} boundaries",
            f"if it also opens documents by design, pass --bos {delimiter.id}; if not, both the "
            "tokenizer and the script are adding it",
            evidence.examples(seen.pairs.first),
            count=twice,
            explained_by=None if is_one_sided else f"--bos {delimiter.id}",
        )


def empty_documents(evidence: Evidence, count: int, examples: list[Example]) -> Finding:
    message = f"{counted(count, 'document')} with no text"
    advice = "loaders accept them; to remove them, filter out empty texts before tokenising"
    return found("empty-document", evidence.shard.path, message, advice, examples, count=count)


def _absent(evidence: Evidence, expected: Expected, siblings: Siblings) -> Iterator[Finding]:
    shard, runs, token = evidence.shard, evidence.summary.runs, expected.id
    is_hole = runs is not None and 2 * runs.zero_tokens > shard.token_count
    if is_hole or shard.has("truncated") or shard.path == siblings.remainder:
        return
    message, severity = f"the delimiter {token} never occurs", severity_for(expected.source)
    if shard.path in siblings.spanned:
        message += ", but the shard is so small that one long document may fill it"
        advice = "if the set has no such document, tokenise it again"
        severity = "warning" if expected.source == "stated" else "note"
    elif siblings.have_delimiter:
        message += ", although other shards of its series have it"
        advice = "tokenise it again; or, if one document fills it, pass --ignore eot-absent"
    elif expected.source == "stated":
        advice = (
            "check --eot; without it, documents run into each other; if the data has no "
            "delimiter, pass --eot none"
        )
    else:
        message = f"the usual delimiter for this vocabulary, {token}, never occurs"
        advice = "pass the delimiter with --eot ID; if the data has none, pass --eot none"
        severity = "note"
    yield found("eot-absent", shard.path, message, advice, severity=severity)


def _unfinished(
    evidence: Evidence, delimiter: Delimiter, siblings: Siblings, settings: Settings
) -> Iterator[Finding]:
    shard, summary, _ = evidence
    runs = summary.runs
    may_end_anywhere = shard.traits.declares_size or shard.traits.documents_cross_files
    if may_end_anywhere or delimiter.position == "start" or runs is None:
        return
    if ends_with(evidence, delimiter.id, settings.padding) or starts_with(evidence, delimiter.id):
        return
    if siblings.shard_count > 1 and (siblings.cut_at_one_size or not siblings.finished):
        return  # documents cross files
    if delimiter.source == "tokenizer" and ends_with(evidence, delimiter.id, [runs.tail.token]):
        return  # chat templates put a line break after it
    hole = runs.zero_fills.last
    if shard.has("truncated") or (hole and hole.token_offset == runs.tail.start):
        return
    last = shard.token_count - 1
    end = Spot(last, runs.tail.token, occurrences(summary, delimiter.id))
    advice = "compare its size with the source's, and copy or tokenise it again if they differ"
    setting = None
    if (rival := _marker_at_an_edge(evidence, delimiter, settings)) is not None:
        setting = f"--eot {rival}"
        advice = f"{rival} may be the delimiter, so try {setting}; if it is not, {advice}"
    yield found(
        "unfinished-document",
        shard.path,
        f"documents end in {delimiter.id}, but the file ends without it, so it may have been cut",
        advice,
        evidence.examples([end]),
        severity="note" if delimiter.source == "guess" and not siblings.finished else "warning",
        explained_by=setting,
    )


def _marker_at_an_edge(evidence: Evidence, delimiter: Delimiter, settings: Settings) -> int | None:
    """One that the shard ends or starts with, and that a wrong --eot or --tokenizer would miss."""
    summary = evidence.summary
    assert summary.runs is not None
    last, first = summary.runs.tail.token, summary.runs.head.token
    own = known_markers(settings)
    if delimiter.id not in own and may_be_a_marker(last, summary.highest):
        return last
    others = {each for known in tokenizers_reaching(summary.highest) for each in known.markers}
    others -= {*own, settings.bos, *range(LOW_MARKERS)}  # text may end in a low id by chance
    return next((token for token in (last, first) if token in others), None)


def _repeats(evidence: Evidence, delimiter: Delimiter) -> Iterator[Finding]:
    repeats, runs = delimiting(evidence.summary, delimiter.id).repeats, evidence.summary.runs
    assert runs is not None
    count, spots = repeats.total, list(repeats.first)
    if runs.tail.token == delimiter.id:  # trailing padding
        count -= runs.tail.stop - runs.tail.start - 1
        spots = [spot for spot in spots if spot.token_offset <= runs.tail.start]
    if count:
        # A repeat ends the empty document, also where it is the start of the next.
        examples = evidence.examples(spot._replace(token=None) for spot in spots)
        yield empty_documents(evidence, count, [replace(e, token=delimiter.id) for e in examples])
