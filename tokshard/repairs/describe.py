"""A plan as the report tells it."""

from collections.abc import Iterator

from tokshard.core.rewrites import Change, Declined, ShardRepair
from tokshard.repairs.kinds import REGROUPING_RULES
from tokshard.repairs.plan import Plan
from tokshard.repairs.planner import Blocked


def describe(path: str, plan: Plan | Blocked) -> ShardRepair:
    declined = tuple(Declined(rule=rule, reason=reason) for rule, reason in plan.declined.items())
    if isinstance(plan, Blocked) or not plan.remedies:
        return ShardRepair(path=path, declined=declined)
    effect = plan.effect
    return ShardRepair(
        path=path,
        changes=tuple(
            Change(rule=rule, fix=remedy.fix, description=remedy.description + effect.cost(rule))
            for rule, remedy in plan.remedies.items()
        ),
        declined=declined,
        files=tuple(plan.files),
        tokens_dropped=effect.tokens_dropped.total() + (plan.extra.tokens if plan.extra else 0),
        documents_dropped=effect.documents_dropped.total(),
        tokens_inserted=effect.tokens_inserted.total(),
        tokens_replaced=effect.tokens_replaced.total(),
        tokens_missing=plan.shard.missing_tokens * (not plan.shard.filler_tokens),
        drops=tuple(plan.first_drops),
        notes=tuple(_notes(plan)),
    )


def _notes(plan: Plan) -> Iterator[str]:
    effect = plan.effect
    yield from dict.fromkeys(remedy.doubt for remedy in plan.remedies.values() if remedy.doubt)
    yield from plan.notes
    has_new_rows = effect.changes_rows or plan.remedies.keys() & REGROUPING_RULES
    if has_new_rows and (note := plan.rewriting.after_new_rows(plan.found)):
        yield note
