"""How a set differs from its manifest, and the result of `manifest`."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from tokshard.core.findings import Finding
from tokshard.core.report import Report

# "left_out" is a recorded shard that exists, but was not scanned.
DifferenceKind = Literal["changed", "missing", "new", "left_out"]
KINDS: tuple[DifferenceKind, ...] = get_args(DifferenceKind)


class Difference(NamedTuple):
    kind: DifferenceKind
    path: str
    finding: Finding | None = None  # as a scan would report it


@dataclass(frozen=True, kw_only=True)
class Recording:
    scan: Report
    path: str
    is_update: bool
    is_written: bool
    exit_status: int
    differences: tuple[Difference, ...] | None  # None if no earlier manifest was compared
    not_compared: str | None = None  # why not, if there was one
    added: tuple[str, ...] = ()  # the shards that an update has added

    def paths(self, kind: DifferenceKind) -> list[str]:
        return [each.path for each in self.differences or () if each.kind == kind]

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        changes = {kind: self.paths(kind) for kind in KINDS}
        return self.scan.to_dict() | {
            "manifest": self.path if self.is_written else None,
            "changes": None if self.differences is None else changes,
            "not_compared": self.not_compared,
            "added": [*self.added] if self.is_update else None,
        }
