"""What keeps a run harmless, and makes silent misbehaviour loud."""

import os
import resource
import signal
import sys
from typing import Any

from tests.guard_pages import guarded_buffers

MOST_FILE_BYTES = 64 << 20
MOST_MEMORY_BYTES = 4 << 30  # libFuzzer looks at its own, lower limit only once a second

# The audit events that change a file, and which of their arguments are paths.
_CHANGES = {
    "os.chmod": (0,),
    "os.link": (0, 1),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "shutil.rmtree": (0,),
}

breaches: list[str] = []  # kept here as well, since tokshard may catch what is raised


def confine(*folders: str) -> None:
    """From now on, this process opens no socket, and changes files only in these folders."""
    inside = tuple(os.path.abspath(folder) + os.sep for folder in folders)

    def refuse(breach: str) -> None:
        breaches.append(breach)
        raise PermissionError(breach)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith("socket."):
            refuse("used the network")
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        for place in (0,) if is_write else _CHANGES.get(event, ()):
            if isinstance(path := arguments[place], int):
                continue
            if not (os.path.abspath(os.fsdecode(path)) + os.sep).startswith(inside):
                refuse("wrote outside its folder")

    sys.dont_write_bytecode = True
    sys.addaudithook(audit)
    signal.signal(signal.SIGXFSZ, lambda *_: breaches.append("wrote too large a file"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MOST_FILE_BYTES, MOST_FILE_BYTES))
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class GuardPages:
    """Puts every kernel buffer against a page that cannot be touched."""

    def __init__(self) -> None:
        self.side = "end"
        buffers = {side: guarded_buffers(side) for side in ("start", "end")}
        for name, module in sys.modules.items():
            if name.startswith("tokshard.") and hasattr(module, "thread_buffer"):
                module.thread_buffer = lambda *request: buffers[self.side](*request)
