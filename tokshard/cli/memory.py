"""Telling a lack of memory from a bug."""

import errno

from tokshard.core.errors import TokshardError
from tokshard.storage import system

_LARGEST_LIBRARY_BYTES = 256 << 20
# How a library that cannot be mapped and a thread that cannot start fail. They carry no code.
_SYMPTOMS = ImportError, OSError, RuntimeError, SystemError


def is_lack_of_memory(error: BaseException) -> bool:
    if isinstance(error, TokshardError):  # it has advice of its own, unless that is to install
        return isinstance(error.__cause__, ImportError) and is_lack_of_memory(error.__cause__)
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    limit = system.address_space_limit()
    is_near = limit is not None and limit - system.peak_address_space() < _LARGEST_LIBRARY_BYTES
    return is_near and isinstance(error, _SYMPTOMS)
