"""Waiting out a rate limit. When a store tells one request to wait, all of the call's do."""

import math
import re
import threading
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from time import monotonic

from tokshard.core.errors import UnreadableError
from tokshard.core.urls import store_kind
from tokshard.storage.call import pause, per_call
from tokshard.storage.remote.causes import ServerAnswer

PATIENCE_SECONDS = 15 * 60  # the Hub counts requests over five minutes
_FIRST_WAIT_SECONDS, _LONGEST_OWN_WAIT_SECONDS = 0.5, 32.0

_USED_UP = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*([0-9]+)")  # the Hub's RateLimit header

_closed_until = per_call(dict[str, float])  # by bucket or host
_closing = threading.Lock()


class Turn:
    """That of one request, through all its tries."""

    def __init__(self, url: str) -> None:
        self._url, self._is_on_hub = url, store_kind(url) == "huggingface"
        self._store = "hf" if self._is_on_hub else "/".join(url.split("/")[:3])
        self._deadline, self._least_seconds = monotonic() + PATIENCE_SECONDS, _FIRST_WAIT_SECONDS

    def wait(self) -> None:
        while (opens := _closed_until().get(self._store, -math.inf)) > (now := monotonic()):
            if opens > self._deadline:
                self._close(math.inf)  # or each further shard would wait as long again
                raise self._given_up()
            pause(opens - now)

    def postpone(self, asked_seconds: float) -> None:
        self._close(monotonic() + max(asked_seconds, self._least_seconds))
        self._least_seconds = min(2 * self._least_seconds, _LONGEST_OWN_WAIT_SECONDS)

    def _close(self, until: float) -> None:
        with _closing:
            closed = _closed_until()
            closed[self._store] = max(until, closed.get(self._store, until))

    def _given_up(self) -> UnreadableError:
        minutes = PATIENCE_SECONDS // 60
        cause = f"cannot be read: its server asks for a wait of over {minutes} minutes in all"
        advice = "scan again later, with fewer --jobs, and with --scan-cache to keep what is done"
        advice += "; the Hub allows more requests with HF_TOKEN" if self._is_on_hub else ""
        return UnreadableError(self._url, cause, advice)


def asked_wait_seconds(answer: ServerAnswer) -> float | None:
    """0 if the server asks for fewer requests, but names no time. None for any other failure."""
    waits = [_retry_after_seconds(answer)]
    if answer.status == 429 or answer.code == "SlowDown":
        waits += [0, *map(float, _USED_UP.findall(answer.headers.get("ratelimit", "")))]
    return max((wait for wait in waits if wait is not None), default=None)


def _retry_after_seconds(answer: ServerAnswer) -> float | None:
    value = answer.headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    if (then := _timestamp(value)) is None:
        return None
    return then - (_timestamp(answer.headers.get("date", "")) or time.time())  # its own clock


def _timestamp(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return mktime_tz(parts)
    return None
