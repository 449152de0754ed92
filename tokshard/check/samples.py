"""What a Megatron run read at a step, from its cached sample order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokshard.check.caches import Prefixes, caches_for
from tokshard.check.describe import open_one
from tokshard.check.discovery import discover
from tokshard.check.excerpts import Reader
from tokshard.core.errors import DamagedDataError, TokshardError
from tokshard.core.excerpts import Excerpt
from tokshard.core.settings import Settings
from tokshard.core.wording import counted
from tokshard.formats.megatron.cache import Cache
from tokshard.storage.paths import lexists


class Run:
    def __init__(
        self, paths: Sequence[str], key: str | None, settings: Settings, limit: int
    ) -> None:
        found = discover(paths)
        for failure in found.failures:
            raise failure
        self._settings, self._limit = settings, limit
        self._prefixes = Prefixes(found.files, settings)
        self._readers: dict[str, Reader] = {}
        self.cache = self._choose(caches_for(found.files, settings), key, bool(paths))

    @property
    def notes(self) -> list[str]:
        return [note for reader in self._readers.values() for note in reader.notes]

    def samples(self, numbers: range) -> Iterator[Excerpt]:
        if numbers.stop > (count := self.cache.sample_count):
            raise TokshardError(
                f"{self.cache.files}: holds {counted(count, 'sample')}, so there is no sample "
                f"{numbers[-1]:,}; check --step and --global-batch, or --sample"
            )
        return map(self._sample, numbers)

    def _choose(self, caches: list[Cache], key: str | None, has_paths: bool) -> Cache:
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
                f"{place}: holds no {kind}; give the run's --data-cache-path as --data-cache, and "
                "check any prefix, --split and --cache"
            )
        return matching[0]

    def _sample(self, number: int) -> Excerpt:
        cache, pieces = self.cache.sample(number)
        reader, parts = self._reader(cache), []
        if (index := reader.shard.index) is None:
            raise DamagedDataError(f"{reader.notes[0]}; mend it with tokshard repair")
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

    def _reader(self, cache: Cache) -> Reader:
        if cache.key not in self._readers:
            path = self._prefixes.among_paths(cache) or self._prefixes.as_spelt(cache)
            if not lexists(path):
                raise TokshardError(
                    f"{cache.prefix}: the cache names this prefix, and it is not there; give the "
                    "run's working folder as --run-dir, or name the data's folder"
                )
            shard = open_one(path, self._settings)
            self._readers[cache.key] = Reader(shard, self._settings, self._limit)
        return self._readers[cache.key]


def _stale(cache: Cache, number: int) -> DamagedDataError:
    return DamagedDataError(
        f"{cache.files}: stale-cache: sample {number:,} does not fit today's {cache.prefix}; "
        "restore the data as the run saw it, as with tokshard undo"
    )


def _describe(cache: Cache) -> str:
    sets = cache.sets
    names = ", ".join(str(each.prefix) for each in sets[:3]) + " and more" * (len(sets) > 3)
    settings = f", sequence length {sets[0].sequence_length}, seed {sets[0].seed}" if sets else ""
    return f"{cache.key}  {counted(cache.sample_count, 'sample')} of {names}{settings}"
