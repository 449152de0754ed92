"""How a scan differs from the last one."""

from dataclasses import asdict, dataclass
from typing import Any

from tokshard.core.catalogue import Severity


@dataclass(frozen=True, slots=True, kw_only=True)
class GoneFinding:
    rule: str
    severity: Severity
    path: str | None
    count: int
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    """A finding that is still there tells of its own `change`."""

    since: str  # when the last run ended, in ISO 8601
    same_settings: bool  # if not, no finding is called gone
    whole: bool  # all of the last run's shards were looked for; if not, nothing is gone or lost
    gone: tuple[GoneFinding, ...] = ()
    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()

    @property
    def shards(self) -> dict[str, tuple[str, ...]]:
        return {"added": self.added, "changed": self.changed, "lost": self.lost}

    def to_dict(self) -> dict[str, Any]:
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
        }
