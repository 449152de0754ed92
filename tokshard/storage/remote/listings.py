"""What one call has learnt of the stores, so that it asks nothing twice."""

import copy
import functools
from collections.abc import Callable
from typing import TypeVar

from tokshard.core.errors import RefusedError, UnreadableError
from tokshard.core.shard import FileState
from tokshard.core.urls import is_web
from tokshard.storage.call import per_call
from tokshard.storage.remote import stores
from tokshard.storage.remote.driver import StoreListing, StoreObject

Answer = TypeVar("Answer")

_entries = per_call(dict[str, StoreObject | UnreadableError | None])
_listings = per_call(dict[str, StoreListing | UnreadableError | None])


def entry_of(url: str) -> StoreObject | None:
    url = url.rstrip("/")
    folder, _, name = url.rpartition("/")
    listing = None if url in _entries() else _listings().get(folder)
    if isinstance(listing, StoreListing) and (listing.is_complete or name in listing.entries):
        return listing.entries.get(name)
    return _once(_entries(), stores.look, url)


def is_folder(url: str) -> bool:
    """A folder may be open to listing although its own name is refused, or unknown."""
    if isinstance(listing := _listings().get(url.rstrip("/")), StoreListing) and listing.entries:
        return True
    try:
        entry = entry_of(url)
    except RefusedError:
        if children(url):
            return True
        raise
    return entry.is_folder if entry else is_web(url) and bool(children(url))


def children(url: str) -> dict[str, StoreObject]:
    listing = _once(_listings(), stores.list_folder, url.rstrip("/"))
    return listing.entries if listing else {}


def children_of_listed(url: str) -> dict[str, StoreObject]:
    """For a folder that its parent lists. In a store, one that is empty may have no listing."""
    listing = _once(_listings(), stores.list_folder, url.rstrip("/"))
    if is_web(url) and not (listing and (listing.entries or listing.is_complete)):
        advice = "check the server, or name the shards in it with --from"
        raise UnreadableError(url, "is listed as a folder, but has no index page", advice)
    return listing.entries if listing else {}


def state_of(url: str) -> FileState:
    entry = entry_of(url)
    if entry and not entry.is_folder and not entry.stamp:
        entry = _once(_entries(), stores.look, url)
    return _state(url, entry)


def current_state(url: str) -> FileState:
    stores.require_no_failed_read(url)
    return fresh_state(url)


def fresh_state(url: str) -> FileState:
    return _state(url, stores.look(url))


def fetch_whole(state: FileState, start: int, stop: int) -> bytes:
    return b"".join(stores.fetch(state, start, stop))


# Each step opens a file again, and reads the same header or bisects the same index.
small_reads = per_call(lambda: functools.lru_cache(4096)(fetch_whole))


def _state(url: str, entry: StoreObject | None) -> FileState:
    if entry is None:
        advice = "check the URL, and that nothing is moving or deleting the object"
        raise UnreadableError(url, "cannot be read: there is no such object", advice)
    if entry.stamp is None:
        raise UnreadableError(url, "is a folder, not a file", "name a file")
    return FileState(url, *entry.stamp)


def _once(
    known: dict[str, Answer | UnreadableError | None],
    ask: Callable[[str], Answer | None],
    url: str,
) -> Answer | None:
    """A failure is kept too: it has been tried several times already."""
    try:
        answer = known[url]
    except KeyError:
        try:
            answer = ask(url)
        except UnreadableError as error:
            answer = copy.copy(error)  # without the frames
        known[url] = answer
    if isinstance(answer, UnreadableError):
        raise copy.copy(answer)
    return answer
