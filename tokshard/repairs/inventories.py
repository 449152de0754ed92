"""Keeping the file that lists a folder's shards true: after a repair of those, and of its own."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokshard.core.findings import Finding
from tokshard.core.rewrites import Change, Declined, ShardRepair
from tokshard.core.settings import Settings
from tokshard.core.wording import counted
from tokshard.dataset.discovery import natural_order
from tokshard.dataset.inventories import Comparison, compare_inventories
from tokshard.dataset.model import Dataset
from tokshard.formats.common.inventory import Inventory
from tokshard.formats.names import is_candidate, token_file
from tokshard.repairs.choices import Choices
from tokshard.repairs.planner import only_lacks_fix, why_not
from tokshard.rules.inventories import judge_inventory
from tokshard.storage.paths import listdir
from tokshard.storage.transaction import Transaction

_FROM_THE_SHARDS = (
    "shards that are missing from the end leave no trace, and new hashes prove nothing"
)


@dataclass
class InventoryPlan:
    comparison: Comparison
    paths: list[str]  # of the set's shards that it should list
    names: list[str]  # that it will list, in order
    renewed: set[str]  # those whose entry is made from the file
    changes: list[Change] = field(default_factory=list)
    declined: list[Declined] = field(default_factory=list)
    further_flags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def inventory(self) -> Inventory:
        return self.comparison.inventory

    @property
    def rewrites(self) -> bool:
        return bool(self.changes or self.renewed)

    def described(self) -> ShardRepair:
        files = (self.inventory.path,) * bool(self.changes)
        return ShardRepair(
            path=self.inventory.path,
            changes=tuple(self.changes),
            declined=tuple(self.declined),
            files=files,
            notes=tuple(self.notes),
        )

    def write(
        self, transaction: Transaction, after: Dataset, staged: Mapping[str, str]
    ) -> Inventory:
        """`staged` has the new content of each repaired shard. Returns what it has written."""
        inventory, members = self.inventory, after.members
        shards = {name: members[shard.path].shard for name, shard in self.comparison.shards.items()}

        def entry(name: str) -> Any:
            if name not in self.renewed:
                return inventory.by_name[name].stored
            shard = shards[name]
            return inventory.entry_for(name, staged.get(shard.path, shard.path), shard)

        text = inventory.document_with([*map(entry, self.names)], [*shards.values()])
        like = inventory.path if inventory.state else self.paths[0]
        output = transaction.create(os.path.basename(inventory.path), like)
        output.write(text)
        output.finish()
        return type(inventory)(inventory.path, inventory.state, text)


def plan_inventories(
    dataset: Dataset, changing: Collection[str], settings: Settings, choices: Choices
) -> list[InventoryPlan]:
    """`changing` are the shards that will be repaired."""
    comparisons = zip(compare_inventories(dataset), dataset.stocks, strict=True)
    return [_plan(each, stock.paths, changing, settings, choices) for each, stock in comparisons]


def _plan(
    comparison: Comparison,
    paths: list[str],
    changing: Collection[str],
    settings: Settings,
    choices: Choices,
) -> InventoryPlan:
    inventory, shards = comparison.inventory, comparison.shards
    own_names = {inventory.by_name[name].name: name for name in shards if name in inventory.by_name}
    names = [own_names.get(each.name, each.name) for each in inventory.entries]
    renewed = {name for name in own_names.values() if shards[name].path in changing}
    plan = InventoryPlan(comparison, paths, names, renewed)
    name_of = {shard.path: name for name, shard in shards.items()}
    unsound = [
        name for name, shard in shards.items() if shard.faults and shard.path not in changing
    ]
    for finding in judge_inventory(comparison):
        name = name_of.get(finding.path or "")
        description = _description(finding, name, comparison)
        reason = why_not(finding, settings, choices)
        if reason and only_lacks_fix(finding, settings):
            plan.further_flags.append(f"--fix {finding.rule}")
        if inventory.document is None:
            reason = reason or _why_not_rebuilt(comparison, unsound)
        elif name in unsound:
            reason = reason or f"{name} must be repaired first"
        if not reason and finding.fix == "lossy" and not choices.allow_loss:
            reason = f"lossy, so it needs --allow-loss: {description}"
            plan.further_flags.append("--allow-loss")
        if reason:
            plan.declined.append(Declined(rule=finding.rule, reason=reason))
        else:
            plan.changes.append(Change(rule=finding.rule, fix=finding.fix, description=description))
            _apply(plan, finding, name)
    return plan


def _description(finding: Finding, name: str | None, comparison: Comparison) -> str:
    if comparison.inventory.document is None:
        return f"list the {counted(len(comparison.shards), 'shard')} that are there"
    if name is not None:
        return f"list {name}" + " as it is now" * (name in comparison.stale)
    if finding.rule == "missing-data":
        return f"stop listing {counted(len(comparison.missing), 'missing file')}"
    return "list each shard once"


def _apply(plan: InventoryPlan, finding: Finding, name: str | None) -> None:
    comparison = plan.comparison
    if plan.inventory.document is None:
        plan.names = sorted(comparison.shards, key=natural_order)
        plan.renewed.update(plan.names)
        plan.notes.append(_FROM_THE_SHARDS)
    elif name is not None:
        plan.renewed.add(name)
        if name in comparison.unlisted:
            place = sum(natural_order(other) < natural_order(name) for other in plan.names)
            plan.names.insert(place, name)
    elif finding.rule == "missing-data":
        missing = set(comparison.missing)
        plan.names = [other for other in plan.names if other not in missing]
        plan.notes.append("whatever the missing files held stays lost, and is not counted here")
    else:
        plan.names = [*dict.fromkeys(plan.names)]


def _why_not_rebuilt(comparison: Comparison, unsound: list[str]) -> str | None:
    if unsound:
        return f"{unsound[0]} must be repaired first, or moved away"
    folder, shards = comparison.inventory.folder, comparison.shards
    beside = (os.path.join(folder, name) for name in listdir(folder) if is_candidate(name))
    for name in (os.path.basename(token_file(path)) for path in beside):
        if name not in shards:
            return f"{name} is in the folder too, so name the whole folder, or move that file away"
    return None
