"""The driver for a URL, and the requests that go through it."""

import copy
import threading

from tokshard.core.errors import UnreadableError
from tokshard.core.shard import FileState
from tokshard.core.urls import store_kind
from tokshard.storage.call import per_call
from tokshard.storage.local import changed
from tokshard.storage.remote.driver import Driver, StoreListing, StoreObject
from tokshard.storage.remote.failures import IgnoresRanges, ShortReply, persist

_drivers = per_call(dict[str, Driver])  # they hold the endpoint and the credentials of their time
_making = threading.Lock()
_failed_reads = per_call(dict[str, UnreadableError])


def require_no_failed_read(url: str) -> None:
    """A probe shrugs off a failure, and expects the scan to meet it too. A store may recover."""
    if failure := _failed_reads().get(url):
        raise copy.copy(failure)


def look(url: str) -> StoreObject | None:
    return persist(url, lambda: _driver(url).look(url))


def list_folder(url: str) -> StoreListing | None:
    return persist(url, lambda: _driver(url).list_folder(url))


def fetch(state: FileState, start: int, stop: int) -> list[bytes]:
    """Exactly these bytes, of the object as it was first seen."""

    def request() -> list[bytes]:
        pieces, stamp = _driver(state.path).read(state.path, start, stop)
        if stamp is not None and stamp != state[1:]:
            raise changed(state.path)
        if (byte_count := sum(map(len, pieces))) != stop - start:
            raise ShortReply if byte_count < stop - start else IgnoresRanges
        return pieces

    try:
        if (pieces := persist(state.path, request)) is None:
            raise changed(state.path)
    except UnreadableError as error:
        _failed_reads()[state.path] = copy.copy(error)  # without the frames
        raise
    return pieces


def _driver(url: str) -> Driver:
    scheme = url.partition("://")[0]
    with _making:
        if (driver := _drivers().get(scheme)) is None:
            try:
                driver = _drivers()[scheme] = _new_driver(scheme, url)
            except ImportError:
                extra = store_kind(url)
                advice = f"in a clone of tokshard, run: pip install '.[{extra}]'"
                advice = advice if extra else "install fsspec, and its driver for that scheme"
                raise UnreadableError(url, f"{scheme}:// needs a driver", advice) from None
        return driver


def _new_driver(scheme: str, url: str) -> Driver:
    import fsspec

    if scheme not in fsspec.available_protocols() and scheme not in fsspec.registry:
        raise UnreadableError(
            url, f"no driver reads {scheme}://", "use s3://, gs://, hf:// or https://"
        )
    kind = store_kind(url)
    if kind == "s3":
        from tokshard.storage.remote.s3 import S3Driver

        return S3Driver(scheme)
    if kind == "http":
        from tokshard.storage.remote.web import WebDriver

        return WebDriver(scheme)
    if kind == "gcs":
        from tokshard.storage.remote.gcs import GoogleDriver

        return GoogleDriver()
    if kind == "huggingface":
        from tokshard.storage.remote.hub import HubDriver

        return HubDriver()
    return Driver(scheme)
