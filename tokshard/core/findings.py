from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any, Literal

from tokshard.core.catalogue import INSERTING_RULES, RULES, Fix, Severity
from tokshard.core.errors import TokshardError, UnreadableError

MAX_EXAMPLES, MAX_MISSING = 5, 1000
SEVERITIES = ("error", "warning", "note")

# "worse" has a higher count or severity. "different" has other places or figures.
Change = Literal["new", "worse", "different"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """One place where a rule fired. Offsets and numbers start at 0."""

    token_offset: int | None = None  # leaves the header out
    byte_offset: int | None = None
    document: int | None = None
    token: int | None = None
    length: int | None = None  # of a run, in tokens
    sequence: int | None = None
    file: str | None = None  # what `byte_offset` is in, where that is not the finding's path
    context: str | None = None  # the text around the place, if a tokenizer was given
    token_span: tuple[int, int] | None = None  # the token's own characters in `context`


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """All that one rule has to say about one shard."""

    rule: str
    severity: Severity
    path: str | None
    count: int
    message: str
    advice: str
    fix: Fix
    examples: tuple[Example, ...]
    # A setting under which the data would be healthy, as a flag. No repair is advised then.
    explained_by: str | None = None
    missing: tuple[
        str, ...
    ] = ()  # the first absent files; a shell pattern where a name is not known
    # These two say how it compares with other scans, and nothing about the data.
    change: Change | None = field(default=None, compare=False)  # since the last run
    in_baseline: bool | None = field(default=None, compare=False)  # None without a baseline

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        fields["missing"] = list(self.missing) or None
        fields["examples"] = [
            {
                key: value
                for key, value in example.items()
                if key in _ALWAYS or (value is not None and key != "token_span")
            }
            for example in fields["examples"]
        ]
        return {key: value for key, value in fields.items() if value is not None or key == "path"}


def as_error(finding: Finding) -> TokshardError:
    return TokshardError(f"{finding.path or 'the set'}: {finding.message}; {finding.advice}")


def as_finding(path: str, error: UnreadableError) -> Finding:
    subject = "" if error.path == path else f"{error.path} "
    return found("unreadable", path, subject + error.cause, error.advice)


def urgency(finding: Finding) -> tuple[bool, int, bool]:
    """A sort key: what no baseline accepts comes first, then the gravest, then what is new."""
    return bool(finding.in_baseline), SEVERITIES.index(finding.severity), not finding.change


def is_repair_advised(finding: Finding) -> bool:
    return finding.fix != "none" and finding.explained_by is None


def is_fixed_by_default(finding: Finding) -> bool:
    """Otherwise `repair` wants the rule named, so that one wrong setting rewrites no corpus."""
    return finding.severity == "error" and finding.rule not in (
        *INSERTING_RULES,
        "too-long",
        "contamination",
    )


_ALWAYS = ("token_offset", "byte_offset", "document", "token")


def found(
    rule: str,
    path: str | None,
    message: str,
    advice: str,
    examples: Iterable[Example] = (),
    *,
    count: int = 1,
    severity: Severity | None = None,
    fix: Fix | None = None,
    explained_by: str | None = None,
    missing: Iterable[str] = (),
) -> Finding:
    """A finding with the catalogue's severity and fix, unless the case calls for others."""
    return Finding(
        rule=rule,
        severity=severity or RULES[rule].severity,
        path=path,
        count=count,
        message=message,
        advice=advice,
        fix=fix or RULES[rule].fix,
        examples=tuple(examples)[:MAX_EXAMPLES],
        explained_by=explained_by,
        missing=tuple(islice(missing, MAX_MISSING)),
    )
