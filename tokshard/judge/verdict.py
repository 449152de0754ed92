"""The one judge. Every command that says whether a set is sound says it with this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding, as_finding, found
from tokshard.core.job import Job, Source
from tokshard.core.report import Report
from tokshard.core.searches import BenchmarkTotals
from tokshard.core.settings import Settings
from tokshard.core.text import TextVerdict
from tokshard.dataset.discovery import discover
from tokshard.dataset.members import Unread
from tokshard.dataset.model import Dataset, Series
from tokshard.judge.context import with_context
from tokshard.judge.duplicate_shards import judge_duplicate_shards, named_twice
from tokshard.judge.names import judge_names_and_sizes
from tokshard.judge.report import make_report
from tokshard.judge.surroundings import cross_check
from tokshard.reading.reading import Reading
from tokshard.reading.sets import read_dataset
from tokshard.rules.deep import outliers
from tokshard.rules.fit import judge_settings
from tokshard.rules.loading import judge_loading
from tokshard.rules.series import judge_tokens
from tokshard.rules.siblings import mixed, unexpected_total
from tokshard.rules.sources import mixed_sources
from tokshard.workers.progress import Progress


def run_scan(
    job: Job,
    progress: Progress | None = None,
    look_again: Callable[[Dataset, Reading, Report], None] | None = None,
) -> Report:
    """A run counts as the last one only if `look_again` has ended well too."""
    baseline = None
    if job.whole.baseline is not None:
        from tokshard.records.baseline import read_baseline, with_baseline

        baseline = read_baseline(job.whole.baseline)  # so that a bad one costs no scan
    with Reading(job.whole, progress) as reading:
        dataset = read_for_judging(job, reading)
        report = judge(dataset, reading)
        if look_again:
            look_again(dataset, reading, report)
    if job.whole.scan_cache:
        from tokshard.judge.news import with_news

        report = with_news(report, dataset, reading.hashes, job.whole.scan_cache)
    return with_baseline(report, baseline) if baseline else report


def read_for_judging(job: Job, reading: Reading) -> Dataset:
    if any(source.settings.benchmarks for source in job.sources):
        from tokshard.search.contamination import read_benchmarks

        read_benchmarks(job)
    return read_dataset(job, reading)


def judge(dataset: Dataset, reading: Reading, more: Iterable[Finding] = ()) -> Report:
    """`more` are findings of the command's own."""
    whole, findings = dataset.job.whole, list[Finding]()
    for source, part in dataset.parts():
        own = _about_a_source(part, source, reading)
        findings += (each for each in own if not source.settings.ignores(each.rule, each.path))
    text = _about_the_text(dataset, reading)
    # A rule speaks once about a shard, and the text is the best evidence for this one.
    told = {(finding.path, finding.rule) for finding in text.findings}
    findings = [each for each in findings if (each.path, each.rule) not in told]
    across = [*reading.rotten.values(), *text.findings, *_about_totals(dataset, whole, None)]
    benchmarks: Sequence[BenchmarkTotals] = ()
    wants_items = any(source.settings.looks_for_items for source in dataset.job.sources)
    if wants_items and whole.quick:
        message = "no benchmark was looked for, since --quick reads no tokens"
        across.append(
            found("contamination", None, message, "scan without it", severity="note", fix="none")
        )
    elif wants_items:
        from tokshard.search.contamination import find_contamination

        contamination = find_contamination(dataset, reading)
        across, benchmarks = across + contamination.findings, contamination.totals
    try:
        across += _about_the_set(dataset, reading)
        across += more
    except UnreadableError as error:  # these read again, and a store may be down by now
        across.append(as_finding(error.path, error))
    owners = {each.shard.path: dataset.settings_of(path) for path, each in dataset.members.items()}
    across = [f for f in across if not owners.get(f.path or "", whole).ignores(f.rule, f.path)]
    # Sources that share a tokenizer and a model say the same about those.
    unique = with_context([*dict.fromkeys(across + findings)], dataset)
    report = make_report(dataset, unique, reading.cached, text.is_checked)
    return replace(report, benchmarks=tuple(benchmarks))


def _about_a_source(part: Dataset, source: Source, reading: Reading) -> Iterator[Finding]:
    settings, shards = source.settings, part.shards
    for shard in shards:
        yield from shard.findings
        yield from judge_loading(shard, settings)
    for series in part.series:
        yield from _about_a_series(series)
    yield from cross_check(part, settings, reading)
    yield from judge_settings(settings, (m.summary for m in part.members.values() if m.summary))
    yield from named_twice(discover(source.repeated).files)
    yield from _about_totals(part, settings, source.name)


def _about_a_series(series: Series) -> Iterator[Finding]:
    findings = [*chain.from_iterable(judge_tokens(series).values())]
    yield from findings
    faulty = {finding.path for finding in findings if finding.severity != "note"}
    sound = [
        each for each in series.evidence if not (each.shard.faults or each.shard.path in faulty)
    ]
    yield from mixed(sound, series.settings)
    yield from outliers(sound)


def _about_the_text(dataset: Dataset, reading: Reading) -> TextVerdict:
    if not any(source.settings.tokenizer for source in dataset.job.sources):
        return TextVerdict([], {})
    from tokshard.judge.text import judge_text

    return judge_text(dataset, reading)


def _about_totals(dataset: Dataset, settings: Settings, name: str | None) -> Iterator[Finding]:
    # An incomplete scan says so, and its totals mean nothing.
    if not any(isinstance(each, Unread) for each in dataset.outcomes.values()):
        shards = [shard for shard in dataset.shards if shard.traits.is_for_training]
        yield from unexpected_total(len(shards), sum(s.token_count for s in shards), settings, name)


def _about_the_set(dataset: Dataset, reading: Reading) -> Iterator[Finding]:
    yield from judge_names_and_sizes(dataset)
    yield from judge_duplicate_shards(dataset, reading)
    yield from mixed_sources(dataset.series)
    # A plain scan imports neither of the rest.
    if dataset.job.whole.deep:
        from tokshard.judge.duplicate_documents import judge_duplicate_documents

        yield from judge_duplicate_documents(dataset.series, reading)
    if path := dataset.job.whole.manifest:
        from tokshard.records.comparison import Observed, verify

        yield from verify(path, Observed.of(dataset, reading.hashes, reading.workers.spread))
