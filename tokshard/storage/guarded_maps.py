"""Letting a kernel read the page cache in place, which saves copying it.

A mapped file that shrinks, or a failing disk, raises SIGBUS. So only the command maps, since it
owns its process. Its handler puts zeros in place of the map, and the reading runs to its end. That
result is thrown away, and the same range is read with `pread`, which says what is wrong.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tokshard.core.errors import UnreadableError
from tokshard.core.shard import FileState
from tokshard.storage import memory
from tokshard.storage.files import require_unchanged
from tokshard.storage.local import File

Result = TypeVar("Result")

SMALLEST_BYTES = 2 << 20  # for less, a copy is quicker
_PROBES = 4


@dataclass
class _Map:
    address: int  # 0 if the file is copied
    has_faulted: bool = False


class _ThreadState(threading.local):
    maps: dict[FileState, _Map] | None = None  # None while nothing may be mapped


_thread = _ThreadState()
_is_guarded = False


def guard_this_process() -> None:
    """Until this is called, nothing is mapped."""
    global _is_guarded
    _is_guarded = os.environ.get("TOKSHARD_MAP") != "0" and memory.catch_bus_errors(_recover)


def with_maps(read: Callable[[], Result]) -> Result:
    """`read` may run twice, and must keep no address. Within it, `offer` may map files."""
    if not _is_guarded or _thread.maps is not None:
        return read()
    maps = _thread.maps = {}
    try:
        result = read()
        if _are_sound(maps):
            return result
    except Exception:
        if _are_sound(maps):
            raise
    finally:
        _thread.maps = None
        for state, each in maps.items():
            if each.address:
                memory.unmap(each.address, state.size)
    return read()


def offer(file: File, start: int, stop: int) -> None:
    """These bytes are about to be read. The first offer of a file decides whether it is mapped."""
    if stop - start < SMALLEST_BYTES or _thread.maps is None or file.state in _thread.maps:
        return
    # Where the disk has to be read, `pread` reads further ahead, and waits without a page fault.
    probes = (stop - 1 - (stop - start) * number // _PROBES for number in range(_PROBES))
    is_worth_it = file.descriptor >= 0 and memory.is_cached(file.descriptor, probes)
    _thread.maps[file.state] = _Map(is_worth_it and memory.map_whole(file.descriptor, file.size))


def mapped_address(file: File) -> int:
    """Of its first byte, or 0."""
    return each.address if _thread.maps and (each := _thread.maps.get(file.state)) else 0


def _are_sound(maps: dict[FileState, _Map]) -> bool:
    try:
        # What was cut off within the last page reads as zeros, and raises no signal.
        require_unchanged(state for state, each in maps.items() if each.address)
    except UnreadableError:
        return False
    return not any(each.has_faulted for each in maps.values())


def _recover(address: int) -> bool:
    """It runs on the thread that has faulted."""
    for state, each in (_thread.maps or {}).items():
        if each.address and 0 <= address - each.address < state.size:
            each.has_faulted = True
            return memory.replace_with_zeros(each.address, state.size)
    return False
