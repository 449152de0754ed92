"""A task on its way to another machine, and its results on their way back.

Dask sees only bytes and `pickle.loads`. So the scheduler needs no tokshard, and a worker loads none
of our code before it has compared versions.
"""

import io
import os
import pickle
import socket
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple

import cloudpickle

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.core.program import source_digest
from tokshard.core.shard import FileState
from tokshard.core.urls import is_url
from tokshard.core.version import VERSION
from tokshard.storage.access import known_secrets
from tokshard.storage.call import Call, current_call, within
from tokshard.storage.files import reopen
from tokshard.storage.local import File, changed

INSTALL_ALIKE = "install the same tokshard and Python on every worker, and restart them"
_MOUNT_ALIKE = "mount the same file system at the same path on every worker"
_REACH_ALIKE = "give every worker the endpoint and credentials that this machine has"


class Task:
    """A function over some items. It may hold open files, which the worker opens for itself."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        packer = _Packer(work := io.BytesIO())
        packer.dump((function, items))
        self._files = packer.files
        access = pickle.dumps((current_call().id, dict(known_secrets())))
        self.payload = pickle.dumps(_Performance(_identity(), work.getvalue(), {"access": access}))

    def results(self, reply: bytes | str) -> list[Any]:
        """Raises what the function would have raised here, or else what ails the worker."""
        if isinstance(reply, str):
            raise TokshardError(reply)
        results, error, host, cannot_open = pickle.loads(reply)
        if isinstance(error, UnreadableError) and (state := self._files.get(error.path)):
            if not cannot_open:
                raise type(error)(state.path, error.cause, error.advice)
            _open(state)  # if that fails here too, the file is at fault
            cause = error.cause if error.cause.startswith("cannot") else "is a different file there"
            remedy = _REACH_ALIKE if is_url(state.path) else _MOUNT_ALIKE
            raise TokshardError(f"the worker on {host} cannot see {error.path} ({cause}); {remedy}")
        if error:
            raise error
        return list(results)


def perform(identity: str, work: bytes, extras: Mapping[str, Any]) -> bytes | str:
    """On the worker. Every version must keep this name, these arguments and the refusal as text."""
    host = socket.gethostname()
    if identity != _identity():
        return f"the worker on {host} has {_identity()}, not {identity}; {INSTALL_ALIKE}"
    with ExitStack() as stack:
        unpacker = _Unpacker(work, stack)
        try:
            call_id, secrets = pickle.loads(extras["access"])
            stack.enter_context(within(_call_here(call_id)))
            known_secrets().update(secrets)
            function, items = unpacker.load()
            return pickle.dumps(_Answer([*map(function, items)], None, host))
        except UnreadableError as error:
            state = unpacker.files.get(error.path)
            reply = _Answer([], error, host, cannot_open=state is not None and not _opens(state))
        except TokshardError as error:
            reply = _Answer([], TokshardError(f"the worker on {host}: {error}"), host)
        except Exception:
            reply = _Answer([], RuntimeError(f"on {host}: {traceback.format_exc()}"), host)
    return pickle.dumps(reply)


@lru_cache(4)
def _call_here(id: bytes) -> Call:
    """The tasks of one scan share their connections. A later scan shares nothing with them."""
    return Call(id)


class _Answer(NamedTuple):
    results: list[Any]
    error: Exception | None
    host: str
    cannot_open: bool = False


class _Performance:
    """To unpickle it is to perform it."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return perform, self._arguments


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Makes the paths of files absolute, since a worker has another working folder."""

    def __init__(self, output: io.BytesIO) -> None:
        super().__init__(output)
        self.files: dict[str, FileState] = {}  # by the worker's spelling

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        state = value.state if isinstance(value, File) else value
        if not isinstance(state, FileState):
            return None
        # Not `abspath`, which takes "link/.." for the link's own folder.
        is_anchored = is_url(state.path) or os.path.isabs(state.path)
        path = state.path if is_anchored else os.path.join(os.getcwd(), state.path)
        self.files[path] = state
        return isinstance(value, File), *state._replace(path=path)


class _Unpacker(pickle.Unpickler):
    def __init__(self, work: bytes, stack: ExitStack) -> None:
        super().__init__(io.BytesIO(work))
        self._stack = stack
        self.files: dict[str, FileState] = {}

    def persistent_load(self, reference: Any) -> File | FileState:
        is_open, *fields = reference
        state = FileState(*fields)
        self.files[state.path] = state
        return self._stack.enter_context(reopen(state)) if is_open else state


def _open(state: FileState) -> None:
    """Opening a URL asks the store nothing."""
    if is_url(state.path):
        from tokshard.storage.remote.listings import fresh_state

        if fresh_state(state.path) != state:
            raise changed(state.path)
    else:
        reopen(state).close()


def _opens(state: FileState) -> bool:
    try:
        _open(state)
    except UnreadableError:
        return False
    return True


def _identity() -> str:
    """With Python's version, because closures travel as bytecode."""
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    return f"tokshard {VERSION} (source {source_digest().hex()[:8]}, {python})"
