"""One command, or one call of the library. What it learns about stores and folders ends with it."""

import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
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


def thread_pool(threads: int, name: str) -> ThreadPoolExecutor:
    """Its threads belong to the current call."""
    return ThreadPoolExecutor(threads, name, initializer=_current.set, initargs=(current_call(),))


def as_one_call(function: Callable[Arguments, Kept]) -> Callable[Arguments, Kept]:
    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Kept:
        with within(Call()):
            return function(*arguments, **keywords)

    return call
