"""Shards that the paths reach both by their own name and through symbolic links."""

import os
from collections.abc import Callable, Sequence

from tokshard.check.discovery import real_path
from tokshard.check.survey import Survey
from tokshard.rewrite.plan import Plan
from tokshard.rewrite.planner import Blocked
from tokshard.rewrite.schedule import Schedule


def has_links(survey: Survey) -> bool:
    files = (file.path for shard in survey.shards for file in shard.files)
    return any(map(os.path.islink, (*survey.second_names, *files)))


def by_their_own_names(survey: Survey, look: Callable[[Sequence[str]], Survey]) -> Survey:
    """Repairing the file itself repairs every link to it. Replacing a link would leave the rest."""
    own_names = {
        first: second
        for second, first in survey.second_names.items()
        if os.path.islink(first) and not os.path.islink(second)
    }
    if not own_names:
        return survey
    again = look([own_names.get(path, path) for path in survey.outcomes])
    second_names = {
        name: own_names.get(first, first)
        for name, first in (*survey.second_names.items(), *own_names.items())
        if name != own_names.get(first)
    }
    return again._replace(failures=survey.failures, second_names=second_names)


def sparing_other_shards(schedule: Schedule, survey: Survey) -> Schedule:
    """Without the repairs that would change one file of another shard, such as a shared index."""
    plans = {path: plan for path, plan in schedule.plans.items() if isinstance(plan, Plan)}
    replaced = {file for group in schedule.groups for path in group for file in plans[path].files}
    staying = (file.path for shard in survey.shards for file in shard.files)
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
                    plans[path].declined | dict.fromkeys(plans[path].mends, reason)
                )
        else:
            groups.append(group)
    return Schedule(outcomes, groups)
