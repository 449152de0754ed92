"""The results of `repair`, `undo` and `convert`."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from tokshard.core.catalogue import Fix
from tokshard.core.report import Report
from tokshard.core.version import SCHEMA, VERSION


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    rule: str
    fix: Fix
    description: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Declined:
    rule: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Drop:
    """Tokens that a repair leaves out. Offsets are in the file as it was."""

    rule: str
    token_offset: int
    byte_offset: int | None  # None in tokens that are stored encoded
    tokens: int
    document: int | None
    file: str | None = None  # what `byte_offset` is in, where that is not the shard's path


@dataclass(frozen=True, slots=True, kw_only=True)
class ShardRepair:
    path: str
    changes: tuple[Change, ...] = ()
    declined: tuple[Declined, ...] = ()
    files: tuple[str, ...] = ()  # those that get new content
    tokens_dropped: int = 0
    documents_dropped: int = 0
    tokens_inserted: int = 0
    tokens_replaced: int = 0
    tokens_missing: int = 0  # that a cut had lost before the repair
    drops: tuple[Drop, ...] = ()  # the first ones; the log has all
    log: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RepairReport:
    applied: bool
    out: str | None
    rolled_back: tuple[str, ...]
    shards: tuple[ShardRepair, ...]
    scan: Report  # of the state that is left: as found after a plan, else as repaired
    max_loss: float | None = None  # the share that was understood, if one was given
    further_flags: tuple[str, ...] = ()  # with which it would make fixes that it has declined

    @property
    def ok(self) -> bool:
        return self.scan.ok

    @property
    def exit_status(self) -> int:
        return self.scan.exit_status

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return _envelope(
            ok=self.ok,
            applied=self.applied,
            out=self.out,
            rolled_back=self.rolled_back,
            max_loss=self.max_loss,
            shards=[asdict(shard) for shard in self.shards],
            scan=self.scan.to_dict(),
        )


@dataclass(frozen=True, kw_only=True)
class UndoReport:
    restored: tuple[str, ...] = ()
    discarded: tuple[str, ...] = ()
    bytes_freed: int = 0
    abandoned: int = 0  # records of a killed run that had not yet changed anything
    after_kill: bool = False  # it dealt with a killed repair or undo, and with nothing else

    def to_dict(self) -> dict[str, Any]:
        return _envelope(**asdict(self))


@dataclass(frozen=True, slots=True, kw_only=True)
class WrittenShard:
    path: str
    dtype: str
    tokens: int


@dataclass(frozen=True, kw_only=True)
class ConvertReport:
    format: str
    shards: tuple[WrittenShard, ...]
    tokens: int
    documents: int | None
    joined: int  # documents that crossed from one source shard into the next
    fragments: int  # pieces of documents that became documents of their own
    duplicates: int  # documents that were left out as copies
    excluded: int  # or because the excluded shards hold them
    passed_over: tuple[str, ...] = ()  # files of token data in a format that is not read
    dropped: int = 0  # documents that a list of places names
    dropped_places: dict[str, int] = field(default_factory=dict)  # of that list, by rule
    left_behind: tuple[str, ...] = ()  # the sources' columns beside the ids
    notes: tuple[str, ...] = ()  # what a trainer needs in order to load the result

    def to_dict(self) -> dict[str, Any]:
        return _envelope(**asdict(self))


def _envelope(**fields: Any) -> dict[str, Any]:
    # Through JSON and back, which turns every tuple into a list.
    return {"schema": SCHEMA, "version": VERSION, **json.loads(json.dumps(fields))}
