"""The plans of a whole set, and which of them stand or fall together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

from tokshard.core.names import matches
from tokshard.core.settings import Settings
from tokshard.dataset.discovery import real_path
from tokshard.dataset.model import Dataset
from tokshard.dataset.roles import label_pairs, parallel_names
from tokshard.dataset.series import adjacent_file
from tokshard.reading.reading import Reading
from tokshard.repairs.choices import Choices
from tokshard.repairs.guard import is_bearable
from tokshard.repairs.neighbours import drop_both_pieces
from tokshard.repairs.parallel import keep_parallel
from tokshard.repairs.plan import Plan
from tokshard.repairs.planner import Blocked, Case, plan_shard
from tokshard.rules.series import judge_tokens
from tokshard.storage.paths import is_offered


class Schedule(NamedTuple):
    """By the dataset's paths."""

    plans: dict[str, Plan | Blocked]
    groups: list[list[str]]  # of the plans that change something


def make_schedule(dataset: Dataset, reading: Reading, choices: Choices) -> Schedule:
    cases, settings = _cases(dataset), dataset.job.common_settings()
    if settings.looks_for_items:
        cases = _with_contamination(cases, dataset, reading)
    by_real_path = {real_path(path): path for path in cases}
    involved = {real: None for real, path in by_real_path.items() if _has_findings(cases[path])}
    parallel = _parallel_groups(involved, [*cases], dataset.second_names, settings)
    beside = [adjacent_file(real, step) for real in involved for step in (-1, 1)]
    involved |= dict.fromkeys(
        real for real in chain(beside, *parallel) if real in by_real_path and real
    )

    plans = {
        path: plan_shard(cases[path], settings, choices)
        for real, path in by_real_path.items()
        if real in involved
    }
    # A shard whose structure stays damaged cannot be rewritten for a neighbour's sake either.
    open_plans = {
        real_path(path): plan
        for path, plan in plans.items()
        if isinstance(plan, Plan) and all(f.rule in plan.remedies for f in plan.found.faults)
    }
    may_extend = partial(is_bearable, settings=settings, choices=choices)
    crossing = [*drop_both_pieces(open_plans, may_extend)]
    links = _links([*crossing, *keep_parallel(open_plans, parallel, settings, may_extend)])
    groups = (
        [by_real_path[real] for real in group if open_plans[real].remedies]
        for group in _connected(open_plans, links.__getitem__)
    )
    return Schedule(plans, [group for group in groups if group])


def _parallel_groups(
    involved: Iterable[str],
    paths: Sequence[str],
    second_names: Mapping[str, str],
    settings: Settings,
) -> list[list[str]]:
    """By real path, also of shards that lie beside these but were not named."""
    pairs = label_pairs(paths, settings)
    for names in label_pairs(second_names, settings).items():  # links may be what pairs them
        pairs.setdefault(second_names[names[0]], second_names[names[1]])
    # Stated labels whose inputs are unknown may belong to any shard.
    lone = [path for path in paths if matches(path, settings.label_globs) and path not in pairs]
    paired = chain(pairs.items(), product(lone[:1], paths))
    links = _links((real_path(one), real_path(other)) for one, other in paired)

    def beside(real: str) -> Iterable[str]:
        return chain(links[real], filter(is_offered, parallel_names(real)))

    return [group for group in _connected(involved, beside) if len(group) > 1]


def _links(pairs: Iterable[tuple[str, str]]) -> defaultdict[str, list[str]]:
    links = defaultdict(list)
    for one, other in pairs:
        links[one].append(other)
        links[other].append(one)
    return links


def _connected(paths: Iterable[str], linked: Callable[[str], Iterable[str]]) -> Iterator[list[str]]:
    """Each path with all that it leads to, and none twice."""
    seen = set[str]()
    for path in paths:
        if path not in seen:
            seen.add(path)
            group = [path]
            for member in group:
                news = [other for other in dict.fromkeys(linked(member)) if other not in seen]
                seen.update(news)
                group += news
            yield group


def _with_contamination(
    cases: dict[str, Case], dataset: Dataset, reading: Reading
) -> dict[str, Case]:
    from tokshard.search.contamination import find_contamination

    findings, _, shards = find_contamination(dataset, reading)
    by_path = {finding.path: finding for finding in findings if finding.path in shards}
    for path, case in cases.items():
        if finding := by_path.get(own_path := case.member.shard.path):
            offsets = [each.token_offset for each in shards[own_path].sightings]
            cases[path] = case._replace(findings=[*case.findings, finding], contaminated=offsets)
    return cases


def _has_findings(case: Case) -> bool:
    return bool(case.member.shard.findings or case.findings)


def _cases(dataset: Dataset) -> dict[str, Case]:
    members, cases = dataset.members, {}
    for series in dataset.series:
        findings, sound = judge_tokens(series), [s for s in series.shards if not s.faults]
        # llm.c's validation shard is the first of the training shards, under another name.
        is_lone = len(series.members) == 1 and not sound
        following = members.get(adjacent_file(min(series.members), 1) or "") if is_lone else None
        if following and not following.shard.faults:
            sound = [following.shard]
        for path, member in series.members.items():
            cases[path] = Case(member, findings.get(member.shard.path, ()), series, sound)
    return {path: cases[path] for path in members}
