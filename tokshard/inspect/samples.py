"""What a Megatron run read at a step, from its cached sample order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tokshard.core.errors import DamagedDataError, TokshardError
from tokshard.core.excerpts import Excerpt
from tokshard.core.findings import Finding
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.core.wording import counted
from tokshard.dataset.discovery import discover
from tokshard.dataset.opening import open_one
from tokshard.inspect.show import ShardViewer
from tokshard.judge.sample_caches import Prefixes, caches_for, judge_caches
from tokshard.reading.examine import check_structure
from tokshard.storage.paths import lexists
from tokshard.trainers.megatron_cache import SampleCache
from tokshard.workers.pool import Workers

_RESTORE = "restore the data as the run saw it, as with tokshard undo"


class _Checked(NamedTuple):
    """One prefix's cache against today's data."""

    shard: Shard
    findings: list[Finding]


class MegatronRun:
    def __init__(
        self, paths: Sequence[str], key: str | None, settings: Settings, limit: int
    ) -> None:
        found = discover(paths)
        for failure in found.failures:
            raise failure
        self._settings, self._limit = settings, limit
        self._prefixes = Prefixes(found.files, settings)
        self._readers: dict[str, ShardViewer] = {}
        self._doubts: list[str] = []
        self.cache = self._choose(caches_for(found.files, settings), key, bool(paths))

    @property
    def notes(self) -> list[str]:
        notes = [f"read from {self.cache.files}"]
        if not self.cache.members:
            notes.append(
                f"this is the order of the one prefix {self.cache.prefix}, so the answer holds "
                "only if this prefix was the whole run; for a blend, name the blend's own cache "
                "with --data-cache and --cache"
            )
        return [*notes, *self._doubts, *(n for each in self._readers.values() for n in each.notes)]

    def samples(self, numbers: range) -> Iterator[Excerpt]:
        """Refuses a stale cache at once, before any sample is read."""
        if numbers.stop > (count := self.cache.sample_count):
            raise TokshardError(
                f"{self.cache.files}: holds {counted(count, 'sample')}, so there is no sample "
                f"{numbers[-1]:,}; check --step and --global-batch, or --sample"
            )
        self._open_sets(self.cache.sets_read(numbers))
        return map(self._sample, numbers)

    def _choose(self, caches: list[SampleCache], key: str | None, has_paths: bool) -> SampleCache:
        settings = self._settings
        if key is not None:
            matching = [cache for cache in caches if key in cache.key]
        else:
            blended = {member for cache in caches for member in cache.members}
            matching = [
                cache
                for cache in caches
                if cache.split_name == "train" and cache not in blended
                if settings.split is None or all(s.split == settings.split for s in cache.sets)
                if not has_paths or any(map(self._prefixes.among_paths, cache.sets))
            ]
        if len(matching) > 1:
            error = TokshardError(f"{len(matching):,} caches match; choose one with --cache KEY")
            error.details = tuple(map(_describe, matching))
            raise error
        if not matching:
            place = settings.data_cache or "the prefix's own cache folder"
            kind = "sample cache" if not caches else "training cache that matches"
            raise TokshardError(
                f"{place}: holds no {kind}; pass the run's --data-cache-path as --data-cache, and "
                "check any prefix, --split and --cache"
            )
        return matching[0]

    def _sample(self, number: int) -> Excerpt:
        cache, pieces = self.cache.sample(number)
        reader, parts = self._readers[cache.key], []
        index = reader.shard.index
        assert index is not None
        with index.open() as boundaries:
            for piece in pieces:
                if not 0 <= piece.sequence < index.sequence_count:
                    raise _stale(cache, number)
                start, stop = boundaries.sequence_span(piece.sequence)
                end = stop if piece.stop is None else start + piece.stop
                if not start + piece.start <= end <= stop:
                    raise _stale(cache, number)
                document = boundaries.document_of(piece.sequence)
                part = reader.part(
                    start + piece.start, end, document=document, sequence=piece.sequence
                )
                parts.append(part)
        tokens = sum(part.tokens for part in parts)
        # The last validation sample may be short.
        is_short = cache.split_name == "valid" and tokens <= cache.sequence_length
        if tokens != cache.sequence_length + 1 and not is_short:
            raise _stale(cache, number)
        return replace(reader.excerpt(parts), sample=number, prefix=cache.prefix)

    def _open_sets(self, needed: Sequence[SampleCache]) -> None:
        """Checks every member of a blend. Only those that are needed have to be readable."""
        sets, keys = {each.key: each for each in self.cache.sets}, {each.key for each in needed}
        with Workers(self._settings.jobs) as workers:
            outcomes = dict(zip(sets, workers.each(self._try_check, sets.values()), strict=True))
        checked = {key: each for key, each in outcomes.items() if isinstance(each, _Checked)}
        findings = [finding for each in checked.values() for finding in each.findings]
        if stale := [_told(finding) for finding in findings if finding.severity == "error"]:
            error = DamagedDataError(f"{stale[0]}; {_RESTORE}")
            error.details = tuple(stale[1:])
            raise error
        for key, outcome in outcomes.items():
            if key in keys:
                if isinstance(outcome, TokshardError):
                    raise outcome
                self._readers[key] = ShardViewer(outcome.shard, self._settings, self._limit)
                self._doubts += [f"{_told(each)}; {each.advice}" for each in outcome.findings]
        if unchecked := [str(sets[key].prefix) for key in sets if key not in checked]:
            self._doubts.append(
                f"{counted(len(unchecked), 'set')} of the blend could not be checked, such as "
                f"{unchecked[0]}; these samples come from the others"
            )

    def _try_check(self, cache: SampleCache) -> _Checked | TokshardError:
        try:
            shard = self._open(cache)
            # A copy, so that its maps are closed again: a blend may have thousands of members.
            return _Checked(shard, [*judge_caches(shard, [replace(cache)])])
        except TokshardError as error:
            return error.with_traceback(None)

    def _open(self, cache: SampleCache) -> Shard:
        path = self._prefixes.among_paths(cache) or self._prefixes.as_spelt(cache)
        if not lexists(path):
            raise TokshardError(
                f"{cache.prefix}: the cache names this prefix, and it is not there; pass the run's "
                "working folder as --run-dir, or name the data's folder"
            )
        shard = open_one(path, self._settings)
        if shard.index:
            shard = check_structure(shard, self._settings, map)
        if shard.index is None:
            cause = _told(shard.findings[0]) if shard.findings else f"{path}: has no index"
            raise DamagedDataError(f"{cause}; restore its index, or fix it with tokshard repair")
        return shard


def _told(finding: Finding) -> str:
    return f"{finding.path}: {finding.rule}: {finding.message}"


def _stale(cache: SampleCache, number: int) -> DamagedDataError:
    return DamagedDataError(
        f"{cache.files}: stale-cache: sample {number:,} does not fit the current {cache.prefix}; "
        f"{_RESTORE}"
    )


def _describe(cache: SampleCache) -> str:
    sets = cache.sets
    names = ", ".join(str(each.prefix) for each in sets[:3]) + " and more" * (len(sets) > 3)
    settings = f", sequence length {sets[0].sequence_length}, seed {sets[0].seed}" if sets else ""
    return f"{cache.key}  {counted(cache.sample_count, 'sample')} of {names}{settings}"
