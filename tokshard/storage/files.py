"""Opening a file that may be local or at a URL."""

import os
from collections.abc import Iterable

from tokshard.core.shard import FileState
from tokshard.core.urls import is_url
from tokshard.storage.local import File, changed, state_from, unreadable


def open_file(path: str, expected: FileState | None = None) -> File:
    if not is_url(path):
        return File(path, expected)
    from tokshard.storage.remote.file import RemoteFile  # a local scan does without the drivers

    return RemoteFile(path, expected)


def reopen(state: FileState) -> File:
    """Raises if the file has changed since it had this state."""
    return open_file(state.path, state)


def require_unchanged(states: Iterable[FileState]) -> None:
    for state in states:
        if _state_now(state.path) != state:
            raise changed(state.path)


def _state_now(path: str) -> FileState:
    if is_url(path):
        from tokshard.storage.remote.listings import current_state

        return current_state(path)
    try:
        return state_from(path, os.stat(path))
    except OSError as error:
        raise unreadable(path, error) from error
