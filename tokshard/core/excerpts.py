"""What `show` found."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, NamedTuple

Role = Literal["text", "delimiter", "bad"]


class Passage(NamedTuple):
    """Neighbouring tokens of one role."""

    role: Role
    ids: list[int]
    text: str | None  # None without a tokenizer
    is_here: bool = False  # it begins at the offset that was asked for
    is_trained: bool | None = None  # None if no labels or masks say


class Part(NamedTuple):
    """Where tokens lie in a shard."""

    token_offset: int
    byte_offset: int | None
    tokens: int
    document: int | None = None
    sequence: int | None = None
    file: str | None = None  # what `byte_offset` is in, where that is not the shard's path
    path: str | None = None  # of its shard, where that is not the excerpt's


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    path: str
    parts: tuple[Part, ...]  # several only in a sample
    stretches: tuple[Passage, ...]
    sample: int | None = None
    prefix: str | None = None  # of a sample, as the run spelt it
    rank: int | None = None  # that read a sample
    at: int | None = None

    @property
    def ids(self) -> list[int]:
        return [token for stretch in self.stretches for token in stretch.ids]

    @property
    def trained(self) -> list[list[int]] | None:
        """The start and stop of each trained span, as places in `ids`."""
        if all(stretch.is_trained is None for stretch in self.stretches):
            return None
        spans, start = list[list[int]](), 0
        for is_trained, group in groupby(self.stretches, lambda stretch: stretch.is_trained):
            stop = start + sum(len(stretch.ids) for stretch in group)
            if is_trained:
                spans.append([start, stop])
            start = stop
        return spans

    def to_dict(self) -> dict[str, Any]:
        texts = [stretch.text for stretch in self.stretches if stretch.text is not None]
        bad = {
            token for stretch in self.stretches if stretch.role == "bad" for token in stretch.ids
        }
        return {
            "path": self.path,
            "sample": self.sample,
            "prefix": self.prefix,
            "rank": self.rank,
            "parts": [part._asdict() for part in self.parts],
            "ids": self.ids,
            "bad_ids": sorted(bad),
            "text": "".join(texts) if texts else None,
            "trained": self.trained,
        }
