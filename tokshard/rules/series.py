"""All the rules, over one series."""

from collections.abc import Sequence
from typing import NamedTuple

from tokshard.core.delimiter import Delimiter, Expected
from tokshard.core.findings import Finding
from tokshard.core.settings import Settings
from tokshard.rules.convention import choose_delimiters, common_closer
from tokshard.rules.deep import judge_profile
from tokshard.rules.evidence import Evidence, Scanned
from tokshard.rules.fit import has_invalid_eot, judge_fit, telling_highest_id, tokenizer_mismatch
from tokshard.rules.ids import long_runs, out_of_vocab
from tokshard.rules.indexed import judge_indexed
from tokshard.rules.stream import Siblings, judge_stream


class Verdict(NamedTuple):
    delimiter: Delimiter | None
    findings: list[Finding]


def judge_series(
    series: Sequence[Scanned], expected: Expected | None, settings: Settings
) -> list[Verdict]:
    streams = [each for each in series if not (each.shard.index or each.shard.index_is_lost)]
    siblings = Siblings.of(streams, expected.id, settings.padding) if streams and expected else None
    highest_id = telling_highest_id(series) if settings.tokenizer else None
    series_has_it = settings.eot is not None and settings.eot == common_closer(series, settings.pad)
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

    delimiters = choose_delimiters(series, expected, settings.pad)
    return [
        Verdict(delimiter, judge(Evidence(shard, summary, delimiter)))
        for (shard, summary), delimiter in zip(series, delimiters, strict=True)
    ]
