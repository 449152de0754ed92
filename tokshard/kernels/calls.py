"""Calling a kernel: its files, its memory and its failures."""

import ctypes
import errno
import mmap
import os
import threading
from collections.abc import Callable, Sequence

from tokshard.kernels.abi import GatherJob, IndexJob, KernelFiles, MarkerJob, OpenExtent, TokenJob
from tokshard.storage.guarded_maps import mapped_address
from tokshard.storage.local import File, changed, unreadable

KernelJob = TokenJob | IndexJob | MarkerJob | GatherJob

_PREAD = ctypes.cast(ctypes.CDLL(None).pread, ctypes.c_void_p).value or 0
_Pread = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int, *[ctypes.c_int64] * 3)
_AnyMemory = ctypes.c_char * (1 << 40)


class _Relay:
    """A `pread` for files that have no descriptor. It takes their numbers in the list instead."""

    def __init__(self, files: Sequence[File]) -> None:
        errors = self.errors = list[BaseException]()

        def pread(number: int, address: int, byte_count: int, byte_offset: int) -> int:
            try:
                return files[number].read_into(memory_at(address, byte_count), byte_offset)
            except BaseException as error:  # none can pass through the kernel
                errors.append(error)
                return -1

        self._callback = _Pread(pread)
        # `ctypes.cast` would make a cycle, which keeps the decoded files until a collection.
        self.address = ctypes.c_void_p.from_buffer(self._callback).value or 0


class Input:
    """Parts of open files, which a kernel reads as one: (file, byte offset, byte count)."""

    def __init__(self, parts: Sequence[tuple[File, int, int]]) -> None:
        self._paths = [file.path for file, _, _ in parts]
        files = [file for file, _, _ in parts]
        self._relay = _Relay(files) if any(file.descriptor < 0 for file in files) else None
        # A part may only stand in for bytes that are not to be read, and be longer than its file.
        addresses = [mapped_address(f) if at + count <= f.size else 0 for f, at, count in parts]
        rows = (
            OpenExtent(number if self._relay else file.descriptor, *place, address)
            for number, ((file, *place), address) in enumerate(zip(parts, addresses, strict=True))
        )
        self.is_mapped = any(addresses)
        self._extents = (OpenExtent * len(parts))(*rows)

    def run(self, library: str, symbol: str, job: KernelJob) -> None:
        self.bind(library, symbol, job)()

    def bind(self, library: str, symbol: str, job: KernelJob) -> Callable[[], None]:
        """`job` may be the first field of the larger job that the kernel takes."""
        from tokshard.kernels.loader import entry_point  # LLVM takes a while to import

        pread = self._relay.address if self._relay else _PREAD
        job.source = KernelFiles(pread, ctypes.addressof(self._extents), len(self._paths))
        kernel, address, source = entry_point(library, symbol), ctypes.addressof(job), job.source

        def call() -> None:
            kernel(address)
            if self._relay and self._relay.errors:
                raise self._relay.errors.pop()
            if source.failed:
                path = self._paths[source.failed - 1]
                if source.last_result == 0:
                    raise changed(path)
                code = ctypes.get_errno() or errno.EIO
                raise unreadable(path, OSError(code, os.strerror(code)))

        return call


def run_in_memory(library: str, symbol: str, job: ctypes.Structure) -> None:
    """For a kernel that reads no file."""
    from tokshard.kernels.loader import entry_point

    entry_point(library, symbol)(ctypes.addressof(job))


class Buffer:
    """Page-aligned memory that costs nothing until it is touched."""

    def __init__(self, byte_count: int) -> None:
        self.memory = memoryview(mmap.mmap(-1, byte_count, flags=mmap.MAP_PRIVATE))
        self.address = address_of(self.memory)


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.by_purpose: dict[str, Buffer] = {}


_buffers = _Buffers()


def thread_buffer(purpose: str, byte_count: int) -> Buffer:
    """This thread's buffer for one purpose, reused so that it stays in the CPU's cache."""
    buffer = _buffers.by_purpose.get(purpose)
    if buffer is None or len(buffer.memory) < byte_count:
        buffer = _buffers.by_purpose[purpose] = Buffer(byte_count)
    return buffer


def address_of(memory: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def memory_at(address: int, byte_count: int) -> memoryview:
    return memoryview(_AnyMemory.from_address(address)).cast("B")[:byte_count]
