import mmap

from tokshard.core.shard import FileState
from tokshard.storage.files import reopen
from tokshard.storage.local import changed, unreadable


def map_file(state: FileState) -> mmap.mmap:
    """A read-only map of the whole file, which lasts until its last view is gone."""
    with reopen(state) as file:
        try:
            return mmap.mmap(file.descriptor, state.size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise unreadable(state.path, error) from error
        except ValueError as error:
            raise changed(state.path) from error
