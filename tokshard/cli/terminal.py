"""Results go to standard output; notices and progress to standard error."""

import json
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from tokshard.core.errors import TokshardError
from tokshard.core.wording import printable
from tokshard.workers.progress import Progress

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan", "ok": "green"}
_BAR_DELAY_SECONDS = 0.5


def paint(text: str, role: str) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, _COLOURS[role], bold=True)


def show(text: str) -> None:
    if sys.stdout is None:  # closed by the caller, who wants only the exit status
        return
    encoding = sys.stdout.encoding or "utf-8"
    try:
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding))
    except OSError as error:
        # Or Python would try again on its way out, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # `| head` is no failure
            raise TokshardError(f"cannot write the report: {error.strerror}") from error


def show_json(value: dict[str, Any]) -> None:
    show(json.dumps(value, indent=2 if sys.stdout and sys.stdout.isatty() else None))


def complain(message: str) -> None:
    click.echo(f"tokshard: {printable(message)}", err=True)


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            complain(message)


@contextmanager
def notices() -> Iterator[None]:
    """Shows what the library logs, such as that it is compiling."""
    logger, handler = logging.getLogger("tokshard"), _Notices()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Bar(Progress):
    """Appears only once a job has lasted a moment; a short one never imports tqdm."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bar: Any = None
        self.begin(0)

    def begin(self, total: int) -> None:
        self.close()
        self._total, self._done, self._began = total, 0, time.monotonic()

    def advance(self, done: int) -> None:
        with self._lock:
            self._done += done
            if self._bar is not None:
                self._bar.update(done)
            elif time.monotonic() - self._began >= _BAR_DELAY_SECONDS:
                from tqdm import tqdm

                self._bar = tqdm(
                    total=self._total,
                    initial=self._done,
                    unit=" tokens",
                    unit_scale=True,
                    dynamic_ncols=True,
                    leave=False,
                )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


@contextmanager
def progress_bar() -> Iterator[Progress]:
    bar = _Bar()
    try:
        yield bar if sys.stderr and sys.stderr.isatty() else Progress()
    finally:
        bar.close()
