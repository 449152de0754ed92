"""The results of `grep` and `diff`, and what a scan found of each benchmark."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from tokshard.core.findings import Finding
from tokshard.core.version import SCHEMA, VERSION


@dataclass(frozen=True, slots=True, kw_only=True)
class Match:
    path: str
    document: int | None  # None if nothing marks them, or it began in an earlier shard
    token_offset: int  # of the token in which it begins
    context: str  # with » before that token; ids, if there is no tokenizer


@dataclass(frozen=True, kw_only=True)
class GrepReport:
    count: int
    matches: tuple[Match, ...]  # the first ones
    shards: int
    tokens: int
    stopped_early: bool  # at the stated number, so there may be more
    notes: tuple[str, ...]  # on why a text may not have been found
    not_searched: tuple[Finding, ...]  # why some data was not, in whole or in part

    @property
    def exit_status(self) -> int:
        """0 if it was found, 1 if not, and 2 if the search is incomplete."""
        return 2 if self.not_searched else int(not self.count)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        fields = asdict(self) | {
            "matches": [*map(asdict, self.matches)],
            "notes": [*self.notes],
            "not_searched": [finding.to_dict() for finding in self.not_searched],
        }
        return {"schema": SCHEMA, "version": VERSION, **fields}


@dataclass(frozen=True, slots=True, kw_only=True)
class Unmatched:
    """A document that the other set lacks, or has fewer times."""

    side: Literal["a", "b"]
    path: str
    document: int | None
    token_offset: int
    context: str


@dataclass(frozen=True, kw_only=True)
class DiffReport:
    """The counts are of documents with text. One that occurs twice counts twice."""

    only_in_a: int
    only_in_b: int
    common: int
    same_order: bool  # the two are the same, document for document
    examples: tuple[Unmatched, ...]
    notes: tuple[str, ...] = ()

    @property
    def exit_status(self) -> int:
        """0 if they hold the same documents in the same order, and else 1."""
        return int(not self.same_order)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        lists = {"examples": [*map(asdict, self.examples)], "notes": [*self.notes]}
        return {"schema": SCHEMA, "version": VERSION, **asdict(self) | lists}


@dataclass(frozen=True, slots=True, kw_only=True)
class BenchmarkTotals:
    """Each item is found, absent or too short."""

    name: str
    items: int
    found: int
    absent: int
    too_short: int
    coverage: float  # the share of an item that one document must hold
