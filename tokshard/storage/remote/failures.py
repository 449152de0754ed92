"""Trying a request again."""

from collections.abc import Callable
from typing import TypeVar

from tokshard.core.errors import TokshardError, UnreadableError
from tokshard.storage.call import pause
from tokshard.storage.remote.causes import answer_in, explain, is_missing
from tokshard.storage.remote.throttle import Turn, asked_wait_seconds

Result = TypeVar("Result")

PAUSES_SECONDS = (0.25, 1.0, 4.0)


class IgnoresRanges(Exception):
    pass


class ShortReply(Exception):
    pass


def persist(url: str, request: Callable[[], Result]) -> Result | None:
    """None if the store says that there is no such thing. A rate limit uses up no try."""
    pauses, turn = list(PAUSES_SECONDS), Turn(url)
    while True:
        turn.wait()
        try:
            return request()
        except TokshardError:
            raise
        except Exception as error:
            answer = answer_in(error)
            if is_missing(url, error, answer):
                return None
            failure, may_pass = explain(url, error, answer)
        # Out here, so that the driver's exception, which may quote a secret, is not the context.
        if not may_pass:
            raise failure
        if (seconds := asked_wait_seconds(answer)) is not None:
            turn.postpone(seconds)
        elif pauses:
            pause(pauses.pop(0))
        else:
            cause = f"cannot be read in {len(PAUSES_SECONDS) + 1} tries: {failure.cause}"
            raise UnreadableError(url, cause, failure.advice)
