"""`convert`, from paths to a report."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

from tokshard.check.discovery import discover, real_path
from tokshard.check.reading import Reading
from tokshard.check.survey import Progress, Survey, run_survey
from tokshard.core import limits
from tokshard.core.errors import DamagedDataError, TokshardError
from tokshard.core.findings import as_error
from tokshard.core.rewrites import ConvertReport
from tokshard.core.settings import Settings
from tokshard.core.shard import Skipped
from tokshard.formats.trainers import find_trainer
from tokshard.reports.commands import repair_command
from tokshard.rewrite.export import Export
from tokshard.rewrite.groups import make_groups
from tokshard.rewrite.target import Target
from tokshard.rewrite.unwanted import Unwanted, find_unwanted
from tokshard.scanner.workers import Workers
from tokshard.storage.access import admit
from tokshard.storage.destination import destination
from tokshard.storage.files import require_unchanged
from tokshard.storage.journal import unused_records
from tokshard.storage.output import require_space, writing
from tokshard.storage.paths import require_local_output
from tokshard.storage.transaction import (
    Transaction,
    all_or_nothing,
    commit,
    locked,
    recover,
)

# Even as warnings, these say that the tokens or the documents are not what they seem.
_MISREADINGS = ("wrong-width", "eot-mismatch", "not-token-data", "bad-document-index")


def run_convert(
    paths: Sequence[str],
    settings: Settings,
    target: Target,
    out: str,
    progress: Progress | None = None,
) -> ConvertReport:
    require_local_output(out)
    progress = progress or Progress()
    loading = _for_the_output(settings, target)
    settings = replace(settings, trainer=None, min_shard_tokens=None)
    with Workers(settings.jobs) as workers:
        survey, unwanted = _survey(paths, settings, target, workers, progress)
        groups = make_groups(survey, settings, target, unwanted)
        if not groups:
            raise TokshardError(f"{paths[0]}: holds no tokens to train on; name the token shards")
        files = [file for group in groups for shard in group.shards for file in shard.files]
        total = sum(group.token_count for group in groups)
        if target.shard_tokens:
            limits.WRITTEN_SHARDS.require(out, total // target.shard_tokens)
        progress.begin(total)
        with writing(out), destination(out) as folder, locked(folder):
            recover(folder)
            size = sum(
                group.token_count * (group.dtype.width + group.has_masks) for group in groups
            )
            require_space({folder: size * (1 if target.seed is None else 2)})
            with all_or_nothing() as transactions:
                transactions.append(Transaction(next(unused_records(folder)), replaces=False))
                export = Export(transactions[0], loading, target, workers, progress, out)
                counts = [export.write(group) for group in groups]
                commit(transactions, lambda: require_unchanged(files))
    every = [stretch for group in groups for stretch in group.stretches]
    return ConvertReport(
        format=target.traits.name,
        shards=tuple(export.written),
        tokens=sum(shard.tokens for shard in export.written),
        documents=sum(counts) if all(group.has_documents for group in groups) else None,
        joined=sum(len(stretch.sources) - 1 for stretch in every),
        fragments=sum(stretch.fragments for stretch in every),
        duplicates=unwanted.copies,
        excluded=unwanted.excluded,
        passed_over=tuple(
            each.path
            for each in survey.outcomes.values()
            if isinstance(each, Skipped) and each.holds_tokens
        ),
    )


def _for_the_output(settings: Settings, target: Target) -> Settings:
    """The loader's limits hold for what is written, unless it is the loader of another format."""
    if settings.trainer and find_trainer(settings.trainer).format != target.traits.name:
        return replace(settings, trainer=None, min_shard_tokens=None)
    if target.shard_tokens and target.shard_tokens < (settings.min_shard_tokens or 0):
        raise TokshardError(
            f"shards of {target.shard_tokens:,} tokens are below --min-shard-tokens; raise "
            "--shard-tokens"
        )
    return settings


def _survey(
    paths: Sequence[str], settings: Settings, target: Target, workers: Workers, progress: Progress
) -> tuple[Survey, Unwanted]:
    def sound(named: Sequence[str], reading: Reading) -> Survey:
        stated = replace(settings, deep=reading.scratch is not None)
        survey = run_survey(named, stated, workers, progress, reading.examine)
        _refuse_damage(survey, named, settings)
        return survey

    if not (target.dedup or target.exclude):
        return sound(paths, Reading(None, None)), Unwanted({}, 0, 0)
    with tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
        reading, excluded = Reading(None, scratch), None
        if target.exclude:
            excluded, found = sound([*map(admit, target.exclude)], reading), discover(paths)
            taken = set(map(real_path, excluded.outcomes))
            rest = [file for file in found.files if real_path(file) not in taken]
            paths = rest + [failure.path for failure in found.failures]
        survey = sound(paths, reading)
        return survey, find_unwanted(survey, excluded, settings, reading, dedup=target.dedup)


def _refuse_damage(survey: Survey, paths: Sequence[str], settings: Settings) -> None:
    report = survey.report(settings)
    # No rule about structure can be ignored here: the result would hide the damage.
    findings = [*report.findings, *(each for shard in survey.shards for each in shard.findings)]
    for finding in findings:
        if finding.rule == "unreadable":
            raise as_error(finding)
    for finding in findings:
        if finding.severity == "error" or finding.rule in _MISREADINGS:
            remedy = f"for a plan to mend it, run {repair_command(paths, settings)}"
            if finding.explained_by:
                remedy = finding.advice
            elif finding.fix == "none":
                remedy = f"tokshard repair has no fix; {finding.advice}"
            raise DamagedDataError(
                f"{finding.path or 'the set'}: {finding.rule}: {finding.message}; nothing was "
                f"written; {remedy}"
            )
