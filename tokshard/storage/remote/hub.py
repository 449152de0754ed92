"""The Hugging Face Hub, on the session of its client, with that client's endpoint and token.

The client's own calls may wait for ever, try again by themselves, and leave a file's version out.
"""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import huggingface_hub.utils

from tokshard.storage.remote import driver
from tokshard.storage.remote.driver import (
    Driver,
    Reply,
    Stamp,
    StoreListing,
    StoreObject,
    size_behind,
)
from tokshard.storage.remote.failures import IgnoresRanges

_PIECE_BYTES = 1 << 20
_KINDS = "datasets|models|spaces|kernels|buckets"
_URL = re.compile(
    rf"hf://(?:(?P<kind>{_KINDS})/|(?!(?:{_KINDS})/))(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.DOTALL,
)


class _HubPath(NamedTuple):
    kind: str
    repository: str
    revision: str  # as a part of a route, with its slash; a bucket has none
    path: str

    @classmethod
    def of(cls, url: str) -> "_HubPath":
        if not (match := _URL.fullmatch(url)):
            raise FileNotFoundError(url)  # above the repositories
        kind, revision = match["kind"] or "models", unquote(match["revision"] or "main")
        revision = "" if kind == "buckets" else f"/{quote(revision, safe='')}"
        return cls(kind, match["repository"], revision, (match["path"] or "").strip("/"))

    def api_route(self, verb: str) -> str:
        return f"/api/{self.kind}/{self.repository}/{verb}{self.revision}"

    def file_route(self) -> str:
        kind = "" if self.kind == "models" else f"/{self.kind}"
        return f"{kind}/{self.repository}/resolve{self.revision}/{quote(self.path)}"


class HubDriver(Driver):
    def __init__(self) -> None:
        super().__init__("hf")
        self._endpoint: str = self.system.endpoint

    def look(self, url: str) -> StoreObject:
        place = _HubPath.of(url)
        is_bucket = place.kind == "buckets"
        if place.path:
            body = {"json" if is_bucket else "data": {"paths": [place.path]}}
            for row in self._rows("POST", self._endpoint + place.api_route("paths-info"), **body):
                if row["path"] == place.path:
                    return _entry(row)
        # That call knows neither a bucket's folders nor the top of a repository.
        if (is_bucket or not place.path) and (next(self._tree(place), None) or not place.path):
            return StoreObject(is_folder=True)
        raise FileNotFoundError(url)

    def list_folder(self, url: str) -> StoreListing:
        rows = sorted(self._tree(_HubPath.of(url)), key=lambda row: row["type"] == "directory")
        return StoreListing({row["path"].rpartition("/")[2]: _entry(row) for row in rows})

    def read(self, url: str, start: int, stop: int) -> Reply:
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        address, pieces = self._endpoint + _HubPath.of(url).file_route(), list[bytes]()
        with self._reply_to("GET", address, headers) as (reply, body):
            length = reply.headers.get("Content-Length")
            size_behind(reply.headers.get("Content-Range"), length and int(length), start, stop)
            room = stop - start
            for piece in body:
                if (room := room - len(piece)) < 0:
                    raise IgnoresRanges
                pieces.append(piece)
        return Reply(pieces, None)  # the ETag is that of the network that delivers it

    def _tree(self, place: _HubPath) -> Iterator[dict[str, Any]]:
        folder = place.path and f"/{quote(place.path, safe='')}"
        address = f"{self._endpoint}{place.api_route('tree')}{folder}?recursive=false"
        # A bucket also lists the names that merely begin like the folder's.
        rows = self._rows("GET", address)
        return (row for row in rows if row["path"].rpartition("/")[0] == place.path)

    def _rows(self, method: str, address: str | None, **body: Any) -> Iterator[dict[str, Any]]:
        while address:
            with self._reply_to(method, address, {}, **body) as (reply, pieces):
                page, address = b"".join(pieces), reply.links.get("next", {}).get("url")
            yield from json.loads(page)

    @contextmanager
    def _reply_to(
        self, method: str, address: str, headers: dict[str, str], **body: Any
    ) -> Iterator[tuple[Any, Iterator[bytes]]]:
        client: Any = huggingface_hub.utils
        session = client.get_session()
        headers = client.build_hf_headers(token=self.system.token) | headers
        options = {"headers": headers, "timeout": driver.TIMEOUT_SECONDS, **body}
        if is_httpx := callable(session.stream):
            opening = session.stream(method, address, follow_redirects=True, **options)
        else:  # before 1.0, it used requests
            opening = closing(session.request(method, address, stream=True, **options))
        with opening as reply:
            reply.raise_for_status()
            yield reply, reply.iter_bytes() if is_httpx else reply.iter_content(_PIECE_BYTES)


def _entry(row: dict[str, Any]) -> StoreObject:
    if row["type"] == "directory":
        return StoreObject(is_folder=True)
    return StoreObject(False, Stamp.of(row["size"], row.get("oid") or row.get("xetHash"), None))
