"""All that Linux and macOS do differently. The rest of the package calls only what both have."""

import contextlib
import errno
import os
import resource
import sys
from collections.abc import Iterator

# Linux cuts a read or a write of 2 GiB short, and macOS refuses it.
_BYTES_PER_CALL = 1 << 30
_FICLONE = 0x40049409
_MOUNTS = "/proc/self/mountinfo"

# How a file system says that it lacks a feature. On macOS, the first two are different numbers.
UNSUPPORTED = frozenset((errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS))
# How it declines to set an owner, a mode or a time. EINVAL is for an owner that it cannot map.
_DECLINED = UNSUPPORTED | {errno.EPERM, errno.EACCES, errno.EINVAL}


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


def raise_file_limit(wanted: int) -> int:
    """As far as this process may. Returns how many files it can then have open."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, most = (wanted if each == resource.RLIM_INFINITY else each for each in limits)
    if soft < (reachable := min(wanted, most)):
        with contextlib.suppress(OSError, ValueError):  # macOS has a lower ceiling than it tells
            resource.setrlimit(resource.RLIMIT_NOFILE, (reachable, limits[1]))
            return reachable
    return soft


def address_space_limit() -> int | None:
    """That of `ulimit -v`, in bytes."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def peak_address_space() -> int:
    """In bytes, or 0 if the system does not tell."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        return sum(int(line.split()[1]) << 10 for line in status if line.startswith(b"VmPeak:"))
    return 0


def may_be_fuse(device: int) -> bool:
    """Not if it is a disk, which spares most scans the list of mounts."""
    return sys.platform == "linux" and os.major(device) == 0


def fuse_devices() -> set[int]:
    devices = set()
    with contextlib.suppress(OSError), open(_MOUNTS, "rb") as mounts:
        for mount, _, file_system in (line.partition(b" - ") for line in mounts):
            if file_system.startswith((b"fuse ", b"fuse.")):
                devices.add(os.makedev(*map(int, mount.split()[2].split(b":"))))
    return devices


def read_some(descriptor: int, byte_count: int, byte_offset: int) -> bytes:
    return os.pread(descriptor, min(byte_count, _BYTES_PER_CALL), byte_offset)


def write_some(descriptor: int, data: bytes | memoryview, byte_offset: int) -> int:
    return os.pwrite(descriptor, data[:_BYTES_PER_CALL], byte_offset)


def start_writeback(descriptor: int, byte_offset: int, byte_count: int) -> None:
    """Sets the disk to work now, and not at the sync. Dirty pages stay cached."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, byte_offset, byte_count, os.POSIX_FADV_DONTNEED)


def write_back(descriptor: int) -> None:
    """On Linux, a page that has been written back changes its file's times at its next write."""
    if sys.platform == "linux":
        os.fdatasync(descriptor)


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


def copy_owner(source: str, target: int) -> None:
    """As far as that is allowed."""
    status = os.stat(source)
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with _unless_declined():
            os.fchown(target, *owner)


def copy_permissions(source: str, target: str) -> None:
    """On Linux, with access lists. On macOS, `copystat` would copy the flag that locks a file."""
    import shutil

    if sys.platform == "linux":
        with _unless_declined():
            shutil.copystat(source, target)
        touch(target)  # rsync and caches must see that it changed
    copy_mode(source, target)


def touch(path: str) -> None:
    with _unless_declined():
        os.utime(path)


def copy_mode(source: str, target: str) -> None:
    """A mount that gives all its files one mode may refuse even to set that one."""
    if (mode := os.stat(source).st_mode) != os.stat(target).st_mode:
        os.chmod(target, mode & 0o7777)


@contextlib.contextmanager
def _unless_declined() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _DECLINED:
            raise


def can_be_read_again(path: str) -> bool:
    """By another process: it is no pipe, and no name for a descriptor of this one."""
    return os.path.isfile(path) and not path.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))


def folded(path: str) -> str:
    """Equal for all names that may be one file, where case and the form of accents do not count."""
    if path.isascii():
        return path.lower()
    import unicodedata

    return unicodedata.normalize("NFD", path).casefold()
