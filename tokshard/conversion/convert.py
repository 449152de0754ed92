"""`convert`, from paths to a report."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tokshard.conversion.export import Export
from tokshard.conversion.groups import make_groups
from tokshard.conversion.listed import LISTED, DropList
from tokshard.conversion.target import Target
from tokshard.conversion.unwanted import DUPLICATE, EXCLUDED, Unwanted, find_unwanted
from tokshard.core import limits
from tokshard.core.errors import DamagedDataError, TokshardError
from tokshard.core.findings import Finding, as_error
from tokshard.core.job import Job, Source
from tokshard.core.rewrites import ConvertReport
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.dataset.discovery import real_path
from tokshard.dataset.members import Member
from tokshard.dataset.model import Dataset
from tokshard.judge.verdict import judge
from tokshard.reading.reading import Reading, RepeatedReading
from tokshard.reading.sets import read_dataset
from tokshard.reports.commands import repair_command
from tokshard.storage.access import admit
from tokshard.storage.destination import destination
from tokshard.storage.files import require_unchanged
from tokshard.storage.journal import unused_records
from tokshard.storage.output import require_space, writing
from tokshard.storage.paths import require_local_output
from tokshard.storage.transaction import Transaction, all_or_nothing, commit, locked, recover
from tokshard.tokens.source import TokenSource
from tokshard.trainers.loaders import find_trainer
from tokshard.workers.progress import Progress

# Even as warnings, these say that the tokens or the documents are not what they seem.
_MISREADINGS = ("wrong-width", "eot-mismatch", "not-token-data", "bad-document-index")


def run_convert(
    job: Job, target: Target, out: str, progress: Progress | None = None
) -> ConvertReport:
    require_local_output(out)
    if target.is_text and job.common_settings().tokenizer is None:
        raise TokshardError(f"--to {target.traits.name} writes text, so it needs --tokenizer")
    loading = _for_the_output(job.common_settings(), target)
    job = job.with_settings(trainer=None, min_shard_tokens=None)
    settings, compares = job.common_settings(), bool(target.dedup or target.exclude)
    # Documents are hashed for the comparison, but the rules about their copies are not wanted.
    job = job.with_sources(partial(replace, deep=compares))
    with RepeatedReading(replace(job.whole, deep=compares), progress) as reading:
        workers, progress = reading.workers, reading.progress
        dataset, unwanted, places = _sound_sources(job, target, reading)
        groups = make_groups(dataset, settings, target)
        if not groups:
            raise TokshardError(
                f"{job.paths[0]}: holds no tokens to train on; name the token shards"
            )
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
                export = Export(transactions[0], loading, target, workers, progress, out, unwanted)
                counts = [export.write(group) for group in groups]
                commit(transactions, lambda: require_unchanged(files))
    every = [stream for group in groups for stream in group.streams]
    return ConvertReport(
        format=target.traits.name,
        shards=tuple(export.written),
        tokens=sum(shard.tokens for shard in export.written),
        documents=sum(counts) if all(group.has_documents for group in groups) else None,
        joined=sum(len(stream.members) - 1 for stream in every),
        fragments=sum(stream.fragments for stream in every),
        duplicates=export.left_out[DUPLICATE],
        excluded=export.left_out[EXCLUDED],
        dropped=export.left_out[LISTED],
        dropped_places=places,
        notes=tuple(export.notes),
        left_behind=tuple(
            {name: None for shard in dataset.shards for name in _lost_columns(shard)}
        ),
        passed_over=tuple(
            each.path
            for each in dataset.outcomes.values()
            if isinstance(each, Skipped) and each.holds_tokens
        ),
    )


def _lost_columns(shard: Shard) -> list[str]:
    """A mask of nothing but ones says nothing."""
    void = tuple(role for role, column in shard.columns if _is_all_ones(column))
    return [name for name in shard.other_columns if not name.endswith(void)]


def _is_all_ones(column: Shard) -> bool:
    with TokenSource.of(column) as source:
        return all((chunk == 1).all() for _, chunk in source.chunks(0, source.token_count))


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


def _sound_sources(
    job: Job, target: Target, reading: Reading
) -> tuple[Dataset, Unwanted, dict[str, int]]:
    """Also how many places of each rule --drop names."""
    dataset, excluded = read_dataset(job, reading), None
    findings, listed = judge(dataset, reading).findings, DropList(target.drop, dataset)
    _refuse_damage(dataset, [each for each in findings if not listed.cures(each)])
    unwanted: Unwanted = {LISTED: listed.dropped()} if target.drop else {}
    cured = {each.path for each in findings if each.rule == "out-of-vocab" and listed.cures(each)}
    dataset = dataset.updated(
        {
            p: _within_range(m, dataset.settings_of(p))
            for p, m in dataset.members.items()
            if m.shard.path in cured
        }
    )
    if target.exclude:
        settings = job.sources[0].settings.without("expect_shards", "expect_tokens")
        sources = [Source(None, [*map(admit, target.exclude)], settings)]
        excluded = read_dataset(Job(sources, replace(settings, deep=False)), reading)
        _refuse_damage(excluded, judge(excluded, reading).findings)
        taken = set(map(real_path, excluded.outcomes))
        dataset = dataset.without({path for path in dataset.outcomes if real_path(path) in taken})
    if target.dedup or target.exclude:
        unwanted |= find_unwanted(dataset, excluded, reading, dedup=target.dedup)
    return dataset, unwanted, dict(+listed.rules)


def _within_range(member: Member, settings: Settings) -> Member:
    """As it will be without its bad ids. The check of the new files holds it to that."""
    summary, allowed = member.summary, settings.allowed_in(member.shard.path)
    assert summary is not None
    lowest = max(summary.lowest, min([0, *allowed]))
    highest = min(summary.highest, max([(settings.vocab or 1 << 64) - 1, *allowed]))
    return member._replace(summary=summary._replace(lowest=lowest, highest=highest))


def _refuse_damage(dataset: Dataset, reported: Sequence[Finding]) -> None:
    paths, settings = dataset.job.paths, dataset.job.sources[0].settings
    # No rule about structure can be ignored here: the result would hide the damage.
    findings = [*reported, *(each for shard in dataset.shards for each in shard.findings)]
    for finding in findings:
        if finding.rule == "unreadable":
            raise as_error(finding)
    for finding in findings:
        if finding.severity == "error" or finding.rule in _MISREADINGS:
            remedy = f"for a plan to fix it, run {repair_command(paths, settings)}"
            if finding.explained_by:
                remedy = finding.advice
            elif finding.fix == "none":
                remedy = f"tokshard repair has no fix; {finding.advice}"
            raise DamagedDataError(
                f"{finding.path or 'the set'}: {finding.rule}: {finding.message}; nothing was "
                f"written; {remedy}"
            )
