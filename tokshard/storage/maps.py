import mmap
import os
from contextlib import suppress

from tokshard.core.shard import FileState
from tokshard.core.urls import is_url
from tokshard.storage import system
from tokshard.storage.files import reopen
from tokshard.storage.identity import is_on_fuse
from tokshard.storage.local import File, changed, unreadable


def map_file(state: FileState) -> mmap.mmap:
    """A read-only map of the whole file, which lasts until its last view is gone."""
    with reopen(state) as file:
        try:
            return mmap.mmap(file.descriptor, state.size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise unreadable(state.path, error) from error
        except ValueError as error:
            raise changed(state.path) from error


def expose_mapped_writes(state: FileState) -> None:
    """A write through a map changes the file's times only if the page was clean. So clean all."""
    if not is_url(state.path):
        with reopen(state) as file, suppress(OSError):
            # There, a sync may upload a file that is still being written, or drop a cached one.
            if not is_on_fuse(os.fstat(file.descriptor)):
                system.write_back(file.descriptor)


class MappedFile(File):
    """A map, read as a file is. It needs no path, so the file may have moved."""

    def __init__(self, state: FileState, memory: mmap.mmap) -> None:
        self.state, self._memory = state, memory

    def read(self, byte_offset: int, byte_count: int) -> bytes:
        return self._memory[byte_offset : byte_offset + byte_count]

    def close(self) -> None:
        """The map lasts until its last view is gone."""
