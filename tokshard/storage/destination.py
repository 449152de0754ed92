"""A folder that receives a new set of files: all of them, or none."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from tokshard.core.errors import TokshardError
from tokshard.storage.journal import STATE_FOLDER
from tokshard.storage.output import sync_folder
from tokshard.storage.transaction import locked, require_absent


@contextlib.contextmanager
def destination(out: str) -> Iterator[str]:
    """Yields where to write. A new folder is filled under a hidden name, and renamed at the end."""
    if os.path.isdir(out):
        yield out
        return
    if not out or os.path.lexists(out):
        raise TokshardError(f"{out!r} is not a folder; pass a new or an existing folder as --out")
    parent, name = os.path.split(os.path.abspath(out))
    holder = os.path.join(parent, f".{name}.tokshard-partial")
    partial = os.path.join(holder, "files")
    try:
        with locked(holder):
            shutil.rmtree(partial, ignore_errors=True)  # left by a killed run
            os.mkdir(partial)
            try:
                yield partial
                for folder, _, _ in os.walk(partial):
                    if STATE_FOLDER not in folder.removeprefix(partial):
                        sync_folder(folder)
                require_absent([out])
                os.rename(partial, os.path.join(parent, name))
                sync_folder(parent)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    finally:
        with contextlib.suppress(OSError):
            os.rmdir(holder)
