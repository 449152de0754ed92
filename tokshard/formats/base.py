"""What a format supplies, and the findings that formats share."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from tokshard.core.catalogue import Fix
from tokshard.core.dtypes import TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.core.wording import counted
from tokshard.storage.files import File

if TYPE_CHECKING:
    from tokshard.formats.stream import Offsets, Rows
    from tokshard.storage.output import Output

Create = Callable[[str], "Output"]  # makes a new file of this name
Item = TypeVar("Item")
Result = TypeVar("Result")

FETCH_AGAIN = "copy, download or tokenise it again"


class Spread(Protocol):
    """Like `map`, perhaps on several threads."""

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


class Writer(Protocol):
    """Takes a shard's tokens and rows, each in order, however they are interleaved."""

    def add_tokens(self, data: memoryview) -> None: ...

    def add_rows(self, lengths: "Offsets", counts: "Offsets", modes: Any) -> None:
        """The length and mode of each sequence, and the number of sequences of each document."""

    def finish(self) -> None: ...

    def close(self) -> None: ...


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


class Recovery(NamedTuple):
    """How a shard with a damaged header or index should have been read."""

    shard: Shard
    mends: dict[str, Mend]  # by rule
    rows: "Callable[[], Iterator[Rows]] | None" = None  # if the format has an index
    ends_in_fragment: bool = False


# The last argument is the shard that is being repaired, if one is.
MakeWriter = Callable[[Create, str, TokenType, Shard | None], Writer]


class Rewriting(NamedTuple):
    types: tuple[TokenType, ...]  # that a conversion may choose, the most usual first
    writer: MakeWriter
    recover: Callable[[Shard, Clues], Recovery] = lambda shard, _: Recovery(shard, {})
    shard_tokens: int | None = None  # the usual size
    most_tokens: int | None = None
    after_new_rows: Callable[[Shard], str | None] = lambda _: None  # what the user has to know
    # For formats with an index:
    rows: "Callable[[Shard], Iterator[Rows]] | None" = None
    index_writer: MakeWriter | None = None


class Format(NamedTuple):
    traits: Traits
    claims: Callable[[File], bool]
    # Reads headers only, whatever the size of the shard.
    open: Callable[[File, Settings], Shard | Skipped]
    # Reads the whole index, and drops it from the shard if it cannot be trusted.
    check_index: Callable[[Shard, Settings, Spread], Shard] = lambda shard, *_: shard
    # Whether the index's last entry agrees with the size of the tokens.
    ends_agree: Callable[[Shard], bool] = lambda _: True
    rewriting: Callable[[], Rewriting] | None = None


def empty_shard(path: str, cause: str) -> Finding:
    advice = "delete it if the job had nothing to write; otherwise tokenise or download it again"
    return found("empty-shard", path, cause, advice)


def truncated(
    file: File, promiser: str, header_bytes: int, promised_bytes: int, dtype: TokenType
) -> Finding:
    held_bytes = file.size - header_bytes
    held = held_bytes // dtype.width
    return found(
        "truncated",
        file.path,
        f"{promiser} promises {counted(promised_bytes // dtype.width, 'token')}; the file holds "
        f"{held:,} ({counted(promised_bytes - held_bytes, 'byte')} missing)",
        FETCH_AGAIN,
        [Example(token_offset=held, byte_offset=file.size)],
    )


def trailing_data(
    file: File, promiser: str, header_bytes: int, promised_bytes: int, dtype: TokenType, like: str
) -> Finding:
    promised, end = promised_bytes // dtype.width, header_bytes + promised_bytes
    return found(
        "trailing-data",
        file.path,
        f"{promiser} promises {counted(promised, 'token')}, and the file goes on for "
        f"{counted(file.size - end, 'byte')} more; the surplus looks like {like}",
        FETCH_AGAIN,
        [Example(token_offset=promised, byte_offset=end)],
    )
