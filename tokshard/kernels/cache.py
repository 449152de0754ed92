"""Compiled kernels on disk. What is read here gets executed, so it must be ours and whole."""

import contextlib
import os
import stat
import tempfile
from pathlib import Path

import xxhash

_DIGEST_BYTES = xxhash.xxh3_128().digest_size


def cache_folder() -> Path:
    if chosen := os.environ.get("TOKSHARD_KERNEL_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tokshard")


def fetch(key: str) -> bytes | None:
    folder = cache_folder()
    try:
        if not (_private(folder.stat()) and _private((folder / key).stat())):
            return None
        stored = (folder / key).read_bytes()
    except OSError:
        return None
    code = stored[_DIGEST_BYTES:]
    return code if stored[:_DIGEST_BYTES] == _digest(key, code) else None


def store(key: str, code: bytes) -> bool:
    """Whether it worked. Racing writers each rename a whole file into place."""
    folder = cache_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _private(folder.stat()):
            return False
        descriptor, temporary = tempfile.mkstemp(dir=folder, prefix=".")
    except OSError:
        return False
    try:
        with open(descriptor, "wb") as file:
            file.write(_digest(key, code) + code)
        os.chmod(temporary, 0o644)
        os.replace(temporary, folder / key)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        return False
    return True


def _private(status: os.stat_result) -> bool:
    writable_by_others = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (0, os.geteuid()) and not writable_by_others


def _digest(key: str, code: bytes) -> bytes:
    return xxhash.xxh3_128_digest(key.encode() + code)
