"""All the rules about the tokens of one series."""

from collections.abc import Iterable
from dataclasses import replace

from tokshard.core.findings import Finding
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.dataset.members import Evidence
from tokshard.dataset.model import Series
from tokshard.rules.bos import judge_bos
from tokshard.rules.convention import common_closer, ends_with
from tokshard.rules.deep import judge_profile
from tokshard.rules.fit import has_invalid_eot, judge_fit, telling_highest_id, tokenizer_mismatch
from tokshard.rules.ids import flooded, long_runs, out_of_vocab
from tokshard.rules.indexed import judge_indexed
from tokshard.rules.piles import judge_pile
from tokshard.rules.stream import Siblings, judge_stream

# With one of these, the documents may not begin where they seem to.
_MISPLACING = ("eot-mismatch", "bad-lengths", "bad-document-index", "zero-fill")
# Their fixes can leave each row either whole or out, as a table needs.
_DROPPING = (
    "out-of-vocab",
    "zero-fill",
    "constant-run",
    "repetition",
    "empty-document",
    "too-long",
)


def judge_tokens(series: Series) -> dict[str, list[Finding]]:
    """By the shard's own path, for those that were read."""
    members, expected, settings = series.evidence, series.expected, series.settings
    streams = [each for each in members if each.shard.is_stream]
    siblings = Siblings.of(streams, expected.id, settings.padding) if streams and expected else None
    highest_id = telling_highest_id(members) if settings.tokenizer else None
    series_has_it = settings.eot is not None and settings.eot == common_closer(
        members, settings.pad
    )
    is_invalid = has_invalid_eot(settings)

    def judge(evidence: Evidence, previous: Evidence | None) -> list[Finding]:
        (shard, summary, _), findings = evidence, [*long_runs(evidence)]
        if shard.has("vocab-overflow"):
            return findings  # ids, delimiters among them, are not what they seem
        findings += out_of_vocab(evidence, settings)
        findings += judge_fit(evidence, settings)
        findings += judge_profile(evidence, settings)
        findings += tokenizer_mismatch(shard, highest_id, settings)
        if summary.flood:
            findings += _if_new(flooded(evidence, settings), findings)
        if settings.holds_labels(shard.path) or shard.index_is_lost:
            return findings
        if shard.index:
            findings += judge_indexed(evidence, settings, series_has_it=series_has_it)
        elif expected and siblings:
            findings += judge_stream(evidence, expected, siblings, settings)
        if summary.openings and not any(each.rule in _MISPLACING for each in findings):
            is_continued = _ends_in_mid_document(previous, settings)
            findings += judge_bos(evidence, settings, is_continued=is_continued)
        if summary.pile and (pile := [*judge_pile(evidence)]):
            findings = [each for each in findings if each.rule != "length-cap"] + pile
        # That an invalid id never occurs is no news.
        return [each for each in findings if each.rule != "eot-absent"] if is_invalid else findings

    neighbours = zip(members, [None, *members], strict=False)
    return {
        each.shard.path: [_as_fixable(finding, each.shard) for finding in judge(each, previous)]
        for each, previous in neighbours
    }


def _as_fixable(finding: Finding, shard: Shard) -> Finding:
    if not shard.traits.is_table or finding.fix == "none":
        return finding
    return replace(finding, fix="lossy" if finding.rule in _DROPPING else "none")


def _if_new(more: Iterable[Finding], findings: list[Finding]) -> list[Finding]:
    """A rule speaks once about a shard."""
    return [each for each in more if all(each.rule != other.rule for other in findings)]


def _ends_in_mid_document(evidence: Evidence | None, settings: Settings) -> bool:
    if evidence is None:
        return False
    return not (evidence.delimiter and ends_with(evidence, evidence.delimiter.id, settings.padding))
