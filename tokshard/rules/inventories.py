"""Rules about the file that lists a folder's shards: index.json or state.json."""

import os
from collections.abc import Iterator

from tokshard.core.catalogue import Fix
from tokshard.core.findings import Finding, found
from tokshard.core.shard import Shard
from tokshard.core.wording import FETCH_AGAIN, counted
from tokshard.dataset.inventories import Comparison
from tokshard.formats.common.inventory import Inventory

_NAMED = 3
# By the first fact that differs. A file of another size may have taken the place of a better one.
# For its types, nothing says whether the entry is right or the file.
_STALE_FIXES: dict[str, Fix] = {
    **dict.fromkeys(("bytes", "packed bytes"), "lossy"),
    **dict.fromkeys(("items", "samples"), "lossless"),
}


def judge_inventory(comparison: Comparison) -> Iterator[Finding]:
    """A finding about one shard has that shard's path. The others have the inventory's."""
    inventory, shards = comparison.inventory, comparison.shards
    name, loader = os.path.basename(inventory.path), inventory.LOADER
    if inventory.document is None:
        yield _lost(inventory, [*shards.values()])
        return
    fix: Fix | None = None if inventory.LISTS_SHARDS else "none"
    if missing := comparison.missing:
        message = f"it lists {counted(len(missing), 'missing file')}: {_first(missing)}"
        advice = (
            f"copy or download {'it' if len(missing) == 1 else 'them'} again; {loader} fails there"
        )
        yield found(
            "missing-data",
            inventory.path,
            message,
            advice,
            count=len(missing),
            fix=fix or "lossy",
            missing=(os.path.join(inventory.folder, each) for each in missing),
        )
    if repeated := comparison.repeated:
        message = f"it lists {_first(repeated)} more than once, so training reads that twice"
        advice = "merge the indexes again, and look for what the second entry replaced"
        are_copies = all(each == inventory.by_name[each.name] for each in inventory.entries)
        fix = fix or ("lossless" if are_copies and not comparison.unlisted else "lossy")
        yield found("bad-index", inventory.path, message, advice, count=len(repeated), fix=fix)
    for each in comparison.unlisted:
        message = f"{inventory.path} does not list it, so {loader} never reads it"
        advice, fix = "delete it if it is left over from another run", None
        if inventory.is_of_another_run(each):
            advice, fix = "delete it; its name shows that it is left over from another run", "none"
        yield found("bad-index", shards[each].path, message, advice, severity="warning", fix=fix)
    for each, (fact, listed, real) in comparison.stale.items():
        difference = f"{fact} {listed!r} in its entry, and {real!r} in the file"
        message = f"{inventory.path} does not describe it: {difference}"
        advice = f"one of the two is damaged, or from another run; restore this file or {name}"
        yield found(
            "bad-index", shards[each].path, message, advice, fix=_STALE_FIXES.get(fact, "none")
        )
    for other in comparison.skipped:
        message = f"{inventory.path} lists it among the shards, but it is {other.reason}"
        yield found("bad-index", other.path, message, FETCH_AGAIN, fix="none")


def _lost(inventory: Inventory, shards: list[Shard]) -> Finding:
    is_absent = not (inventory.state and inventory.state.size)
    message = f"{inventory.CONTENT} {inventory.problem}"
    advice = f"{inventory.why_missing()}; " * is_absent + "restore it, or write the set again"
    obstacle = inventory.why_not_rebuilt(shards)
    return found(
        "missing-index" if is_absent else "bad-index",
        inventory.path,
        message,
        f"{advice}; to rebuild it, {obstacle}" if obstacle and inventory.CAN_BE_REBUILT else advice,
        fix="lossy" if obstacle is None and inventory.CAN_BE_REBUILT else "none",
    )


def _first(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + " and more" * (len(names) > _NAMED)
