"""A whole scan: each source's survey, and then the rules that span them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from typing import TYPE_CHECKING

from tokshard.check.discovery import real_path
from tokshard.check.examine import Examined
from tokshard.check.job import Job, Source
from tokshard.check.merging import merged_report
from tokshard.check.reading import Reading
from tokshard.check.survey import Progress, run_survey
from tokshard.check.wholeset import Part, judge_across
from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.findings import Finding, as_finding
from tokshard.core.report import Report
from tokshard.scanner.workers import Workers

if TYPE_CHECKING:
    from tokshard.check.comparison import Scanned

# Compares what was read with a manifest, while the workers can still read more.
Verifier = Callable[["Scanned"], Iterable[Finding]]


def run_scan(job: Job, progress: Progress | None = None) -> Report:
    verify = _verifier(job.manifest) if job.manifest else None
    return scan_and_hash(job, progress or Progress(), verify)[0]


def scan_and_hash(job: Job, progress: Progress, verify: Verifier | None) -> tuple[Report, Reading]:
    findings: list[Finding] = []
    job = job.needing(hashes_blocks=bool(verify or job.scan_cache))
    with reading_for(job) as reading, Workers(job.whole.jobs, job.scheduler) as workers:
        parts = [survey_source(source, reading, workers, progress) for source in job.sources]
        _require_apart(parts)
        try:
            findings += chain(reading.rotten.values(), judge_across(parts, reading, workers))
            if verify:
                findings += verify(_scanned(job, parts, reading, workers))
        except UnreadableError as error:  # these read again, and a store may be down by now
            findings.append(as_finding(error.path, error))
    return merged_report(job, parts, findings, reading), reading


@contextmanager
def reading_for(job: Job) -> Iterator[Reading]:
    with ExitStack() as stack:
        cache = scratch = None
        if job.scan_cache:
            from tokshard.check.cache import ScanCache

            cache = stack.enter_context(closing(ScanCache(job.scan_cache, job.recheck_seconds)))
        if job.whole.deep:
            import tempfile

            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="tokshard-"))
        yield Reading(cache, scratch)


def survey_source(source: Source, reading: Reading, workers: Workers, progress: Progress) -> Part:
    survey = run_survey(
        source.paths, source.settings, workers, progress, reading.examine, reading.open
    )
    return Part(source, survey, survey.verdicts(source.settings))


def _require_apart(parts: Sequence[Part]) -> None:
    owners: dict[str, str | None] = {}
    for part in parts if len(parts) > 1 else ():
        for shard in part.survey.shards:
            owner = owners.setdefault(real_path(shard.path), part.source.name)
            if owner != part.source.name:
                raise TokshardError(
                    f"{shard.path}: is in the source {part.source.name}, and in "
                    f"{owner or 'the paths above the sources'}; leave it in one of them"
                )


def _verifier(path: str) -> Verifier:
    from tokshard.check.comparison import compare, findings_of, likeliest_root
    from tokshard.check.manifest import read_manifest

    try:
        manifest = read_manifest(path)
    except UnreadableError as error:  # so that the reports say so
        findings = [as_finding(path, error)]
        return lambda _: findings

    def verify(scanned: "Scanned") -> Iterator[Finding]:
        root = likeliest_root(manifest, path, scanned)
        return findings_of(compare(manifest, path, root, scanned), path)

    return verify


def _scanned(job: Job, parts: Sequence[Part], reading: Reading, workers: Workers) -> "Scanned":
    from tokshard.check.comparison import Scanned

    outcomes = (each for part in parts for each in part.survey.outcomes.values())
    entries = (each.shard if isinstance(each, Examined) else each for each in outcomes)
    spread = None if job.whole.quick else workers.spread
    return Scanned({entry.path: entry for entry in entries}, reading.hashes, spread)
