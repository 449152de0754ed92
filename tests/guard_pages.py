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
        room = -(-byte_count // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = mmap.mmap(-1, room + 2 * mmap.PAGESIZE)
        memory.write(b"\xa5" * len(memory))
        base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        for guard in (base, base + mmap.PAGESIZE + room):
            assert _mprotect(guard, mmap.PAGESIZE, 0) == 0
        offset = mmap.PAGESIZE + (room - byte_count if touching == "end" else 0)
        view = memoryview(memory)[offset : offset + byte_count]
        setattr(_local, purpose, view)
        return SimpleNamespace(memory=view, address=base + offset)

    return thread_buffer
