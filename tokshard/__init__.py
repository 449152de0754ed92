"""Inspect, validate and repair the binary token shards that language models train from.

The names in `__all__` are the whole public interface; every submodule is private.
"""

from typing import TYPE_CHECKING

from tokshard.core.version import VERSION

__version__ = VERSION
__all__ = [
    "Finding",
    "Report",
    "TokshardError",
    "convert",
    "diff",
    "grep",
    "open",
    "repair",
    "scan",
    "undo",
]

if TYPE_CHECKING:
    from tokshard.api import (
        Finding,
        Report,
        TokshardError,
        convert,
        diff,
        grep,
        open,
        repair,
        scan,
        undo,
    )
else:
    # On first use, so that the command can tune the interpreter before it imports anything.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tokshard' has no attribute {name!r}")
        from tokshard import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
