"""A JSON file that lists the shards of a folder. Their loader reads what it lists, and no more."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

from tokshard.core import limits
from tokshard.core.shard import FileState, Shard
from tokshard.core.urls import is_url
from tokshard.core.wording import first_line
from tokshard.storage.decoded import decoded
from tokshard.storage.files import open_file
from tokshard.storage.paths import is_offered, normpath

Kind = TypeVar("Kind", bound="Inventory")


class Listed(NamedTuple):
    name: str  # from the inventory's folder
    stored: Any  # the entry as it is in the JSON
    facts: Mapping[str, int | str] = {}  # that the shard's `header` must agree with; sizes first
    unpacked_name: str | None = None  # of the copy that a loader makes of a compressed shard


class Inventory:
    """A format's subclass knows the JSON. One that is missing or unusable has no `document`."""

    LOADER: ClassVar[str]
    CONTENT: ClassVar[str] = "the list of this folder's shards"
    WHY_MISSING: ClassVar[str] = "it is written last, so the job may have been killed"
    LISTS_SHARDS: ClassVar[bool] = True  # if not, it lists other inventories, or nothing
    CAN_BE_REBUILT: ClassVar[bool] = True

    def __init__(self, path: str, state: FileState | None, text: bytes | None) -> None:
        self.path, self.state, self.folder = path, state, os.path.dirname(path)
        self.document: Any = None
        self.entries: list[Listed] = []
        self.problem = "is missing" if text is None else "is empty"
        if text:
            self._load(text)

    @classmethod
    def read(cls: type[Kind], path: str) -> Kind:
        """Once for all the shards that ask."""
        if not is_offered(path):
            return cls(path, None, None)
        with open_file(path) as file:
            limits.INVENTORY_BYTES.require(path, file.size)
            return decoded(
                cls.__name__,
                file.state,
                lambda: cls(path, file.state, file.read(0, file.size)),
            )

    @property
    def nbytes(self) -> int:
        """It counts as small, since a merged index and a folder's own are needed by turns."""
        return 8 << 20

    @cached_property
    def by_name(self) -> dict[str, Listed]:
        named = ((name, each) for each in self.entries for name in (each.name, each.unpacked_name))
        return {name: each for name, each in named if name}

    def parse(self, document: Any) -> Iterator[Listed]:
        """It may raise whatever a wrong key or type does."""
        raise NotImplementedError

    def leaves_out(self, name: str) -> bool:
        """Whether a shard of this name lies in the folder unlisted, by design."""
        return False

    def is_of_another_run(self, name: str) -> bool:
        """Whether the name of an unlisted shard shows that it does not belong with the others."""
        return False

    def split_in(self, folder: str) -> str | None:
        """The name of the split that this folder holds, if it says so."""
        return None

    def why_missing(self) -> str:
        return self.WHY_MISSING

    def entry_for(self, name: str, content: str, shard: Shard) -> Any:
        """For a sound shard that gets this name, and whose file is at `content` just now."""
        raise NotImplementedError

    def document_with(self, entries: list[Any], shards: Sequence[Shard]) -> bytes:
        raise NotImplementedError

    def why_not_rebuilt(self, shards: Sequence[Shard]) -> str | None:
        """If the shards alone do not give a new one."""
        return None

    def _load(self, text: bytes) -> None:
        try:
            document = json.loads(text)
            entries = [*self.parse(document)]
            for name in (
                name for each in entries for name in (each.name, each.unpacked_name or "x")
            ):
                if not os.fsencode(name) or "\0" in name:
                    raise ValueError(f"{name!r} is no file name")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
            self.problem = f"is not what {self.LOADER} reads ({cause})"
        else:
            self.document, self.entries = document, entries


def require_keys(stored: Any, keys: Iterable[str]) -> None:
    """For those that the loader looks up, although they say nothing about the shards."""
    for key in keys:
        if key not in stored:
            raise KeyError(key)


def folder_above(folder: str) -> str | None:
    """None at the top of a store."""
    if is_url(folder) and normpath(folder).count("/") < 3:
        return None
    above = normpath(os.path.join(folder, ".."))
    return "" if above == "." else above
