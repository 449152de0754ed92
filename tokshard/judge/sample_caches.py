"""Megatron's sample caches, matched with the shards that they were built on."""

import os
from collections.abc import Iterable, Iterator, Sequence

from tokshard.core.errors import UnreadableError
from tokshard.core.findings import Finding, as_finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.members import Unread, attempt
from tokshard.trainers.megatron_cache import SampleCache, find_caches
from tokshard.workers.pool import Workers


def caches_for(paths: Iterable[str], settings: Settings) -> list[SampleCache]:
    """Those in `--data-cache`, or else those that Megatron keeps beside these token files."""
    if settings.data_cache is not None:
        return find_caches([settings.data_cache])
    beside = ((os.path.splitext(path)[0], os.path.dirname(path)) for path in paths)
    return find_caches(dict.fromkeys(folder for folders in beside for folder in folders))


class Prefixes:
    """Finds the token file that a cache means. The run may have had another working folder."""

    def __init__(self, paths: Iterable[str], settings: Settings) -> None:
        self._run_dir = settings.run_dir or ""
        self._by_real_path = {os.path.realpath(path): path for path in paths}
        self._by_ending: dict[str, list[str]] = {}
        for path in self._by_real_path.values():
            for ending in _endings(os.path.abspath(path)):
                self._by_ending.setdefault(ending, []).append(path)

    @property
    def first_path(self) -> str:
        return next(iter(self._by_real_path.values()), "")

    def as_spelt(self, cache: SampleCache) -> str:
        return os.path.join(self._run_dir, f"{cache.prefix}.bin")

    def among_paths(self, cache: SampleCache) -> str | None:
        if os.path.exists(spelt := self.as_spelt(cache)):
            return self._by_real_path.get(os.path.realpath(spelt))
        # The data has moved: take the only path that ends as this one does.
        alike = (self._by_ending.get(ending, []) for ending in _endings(os.path.normpath(spelt)))
        return next((paths[0] for paths in alike if len(paths) == 1), None)


def _endings(path: str) -> list[str]:
    """Its name, then that with its folder, and so on."""
    parts = path.split("/")
    return ["/".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]


def stale_caches(shards: Sequence[Shard], settings: Settings, workers: Workers) -> list[Finding]:
    # The caches know nothing of a copy that repair --out has written under another path.
    indexed = {s.path: s for s in shards if s.index and s.files[0].path == s.path}
    try:
        caches = [cache for cache in caches_for(indexed, settings) if cache.prefix is not None]
    except UnreadableError as error:
        return [as_finding(error.path, error)]
    prefixes, built_on = Prefixes(indexed, settings), dict[str, list[SampleCache]]()
    for cache in caches:
        if path := prefixes.among_paths(cache):
            built_on.setdefault(path, []).append(cache)
    if settings.data_cache is not None and not built_on:
        message = (
            f"{settings.data_cache} holds no sample cache of these shards, so none was checked"
        )
        advice = "if the run has started before, check --data-cache and --run-dir"
        return [found("stale-cache", None, message, advice, severity="note")]

    def judge(path: str) -> list[Finding]:
        result = attempt(path, lambda: [*judge_caches(indexed[path], built_on[path])])
        return [as_finding(*result)] if isinstance(result, Unread) else result

    return [finding for findings in workers.each(judge, built_on) for finding in findings]


def judge_caches(shard: Shard, caches: Sequence[SampleCache]) -> Iterator[Finding]:
    """For a shard whose index has been checked, and caches that were built on it."""
    if stale := [(cache, cause) for cache in caches if (cause := cache.disagreement(shard))]:
        cache, cause = stale[0]
        others = f"; so do {len(stale) - 1:,} more" * (len(stale) > 1)
        yield found(
            "stale-cache",
            shard.path,
            f"the cache {cache.files} disagrees with the index: {cause}{others}",
            "delete the stale caches and those of their blends; Megatron builds them again, and a "
            "resumed run then sees the data in another order",
            count=len(stale),
        )
        return
    written_ns = max(file.modified_ns for file in shard.files)
    if old := [cache for cache in caches if cache.modified_ns < written_ns]:
        yield found(
            "stale-cache",
            shard.path,
            f"it is newer than {counted(len(old), 'cache')} of its samples, such as "
            f"{old[0].files}; the lengths still agree",
            "no action is needed, unless other text of the same lengths has replaced the old",
            count=len(old),
            severity="note",
        )
