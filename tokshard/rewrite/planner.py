"""From one shard's findings and the user's choices to its plan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tokshard.check.examine import Examined, examine
from tokshard.core.findings import Finding, is_mended_by_default
from tokshard.core.report import Delimiter
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import Summary, Tally
from tokshard.core.wording import counted
from tokshard.formats.base import Clues, Unmendable
from tokshard.formats.detect import format_of
from tokshard.rewrite import fixes
from tokshard.rewrite.choices import Choices
from tokshard.rewrite.fixes import CHOOSE_SHORTENING, DELIMITER_RULES, Request
from tokshard.rewrite.neighbours import mark_shared_edges
from tokshard.rewrite.plan import Plan
from tokshard.rewrite.recipe import BAD_IDS, DAMAGE_RULES, REPETITION, TOO_LONG, Recipe
from tokshard.rules.convention import ends_with, occurrences, side_in, starts_with
from tokshard.rules.evidence import Expected, Scanned
from tokshard.rules.series import Verdict, judge_series

_FEW_DOCUMENTS = 10
_NOTHING_SEEN = Summary(0, 0, None, None, {}, Tally(), 0)


class Case(NamedTuple):
    """A shard as the scan left it."""

    examined: Examined
    verdict: Verdict
    expected: Expected | None
    sound_siblings: Sequence[Shard]


class Blocked(NamedTuple):
    """A shard that stays as it is, and why, by rule."""

    declined: dict[str, str]


def plan_shard(case: Case, settings: Settings, choices: Choices) -> Plan | Blocked:
    shard, summary = case.examined
    findings = {finding.rule: finding for finding in (*shard.findings, *case.verdict.findings)}
    declined = {
        rule: reason
        for rule, finding in findings.items()
        if (reason := _why_not(finding, settings, choices))
    }
    wanted = [rule for rule in findings if rule not in declined]
    # A rewrite gives the shard a sound structure, so it must not pass over a fault in that.
    stuck = [finding.rule for finding in shard.faults if finding.rule in declined]
    if not shard.traits.is_repairable:
        reason = (
            f"tokshard does not write the format {shard.traits.name}; restore or remake the file"
        )
        return Blocked(dict.fromkeys(findings, reason))
    if stuck or not shard.token_count:
        cause = f"{stuck[0]} has to be mended first" if stuck else "no token can be read"
        return Blocked(dict.fromkeys(wanted, cause) | declined)
    request = Request(wanted, summary or _NOTHING_SEEN, case.verdict.delimiter, settings, choices)
    try:
        plan = _plan(case, request)
    except Unmendable as refusal:
        return Blocked(dict.fromkeys(wanted, str(refusal)) | declined)
    plan.declined |= declined
    return plan


def _why_not(finding: Finding, settings: Settings, choices: Choices) -> str | None:
    if settings.ignores(finding.rule, finding.path):
        return "it is ignored"
    if finding.fix == "none" and finding.rule != "bad-magic":  # for which siblings may vouch
        return f"there is no fix; {finding.advice}"
    if is_mended_by_default(finding) or finding.rule in choices.named_rules:
        return None
    if finding.rule == TOO_LONG:
        return CHOOSE_SHORTENING
    return f"runs only with --fix {finding.rule}"


def _plan(case: Case, request: Request) -> Plan:
    plan = _recovered(case, request)
    if (plan.source.extents, plan.source.dtype) != (plan.found.extents, plan.found.dtype):
        request = _after_another_look(plan.source, case.expected, request)
    for mend in (fixes.mend_surplus, fixes.mend_cut, fixes.mend_width):
        mend(plan, request)
    structure = set(plan.mends)
    for mend in (fixes.mend_tokens, fixes.mend_delimiters, fixes.mend_lengths):
        mend(plan, request)
    mark_shared_edges(plan)
    plan.count()
    _refuse_wrong_settings(plan, request.choices.max_loss)
    if not request.choices.allow_loss:
        _withhold_loss(plan, structure)
    if plan.token_count <= 0:
        raise Unmendable("no token would be left")
    if plan.mends:
        plan.rewriting.approve(plan.source, plan.token_count)
    # A fix that was named just in case may have found nothing to do.
    for rule in DELIMITER_RULES:
        if rule in plan.mends and not plan.effect.cost(rule):
            del plan.mends[rule]
    return plan


def _recovered(case: Case, request: Request) -> Plan:
    """A plan that mends only what the format itself can: the header or the index."""
    shard, settings = case.examined.shard, request.settings
    delimiter = _sure_delimiter(case, Scanned(shard, request.summary))
    make_rewriting = format_of(shard).rewriting
    assert make_rewriting is not None
    rewriting = make_rewriting()
    clues = Clues(request.rules, delimiter.id if delimiter else None, case.sound_siblings)
    source, mends, rows, ends_in_fragment = rewriting.recover(shard, clues)
    assert source.dtype is not None
    recipe = Recipe(
        indexed=rows is not None,
        delimiter=delimiter,
        bos=settings.bos,
        padding=tuple(settings.padding),
        vocab=settings.vocab,
        allowed_ids=tuple(settings.allowed_in(shard.path)),
        drop_last=[*mends][-1] if ends_in_fragment else None,
    )
    return Plan(shard, source, rewriting, rows, recipe, source.dtype, mends)


def _sure_delimiter(case: Case, scanned: Scanned) -> Delimiter | None:
    (shard, summary), delimiter = scanned, case.verdict.delimiter
    if shard.index_is_lost and case.expected and occurrences(summary, case.expected.id):
        token, source = case.expected
        side = side_in(shard, opens=starts_with(scanned, token), closes=ends_with(scanned, token))
        delimiter = Delimiter(id=token, source=source, position=side)
    if delimiter is None or delimiter.source == "guess":
        return None
    return delimiter if shard.index or occurrences(summary, delimiter.id) else None


def _after_another_look(source: Shard, expected: Expected | None, request: Request) -> Request:
    """The recovery has brought tokens to light that the scan did not see, or not as these."""
    source, settings = replace(source, findings=()), request.settings
    _, summary = examine(source, expected, settings, map, lambda _: None)
    assert summary is not None
    [verdict] = judge_series([Scanned(source, summary)], expected, settings)
    more = [each.rule for each in verdict.findings if not _why_not(each, settings, request.choices)]
    return request._replace(rules=request.rules + more, summary=summary)


def _refuse_wrong_settings(plan: Plan, max_loss: float) -> None:
    effect, unit = plan.effect, "document" if plan.recipe.has_documents else "block"
    for rule in filter(plan.mends.__contains__, DAMAGE_RULES):
        hit = effect.documents_hit[rule]
        # One large hole is damage, however many documents it takes.
        places = hit if rule == BAD_IDS else min(hit, len(plan.recipe.holes[rule].starts))
        if places > _FEW_DOCUMENTS and hit > max_loss * effect.documents:
            suspect = {BAD_IDS: "--vocab and --allow-id", REPETITION: "the text"}.get(rule, "--pad")
            plan.withdraw(
                rule,
                f"{hit:,} of {counted(effect.documents, unit)} are affected, so a wrong setting is "
                f"likelier than damage; check {suspect}, or allow it with "
                f"--max-loss {-(-100 * hit // effect.documents)}%",
            )
    if plan.declined.keys() & DAMAGE_RULES:
        plan.count()


def _withhold_loss(plan: Plan, structure: set[str]) -> None:
    reasons = {
        rule: f"lossy, so it needs --allow-loss: {mend.description}{plan.effect.cost(rule)}"
        for rule, mend in plan.mends.items()
        if mend.fix == "lossy"
    }
    if blocking := [rule for rule in reasons if rule in structure and plan.found.has(rule)]:
        reasons = dict.fromkeys(plan.mends, f"{blocking[0]} has to be mended first") | reasons
    for rule, reason in reasons.items():
        plan.withdraw(rule, reason)
    if reasons:
        plan.count()
