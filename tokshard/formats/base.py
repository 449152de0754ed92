"""What a format supplies, and the findings that formats share."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from tokshard.core.dtypes import TokenType
from tokshard.core.findings import Example, Finding, found
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard, Skipped, Traits
from tokshard.core.wording import counted
from tokshard.storage.files import File

Item = TypeVar("Item")
Result = TypeVar("Result")

FETCH_AGAIN = "copy or download it again; if the source is no better, tokenise this shard again"


class Spread(Protocol):
    """Like `map`, perhaps on several threads."""

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Iterator[Result]: ...


class Format(NamedTuple):
    traits: Traits
    claims: Callable[[File], bool]
    # Reads headers only, whatever the size of the shard.
    open: Callable[[File, Settings], Shard | Skipped]
    # Reads the whole index, and drops it from the shard if it cannot be trusted.
    check_index: Callable[[Shard, Settings, Spread], Shard] = lambda shard, *_: shard
    # Whether the index's last entry agrees with the size of the tokens.
    ends_agree: Callable[[Shard], bool] = lambda _: True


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
