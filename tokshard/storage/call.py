"""One command, or one call of the library. What it learns about stores and folders ends with it."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

Kept = TypeVar("Kept")
Arguments = ParamSpec("Arguments")


class Call:
    def __init__(self, id: bytes | None = None) -> None:
        self.id = id or os.urandom(8)  # tells it from other calls, also in another process
        self.kept: dict[object, Any] = {}


_current: ContextVar[Call] = ContextVar("tokshard_call")
_cancelled: ContextVar[threading.Event] = ContextVar("tokshard_cancelled")  # the thread's pool


@contextmanager
def within(call: Call) -> Iterator[None]:
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)


def current_call() -> Call:
    """Outside of any call, nothing is remembered."""
    return _current.get(None) or Call()


def per_call(make: Callable[[], Kept]) -> Callable[[], Kept]:
    """A function that gives the current call's own object, which `make` creates on first use."""

    def own() -> Kept:
        kept = current_call().kept
        value: Kept = kept[own] if own in kept else kept.setdefault(own, make())
        return value

    return own


class _Pool(ThreadPoolExecutor):
    def __init__(self, threads: int, name: str) -> None:
        call, cancelled = current_call(), threading.Event()
        super().__init__(threads, name, lambda: (_current.set(call), _cancelled.set(cancelled)))
        self._cancelled = cancelled

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            self._cancelled.set()
        super().shutdown(wait, cancel_futures=cancel_futures)


def thread_pool(threads: int, name: str) -> ThreadPoolExecutor:
    """Its threads belong to the current call."""
    return _Pool(threads, name)


def pause(seconds: float) -> None:
    """A sleep that does not hold up Ctrl-C: it ends when the thread's pool is cancelled."""
    if (_cancelled.get(None) or threading.Event()).wait(seconds):
        raise CancelledError


def as_one_call(function: Callable[Arguments, Kept]) -> Callable[Arguments, Kept]:
    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Kept:
        with within(Call()):
            return function(*arguments, **keywords)

    return call
