"""The opened shards of a call, in their series. Every command works on one of these."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokshard.core.delimiter import Expected
from tokshard.core.errors import UnreadableError
from tokshard.core.job import Job, Source
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped
from tokshard.dataset.members import Evidence, Member, Unread
from tokshard.dataset.series import Listing
from tokshard.formats.common.inventory import Inventory

Outcome = Member | Skipped | Unread


class Series(NamedTuple):
    """The shards of one folder whose names differ only in their last number."""

    source: Source
    members: Mapping[str, Member]  # by the path that was discovered, in the order of the numbers
    expected: Expected | None = None

    @property
    def settings(self) -> Settings:
        return self.source.settings

    @property
    def shards(self) -> list[Shard]:
        return [member.shard for member in self.members.values()]

    @property
    def evidence(self) -> list[Evidence]:
        members = self.members.values()
        return [Evidence(shard, summary, side) for shard, summary, side in members if summary]


class Stock(NamedTuple):
    """An inventory, and the shards of the set that it should list."""

    inventory: Inventory
    paths: list[str]


@dataclass(frozen=True)
class Dataset:
    """Its tables are by a shard's file of tokens, or by its index if that file is missing."""

    job: Job
    outcomes: Mapping[str, Outcome]  # of every file, in order
    sources: Mapping[str, Source]  # of every file
    series: Sequence[Series]
    failures: Sequence[UnreadableError]  # about the paths that lead to no shard
    second_names: Mapping[str, str]  # of shards that links make appear twice, each to its first
    listing: Callable[[str], Listing]  # of a folder; it is read once
    stocks: Sequence[Stock] = ()

    @property
    def members(self) -> dict[str, Member]:
        return {path: each for path, each in self.outcomes.items() if isinstance(each, Member)}

    @property
    def shards(self) -> list[Shard]:
        return [each.shard for each in self.outcomes.values() if isinstance(each, Member)]

    def settings_of(self, path: str) -> Settings:
        return self.sources[path].settings

    def parts(self) -> Iterator[tuple[Source, "Dataset"]]:
        """Each source, with its own shards."""
        outcomes, series = (
            defaultdict[int, dict[str, Outcome]](dict),
            defaultdict[int, list[Series]](list),
        )
        for path, outcome in self.outcomes.items():
            outcomes[id(self.sources[path])][path] = outcome
        for each in self.series:
            series[id(each.source)].append(each)
        for source in self.job.sources:
            yield source, replace(self, outcomes=outcomes[id(source)], series=series[id(source)])

    def without(self, paths: Collection[str]) -> "Dataset":
        kept = {path: each for path, each in self.outcomes.items() if path not in paths}
        return self._with_outcomes(kept) if paths else self

    def updated(self, changes: Mapping[str, Outcome]) -> "Dataset":
        return self._with_outcomes({**self.outcomes, **changes}) if changes else self

    def _with_outcomes(self, outcomes: Mapping[str, Outcome]) -> "Dataset":
        def renewed(series: Series) -> Series:
            known = ((path, outcomes.get(path)) for path in series.members)
            return series._replace(members={p: m for p, m in known if isinstance(m, Member)})

        series = [each for each in map(renewed, self.series) if each.members]
        return replace(self, outcomes=outcomes, series=series)
