"""What `triage` found."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from tokshard.core.excerpts import Excerpt
from tokshard.core.version import SCHEMA, VERSION

# What each says of a row or a step.
REASONS = {
    "bad-ids": "ids outside the vocabulary",
    "garbage": "base64 or hexadecimal",
    "long-run": "a long run of one id",
    "repetition": "text that repeats",
    "rare-ids": "ids that are rare in this set",
    "tiny-documents": "many tiny documents",
    "one-document": "one document fills the step",
    "one-source": "one source fills the step",
}


@dataclass(frozen=True, slots=True)
class ReadRow:
    """Its place is that of its oddest piece. Only some loaders build a row from several."""

    step: int
    sample: int
    rank: int | None
    path: str
    token_offset: int
    reasons: tuple[str, ...] = ()  # the strongest first
    odd_tokens: int = 0
    score: float = 0


class StepSummary(NamedTuple):
    step: int
    rows: int
    odd_rows: int
    reasons: dict[str, int]  # the rows of each
    stands_out: bool


@dataclass(frozen=True, kw_only=True)
class TriageReport:
    rows: tuple[ReadRow, ...]  # the oddest first
    steps: tuple[StepSummary, ...]
    excerpts: tuple[Excerpt, ...]  # of the first rows, where they are odd
    sampled_rows: int
    sampled_odd_rows: int
    listed_documents: dict[str, int] | None  # in the file of places, by their shards
    notes: tuple[str, ...]

    @property
    def odd_rows(self) -> int:
        return sum(step.odd_rows for step in self.steps)

    @property
    def has_bad_ids(self) -> bool:
        return any("bad-ids" in step.reasons for step in self.steps)

    def to_dict(self) -> dict[str, Any]:
        texts = [{"text": excerpt.to_dict()["text"]} for excerpt in self.excerpts]
        rows = [*map(asdict, self.rows)]
        for row, text in zip(rows, texts, strict=False):
            row |= text
        return {
            "schema": SCHEMA,
            "version": VERSION,
            "rows": rows,
            "steps": [step._asdict() for step in self.steps],
            "sampled_rows": self.sampled_rows,
            "sampled_odd_rows": self.sampled_odd_rows,
            "notes": self.notes,
        }


@dataclass(frozen=True, kw_only=True)
class FindReport:
    path: str
    tokens: range
    searched: range  # the steps
    rows: tuple[ReadRow, ...]  # in the order of the run
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "version": VERSION,
            "rows": [*map(asdict, self.rows)],
            "first_step": self.rows[0].step if self.rows else None,
            "searched_steps": [self.searched.start, self.searched.stop],
            "notes": self.notes,
        }
