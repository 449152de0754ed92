"""Shards whose plans depend on each other, because a document crosses from one to the next."""

import os
from collections.abc import Iterator, Mapping
from itertools import product

from tokshard.core.errors import RefusedError, UnreadableError
from tokshard.core.names import numbered
from tokshard.formats.base import Mend
from tokshard.rewrite.plan import Plan, Revision, revise_together
from tokshard.rewrite.recipe import DAMAGE_RULES
from tokshard.storage.files import File
from tokshard.storage.paths import exists, is_offered, isfile


def adjacent_file(path: str, step: int) -> str | None:
    """The next or previous shard on disk. llm.c's validation shard runs on into training."""
    folder, name = os.path.split(path)
    if not (parts := numbered(name)):
        return None
    stem, number = parts.before, parts.number + step
    if number < 0:
        return None
    across = stem.replace("val", "train") if step > 0 else stem.replace("train", "val")
    # Where training has a shard 0 of its own, the two splits were written apart.
    has_own_start = is_offered(os.path.join(folder, across + parts.digits + parts.after))
    is_edge = min(number, parts.number) == 0 and not (step > 0 and has_own_start)
    stems = (stem, across) if is_edge else (stem,)
    names = (
        f"{each}{number:0{width}}{parts.after}"
        for each, width in product(stems, (len(parts.digits), 1))
    )
    return next(filter(_may_exist, (os.path.join(folder, name) for name in names)), None)


def _may_exist(path: str) -> bool:
    try:
        return exists(path)
    except RefusedError:
        return True


def mark_shared_edges(plan: Plan) -> None:
    """Until a neighbour joins in, assume that it stays as it is."""
    delimiter = plan.recipe.delimiter
    if plan.recipe.indexed or delimiter is None:
        return
    tape, goes_on = plan.tape(), plan.recipe.drop_last is None
    if delimiter.position == "start":
        head = tape.token_at(0) != delimiter.id
        tail = goes_on and _has_fragment_at_the_seam(plan, 1, delimiter.id)
        plan.revise(head_is_shared=head, tail_is_shared=tail, spare_tail_delimiter=tail)
    else:
        head = _has_fragment_at_the_seam(plan, -1, delimiter.id)
        tail = goes_on and tape.token_at(tape.token_count - 1) != delimiter.id
        plan.revise(head_is_shared=head, tail_is_shared=tail, spare_head_delimiter=head)


def _has_fragment_at_the_seam(plan: Plan, step: int, delimiter: int) -> bool:
    """Of the next or the previous shard, which is taken to be laid out like this one."""
    path, dtype = adjacent_file(plan.found.path, step), plan.source.dtype
    assert dtype is not None
    try:
        if path is None or not isfile(path):
            return False
        with File(path) as file:
            start = plan.source.extents[0].byte_offset if step > 0 else file.size - dtype.width
            return start < 0 or dtype.decode(file.read(start, dtype.width)) != delimiter
    except UnreadableError:
        return True  # it may well share a document


def drop_both_pieces(plans: Mapping[str, Plan]) -> Iterator[tuple[str, str]]:
    """Extends the plans, which are by real path. Yields the pairs that now depend on each other."""
    for path, before in plans.items():
        following = adjacent_file(path, 1) if before.recipe.tail_is_shared else None
        if not (following and (after := plans.get(following)) and after.recipe.head_is_shared):
            continue
        rule = before.effect.last_dropped_by or after.effect.first_dropped_by
        if rule not in DAMAGE_RULES:
            continue
        tail = {"drop_last": rule, "spare_tail_delimiter": False}
        head = {"drop_first": rule, "spare_head_delimiter": False}
        revisions = (
            Revision(before, tail, {rule: _for_the_sake_of(after)}),
            Revision(after, head, {rule: _for_the_sake_of(before)}),
        )
        if revise_together(revisions):
            yield path, following


def _for_the_sake_of(other: Plan) -> Mend:
    return Mend("lossy", f"drop the rest of a bad document in {os.path.basename(other.found.path)}")
