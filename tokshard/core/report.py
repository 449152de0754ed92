"""The result of a scan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from tokshard.core.changes import Changes
from tokshard.core.delimiter import Delimiter, Position
from tokshard.core.findings import Finding
from tokshard.core.searches import BenchmarkTotals
from tokshard.core.settings import VocabSource
from tokshard.core.text import Candidate
from tokshard.core.version import SCHEMA, VERSION
from tokshard.core.vocabulary import Model, Tokenizer

Status = Literal["ok", "warning", "error", "skipped", "unreadable"]


class Guess(NamedTuple):
    """From a sample of a headerless file."""

    max_token: int
    eot: int | None
    position: Position | None
    tokenizers: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class ShardReport:
    """One shard, or one file that was skipped. What could not be told is None."""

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
    source: str | None = None  # the name of its [[source]] table
    cached: bool = False  # its tokens were not read again
    missing_tokens: int = 0  # which its header or index declares, but which were cut off

    @property
    def is_unproven(self) -> bool:
        """Whether `--strict` fails it for what was not checked."""
        return "range" in self.not_checked or "length" in self.not_checked

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"not_checked": list(self.not_checked)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Totals:
    """Without the files that were skipped."""

    shards: int
    tokens: int
    documents: int | None
    errors: int
    warnings: int


@dataclass(frozen=True, kw_only=True)
class Report:
    """The shards in the order of their paths, and the findings in that of the shards."""

    shards: tuple[ShardReport, ...]
    findings: tuple[Finding, ...]
    vocab: int | None
    strict: bool
    vocab_source: VocabSource = "stated"
    tokenizer: Tokenizer | None = None
    model: Model | None = None
    texts_checked: int = 0  # the shards whose sample was read with a tokenizer
    # If they were measured: entry n counts the documents whose length in tokens has n bits.
    document_lengths: tuple[int, ...] | None = None
    benchmarks: tuple[BenchmarkTotals, ...] = ()
    changes: Changes | None = None  # if the scan cache knows an earlier run

    @property
    def ok(self) -> bool:
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        """What `tokshard scan` exits with: 0 if all is well, 1 for bad data, 2 if incomplete."""
        if any(finding.rule == "unreadable" for finding in self.findings):
            return 2
        is_unproven = self.strict and any(shard.is_unproven for shard in self.shards)
        return int(is_unproven or any(map(self.fails_on, self.findings)))

    def fails_on(self, finding: Finding) -> bool:
        failing = ("error", "warning") if self.strict else ("error",)
        return finding.severity in failing and not finding.in_baseline

    @property
    def totals(self) -> Totals:
        return _add_up(self.shards, self.findings)

    @property
    def passed_over(self) -> list[ShardReport]:
        """The files of token data in a format that tokshard does not read."""
        return [shard for shard in self.shards if shard.status == "skipped" and shard.not_checked]

    @property
    def sources(self) -> dict[str, Totals]:
        """The totals of each [[source]] table."""
        members: dict[str, tuple[list[ShardReport], list[Finding]]] = {}
        findings_of: dict[str | None, list[Finding]] = {}
        for shard in self.shards:
            if shard.source is not None:
                shards, findings_of[shard.path] = members.setdefault(shard.source, ([], []))
                shards.append(shard)
        for finding in self.findings:
            findings_of.get(finding.path, []).append(finding)
        return {name: _add_up(*each) for name, each in members.items()}

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        tokenizer, model = self.tokenizer, self.model
        return {
            "schema": SCHEMA,
            "version": VERSION,
            "ok": self.ok,
            "vocab": self.vocab and {"size": self.vocab, "source": self.vocab_source},
            "tokenizer": tokenizer
            and {"name": tokenizer.name, "size": tokenizer.size, "base_size": tokenizer.base_size},
            "model": model
            and {"name": model.name, "rows": model.rows, "positions": model.positions},
            "totals": asdict(self.totals),
            "sources": [{"name": name, **asdict(totals)} for name, totals in self.sources.items()],
            "benchmarks": [*map(asdict, self.benchmarks)],
            "changes": self.changes and self.changes.to_dict(),
            "shards": [shard.to_dict() for shard in self.shards],
            "findings": [finding.to_dict() for finding in self.findings],
        }


class Info(NamedTuple):
    """What headers and indexes say. The mappings are by path."""

    report: Report
    headers: Mapping[str, Mapping[str, int | str]]
    guesses: Mapping[str, Guess]
    candidates: Mapping[str, Sequence[Candidate]]  # the best first


def _add_up(shards: Iterable[ShardReport], findings: Iterable[Finding]) -> Totals:
    shards = [shard for shard in shards if shard.status != "skipped"]
    documents = [shard.documents for shard in shards if shard.documents is not None]
    severities = [finding.severity for finding in findings]
    return Totals(
        shards=len(shards),
        tokens=sum(shard.tokens or 0 for shard in shards),
        documents=sum(documents) if documents else None,
        errors=severities.count("error"),
        warnings=severities.count("warning"),
    )
