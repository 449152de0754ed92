"""What `show` found."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Role = Literal["text", "delimiter", "bad"]


class Passage(NamedTuple):
    """Neighbouring tokens of one role."""

    role: Role
    ids: list[int]
    text: str | None  # None without a tokenizer
    is_here: bool = False  # it begins at the offset that was asked for


class Part(NamedTuple):
    """Where tokens lie in a shard."""

    token_offset: int
    byte_offset: int | None
    tokens: int
    document: int | None = None
    sequence: int | None = None
    file: str | None = None  # what `byte_offset` is in, where that is not the shard's path


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    path: str
    parts: tuple[Part, ...]  # several only in a sample
    stretches: tuple[Passage, ...]
    sample: int | None = None
    prefix: str | None = None  # of a sample, as the run spelt it
    at: int | None = None

    @property
    def ids(self) -> list[int]:
        return [token for stretch in self.stretches for token in stretch.ids]

    def to_dict(self) -> dict[str, Any]:
        texts = [stretch.text for stretch in self.stretches if stretch.text is not None]
        bad = {
            token for stretch in self.stretches if stretch.role == "bad" for token in stretch.ids
        }
        return {
            "path": self.path,
            "sample": self.sample,
            "prefix": self.prefix,
            "parts": [part._asdict() for part in self.parts],
            "ids": self.ids,
            "bad_ids": sorted(bad),
            "text": "".join(texts) if texts else None,
        }
