"""What a format supplies: one `Format` object, listed in `detect.py`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tokshard.core.dtypes import TokenType
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.core.spread import Spread
from tokshard.core.vocabulary import Tokenizer
from tokshard.formats.common.inventory import Inventory
from tokshard.formats.common.recovery import Clues, Recovery
from tokshard.storage.local import File
from tokshard.storage.paths import lexists

if TYPE_CHECKING:
    from tokshard.storage.output import Output
    from tokshard.tokens.offsets import Offsets

Create = Callable[[str], "Output"]  # makes a new file of this name


class Readable(Protocol):
    """A file, or several that read as one."""

    @property
    def size(self) -> int: ...

    def read(self, byte_offset: int, byte_count: int) -> bytes: ...


class Writer:
    """Takes a shard's tokens and rows, each in order, however they are interleaved."""

    def add_tokens(self, data: memoryview) -> None:
        raise NotImplementedError

    def keep_documents(self, kept: Any) -> None:
        """Before each batch of rows: whether each of the original's next documents stays."""

    def add_rows(self, lengths: "Offsets", counts: "Offsets", modes: Any) -> None:
        """The length and mode of each sequence, and the number of sequences of each document."""

    def finish(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Its own files. Those from `Create` are their creator's to close."""


class Origin(NamedTuple):
    """Where a writer's tokens come from."""

    tokenizer_name: str | None
    shard: Shard | None = None  # that is being repaired, if one is
    token_count: int = 0  # of that repair's result
    tokenizer: Tokenizer | None = None  # that a conversion was given
    # For a writer of text:
    markers: Collection[int] = ()  # which it leaves off the ends of each document
    separator: int | None = None  # that ends documents within packed rows


MakeWriter = Callable[[Create, str, TokenType, Origin], Writer]
CheckIndex = Callable[[Shard, Settings, Spread], Shard]


class Rewriting(NamedTuple):
    types: tuple[TokenType, ...]  # that a conversion may choose, the most usual first
    writer: MakeWriter
    recover: Callable[[Shard, Clues], Recovery] = lambda shard, _: Recovery(shard, {})
    shard_tokens: int | None = None  # the usual size
    most_tokens: int | None = None
    # Raises `Unfixable` if a repair cannot leave the shard with so many tokens.
    approve: Callable[[Shard, int], None] = lambda *_: None
    sidecars: Callable[[Shard], list[str]] = lambda _: []  # that every repair writes again
    after_new_rows: Callable[[Shard], str | None] = lambda _: None  # what the user has to know
    caches_beside: Callable[[Shard], list[str]] = lambda _: []  # that new rows make stale
    after_conversion: Callable[[Origin, TokenType], str | None] = lambda *_: None  # a note
    mask_writer: Callable[[Create, str], Writer] | None = None  # takes a mask as 8-bit tokens
    converts_masks: bool = True
    holds_rows: bool = False  # the file of tokens marks the documents itself
    # For formats with an index in a file of its own:
    index_writer: MakeWriter | None = None
    holds_sequences: bool = False  # several to a document, and their modes


@dataclass(frozen=True)
class Naming:
    """Which files belong together, by their names alone."""

    suffix: str = ".bin"  # of the file of tokens
    sidecars: tuple[str, ...] = ()  # what stands in place of that in the names of the others
    index: str | None = None  # the sidecar that stands for the shard if its tokens are missing
    other_suffixes: tuple[str, ...] = ()  # of a file of tokens that is compressed

    def token_file(self, path: str) -> str | None:
        """If this is one of a shard's other files."""
        for sidecar in self.sidecars:
            if path.endswith(sidecar) and lexists(
                tokens := path.removesuffix(sidecar) + self.suffix
            ):
                return tokens
        return None

    def companions(self, path: str) -> list[str]:
        """The other files that a file of tokens may have."""
        stem = path.removesuffix(self.suffix)
        return [stem + sidecar for sidecar in self.sidecars] if stem != path else []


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
    naming: Naming = Naming()
    # For a container, which its content names beyond doubt. Where `open` took a header's word,
    # this decodes everything. It is called once reading has raised a `MisreadError`.
    open_thoroughly: Callable[[File, Settings], Shard | Skipped] | None = None
    # Takes a folder, and the names of some shards in it. Also gives one that should be there.
    inventories: Callable[[str, Sequence[str]], Iterable[Inventory]] | None = None


class Dialect(NamedTuple):
    """A format whose files are named as those of others are, and differ in their index."""

    traits: Traits
    recognises: Callable[[File], bool]
    read_index: Callable[[Shard, File, Settings], Shard]  # its header only
    check_index: CheckIndex
    ends_agree: Callable[[Shard], bool]
    rewriting: Callable[[], Rewriting] | None = None
