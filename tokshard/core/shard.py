"""The one shape that every format reduces to."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from tokshard.core.delimiter import Position
from tokshard.core.dtypes import TokenType
from tokshard.core.findings import Example, Finding
from tokshard.core.rows import Rows


class FileState(NamedTuple):
    """A file as it was when first seen. Whoever reads it later checks that it still is."""

    path: str
    size: int
    inode: int  # or what stands for it: a URL's version, or a fingerprint on a FUSE mount
    modified_ns: int


class Extent(NamedTuple):
    """Bytes of a file that hold tokens. A token may straddle two extents."""

    file: FileState
    byte_offset: int
    byte_count: int


class Traits(NamedTuple):
    """A format's conventions, for the code that must not know its name."""

    name: str
    delimiter_position: Position
    declares_size: bool  # if not, only the last token can show that the file was cut
    documents_cross_files: bool
    cuts_into_chunks: bool = False  # its index may also end a document at every Nth token
    is_for_training: bool = True  # if not, it has no delimiters, and is no part of the corpus
    is_repairable: bool = True
    has_fixed_size: bool = False  # a repair pads a shorter file up again
    is_table: bool = False  # its rows have other columns, so a repair keeps or drops each whole


class Boundaries(Protocol):
    """An open index. Document i is the tokens from `start_of(i)` to `start_of(i + 1)`."""

    index: "Index"

    def start_of(self, document: int) -> int: ...

    def span_of(self, document: int) -> tuple[int, int]:
        """Its start and stop, checked: this alone may be called on an unverified index."""

    def sequence_span(self, sequence: int) -> tuple[int, int]:
        """Its start and stop as a loader would take them, whether or not they make sense."""

    def first_sequence(self, document: int) -> int: ...

    def document_of(self, sequence: int) -> int:
        return bisect_right(
            range(1, self.index.document_count + 1), sequence, key=self.first_sequence
        )

    def document_at(self, token_offset: int) -> int:
        """The number of documents that end at or before this offset."""
        return bisect_right(
            range(1, self.index.document_count + 1), token_offset, key=self.start_of
        )

    def documents_in(self, start: int, stop: int, token_count: int) -> range:
        """All that end in this range of tokens, and any that only begins in it."""
        count = self.index.document_count
        last = count if stop == token_count else min(self.document_at(stop) + 1, count)
        return range(self.document_at(start) if start else 0, last)

    def usual_length(self) -> int:
        """If rows are packed to one length, this is it: a remainder is shorter, and rare."""
        documents = {0, self.probed_documents() // 2}
        return max(self.start_of(document + 1) - self.start_of(document) for document in documents)

    def probed_documents(self) -> int:
        """A probe keeps to so many of the first, since the others may be costly to reach."""
        return self.index.document_count

    def read_starts(self, first: int, starts: memoryview) -> None:
        """Fill an int64 buffer with `start_of(first)`, `start_of(first + 1)` and so on."""

    def text_spans(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The parts of a token range that hold tokens, and not, say, image bytes."""
        yield start, stop


class Index(Protocol):
    @property
    def document_count(self) -> int: ...

    @property
    def sequence_count(self) -> int:
        """A document is any number of sequences."""

    @property
    def text_only(self) -> bool: ...

    def open(self) -> AbstractContextManager[Boundaries]: ...

    def rows(self) -> Iterator[Rows]:
        """Only once it has been checked."""


@dataclass(frozen=True, slots=True)
class Shard:
    """Where a shard's tokens are, and what its structure says. It holds no file open."""

    path: str
    traits: Traits
    dtype: TokenType | None = None
    declared_dtype: TokenType | None = None  # what its loader expects, where the tokens differ
    extents: tuple[Extent, ...] = ()  # none if nothing can be read as tokens
    companions: tuple[FileState, ...] = ()  # its other files, such as an index, sound or not
    id_bias: int = 0  # what the format adds to each id before it stores it
    # For encoded tokens: opens a file as the decoded bytes that the extents refer to. To read any
    # part of an extent may cost as much as to read all of it.
    decoder: Callable[[FileState], Any] | None = None
    index: Index | None = None
    index_is_lost: bool = False  # the format has one, but it is missing or cannot be trusted
    is_scannable: bool = True  # not so if only the lost index could tell tokens from other data
    declared_documents: int | None = None
    findings: tuple[Finding, ...] = ()
    header: tuple[tuple[str, int | str], ...] = ()  # for `info`
    mask: FileState | None = None  # a companion with a byte for each token: 1 if it is learnt
    columns: tuple[tuple[str, "Shard"], ...] = ()  # of a table: its labels, masks and positions
    other_columns: tuple[str, ...] = ()  # the names of all that a table has beside its ids
    tokenizer_name: str | None = None  # as its own files have it
    has_cut_documents: bool = False  # so that some lack their delimiter by design
    cut_ends: tuple[Position, ...] = ()  # where a document may run on into a neighbouring file
    filler: int | None = None  # the id that pads a file of fixed size
    filler_tokens: int = 0  # which follow the extents
    missing_tokens: int = 0  # which are declared, but were cut off
    broken_rows: tuple[tuple[str, range], ...] = ()  # that no loader can use, by the rule
    why_read_only: str | None = None  # no repair may write to it; this says what to do instead
    may_be_misread: bool = False  # and then that advice goes before any other
    byte_count: int = field(init=False)  # of the extents

    def __post_init__(self) -> None:
        object.__setattr__(self, "byte_count", sum([extent[2] for extent in self.extents]))

    @property
    def token_type(self) -> TokenType:
        """For a shard that has tokens."""
        assert self.dtype is not None
        return self.dtype

    @property
    def token_count(self) -> int:
        return self.byte_count // self.dtype.width if self.dtype else 0

    @property
    def token_files(self) -> list[FileState]:
        return [*{extent.file: None for extent in self.extents}]

    @property
    def files(self) -> list[FileState]:
        """Each once."""
        if len(self.extents) == 1 and not self.companions:  # a scan asks this of every shard
            return [self.extents[0].file]
        return [*dict.fromkeys([*self.token_files, *self.companions])]

    @property
    def faults(self) -> list[Finding]:
        """The findings that put its structure in doubt."""
        return [f for f in self.findings if f.severity != "note" and f.rule != "tokenizer-mismatch"]

    @property
    def is_stream(self) -> bool:
        """Whether only a delimiter can mark its documents, by design."""
        return not (self.index or self.index_is_lost)

    def can_hold(self, token: int) -> bool:
        return self.dtype is not None and self.dtype.holds(self.stored(token))

    def stored(self, token: int) -> int:
        """The value that stands for this id in the file."""
        return token + self.id_bias

    def has(self, *rules: str) -> bool:
        return any(finding.rule in rules for finding in self.findings)

    def with_finding(self, finding: Finding) -> "Shard":
        """A rule speaks once about a shard, so its first finding stands."""
        if self.has(finding.rule):
            return self
        return replace(self, findings=(*self.findings, finding))

    def perhaps_misread(self, advice: str) -> "Shard":
        """Its format or type is in doubt, so a repair could ruin it."""
        return replace(self, why_read_only=advice, may_be_misread=True)

    def example(
        self,
        token_offset: int,
        *,
        document: int | None = None,
        token: int | None = None,
        length: int | None = None,
        sequence: int | None = None,
    ) -> Example:
        file, byte_offset = _locate(self.extents, token_offset * self.token_type.width)
        return Example(
            token_offset=token_offset,
            byte_offset=None if self.decoder else byte_offset,
            document=document,
            token=token,
            length=length,
            sequence=sequence,
            file=None if file == self.extents[0].file.path else file,
        )


class Skipped(NamedTuple):
    """A file that is recognised as something other than a shard that tokshard reads."""

    path: str
    reason: str
    holds_tokens: bool = False
    advice: str | None = None  # on how to have it read


def _locate(extents: Sequence[Extent], position: int) -> tuple[str, int]:
    for extent in extents[:-1]:
        if position < extent.byte_count:
            return extent.file.path, extent.byte_offset + position
        position -= extent.byte_count
    return extents[-1].file.path, extents[-1].byte_offset + position
