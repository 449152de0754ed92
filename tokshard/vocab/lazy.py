"""Libraries and downloads that only some jobs need."""

import importlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tokshard.core.errors import TokshardError

T = TypeVar("T")


def import_extra(module: str, needed_by: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TokshardError(
            f"{needed_by}: needs {module}, which cannot be imported; install the huggingface "
            "extra: pip install '.[huggingface]' in a clone of tokshard"
        ) from error


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but it remembers a failure too, and threads wait for one call."""
    lock = threading.Lock()
    outcome: list[T | TokshardError] = []

    def get() -> T:
        with lock:
            if not outcome:
                try:
                    outcome.append(make())
                except TokshardError as error:
                    outcome.append(error)
        if isinstance(outcome[0], TokshardError):
            raise outcome[0].with_traceback(None)
        return outcome[0]

    return get
