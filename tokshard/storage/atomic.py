"""Small files that readers see whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from tokshard.core.errors import TokshardError
from tokshard.storage import system
from tokshard.storage.paths import require_local_output


def replace_file(path: str, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """What is written takes the place of the file once the block has ended without an error."""
    with _beside(path) as (target, temporary):
        with open(temporary, "wb") as file:
            yield file
            file.flush()
            system.sync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            system.copy_mode(target, temporary)
        os.replace(temporary, target)


def require_writable(path: str) -> None:
    """So that a job fails before its work, and not after it."""
    with _beside(path):
        pass


@contextlib.contextmanager
def _beside(path: str) -> Iterator[tuple[str, str]]:
    """The file that `path` leads to, and a new, hidden one in its folder."""
    require_local_output(path)
    target = os.path.realpath(path)
    if path.endswith("/") or (os.path.exists(target) and not os.path.isfile(target)):
        raise TokshardError(f"{path}: is a folder, pipe or device; name a file to write")
    temporary = os.path.join(os.path.dirname(target), f".tokshard-{os.urandom(8).hex()}")
    try:
        with contextlib.suppress(FileNotFoundError):
            os.stat(target)  # its name may be too long
        open(temporary, "xb").close()
        yield target, temporary
    except OSError as error:
        raise TokshardError(
            f"{path}: cannot write: {error.strerror}; check its folder, or name another file"
        ) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
