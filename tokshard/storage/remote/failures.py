"""Trying a request again, and saying why it failed. A driver's own words may quote a secret."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tokshard.core.errors import RefusedError, TokshardError, UnreadableError

Result = TypeVar("Result")

PAUSES_SECONDS = (0.25, 1.0, 4.0)

_CREDENTIALS = (
    "check the credentials, and that a signed link has not expired; for a public S3 bucket, set "
    "FSSPEC_S3_ANON=true"
)
# By parts of the names of exceptions, since each driver has classes of its own.
_CAUSES = {
    "Timeout": "the request timed out",
    "ShortReply": "the reply was cut short",
    "Payload": "the reply was cut short",
    "Incomplete": "the reply was cut short",
    "Certificate": "the server's certificate was not accepted",
    "Connect": "the connection failed",
}


class IgnoresRanges(Exception):
    pass


class ShortReply(Exception):
    pass


def persist(url: str, request: Callable[[], Result]) -> Result | None:
    """None if the store says that there is no such thing."""
    for pause in (*PAUSES_SECONDS, None):
        try:
            return request()
        except TokshardError:
            raise
        except Exception as error:
            status = next(filter(None, map(_status, _chain(error))), None)
            if status in (404, 410) or (isinstance(error, FileNotFoundError) and not status):
                return None
            failure, may_pass = _explained(url, error, status)
        if pause is None or not may_pass:
            break
        time.sleep(pause)
    raise failure  # out here, so that the driver's exception is not even its context


def _explained(url: str, error: Exception, status: int | None) -> tuple[UnreadableError, bool]:
    """Also whether another try may fare better."""
    names = " ".join(kind.__name__ for each in _chain(error) for kind in type(each).__mro__)
    if "IgnoresRanges" in names:
        advice = "use a server that supports Range requests, or download it and name the copy"
        return UnreadableError(url, "its server ignores requests for a range", advice), False
    if status in (401, 403) or isinstance(error, PermissionError):
        return RefusedError(url, "cannot be read: access was refused", _CREDENTIALS), False
    if "Credential" in names:
        return UnreadableError(url, "cannot be read: no usable credentials", _CREDENTIALS), False
    cause = next((words for part, words in _CAUSES.items() if part in names), None)
    if status:
        cause = f"the server answered {status}"
    is_final = status not in (408, 429) and status < 500 if status else False
    if is_final or (cause is None and isinstance(error, ValueError)):
        cause = cause or f"its driver raised {type(error).__name__}"
        return UnreadableError(url, f"cannot be read: {cause}", "check the URL"), False
    tries = len(PAUSES_SECONDS) + 1
    cause = f"cannot be read in {tries} tries: {cause or type(error).__name__}"
    return UnreadableError(url, cause, "check the network and the server, then scan again"), True


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """As aiohttp, gcsfs, the Hub's client and botocore have it."""
    response = getattr(error, "response", None)
    places = [getattr(error, "status", None), getattr(response, "status_code", None)]
    if type(error).__module__.startswith("gcsfs"):  # aiohttp gives a broken reply the code 400
        places.append(getattr(error, "code", None))
    if isinstance(response, dict):
        places.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((each for each in places if isinstance(each, int) and each >= 300), None)
