"""All the rules about the tokens of one series."""

from tokshard.core.findings import Finding
from tokshard.dataset.members import Evidence
from tokshard.dataset.model import Series
from tokshard.rules.convention import common_closer
from tokshard.rules.deep import judge_profile
from tokshard.rules.fit import has_invalid_eot, judge_fit, telling_highest_id, tokenizer_mismatch
from tokshard.rules.ids import long_runs, out_of_vocab
from tokshard.rules.indexed import judge_indexed
from tokshard.rules.stream import Siblings, judge_stream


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

    def judge(evidence: Evidence) -> list[Finding]:
        shard, findings = evidence.shard, [*long_runs(evidence)]
        if shard.has("vocab-overflow"):
            return findings  # ids, delimiters among them, are not what they seem
        findings += out_of_vocab(evidence, settings)
        findings += judge_fit(evidence, settings)
        findings += judge_profile(evidence, settings)
        findings += tokenizer_mismatch(shard, highest_id, settings)
        if settings.holds_labels(shard.path) or shard.index_is_lost:
            return findings
        if shard.index:
            findings += judge_indexed(evidence, settings, series_has_it=series_has_it)
        elif expected and siblings:
            findings += judge_stream(evidence, expected, siblings, settings)
        # That an invalid id never occurs is no news.
        return [each for each in findings if each.rule != "eot-absent"] if is_invalid else findings

    return {each.shard.path: judge(each) for each in members}
