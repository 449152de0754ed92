"""Files that are compressed as a whole."""

import importlib
import importlib.util
import io
import sys
import zlib
from typing import Any, Literal, NamedTuple

from tokshard.core import limits
from tokshard.storage.local import File
from tokshard.storage.streams import FileReader

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# By the name that a method has as a suffix. pyarrow has those that Python lacks.
_MODULES = {"zstd": _ZSTD, "gz": "gzip", "bz2": "bz2", "br": "pyarrow", "snappy": "pyarrow"}
_ARROW_NAMES = {"br": "brotli", "snappy": "snappy"}
METHODS = tuple(_MODULES)
_STEP_BYTES = 1 << 20


class Inflation(NamedTuple):
    data: bytearray
    # Why it ends there. What came out of a damaged stream before it failed may be wrong too.
    end: Literal["whole", "more", "cut", "damaged"]

    @property
    def nbytes(self) -> int:
        return len(self.data)


def is_installed(method: str) -> bool:
    try:
        importlib.import_module(_MODULES[method])
    except ImportError:
        return False
    return True


def inflate(file: File, method: str, most_bytes: int) -> Inflation:
    """It stops soon after so many bytes."""
    library, data = importlib.import_module(_MODULES[method]), bytearray()
    errors = OSError, ValueError, zlib.error, getattr(library, "ZstdError", OSError)
    try:
        with _stream(file, method, library) as stream:
            while len(data) <= most_bytes:
                if not (more := stream.read1(min(most_bytes + 1, _STEP_BYTES))):
                    return Inflation(data, "whole")
                data += more
    except EOFError:
        return Inflation(data, "cut")
    except errors:
        return Inflation(data, "damaged")
    return Inflation(data, "more")


def deflate(data: bytes | bytearray, method: str) -> bytes:
    library = importlib.import_module(_MODULES[method])
    if method in _ARROW_NAMES:
        return bytes(library.compress(data, _ARROW_NAMES[method]))
    return bytes(library.compress(data))


def _stream(file: File, method: str, library: Any) -> Any:
    if method == "snappy":  # which cannot stop halfway
        limits.INFLATED_BYTES.require(file.path, _snappy_size(file.head))
        whole = library.decompress(file.read(0, file.size), _snappy_size(file.head), method)
        return io.BytesIO(whole)
    if method in _ARROW_NAMES:
        return library.CompressedInputStream(FileReader(file), _ARROW_NAMES[method])
    return library.open(FileReader(file))


def _snappy_size(head: bytes) -> int:
    """It comes first, seven bits to a byte."""
    size = 0
    for place, byte in enumerate(head[:5]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return size
