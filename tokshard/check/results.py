"""Putting together what is known of each path, as a `Report`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain

from tokshard.check.examine import Examined
from tokshard.check.opening import Unread
from tokshard.core.catalogue import RULES
from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding, as_finding, is_mended_by_default, is_repair_advised
from tokshard.core.report import Report, ShardReport, Status
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.rules.convention import occurrences
from tokshard.rules.series import Verdict

_RULE_ORDER = {name: number for number, name in enumerate(RULES)}
_UNREAD = ("range", "runs", "delimiters")


def assemble(
    outcomes: Mapping[str, Examined | Skipped | Unread],
    verdicts: Mapping[str, Verdict],
    failures: Iterable[UnreadableError],
    settings: Settings,
    remarks: Iterable[Finding] = (),
) -> Report:
    """`remarks` are about a shard, by its own path, or else about the set."""
    remarked: dict[str | None, list[Finding]] = {}
    for finding in remarks:
        remarked.setdefault(finding.path, []).append(finding)

    def kept(findings: Iterable[Finding]) -> list[Finding]:
        wanted = (each for each in findings if not settings.ignores(each.rule, each.path))
        return sorted(map(_with_repair, wanted), key=lambda finding: _RULE_ORDER[finding.rule])

    shards, findings = [], [as_finding(error.path, error) for error in failures]
    for path, outcome in outcomes.items():
        if isinstance(outcome, Skipped):
            skipped = ShardReport(path=outcome.path, status="skipped", reason=outcome.reason)
            shards.append(
                replace(skipped, not_checked=_UNREAD) if outcome.holds_tokens else skipped
            )
        elif isinstance(outcome, Unread):
            shards.append(ShardReport(path=outcome.path, status="unreadable", not_checked=_UNREAD))
            findings.append(as_finding(outcome.path, outcome.error))
        else:
            verdict = verdicts.get(path, Verdict(None, []))
            more = remarked.pop(outcome.shard.path, [])
            own = [*outcome.shard.findings, *verdict.findings, *more]
            own = kept(_as_repairable(finding, outcome.shard) for finding in own)
            shards.append(_describe(outcome, verdict, own, settings))
            findings += own
    return Report(
        shards=tuple(shards),
        findings=(*kept(chain(*remarked.values())), *findings),
        vocab=settings.vocab,
        vocab_source=settings.vocab_source,
        tokenizer=settings.tokenizer,
        model=settings.model,
        strict=settings.strict,
    )


def _as_repairable(finding: Finding, shard: Shard) -> Finding:
    if shard.why_read_only and finding.fix != "none":
        return replace(finding, fix="none", advice=shard.why_read_only)
    return finding if shard.traits.is_repairable else replace(finding, fix="none")


def _with_repair(finding: Finding) -> Finding:
    if not is_repair_advised(finding) or finding.rule == "too-long":  # which lists its choices
        return finding
    flags = " --allow-loss" * (finding.fix == "lossy")
    flags += f" --fix {finding.rule}" * (not is_mended_by_default(finding))
    if flags:
        return replace(finding, advice=f"{finding.advice}; or repair it with{flags}")
    return replace(finding, advice=f"tokshard repair mends this without loss; or {finding.advice}")


def _describe(
    examined: Examined, verdict: Verdict, findings: list[Finding], settings: Settings
) -> ShardReport:
    shard, summary = examined
    severities = {finding.severity for finding in findings}
    status: Status = (
        "error" if "error" in severities else "warning" if "warning" in severities else "ok"
    )
    documents = shard.declared_documents if shard.token_count or shard.faults else 0
    if documents is None and summary and verdict.delimiter:
        documents = occurrences(summary, verdict.delimiter.id)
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
        not_checked=_not_checked(examined, verdict, settings),
        eot=verdict.delimiter,
    )


def _not_checked(examined: Examined, verdict: Verdict, settings: Settings) -> tuple[str, ...]:
    shard, summary = examined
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
        omitted["duplicates"] = not (shard.index.text_only if shard.index else verdict.delimiter)
    if settings.max_len:
        omitted["length"] = summary is None or summary.overlong is None
    return tuple(name for name, is_omitted in omitted.items() if is_omitted or not saw_ids)
