"""A plan as the report tells it."""

from collections.abc import Iterator, Sequence

from tokshard.core.rewrites import Change, Declined, ShardRepair
from tokshard.repairs.plan import Plan
from tokshard.repairs.planner import Blocked


def describe(path: str, plan: Plan | Blocked, stale_caches: Sequence[str]) -> ShardRepair:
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
        notes=tuple(_notes(plan, stale_caches)),
    )


def _notes(plan: Plan, stale_caches: Sequence[str]) -> Iterator[str]:
    yield from dict.fromkeys(remedy.doubt for remedy in plan.remedies.values() if remedy.doubt)
    yield from plan.notes
    if plan.has_new_rows and (note := plan.rewriting.after_new_rows(plan.found)):
        yield note
    if stale_caches:
        yield (
            "Megatron's cached sample order for this set becomes stale: delete "
            f"{', and '.join(stale_caches)}; a resumed run will then see the data in another order"
        )
