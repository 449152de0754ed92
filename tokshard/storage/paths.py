"""`os.path`, for a path that may be a URL. Where a store gives no answer, these raise."""

import os
from typing import TYPE_CHECKING

from tokshard.core.errors import RefusedError, TokshardError
from tokshard.core.urls import is_url

if TYPE_CHECKING:
    from tokshard.storage.remote.driver import StoreObject


def lexists(path: str) -> bool:
    return _entry(path) is not None if is_url(path) else os.path.lexists(path)


def exists(path: str) -> bool:
    return _entry(path) is not None if is_url(path) else os.path.exists(path)


def is_offered(path: str) -> bool:
    """For a companion that a shard can do without. A signed link opens no other object."""
    try:
        return lexists(path)
    except RefusedError:
        return False


def isfile(path: str) -> bool:
    if not is_url(path):
        return os.path.isfile(path)
    return (entry := _entry(path)) is not None and not entry.is_folder


def isdir(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    from tokshard.storage.remote.listings import is_folder

    return is_folder(path)


def listdir(folder: str) -> list[str]:
    """Nothing, for a URL that is not a folder, or that the user may not list."""
    if not is_url(folder):
        return os.listdir(folder or ".")
    from tokshard.storage.remote.listings import children

    try:
        return list(children(folder))
    except RefusedError:
        return []


def getsize(path: str) -> int:
    if not is_url(path):
        return os.path.getsize(path)
    from tokshard.storage.remote.listings import state_of

    return state_of(path).size


def normpath(path: str) -> str:
    if not is_url(path):
        return os.path.normpath(path)
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{rest and os.path.normpath(rest)}"


def abspath(path: str) -> str:
    return normpath(path) if is_url(path) else os.path.abspath(path)


def realpath(path: str) -> str:
    return normpath(path) if is_url(path) else os.path.realpath(path)


def require_local(path: str | None, instead: str) -> None:
    if path and is_url(path):
        raise TokshardError(f"{path}: is a URL; {instead}")


def require_local_output(path: str | None) -> None:
    require_local(path, "tokshard writes only local files, so name a local path, and upload that")


def _entry(url: str) -> "StoreObject | None":
    from tokshard.storage.remote.listings import entry_of

    return entry_of(url)
