"""What a command is to read: some sources, each with its paths and settings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tokshard.core.errors import TokshardError
from tokshard.core.settings import Settings

# The judge takes each source's own, so the sources may differ in these.
_TOTALS = ("expect_shards", "expect_tokens")
_OF_THE_RUN = ("run_dir", "data_cache", "split")


class Blend(NamedTuple):
    """A list of paths, as a trainer would take it."""

    paths: list[str]
    weights: list[float] | None = None
    split_name: str = "train"


class Source(NamedTuple):
    """A [[source]] table of the config, or the paths outside of any."""

    name: str | None
    paths: Sequence[str]
    settings: Settings
    repeated: Sequence[str] = ()  # the paths that one blend names twice


class Job(NamedTuple):
    sources: Sequence[Source]
    whole: Settings  # for the run, and for the rules that span the sources
    training: Sequence[str] = ()  # the paths in the order given, less the other splits of a list
    blend: Blend | None = None  # if they all come from one list

    @classmethod
    def of(cls, paths: Sequence[str], settings: Settings) -> "Job":
        return cls([Source(None, paths, settings)], settings)

    @property
    def paths(self) -> list[str]:
        return [path for source in self.sources for path in source.paths]

    def with_sources(self, change: Callable[[Settings], Settings]) -> "Job":
        sources = [each._replace(settings=change(each.settings)) for each in self.sources]
        return self._replace(sources=sources)

    def with_settings(self, **changes: Any) -> "Job":
        change = partial(replace, **changes)
        return self.with_sources(change)._replace(whole=change(self.whole))

    def common_settings(self, *may_differ: str) -> Settings:
        """For the commands that act under one set of settings."""
        return self._alike_but_for(*_TOTALS, *_OF_THE_RUN, *may_differ)

    def settings_of_the_run(self) -> Settings:
        """For a replay, which follows one run."""
        return self._alike_but_for(*_TOTALS, "val_globs")

    def _alike_but_for(self, *may_differ: str) -> Settings:
        first, *others = (source.settings.without(*may_differ) for source in self.sources)
        if any(other != first for other in others):
            names = ", ".join(source.name or "the paths outside them" for source in self.sources)
            raise TokshardError(
                f"the sources {names} differ in their settings; pick one with --source"
            )
        return self.sources[0].settings
