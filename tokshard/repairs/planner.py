"""From one shard's findings and the user's choices to its plan."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tokshard.core.catalogue import INSERTING_RULES
from tokshard.core.delimiter import Delimiter
from tokshard.core.findings import Finding, is_fixed_by_default, is_repair_advised
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.summary import Summary, Tally
from tokshard.dataset.members import Member, attempt
from tokshard.dataset.model import Series
from tokshard.dataset.series import adjacent_file
from tokshard.dataset.sides import delimiter_of
from tokshard.formats.common.recovery import Clues, Unfixable
from tokshard.formats.detect import format_of, open_shard
from tokshard.reading.examine import examine
from tokshard.reading.guess import rival_delimiter
from tokshard.reading.sets import delimited_members
from tokshard.repairs import fixes
from tokshard.repairs.choices import Choices
from tokshard.repairs.fixes import CHOOSE_SHORTENING, DELIMITER_RULES, Request
from tokshard.repairs.guard import excessive_loss, why_unloadable
from tokshard.repairs.kinds import BAD_IDS, DAMAGE_RULES, NEW_HEADER_RULE, TOO_LONG
from tokshard.repairs.neighbours import mark_shared_edges
from tokshard.repairs.plan import Plan
from tokshard.rules.convention import delimiting, occurrences
from tokshard.rules.series import judge_tokens
from tokshard.tokens.offsets import Spans
from tokshard.tokens.selection import in_ranges, the_last

_NOTHING_SEEN = Summary(0, 0, None, None, {}, Tally(), 0)


class Case(NamedTuple):
    """A shard as the scan left it."""

    member: Member
    findings: Sequence[Finding]  # about its tokens
    series: Series
    sound_siblings: Sequence[Shard]
    contaminated: Sequence[int] = ()  # a token of each document that holds an item of a benchmark


class Blocked(NamedTuple):
    """A shard that stays as it is, and why, by rule."""

    declined: dict[str, str]
    further_flags: Sequence[str] = ()


def plan_shard(case: Case, settings: Settings, choices: Choices) -> Plan | Blocked:
    shard, summary, delimiter = case.member
    findings = {finding.rule: finding for finding in (*shard.findings, *case.findings)}
    declined = {
        rule: reason
        for rule, finding in findings.items()
        if (reason := why_not(finding, settings, choices))
    }
    wanted = [rule for rule in findings if rule not in declined]
    flags = [f"--fix {rule}" for rule in declined if only_lacks_fix(findings[rule], settings)]
    # A rewrite gives the shard a sound structure, so it must not pass over a fault in that.
    stuck = [finding.rule for finding in shard.faults if finding.rule in declined]
    if not shard.traits.is_repairable:
        reason = (
            f"tokshard does not write the format {shard.traits.name}; restore or recreate the file"
        )
        return Blocked(dict.fromkeys(findings, reason))
    if reason := shard.why_read_only or _lost_header(shard, summary, settings):
        return Blocked(dict.fromkeys(findings, reason))
    if stuck or not shard.token_count:
        cause = f"{stuck[0]} must be fixed first" if stuck else "no token can be read"
        return Blocked(dict.fromkeys(wanted, cause) | declined, flags)
    request = Request(wanted, summary or _NOTHING_SEEN, delimiter, settings, choices)
    try:
        plan = _plan(case, request)
    except Unfixable as refusal:
        return Blocked(dict.fromkeys(wanted, str(refusal)) | declined, flags)
    plan.declined |= declined
    plan.further_flags += flags
    return plan


def _lost_header(shard: Shard, summary: Summary | None, settings: Settings) -> str | None:
    """Zeros in the place of a header make a shard look headerless, if it is named by itself."""
    head = summary.runs.head if summary and summary.runs else None
    if shard.traits.declares_size or settings.format or not (head and head.token == 0):
        return None
    for path in filter(None, (adjacent_file(shard.path, step) for step in (-1, 1))):
        other = attempt(path, partial(open_shard, path, settings))
        if isinstance(other, Shard) and other.traits.declares_size:
            remedy = f"name its whole series, and pass --format {other.traits.name}"
            return f"it starts with zeros where {path} has a header; {remedy}"
    return None


def why_not(finding: Finding, settings: Settings, choices: Choices) -> str | None:
    rule = finding.rule
    if settings.ignores(rule, finding.path):
        return "it is ignored"
    if finding.fix == "none" and rule != "bad-magic":  # for which siblings may vouch
        return f"there is no fix; {finding.advice}"
    if rule in choices.named_rules:
        return None
    if finding.explained_by and not _is_asked_for(rule, choices):
        return (
            f"the data may be healthy, since {finding.explained_by} explains this; the fix runs "
            f"only with --fix {rule}"
        )
    if is_fixed_by_default(finding):
        return None
    return CHOOSE_SHORTENING if rule == TOO_LONG else f"runs only with --fix {rule}"


def only_lacks_fix(finding: Finding, settings: Settings) -> bool:
    """For one that is declined: whether to suggest --fix."""
    is_wanted = finding.severity != "note" and not settings.ignores(finding.rule, finding.path)
    return is_wanted and is_repair_advised(finding) and finding.rule != TOO_LONG


def _is_asked_for(rule: str, choices: Choices) -> bool:
    """--max-loss overrules the doubt about a setting, and --format asks for the index."""
    return rule == "missing-index" or (rule in DAMAGE_RULES and choices.max_loss is not None)


def _plan(case: Case, request: Request) -> Plan:
    plan = _recovered(case, request)
    if (plan.shard.extents, plan.shard.dtype) != (plan.found.extents, plan.found.dtype):
        request = _after_another_look(plan.shard, case.series, request)
    for add_fix in (fixes.fix_extra_data, fixes.fix_cut, fixes.fix_width):
        add_fix(plan, request)
    structure = {rule for rule in plan.remedies if plan.found.has(rule)}
    mark_shared_edges(plan, case.sound_siblings)
    fixes.fix_contamination(plan, request, case.contaminated)
    for add_fix in (fixes.fix_tokens, fixes.fix_delimiters, fixes.fix_bos, fixes.fix_lengths):
        add_fix(plan, request)
    if plan.found.traits.is_table:
        _keep_rows_whole(plan)
    plan.count()
    while excess := excessive_loss(plan, request.choices):
        _withdraw(plan, dict([excess]), structure)
    if not request.choices.allow_loss and (lossy := _lossy_fixes(plan)):
        _withdraw(plan, lossy, structure)
        plan.further_flags.append("--allow-loss")
    _withdraw(plan, _without_evidence(plan, request), structure)
    _withdraw(plan, _waiting_for_damage(plan, request.summary), structure)
    if refusal := why_unloadable(plan, request.settings):
        raise Unfixable(refusal)
    if plan.remedies:
        plan.rewriting.approve(plan.shard, plan.token_count)
    if plan.effect.documents_dropped.total() and _has_misplaced_rows(case):
        plan.notes.append(
            "any document beside a dropped one may be incomplete, since the rows and the "
            "delimiters do not line up"
        )
    # A fix that was named just in case may have found nothing to do.
    for rule in DELIMITER_RULES:
        if rule in plan.remedies and not plan.effect.cost(rule):
            del plan.remedies[rule]
    return plan


def _keep_rows_whole(plan: Plan) -> None:
    """Its other columns describe each row as it is, and may hold what its tokens do not."""
    for rule in [*plan.recipe.edits]:
        plan.withdraw(
            rule, "a table's row is kept or dropped whole, so choose the fix that drops it"
        )
    if remedy := plan.remedies.get("empty-document"):
        plan.remedies["empty-document"] = remedy._replace(fix="lossy")


def _has_misplaced_rows(case: Case) -> bool:
    """Dropping the row that shows it must not hide it."""
    _, summary, delimiter = case.member
    is_inside = summary and delimiter and delimiting(summary, delimiter.id).inside.total
    return bool(is_inside) and any(each.rule == "eot-missing" for each in case.findings)


def _recovered(case: Case, request: Request) -> Plan:
    """A plan that fixes only what the format itself can: the header or the index."""
    shard, settings = case.member.shard, request.settings
    delimiter = _sure_delimiter(case, request.summary, settings)
    make_rewriting = format_of(shard).rewriting
    assert make_rewriting is not None
    rewriting = make_rewriting()
    clues = Clues(request.rules, delimiter.id if delimiter else None, case.sound_siblings)
    recovered, remedies, rows, ends_in_fragment, lost_tokens = rewriting.recover(shard, clues)
    plan = Plan(shard, recovered, rewriting, rows, delimiter, recovered.token_type, remedies)
    for rule in dict.fromkeys(rule for rule, _ in shard.broken_rows):
        plan.drop(rule, in_ranges([rows for cause, rows in shard.broken_rows if cause == rule]))
    if ends_in_fragment:
        plan.drop([*remedies][-1], the_last)
    if lost_tokens:
        plan.drop_holes(NEW_HEADER_RULE, Spans(*np.array([[0], [lost_tokens]])))
        if not plan.has_documents:
            remedies[NEW_HEADER_RULE] = remedies[NEW_HEADER_RULE]._replace(
                doubt=fixes.JOINED_AT_HOLES
            )
    return plan


def _sure_delimiter(case: Case, summary: Summary, settings: Settings) -> Delimiter | None:
    (shard, _, delimiter), expected, rival = case.member, case.series.expected, None
    if shard.index_is_lost and expected and occurrences(summary, expected.id):
        delimiter = delimiter_of(shard, expected, settings)
        if (
            expected.source == "stated"
            and rival_delimiter([shard], expected.id, settings) is not None
        ):
            return None
    elif expected and not shard.index:
        rival = expected.rival
    if rival is not None:
        raise Unfixable(f"{rival} is the likely delimiter; check --eot")
    if delimiter is None or delimiter.source == "guess":
        return None
    return delimiter if shard.index or occurrences(summary, delimiter.id) else None


def _after_another_look(shard: Shard, series: Series, request: Request) -> Request:
    """The recovery has brought tokens to light that the scan did not see, or not as these."""
    shard, settings = replace(shard, findings=()), request.settings
    member = examine(shard, series.expected, settings, map, lambda _: None)
    assert member.summary is not None
    alone = series._replace(members={shard.path: member})
    findings = judge_tokens(alone._replace(members=delimited_members(alone)))[shard.path]
    more = [each.rule for each in findings if not why_not(each, settings, request.choices)]
    return request._replace(rules=request.rules + more, summary=member.summary)


def _lossy_fixes(plan: Plan) -> dict[str, str]:
    return {
        rule: f"lossy, so it needs --allow-loss: {remedy.description}{plan.effect.cost(rule)}"
        for rule, remedy in plan.remedies.items()
        if remedy.fix == "lossy"
    }


def _without_evidence(plan: Plan, request: Request) -> dict[str, str]:
    """While bad ids stay in a headerless file, nothing shows that it holds tokens at all."""
    is_vouched_for = plan.found.traits.declares_size or request.settings.format
    if is_vouched_for or not request.summary.bad_ids or BAD_IDS in plan.remedies:
        return {}
    reason = f"{BAD_IDS} must be fixed first; or pass --format raw, if it does hold bare tokens"
    return {rule: reason for rule, remedy in plan.remedies.items() if remedy.fix == "lossy"}


def _waiting_for_damage(plan: Plan, summary: Summary) -> dict[str, str]:
    """These fixes go by the delimiters, some of which that damage may have overwritten."""
    damage = {BAD_IDS: summary.bad_ids, "zero-fill": summary.runs and summary.runs.zero_tokens}
    for cause in (rule for rule, seen in damage.items() if seen and rule not in plan.remedies):
        lists_them = not plan.is_indexed and plan.rewriting.sidecars(plan.shard)
        waiting = (rule for rule in plan.remedies if lists_them or rule in INSERTING_RULES)
        return dict.fromkeys(waiting, f"{cause} must be fixed first")
    return {}


def _withdraw(plan: Plan, reasons: dict[str, str], structure: set[str]) -> None:
    """If a fault in the structure stays, everything does."""
    if blocking := [rule for rule in reasons if rule in structure]:
        reasons = dict.fromkeys(plan.remedies, f"{blocking[0]} must be fixed first") | reasons
    for rule, reason in reasons.items():
        plan.withdraw(rule, reason)
    if reasons:
        plan.count()
