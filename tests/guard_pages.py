"""Kernel buffers of exactly the size asked for, so that a stray access kills the test run."""

import ctypes
import mmap
import threading
from types import SimpleNamespace

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_local = threading.local()


def guarded_buffers(touching):
    """A stand-in for `thread_buffer`. A buffer can touch only one guard: at its start or end."""

    def thread_buffer(purpose, byte_count):
        room = getattr(_local, purpose, None)
        if room is None or len(room.memory) < byte_count:
            setattr(_local, purpose, room := _between_guards(byte_count))
        offset = len(room.memory) - byte_count if touching == "end" else 0
        if purpose != "frequencies":  # which its user leaves clear, and expects to find so
            ctypes.memset(room.address + offset, 0xA5, byte_count)
        view = room.memory[offset : offset + byte_count]
        return SimpleNamespace(memory=view, address=room.address + offset)

    return thread_buffer


def _between_guards(byte_count):
    page = mmap.PAGESIZE
    room = -(-byte_count // page) * page
    memory = mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (base, base + page + room):
        assert _mprotect(guard, page, 0) == 0
    return SimpleNamespace(memory=memoryview(memory)[page : page + room], address=base + page)
