"""Sets that run row by row beside each other: inputs and their labels, or two languages."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise, zip_longest

import numpy as np

from tokshard.core.rewrites import Drop
from tokshard.core.settings import Settings
from tokshard.formats.base import Mend
from tokshard.judge.labels import label_shift
from tokshard.rewrite.plan import Plan, Revision, revise_together
from tokshard.rewrite.recipe import TOO_LONG
from tokshard.tokens.documents import Documents


def keep_parallel(
    plans: Mapping[str, Plan],
    groups: Sequence[Sequence[str]],
    settings: Settings,
    is_bearable: Callable[[Plan], bool],
) -> Iterator[tuple[str, str]]:
    """Changes the rows of a whole group alike, or else withdraws what would set them apart.

    Yields the pairs that now depend on each other.
    """
    for group in groups:
        members = [plans[path] for path in group if path in plans]
        if not (shifting := [*filter(_shifts_rows, members)]):
            continue
        remedy = "name all of them so that whole rows go from each, or use --bad-tokens replace:ID"
        if len(members) == len(group) and _only_drop_rows(members):
            if refusal := _shorten_alike(members, settings):
                remedy = refusal
            elif _drop_same_rows(members, is_bearable):
                yield from pairwise(group)
                continue
        for plan in shifting:
            other = os.path.basename(next(path for path in group if plans.get(path) is not plan))
            reason = f"it would change rows or lengths here but not in {other}; {remedy}"
            plan.declined |= dict.fromkeys(plan.mends, reason)
            plan.mends = {}


def _rebuilds_rows(plan: Plan) -> bool:
    return plan.found.index_is_lost and any(
        mend.fix == "lossy" and plan.found.has(rule) for rule, mend in plan.mends.items()
    )


def _shifts_rows(plan: Plan) -> bool:
    return bool(plan.mends) and (plan.effect.changes_rows or _rebuilds_rows(plan))


def _only_drop_rows(plans: Sequence[Plan]) -> bool:
    """Or shorten them."""
    return len({plan.found.declared_documents for plan in plans}) == 1 and all(
        plan.recipe.indexed
        and not _rebuilds_rows(plan)
        and not (plan.found.faults and not plan.mends)
        and not (plan.recipe.add_delimiters or plan.recipe.single_delimiters)
        and plan.recipe.bad_ids != "drop-token"
        and not plan.effect.documents_dropped[plan.recipe.drop_empty or ""]
        for plan in plans
    )


def _shorten_alike(plans: Sequence[Plan], settings: Settings) -> str | None:
    """Masks hide where the text is, so labels are cut as their inputs are. Or says why not."""
    how = next((plan.recipe.shortening.how for plan in plans if plan.recipe.shortening), "drop")
    if how == "drop":
        return None
    if not all(_are_row_for_row(*pair) for pair in pairwise(plans)):
        return (
            "their lengths differ, so use --too-long truncate or drop" if how == "split" else None
        )
    inputs = min(plans, key=lambda plan: settings.holds_labels(plan.found.path))
    shortening = inputs.recipe.shortening
    if shortening is None or not all(plan.recipe.shortening for plan in plans):
        return "make the other fixes first, and then use --too-long"
    for plan in plans:
        if plan is not inputs:
            shift = label_shift(plan.found, inputs.found, settings)
            plan.revise(shortening=shortening._replace(shift=shift))
            plan.count()
    return None


def _are_row_for_row(first: Plan, second: Plan) -> bool:
    if not (first.found.index and second.found.index):
        return False
    return all(
        ours and theirs and np.array_equal(ours.sequence_edges, theirs.sequence_edges)
        for ours, theirs in zip_longest(
            Documents.of(first.found).batches(), Documents.of(second.found).batches()
        )
    )


def _drop_same_rows(plans: Sequence[Plan], is_bearable: Callable[[Plan], bool]) -> bool:
    dropped = [(plan, rows) for plan in plans if (rows := _dropped_rows(plan))]

    def following(plan: Plan) -> Revision:
        rows: dict[str, list[int | None]] = {}
        mends: dict[str, Mend] = {}
        for other, theirs in dropped:
            description = f"drop the rows that go from {os.path.basename(other.found.path)}"
            for rule, numbers in theirs.items() if other is not plan else ():
                rows.setdefault(rule, []).extend(numbers)
                mends.setdefault(rule, Mend("lossy", description))
        arrays = {rule: np.array(numbers, np.int64) for rule, numbers in rows.items()}
        return Revision(plan, {"drop_numbers": arrays}, mends)

    return revise_together([*map(following, plans)], is_bearable)


def _dropped_rows(plan: Plan) -> dict[str, list[int | None]]:
    rows: dict[str, list[int | None]] = {}
    only_cuts = plan.recipe.shortening and plan.recipe.shortening.how != "drop"

    def collect(drop: Drop) -> None:
        if not (drop.rule == TOO_LONG and only_cuts):
            rows.setdefault(drop.rule, []).append(drop.document)

    plan.run(collect)
    return rows
