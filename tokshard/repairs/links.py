"""Shards that the paths reach both by their own name and through symbolic links."""

import os
from dataclasses import replace

from tokshard.dataset.discovery import real_path
from tokshard.dataset.model import Dataset
from tokshard.reading.reading import Reading
from tokshard.reading.sets import read_dataset
from tokshard.repairs.plan import Plan
from tokshard.repairs.planner import Blocked
from tokshard.repairs.schedule import Schedule


def has_links(dataset: Dataset) -> bool:
    files = (file.path for shard in dataset.shards for file in shard.files)
    return any(map(os.path.islink, (*dataset.second_names, *files)))


def by_their_own_names(dataset: Dataset, reading: Reading) -> Dataset:
    """Repairing the file itself repairs every link to it. Replacing a link would leave the rest."""
    own_names = {
        first: second
        for second, first in dataset.second_names.items()
        if os.path.islink(first) and not os.path.islink(second)
    }
    if not own_names:
        return dataset
    sources = [
        source._replace(paths=[own_names.get(p, p) for p in part.outcomes])
        for source, part in dataset.parts()
    ]
    again = read_dataset(dataset.job._replace(sources=sources), reading)
    second_names = {
        name: own_names.get(first, first)
        for name, first in (*dataset.second_names.items(), *own_names.items())
        if name != own_names.get(first)
    }
    return replace(again, failures=dataset.failures, second_names=second_names)


def sparing_other_shards(schedule: Schedule, dataset: Dataset) -> Schedule:
    """Without the repairs that would change one file of another shard, such as a shared index."""
    plans = {path: plan for path, plan in schedule.plans.items() if isinstance(plan, Plan)}
    replaced = {file for group in schedule.groups for path in group for file in plans[path].files}
    staying = (file.path for shard in dataset.shards for file in shard.files)
    link_to = {
        os.path.realpath(file): file
        for file in staying
        if file not in replaced and os.path.islink(file)
    }
    outcomes, groups = dict(schedule.plans), []
    for group in schedule.groups:
        files = (real_path(file) for path in group for file in plans[path].files)
        if link := next(filter(None, map(link_to.get, files)), None):
            reason = f"another shard links to its files, as {link}; replace that link with a copy"
            for path in group:
                outcomes[path] = Blocked(
                    plans[path].declined | dict.fromkeys(plans[path].remedies, reason)
                )
        else:
            groups.append(group)
    return Schedule(outcomes, groups)
