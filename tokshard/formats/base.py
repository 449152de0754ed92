"""What a format supplies, and the findings that formats share."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, runtime_checkable

from tokshard.core.catalogue import Fix
from tokshard.core.dtypes import TokenType
from tokshard.core.findings import Finding, found
from tokshard.core.rows import Rows
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.storage.local import File

if TYPE_CHECKING:
    from tokshard.storage.output import Output
    from tokshard.tokens.offsets import Offsets

Create = Callable[[str], "Output"]  # makes a new file of this name
Item = TypeVar("Item")
Result = TypeVar("Result")

FETCH_AGAIN = "copy, download or tokenise it again"


class Spread(Protocol):
    """Like `map`, perhaps on several threads."""

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


class Readable(Protocol):
    """A file, or several that read as one."""

    @property
    def size(self) -> int: ...

    def read(self, byte_offset: int, byte_count: int) -> bytes: ...


class Writer(Protocol):
    """Takes a shard's tokens and rows, each in order, however they are interleaved."""

    def add_tokens(self, data: memoryview) -> None: ...

    def add_rows(self, lengths: "Offsets", counts: "Offsets", modes: Any) -> None:
        """The length and mode of each sequence, and the number of sequences of each document."""

    def finish(self) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class Annotating(Protocol):
    """A writer that carries over what the original says about each document."""

    def keep_documents(self, kept: Any) -> None:
        """Before each batch of rows: whether each of the original's next documents stays."""


class Unmendable(Exception):
    """Says why, and what would help."""


class Clues(NamedTuple):
    """What a repair knows beyond the shard itself."""

    rules: Collection[str]  # those that are to be mended
    delimiter: int | None  # never a guess
    sound_siblings: Sequence[Shard]


class Mend(NamedTuple):
    fix: Fix
    description: str
    doubt: str | None = None  # which of the documents that it keeps may not be as written, and why


NEW_HEADER = Mend("lossless", "write the header anew")
AND_ITS_REST = "; so may the first of the next shard, if there is one"  # follows a doubt
COUNT_WHAT_IS_THERE = Mend(
    "lossy",
    "count the tokens that are there",
    "the last document may be incomplete, since nothing shows that the job finished" + AND_ITS_REST,
)


class Recovery(NamedTuple):
    """How a shard with a damaged header or index should have been read."""

    shard: Shard
    mends: dict[str, Mend]  # by rule
    rows: Callable[[], Iterator[Rows]] | None = None  # if the format has an index
    ends_in_fragment: bool = False
    lost_with_header: int = 0  # so many of the first tokens


class Origin(NamedTuple):
    """Where a writer's tokens come from."""

    tokenizer_name: str | None
    shard: Shard | None = None  # that is being repaired, if one is
    token_count: int = 0  # of that repair's result


MakeWriter = Callable[[Create, str, TokenType, Origin], Writer]
CheckIndex = Callable[[Shard, Settings, Spread], Shard]


class Rewriting(NamedTuple):
    types: tuple[TokenType, ...]  # that a conversion may choose, the most usual first
    writer: MakeWriter
    recover: Callable[[Shard, Clues], Recovery] = lambda shard, _: Recovery(shard, {})
    shard_tokens: int | None = None  # the usual size
    most_tokens: int | None = None
    suffix: str = ".bin"
    # Raises `Unmendable` if a repair cannot leave the shard with so many tokens.
    approve: Callable[[Shard, int], None] = lambda *_: None
    sidecars: Callable[[Shard], list[str]] = lambda _: []  # that every repair writes anew
    after_new_rows: Callable[[Shard], str | None] = lambda _: None  # what the user has to know
    mask_writer: Callable[[Create, str], Writer] | None = None  # takes a mask as 8-bit tokens
    # For formats with an index:
    index_writer: MakeWriter | None = None
    holds_sequences: bool = False  # several to a document, and their modes


class Format(NamedTuple):
    traits: Traits
    claims: Callable[[File], bool]
    # Reads headers only, whatever the size of the shard.
    open: Callable[[File, Settings], Shard | Skipped]
    # Reads the whole index, and drops it from the shard if it cannot be trusted.
    check_index: CheckIndex = lambda shard, *_: shard
    # Whether the index's last entry agrees with the size of the tokens.
    ends_agree: Callable[[Shard], bool] = lambda _: True
    rewriting: Callable[[], Rewriting] | None = None
    is_target: bool = False  # of conversions
    # For a shard that lacks the sidecars which the rest of its series has.
    among_siblings: Callable[[Shard], Shard] = lambda shard: shard


class Dialect(NamedTuple):
    """A format whose files are named as those of others are, and differ in their index."""

    traits: Traits
    recognises: Callable[[File], bool]
    read_index: Callable[[Shard, File, Settings], Shard]  # its header only
    check_index: CheckIndex
    ends_agree: Callable[[Shard], bool]
    rewriting: Callable[[], Rewriting] | None = None


def empty_shard(path: str, cause: str) -> Finding:
    advice = "delete it if the job had nothing to write; otherwise tokenise or download it again"
    return found("empty-shard", path, cause, advice)


def missing_data(index: File, data_path: str, traits: Traits) -> Shard:
    message = f"there is an index, but no {os.path.basename(data_path)} beside it"
    data_suffix, suffix = (os.path.splitext(path)[1] for path in (data_path, index.path))
    advice = f"restore the {data_suffix}, or delete the {suffix} if it is left over"
    finding = found("missing-data", data_path, message, advice)
    return Shard(data_path, traits, companions=(index.state,), findings=(finding,))


def distrusted(shard: Shard, cause: Finding) -> Shard:
    """Without its index."""
    return replace(shard, index=None, index_is_lost=True).with_finding(cause)
