"""The result of a scan."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from tokshard.core.findings import Finding
from tokshard.core.shard import Position
from tokshard.core.version import VERSION

SCHEMA = 1

Status = Literal["ok", "warning", "error", "skipped", "unreadable"]
Source = Literal["stated", "index", "vocabulary", "guess"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Delimiter:
    id: int
    source: Source
    position: Position


@dataclass(frozen=True, slots=True, kw_only=True)
class ShardReport:
    path: str
    format: str | None = None
    dtype: str | None = None
    status: Status
    tokens: int | None = None
    documents: int | None = None
    min_token: int | None = None
    max_token: int | None = None
    not_checked: tuple[str, ...] = ()
    eot: Delimiter | None = None
    reason: str | None = None  # why the file was skipped

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"not_checked": list(self.not_checked)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    shards: int
    tokens: int
    documents: int | None
    errors: int
    warnings: int


@dataclass(frozen=True, kw_only=True)
class Report:
    shards: tuple[ShardReport, ...]
    findings: tuple[Finding, ...]
    vocab: int | None
    strict: bool

    @property
    def ok(self) -> bool:
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        """What `tokshard scan` exits with: 0 if all is well, 1 for bad data, 2 if incomplete."""
        if any(finding.rule == "unreadable" for finding in self.findings):
            return 2
        totals = self.totals
        unchecked = any("range" in shard.not_checked for shard in self.shards)
        return int(totals.errors > 0 or (self.strict and (totals.warnings > 0 or unchecked)))

    @property
    def totals(self) -> Totals:
        shards = [shard for shard in self.shards if shard.status != "skipped"]
        documents = [shard.documents for shard in shards if shard.documents is not None]
        severities = [finding.severity for finding in self.findings]
        return Totals(
            shards=len(shards),
            tokens=sum(shard.tokens or 0 for shard in shards),
            documents=sum(documents) if documents else None,
            errors=severities.count("error"),
            warnings=severities.count("warning"),
        )

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {
            "schema": SCHEMA,
            "version": VERSION,
            "ok": self.ok,
            "vocab": None if self.vocab is None else {"size": self.vocab, "source": "stated"},
            "totals": asdict(self.totals),
            "shards": [shard.to_dict() for shard in self.shards],
            "findings": [finding.to_dict() for finding in self.findings],
        }
