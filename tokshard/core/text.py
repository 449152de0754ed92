"""What a tokenizer made of a sample of a shard: of bounded size, and free of judgement."""

from typing import NamedTuple

from tokshard.core.findings import Finding


class Window(NamedTuple):
    """Some tokens in a row, decoded and encoded again."""

    start: int
    stop: int
    tokens: int  # that could be compared: no markers, and none at an edge
    misfits: int  # the places where the tokenizer would have written other ids
    first_misfit: int | None  # its token offset
    unknown: int  # the ids that the tokenizer does not have


class Opening(NamedTuple):
    """A document that begins in some program's notation."""

    token_offset: int
    document: int | None
    notation: str
    key: str  # the first one, which the lines of one file share


class Garbage(NamedTuple):
    token_offset: int
    document: int
    length: int
    kind: str


class TextSample(NamedTuple):
    windows: tuple[Window, ...]
    documents: int  # whose openings were read
    openings: tuple[Opening, ...]
    starts_words: bool  # the tokenizer puts a space before every text


class Misfit(NamedTuple):
    """The part of a sample that the tokenizer would not have written."""

    windows: tuple[Window, ...]
    is_whole: bool

    @property
    def places(self) -> int:
        return sum(window.misfits for window in self.windows)

    @property
    def tokens(self) -> int:
        return sum(window.tokens for window in self.windows)


class Cause(NamedTuple):
    message: str
    advice: str | None
    is_proven: bool = False  # undoing it makes the ids fit


class Candidate(NamedTuple):
    """How well one tokenizer explains a shard's ids."""

    name: str
    fits: bool | None  # None if it cannot encode, or the sample has no text
    misfit_share: float | None
    unknown_share: float
    text: str  # the start of the sample, as it reads


class TextVerdict(NamedTuple):
    findings: list[Finding]
    is_checked: dict[str, bool]  # by the own path of each shard of text that has a tokenizer
