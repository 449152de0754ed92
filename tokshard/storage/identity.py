"""What tells a local file from another of the same name, size and modification time.

Usually that is its inode number. A FUSE driver makes those up: one file may get another number with
each mount or look-up, and a file that replaces it may get the same. So there, the time of the last
change and a sample of the bytes take the number's place.
"""

import os

from tokshard.storage import system
from tokshard.storage.call import per_call

_SAMPLE_BYTES = 4096

_fuse_devices = per_call(lambda: system.fuse_devices())
# A file that has kept its number is not sampled twice, and may get a link or another mode.
_sampled = per_call(dict[tuple[str, int, int, int], int])


def is_on_fuse(status: os.stat_result) -> bool:
    return system.may_be_fuse(status.st_dev) and status.st_dev in _fuse_devices()


def identity_of(path: str, descriptor: int, status: os.stat_result) -> int:
    if not is_on_fuse(status):
        return status.st_ino
    sampled, key = _sampled(), (path, status.st_ino, status.st_size, status.st_mtime_ns)
    if key not in sampled:
        sampled[key] = _fingerprint(descriptor, status)
    return sampled[key]


def _fingerprint(descriptor: int, status: os.stat_result) -> int:
    import xxhash

    digest, last = xxhash.xxh3_64(b"%d" % status.st_ctime_ns), status.st_size - _SAMPLE_BYTES
    for byte_offset in (0, last // 2, last) if last > 0 else (0,):
        digest.update(system.read_some(descriptor, _SAMPLE_BYTES, byte_offset))
    return digest.intdigest()
