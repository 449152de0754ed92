"""All that Linux and macOS do differently. The rest of the package calls only what both have."""

import contextlib
import errno
import os
import sys

# Linux cuts a read or a write of 2 GiB short, and macOS refuses it.
_BYTES_PER_CALL = 1 << 30
_FICLONE = 0x40049409

# How a file system says that it lacks a feature. On macOS, the first two are different numbers.
UNSUPPORTED = frozenset((errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS))


def usable_cores() -> int:
    """Slurm and taskset grant fewer than the machine has."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def core_cache_bytes() -> int:
    """The size of a core's L2 cache, or 0 if the system does not tell."""
    path = "/sys/devices/system/cpu/cpu0/cache/index2/size"
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        return int(file.read().removesuffix(b"K\n")) << 10
    return 0


def read_some(descriptor: int, byte_count: int, byte_offset: int) -> bytes:
    return os.pread(descriptor, min(byte_count, _BYTES_PER_CALL), byte_offset)


def write_some(descriptor: int, data: bytes | memoryview, byte_offset: int) -> int:
    return os.pwrite(descriptor, data[:_BYTES_PER_CALL], byte_offset)


def start_writeback(descriptor: int, byte_offset: int, byte_count: int) -> None:
    """Sets the disk to work now, and not at the sync. Dirty pages stay cached."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, byte_offset, byte_count, os.POSIX_FADV_DONTNEED)


def sync(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache, which may write it out of order."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in {*UNSUPPORTED, errno.EINVAL, errno.ENOTTY}:
                raise
    os.fsync(descriptor)


def share_blocks(source: int, target: int) -> bool:
    """Whether the file system has made the target a copy of the source, at no cost."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source)
            return True
    return False


def copy_permissions(source: str, target: str) -> None:
    """On Linux, with access lists. On macOS, `copystat` would copy the flag that locks a file."""
    import shutil

    if sys.platform == "linux":
        shutil.copystat(source, target)
        os.utime(target)  # rsync and caches must see that it changed
    else:
        shutil.copymode(source, target)


def can_be_read_again(path: str) -> bool:
    """By another process: it is no pipe, and no name for a descriptor of this one."""
    return os.path.isfile(path) and not path.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))


def folded(path: str) -> str:
    """Equal for all names that may be one file, where case and the form of accents do not count."""
    if path.isascii():
        return path.lower()
    import unicodedata

    return unicodedata.normalize("NFD", path).casefold()
