"""Which of Megatron's caches belong to the run that the user means."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tokshard.core.errors import TokshardError
from tokshard.core.job import Blend
from tokshard.core.settings import Settings
from tokshard.core.wording import counted
from tokshard.judge.sample_caches import Prefixes
from tokshard.trainers.blend import normalised
from tokshard.trainers.megatron import Mix
from tokshard.trainers.megatron_cache import SampleCache

_SURPLUS = 1.005  # the default of `mid_level_dataset_surplus`
_ROUNDING = 3  # a part's samples are rounded up twice
_CHOOSERS = "--cache KEY, --seed, --seq-len, --split or --train-samples"


class Chooser:
    def __init__(
        self,
        caches: Sequence[SampleCache],
        prefixes: Prefixes,
        settings: Settings,
        samples: int | None,
    ) -> None:
        """`samples` is what the run asked for, if that is known."""
        self._caches, self._prefixes, self._settings = caches, prefixes, settings
        self._samples = samples

    def among_cached(self, key: str | None, has_paths: bool) -> Mix:
        if key is not None:
            return self._only([Mix.cached(cache) for cache in self._caches if key in cache.key])
        blended = {member for cache in self._caches for member in cache.members}
        return self._only(
            [
                Mix.cached(cache)
                for cache in self._caches
                if cache not in blended and self._fits(cache) and self._has_the_size(cache)
                if not has_paths or any(map(self._prefixes.among_paths, cache.sets))
            ]
        )

    def for_blend(self, blend: Blend, key: str | None) -> Mix:
        """Its paths are token files. Where the blend itself is cached, that has the last word."""
        if blend.weights and not all(0 < weight < 1e300 for weight in blend.weights):
            raise TokshardError("Megatron takes only weights above 0; check the list of --from")
        mixes = [*self._cached_blends(blend)] or [*self._weighted_blends(blend)]
        return self._only(
            [
                mix
                for mix in mixes
                if key is None or any(key in cache.key for cache in (mix.cache, *mix.sets))
            ]
        )

    def _fits(self, cache: SampleCache) -> bool:
        stated = self._settings.seed, self._settings.seq_len, self._settings.split
        return cache.split_name == "train" and all(
            # A name, unlike a description, does not hold the split.
            wanted in (None, own) or (own is None and not each.has_description)
            for each in cache.sets
            for wanted, own in zip(
                stated, (each.seed, each.sequence_length, each.split), strict=True
            )
        )

    def _has_the_size(self, cache: SampleCache) -> bool:
        if self._samples is None:
            return True
        if not cache.members:  # with a weight, even one prefix is a blend, and has a surplus
            return cache.wanted in (None, self._samples, math.ceil(self._samples * _SURPLUS))
        if all(each.wanted is None for each in cache.sets):
            whole = sum(each.sample_count for each in cache.sets)
            return cache.sample_count == min(self._samples, whole)
        return 0 <= cache.sample_count - self._samples <= len(cache.members)

    def _path_of(self, cache: SampleCache) -> str:
        return self._prefixes.among_paths(cache) or ""

    def _cached_blends(self, blend: Blend) -> Iterator[Mix]:
        listed = sorted(zip(blend.paths, blend.weights or [1.0] * len(blend.paths), strict=True))
        weights = blend.weights and normalised([weight for _, weight in listed])
        for cache in self._caches:
            if cache.members and self._fits(cache) and self._has_the_size(cache):
                parts = sorted(cache.sets, key=lambda each: (self._path_of(each), each.wanted or 0))
                is_of_them = [*map(self._path_of, parts)] == [path for path, _ in listed]
                if is_of_them and (not weights or _are_in_proportion(parts, weights)):
                    yield Mix.cached(cache)

    def _weighted_blends(self, blend: Blend) -> Iterator[Mix]:
        """One for each cache of the largest part, with the caches of the others that go with it."""
        by_path = defaultdict[str, list[SampleCache]](list)
        for cache in self._caches:
            if not cache.members and self._fits(cache):
                by_path[self._path_of(cache)].append(cache)
        for path in blend.paths:
            if not by_path[path]:
                raise self._none_in(path)
        weights = normalised(blend.weights or [1] * len(blend.paths))
        largest, is_found = weights.index(max(weights)), False
        for lead in by_path[blend.paths[largest]]:
            choices = [
                _partners(lead, by_path[path], blend.weights and (weights[largest], weight))
                for path, weight in zip(blend.paths, weights, strict=True)
            ]
            choices[largest] = [lead] * (lead in choices[largest])
            if self._samples and blend.weights:
                choices = [*map(self._built_for, choices, weights)]
            if all(choices):
                if several := next((each for each in choices if len(each) > 1), None):
                    raise _ambiguous([*map(Mix.cached, several)], "pass --train-samples")
                is_found = True
                yield Mix.weighted([parts[0] for parts in choices], blend.weights)
        if not is_found:
            raise TokshardError(
                "the caches of these prefixes were not built for this blend; check its weights, "
                "and any --train-samples or --phase-transition-iterations"
            )

    def _built_for(self, caches: list[SampleCache], weight: float) -> list[SampleCache]:
        """By Megatron-Core's formula, or by that of the older trainers."""
        share = (self._samples or 0) * weight
        counts = math.ceil(math.ceil(share) * _SURPLUS), math.ceil(share * _SURPLUS)
        return [each for each in caches if each.wanted == counts[not each.has_description]]

    def _only(self, mixes: list[Mix]) -> Mix:
        if not mixes:
            raise self._none_in(self._prefixes.first_path)
        if len(mixes) == 1:
            return mixes[0]
        if len({mix.cache.prefix for mix in mixes if not mix.is_blend}) > 1:
            blend = "if the run blended these prefixes, pass its weights and prefixes with --from"
            raise _ambiguous(mixes, f"{blend}; if not, choose one with --cache KEY")
        raise _ambiguous(mixes, f"choose one with {_CHOOSERS}")

    def _none_in(self, path: str) -> TokshardError:
        """Without `--data-cache`, the caches were sought at the prefix of this token file."""
        problem = (
            f"holds no training cache that matches; check any prefix, --data-cache, {_CHOOSERS}"
            if self._caches
            else "holds no sample cache; pass the run's --data-cache-path as --data-cache, or "
            "--loader if the trainer is not Megatron"
        )
        return TokshardError(f"{self._settings.data_cache or os.path.splitext(path)[0]}: {problem}")


def _partners(
    lead: SampleCache, caches: list[SampleCache], weights: Sequence[float] | None
) -> list[SampleCache]:
    def run_of(cache: SampleCache) -> object:
        return cache.seed, cache.sequence_length, cache.split, cache.has_description

    return [
        each
        for each in caches
        if run_of(each) == run_of(lead) and _are_in_proportion([lead, each], weights)
    ]


def _are_in_proportion(parts: Sequence[SampleCache], weights: Sequence[float] | None) -> bool:
    """Whether one length of a run explains the samples that each was built for."""
    counts = [part.wanted for part in parts if part.wanted is not None]
    if not weights or len(counts) < len(parts):
        return not weights and not counts
    pairs = [*zip(counts, weights, strict=True)]
    return max((n - _ROUNDING) / w for n, w in pairs) <= min(n / w for n, w in pairs)


def _ambiguous(mixes: Sequence[Mix], remedy: str) -> TokshardError:
    error = TokshardError(f"{len(mixes):,} caches match; {remedy}")
    error.details = tuple(map(_describe, mixes))
    return error


def _describe(mix: Mix) -> str:
    sets, count = mix.sets, mix.top_index(None).size
    names = ", ".join(str(each.prefix) for each in sets[:3]) + " and more" * (len(sets) > 3)
    settings = f", sequence length {sets[0].sequence_length}, seed {sets[0].seed}" if sets else ""
    return f"{mix.cache.key}  {counted(count, 'sample')} of {names}{settings}"
