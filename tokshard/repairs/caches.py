"""The sample caches that a repair makes stale."""

from contextlib import suppress

from tokshard.core.errors import UnreadableError
from tokshard.core.settings import Settings
from tokshard.dataset.model import Dataset
from tokshard.repairs.plan import Plan
from tokshard.repairs.schedule import Schedule


def stale_after(schedule: Schedule, dataset: Dataset) -> dict[str, list[str]]:
    """Where they lie, by the shard."""
    places: dict[str, list[str]] = {}
    for source, part in dataset.parts():
        plans = {
            path: plan
            for path in part.outcomes
            if isinstance(plan := schedule.plans.get(path), Plan) and plan.has_new_rows
        }
        in_data_cache = _in_data_cache(part, source.settings) if plans else set()
        for path, plan in plans.items():
            places[path] = plan.rewriting.caches_beside(plan.found)
            if plan.found.path in in_data_cache:
                places[path].append(f"its files in {source.settings.data_cache}")
    return places


def _in_data_cache(part: Dataset, settings: Settings) -> set[str | None]:
    if settings.data_cache is not None:
        from tokshard.judge.sample_caches import Prefixes, caches_for

        paths = [shard.path for shard in part.shards]
        with suppress(UnreadableError):  # the verdict reports that
            caches = (each for each in caches_for(paths, settings) if each.prefix is not None)
            return set(map(Prefixes(paths, settings).among_paths, caches))
    return set()
