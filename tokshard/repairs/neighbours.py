"""Shards whose plans depend on each other, because a document crosses from one to the next."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

from tokshard.core.errors import UnreadableError
from tokshard.core.shard import Shard
from tokshard.dataset.series import adjacent_file
from tokshard.formats.common.recovery import Remedy
from tokshard.repairs.plan import Plan, Revision, revise_together
from tokshard.storage.files import open_file
from tokshard.storage.paths import isfile
from tokshard.tokens.selection import the_first, the_last
from tokshard.tokens.source import TokenSource

_WITNESSES = 8


def mark_shared_edges(plan: Plan, siblings: Sequence[Shard]) -> None:
    """Until a neighbour joins in, assume that it stays as it is."""
    delimiter = plan.delimiter
    if plan.is_indexed or delimiter is None:
        return
    source, is_cut = plan.source, plan.cut_by is not None
    if delimiter.position == "start":
        head = source.token_at(0) != delimiter.id
        tail = _has_fragment_at_the_seam(plan, 1, delimiter.id)
        plan.recipe = plan.recipe.with_seams(spare_tail_delimiter=tail and not is_cut)
    else:
        head = _has_fragment_at_the_seam(plan, -1, delimiter.id)
        tail = source.token_at(source.token_count - 1) != delimiter.id
        if is_cut or plan.shard.filler_tokens:
            tail = _documents_cross(plan, siblings, delimiter.id)
        plan.recipe = plan.recipe.with_seams(spare_head_delimiter=head)
    plan.recipe = plan.recipe.with_seams(head_is_shared=head, tail_is_shared=tail)


def _documents_cross(plan: Plan, siblings: Sequence[Shard], closer: int) -> bool:
    """The cut took the sign of that with it, so the other shards of the series have to show it."""
    if adjacent_file(plan.found.path, 1) is None:
        return False
    followed = (each for each in siblings if each.token_count and adjacent_file(each.path, 1))
    ends = [
        TokenSource.of(each).token_at(each.token_count - 1) for each in islice(followed, _WITNESSES)
    ]
    return any(end != closer for end in ends) if ends else plan.found.traits.documents_cross_files


def _has_fragment_at_the_seam(plan: Plan, step: int, delimiter: int) -> bool:
    """Of the next or the previous shard, which is taken to be laid out like this one."""
    path, dtype = adjacent_file(plan.found.path, step), plan.shard.dtype
    assert dtype is not None
    try:
        if path is None or not isfile(path):
            return False
        with open_file(path) as file:
            start = plan.shard.extents[0].byte_offset if step > 0 else file.size - dtype.width
            return start < 0 or dtype.decode(file.read(start, dtype.width)) != delimiter
    except UnreadableError:
        return True  # it may well share a document


def drop_both_pieces(
    plans: Mapping[str, Plan], is_bearable: Callable[[Plan], bool]
) -> Iterator[tuple[str, str]]:
    """Extends the plans, which are by real path. Yields the pairs that now depend on each other."""
    joined = set[str]()  # the shards whose last document went from the next as well
    for path, before in plans.items():
        following = adjacent_file(path, 1) if before.recipe.seams.tail_is_shared else None
        after = plans.get(following) if following else None
        if not (following and after and after.delimiter):
            continue
        rule = _breaks_tail(before) or (after.recipe.seams.head_is_shared and _breaks_head(after))
        if not rule:
            continue
        head = after.recipe.dropping(rule, the_first, above_all=True)
        head = head.with_seams(spare_head_delimiter=False)
        revisions = [Revision(after, head, {rule: _for_the_sake_of(before)})]
        if not before.cut_by:
            tail = before.recipe.dropping(rule, the_last, above_all=True)
            tail = tail.with_seams(spare_tail_delimiter=False)
            revisions.append(Revision(before, tail, {rule: _for_the_sake_of(after)}))
        if revise_together(revisions, is_bearable):
            joined.add(path)
            yield path, following
    for path, plan in plans.items():
        previous = adjacent_file(path, -1) if _breaks_head(plan) else None
        plan.notes += _pieces_left(plan, path in joined, previous in joined)


def _breaks_tail(plan: Plan) -> str | None:
    """The rule under which its last document is lost, if it is."""
    return plan.cut_by or _if_lossy(plan, plan.effect.last_dropped_by)


def _breaks_head(plan: Plan) -> str | None:
    return _if_lossy(plan, plan.effect.first_dropped_by)


def _if_lossy(plan: Plan, rule: str | None) -> str | None:
    return rule if rule in plan.remedies and plan.remedies[rule].fix == "lossy" else None


def _pieces_left(plan: Plan, next_joined_in: bool, previous_joined_in: bool) -> Iterator[str]:
    recipe = plan.recipe
    remedy = "to drop that piece too, name both shards; both must be repairable"
    leaves_piece = recipe.seams.head_is_shared and _breaks_head(plan) and not previous_joined_in
    if leaves_piece and adjacent_file(plan.found.path, -1):
        yield f"the previous shard still ends in a piece of a dropped document; {remedy}"
    if not (recipe.seams.tail_is_shared and adjacent_file(plan.found.path, 1)) or next_joined_in:
        return
    if _breaks_tail(plan):
        outcome = "joins the last document here" if _joins_on(plan) else "stands by itself"
        piece = f"a piece of a lost document, which {outcome}"
        yield f"the next shard still begins with {piece}; {remedy}"
    elif plan.shard.filler is not None and plan.token_count < plan.shard.token_count:
        yield "padding now separates the last document from the rest of it, in the next shard"


def _joins_on(plan: Plan) -> bool:
    assert plan.delimiter is not None
    opens = plan.delimiter.position == "start"
    return opens and not plan.recipe.seams.spare_tail_delimiter and plan.shard.filler is None


def _for_the_sake_of(other: Plan) -> Remedy:
    name = os.path.basename(other.found.path)
    return Remedy("lossy", f"drop the rest of a bad document in {name}")
