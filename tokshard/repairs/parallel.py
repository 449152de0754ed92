"""Sets that run row by row beside each other: inputs and their labels, or two languages."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest

import numpy as np

from tokshard.core.rewrites import Drop
from tokshard.core.settings import Settings
from tokshard.formats.common.recovery import Remedy
from tokshard.judge.labels import label_shift
from tokshard.repairs.kinds import TOO_LONG
from tokshard.repairs.plan import Plan, Revision, revise_together
from tokshard.tokens.documents import Documents
from tokshard.tokens.selection import at_rows
from tokshard.write.damage import ChangeBadIds
from tokshard.write.shorten import Shortening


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
        remedy = "name them all to drop the same rows from each, or use --bad-tokens replace:ID"
        if len(members) == len(group) and _only_drop_rows(members):
            if refusal := _shorten_alike(members, settings):
                remedy = refusal
            elif _drop_same_rows(members, is_bearable):
                yield from pairwise(group)
                continue
        for plan in shifting:
            other = os.path.basename(next(path for path in group if plans.get(path) is not plan))
            reason = f"it would change rows or lengths here but not in {other}; {remedy}"
            plan.declined |= dict.fromkeys(plan.remedies, reason)
            plan.remedies = {}


def _rebuilds_rows(plan: Plan) -> bool:
    return plan.found.index_is_lost and any(
        remedy.fix == "lossy" and plan.found.has(rule) for rule, remedy in plan.remedies.items()
    )


def _shifts_rows(plan: Plan) -> bool:
    return bool(plan.remedies) and (plan.effect.changes_rows or _rebuilds_rows(plan))


def _only_drop_rows(plans: Sequence[Plan]) -> bool:
    """Or shorten them."""
    return len({plan.found.declared_documents for plan in plans}) == 1 and all(
        plan.is_indexed
        and not _rebuilds_rows(plan)
        and not (plan.found.faults and not plan.remedies)
        and not _changes_lengths(plan)
        and not plan.effect.documents_dropped["empty-document"]
        for plan in plans
    )


def _changes_lengths(plan: Plan) -> bool:
    """Otherwise than by shortening them."""
    return any(
        edit.replacement is None
        if isinstance(edit, ChangeBadIds)
        else not isinstance(edit, Shortening)
        for edit in plan.recipe.edits.values()
    )


def _shorten_alike(plans: Sequence[Plan], settings: Settings) -> str | None:
    """Masks hide where the text is, so labels are cut as their inputs are. Or says why not."""
    shortenings = [plan.recipe.edit_of(Shortening) for plan in plans]
    if (how := next((each.how for each in shortenings if each), None)) is None:
        return None
    if not all(_are_row_for_row(*pair) for pair in pairwise(plans)):
        return (
            "their lengths differ, so use --too-long truncate or drop" if how == "split" else None
        )
    inputs = min(plans, key=lambda plan: settings.holds_labels(plan.found.path))
    shortening = inputs.recipe.edit_of(Shortening)
    if shortening is None or not all(shortenings):
        return "make the other fixes first, and then use --too-long"
    for plan in plans:
        if plan is not inputs:
            shift = label_shift(plan.found, inputs.found, settings)
            plan.edit(TOO_LONG, shortening._replace(shift=shift))
            plan.count()
    return None


def _are_row_for_row(first: Plan, second: Plan) -> bool:
    if not (first.found.index and second.found.index):
        return False
    return all(
        ours and theirs and np.array_equal(ours.sequence_edges, theirs.sequence_edges)
        for ours, theirs in zip_longest(
            Documents.of(first.found).rows(), Documents.of(second.found).rows()
        )
    )


def _drop_same_rows(plans: Sequence[Plan], is_bearable: Callable[[Plan], bool]) -> bool:
    dropped = [(plan, rows) for plan in plans if (rows := _dropped_rows(plan))]

    def following(plan: Plan) -> Revision:
        recipe, remedies = plan.recipe, dict[str, Remedy]()
        for other, theirs in dropped:
            description = f"drop the same rows as in {os.path.basename(other.found.path)}"
            for rule, rows in theirs.items() if other is not plan else ():
                recipe = recipe.dropping(rule, at_rows(rows))
                remedies.setdefault(rule, Remedy("lossy", description))
        return Revision(plan, replace(recipe, drop=recipe.drop.below_all(TOO_LONG)), remedies)

    return revise_together([*map(following, plans)], is_bearable)


def _dropped_rows(plan: Plan) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    only_cuts = plan.recipe.edit_of(Shortening)

    def collect(drop: Drop) -> None:
        if drop.document is not None and not (drop.rule == TOO_LONG and only_cuts):
            rows.setdefault(drop.rule, []).append(drop.document)

    plan.run(collect)
    return rows
