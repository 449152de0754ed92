"""Putting together what is known of each path, as a `Report`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from tokshard.core.catalogue import RULES
from tokshard.core.findings import Finding, as_finding, is_fixed_by_default, is_repair_advised
from tokshard.core.job import Source
from tokshard.core.report import Report, ShardReport, Status
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.dataset.members import Evidence, Member, Unread
from tokshard.dataset.model import Dataset
from tokshard.dataset.seams import edge_documents

_RULE_ORDER = {name: number for number, name in enumerate(RULES)}
_UNREAD = ("range", "runs", "delimiters")


def make_report(
    dataset: Dataset,
    findings: Iterable[Finding],
    cached: Collection[str] = (),
    is_text_checked: Mapping[str, bool] | None = None,
) -> Report:
    """A finding is about a shard, by its own path, or else about the set."""
    by_path: dict[str | None, list[Finding]] = {}
    for finding in findings:
        by_path.setdefault(finding.path, []).append(finding)
    shards, placed = [], [as_finding(error.path, error) for error in dataset.failures]
    for path, outcome in dataset.outcomes.items():
        source = dataset.sources[path]
        if isinstance(outcome, Member):
            shard = outcome.shard
            own = _advised(_as_repairable(each, shard) for each in by_path.pop(shard.path, ()))
            row = _describe(outcome, own, source, is_cached=shard.path in cached)
            if is_text_checked and is_text_checked.get(shard.path) is False:
                row = replace(row, not_checked=(*row.not_checked, "text"))
            shards.append(row)
            placed += own
        else:
            shards.append(_unread(outcome, source))
            placed += [as_finding(*outcome)] if isinstance(outcome, Unread) else []
    first, *others = (source.settings for source in dataset.job.sources)
    vocabulary = first.vocab, first.vocab_source
    are_alike = all((other.vocab, other.vocab_source) == vocabulary for other in others)
    return Report(
        shards=tuple(shards),
        findings=(*_advised(chain(*by_path.values())), *placed),
        vocab=first.vocab if are_alike else None,
        vocab_source=first.vocab_source,
        tokenizer=first.tokenizer if are_alike else None,
        model=first.model if are_alike else None,
        strict=first.strict,
        texts_checked=sum((is_text_checked or {}).values()),
        document_lengths=_lengths(dataset) if first.measures_lengths else None,
    )


def _advised(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(map(_with_repair, findings), key=lambda finding: _RULE_ORDER[finding.rule])


def _unread(file: Skipped | Unread, source: Source) -> ShardReport:
    return ShardReport(
        path=file.path,
        status="skipped" if isinstance(file, Skipped) else "unreadable",
        reason="; ".join(filter(None, (file.reason, file.advice)))
        if isinstance(file, Skipped)
        else None,
        not_checked=() if isinstance(file, Skipped) and not file.holds_tokens else _UNREAD,
        source=source.name,
    )


def _as_repairable(finding: Finding, shard: Shard) -> Finding:
    if shard.why_read_only and finding.fix != "none":
        # Data that a flag would make healthy needs neither a repair nor something in its place.
        needs_only_a_flag = finding.explained_by and not shard.may_be_misread
        advice = finding.advice if needs_only_a_flag else shard.why_read_only
        return replace(finding, fix="none", advice=advice)
    return finding if shard.traits.is_repairable else replace(finding, fix="none")


def _with_repair(finding: Finding) -> Finding:
    if not is_repair_advised(finding) or finding.rule == "too-long":  # which lists its choices
        return finding
    flags = " --allow-loss" * (finding.fix == "lossy")
    flags += f" --fix {finding.rule}" * (not is_fixed_by_default(finding))
    if flags:
        return replace(finding, advice=f"{finding.advice}; or repair it with{flags}")
    return replace(finding, advice=f"tokshard repair fixes this without loss; or {finding.advice}")


def _describe(
    member: Member, findings: list[Finding], source: Source, *, is_cached: bool
) -> ShardReport:
    shard, summary, delimiter = member
    severities = {finding.severity for finding in findings}
    status: Status = (
        "error" if "error" in severities else "warning" if "warning" in severities else "ok"
    )
    documents = shard.declared_documents if shard.token_count or shard.faults else 0
    if documents is None and summary and delimiter:
        documents = Evidence(shard, summary, delimiter).document_count
    saw_ids = summary is not None and summary.runs is not None
    return ShardReport(
        path=shard.path,
        format=shard.traits.name,
        dtype=shard.dtype.name if shard.dtype else None,
        status=status,
        tokens=shard.token_count,
        documents=documents,
        min_token=summary.lowest if summary and saw_ids else None,
        max_token=summary.highest if summary and saw_ids else None,
        not_checked=_not_checked(member, source.settings),
        eot=delimiter,
        source=source.name,
        cached=is_cached,
        missing_tokens=0 if shard.filler_tokens else shard.missing_tokens,
    )


def _not_checked(member: Member, settings: Settings) -> tuple[str, ...]:
    shard, summary, delimiter = member
    if not (shard.token_count or shard.faults):
        return ()  # a writer that had nothing to write
    wrapped = shard.has("vocab-overflow")
    has_images = isinstance(settings.eot, int) and bool(shard.index and not shard.index.text_only)
    saw_ids = summary is not None and summary.runs is not None
    omitted = {
        "range": settings.vocab is None or settings.ignores("out-of-vocab", shard.path) or wrapped,
        "runs": False,
        "delimiters": shard.index_is_lost or wrapped or has_images,
    }
    if settings.deep and not settings.holds_labels(shard.path):
        omitted["duplicates"] = not (shard.index.text_only if shard.index else delimiter)
    if settings.max_len:
        omitted["length"] = summary is None or summary.overlong is None
    return tuple(name for name, is_omitted in omitted.items() if is_omitted or not saw_ids)


def _lengths(dataset: Dataset) -> tuple[int, ...]:
    histograms: list[Sequence[int]] = []
    for series in (each.evidence for each in dataset.series):
        histograms += [e.summary.lengths or () for e in series if e.shard.index or e.delimiter]
        for spans in edge_documents(series):
            bits = sum(span.stop - span.start for span in spans).bit_length()
            histograms.append([0] * bits + [1])
    return tuple(map(sum, zip_longest(*histograms, fillvalue=0)))
