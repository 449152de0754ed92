"""Fixes that would cost too much: more than damage explains, or than the loader allows."""

from collections.abc import Iterator

from tokshard.core.settings import Settings
from tokshard.core.wording import counted
from tokshard.repairs.choices import Choices
from tokshard.repairs.kinds import BAD_IDS, CONTAMINATION, DAMAGE_RULES, REPETITION, TOO_LONG
from tokshard.repairs.plan import Plan

# A repair that stays below these is small, whatever its share.
_FEW_DOCUMENTS, _FEW_TOKENS = 10, 1 << 15
_SUSPECTS = {
    BAD_IDS: "--vocab and --allow-id",
    "zero-fill": "--pad",
    "constant-run": "--pad",
    REPETITION: "the text",
    TOO_LONG: "--max-len",
    CONTAMINATION: "--benchmark and --benchmark-field",
    "trailing-data": "what the extra data is",
}


def excessive_loss(plan: Plan, choices: Choices) -> tuple[str, str] | None:
    """A rule whose fix is to be declined, and why."""
    for rule, part, whole, amount in (*_many_documents(plan), *_many_tokens(plan, choices)):
        if part > choices.loss_limit * whole:
            return rule, (
                f"{amount}, so a wrong setting is more likely than damage; check "
                f"{_SUSPECTS.get(rule, '--eot and --format')}, or allow it with --max-loss "
                f"{-(-100 * part // whole)}%"
            )
    return None


def is_bearable(plan: Plan, settings: Settings, choices: Choices) -> bool:
    """For a plan that has been extended for the sake of another shard."""
    return not (why_unloadable(plan, settings) or excessive_loss(plan, choices))


def why_unloadable(plan: Plan, settings: Settings) -> str | None:
    """A repair must not make a shard too small for the loader."""
    left, needed = plan.token_count, settings.min_shard_tokens or 0
    if left <= 0:
        return "no token would be left"
    has_shrunk = left < plan.shard.token_count + plan.shard.missing_tokens
    # A file of fixed size is padded up again.
    if plan.remedies and has_shrunk and left < needed and plan.shard.filler is None:
        return (
            f"{counted(left, 'token')} would be left, and the loader needs {needed:,}; leave the "
            "shard out, or repair it without --min-shard-tokens and merge it with tokshard convert"
        )
    return None


def _many_documents(plan: Plan) -> Iterator[tuple[str, int, int, str]]:
    effect, unit = plan.effect, "document" if plan.has_documents else "block"
    for rule in filter(plan.remedies.__contains__, DAMAGE_RULES):
        hit = effect.documents_hit[rule]
        # One large hole is damage, however many documents it takes.
        holes = plan.holes.get(rule)
        if (min(hit, len(holes.starts)) if holes else hit) > _FEW_DOCUMENTS:
            amount = f"{hit:,} of {counted(effect.documents, unit)} are affected"
            yield rule, hit, effect.documents, amount


def _many_tokens(plan: Plan, choices: Choices) -> Iterator[tuple[str, int, int, str]]:
    """All lossy fixes together. The costliest gets the blame."""
    effect, whole = plan.effect, plan.shard.token_count
    changed = effect.tokens_dropped + effect.tokens_replaced
    if plan.extra and plan.extra_may_be_text:
        changed[plan.extra.rule] += plan.extra.tokens
        whole += plan.extra.tokens
    if choices.max_loss is None:
        # The user has ordered these very losses, and they rest on no diagnosis.
        del changed[TOO_LONG], changed[CONTAMINATION]
    costs = {rule: changed[rule] for rule, remedy in plan.remedies.items() if remedy.fix == "lossy"}
    # What lies in a hole is gone already.
    gone = sum(spans.token_count for spans in plan.holes.values())
    lost = sum(costs.values()) - gone
    if lost > min(_FEW_TOKENS, whole // 2) and plan.token_count > 0:
        amount = f"{lost:,} of {counted(whole, 'token')} would be lost"
        yield max(costs, key=costs.__getitem__), lost, whole, amount
