"""The calls for maps and SIGBUS that Python lacks. Their layouts are those of 64-bit Linux."""

import ctypes
import mmap
import os
import signal
import sys
from collections.abc import Callable, Iterable

_MACHINES = ("x86_64", "aarch64")
_MAP_FIXED, _SA_SIGINFO, _RWF_NOWAIT = 0x10, 4, 8
_TMPFS = 0x01021994
# ext4, XFS, Btrfs, F2FS, overlayfs. On a network, each fault may have to ask a server.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x794C7630}

_libc = ctypes.CDLL(None)
_word = ctypes.c_int64
_mmap = ctypes.CFUNCTYPE(_word, *[_word] * 6)(("mmap", _libc))
_munmap = ctypes.CFUNCTYPE(ctypes.c_int, _word, _word)(("munmap", _libc))


class _SignalInfo(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_int * 2), ("code", ctypes.c_int), ("address", _word))


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_SignalInfo), ctypes.c_void_p)


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", _Handler),
        ("mask", _word * 16),
        ("flags", ctypes.c_int),
        ("restorer", _word),
    )


_installed: list[_Action] = []  # the system holds their handlers' addresses


def catch_bus_errors(recover: Callable[[int], bool]) -> bool:
    """`recover` takes the address. If it declines, the signal has its earlier effect.

    Python's own handlers run later, which is too late. This one may run Python at once, because a
    fault interrupts only the load that caused it, just as a callback would.
    """
    if sys.platform != "linux" or os.uname().machine not in _MACHINES or sys.maxsize < 2**32:
        return False
    earlier = _Action()

    def handle(number: int, info: "ctypes._Pointer[_SignalInfo]", _: object) -> None:
        is_a_fault = info.contents.code > 0  # and not sent by another process
        if not (is_a_fault and recover(info.contents.address)):
            _libc.sigaction(number, ctypes.byref(earlier), None)
            signal.raise_signal(number)

    _installed.append(action := _Action(_Handler(handle), flags=_SA_SIGINFO))
    return not _libc.sigaction(signal.SIGBUS, ctypes.byref(action), ctypes.byref(earlier))


def is_cached(descriptor: int, byte_offsets: Iterable[int]) -> bool:
    """Whether these bytes are in the page cache of a local file system.

    `mincore` would say so of any file that this user cannot write to.
    """
    status = (_word * 15)()  # a `struct statfs`, which begins with the type
    if _libc.fstatfs(descriptor, status) or status[0] not in _LOCAL:
        return bool(status[0] == _TMPFS)
    return all(_reads_without_waiting(descriptor, at) for at in byte_offsets)


def _reads_without_waiting(descriptor: int, byte_offset: int) -> bool:
    """Not by `os.preadv`, which takes no flags in a Python that was built for older systems."""
    byte, preadv2 = ctypes.c_char(), getattr(_libc, "preadv2", None)
    vector = (_word * 2)(ctypes.addressof(byte), 1)
    return bool(preadv2 and preadv2(descriptor, vector, 1, _word(byte_offset), _RWF_NOWAIT) == 1)


def map_whole(descriptor: int, byte_count: int) -> int:
    """The address, or 0. Only the pages that are touched cost anything."""
    return max(int(_mmap(0, byte_count, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)), 0)


def replace_with_zeros(address: int, byte_count: int) -> bool:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    return bool(_mmap(address, byte_count, mmap.PROT_READ, flags, -1, 0) == address)


def unmap(address: int, byte_count: int) -> None:
    _munmap(address, byte_count)
