"""HTTP, on the session of fsspec's driver.

That driver's own calls take any failure for a missing file, and swallow a whole object from a
server that ignores ranges.
"""

import base64
import html
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin

import aiohttp
import yarl
from fsspec.asyn import sync
from fsspec.config import conf

from tokshard.core import limits
from tokshard.storage.access import secret_of
from tokshard.storage.remote import driver
from tokshard.storage.remote.driver import (
    Driver,
    Reply,
    Stamp,
    StoreListing,
    StoreObject,
    collect,
    size_behind,
)

_LEFT_AS_TYPED = "%/:@!$&'()*+,;=[]?"  # a signature covers the very spelling
_LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
_MADE_BY_THE_SERVER = re.compile(r"<title>\s*(Index of|Directory listing)", re.IGNORECASE)


class _SpeltRequest(aiohttp.ClientRequest):
    """Escapes only what cannot be sent, such as a space, also in the target of a redirect."""

    def __init__(self, method: str, url: yarl.URL, **options: Any) -> None:
        spelt = quote(str(url.with_fragment(None)), _LEFT_AS_TYPED, errors="surrogateescape")
        super().__init__(method, yarl.URL(spelt, encoded=True), **options)


class WebDriver(Driver):
    def __init__(self, scheme: str) -> None:
        seconds = driver.TIMEOUT_SECONDS
        timeout = aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds)
        client = {"timeout": timeout, "trust_env": True, "auto_decompress": False}
        client |= {"requote_redirect_url": False, "request_class": _SpeltRequest}
        client |= conf.get(scheme, {}).get("client_kwargs", {})
        super().__init__(scheme, client_kwargs=client)
        self._session: aiohttp.ClientSession = sync(self.system.loop, self.system.set_session)

    def look(self, url: str) -> StoreObject:
        entry: StoreObject = sync(self.system.loop, self._look, url)
        return entry

    def list_folder(self, url: str) -> StoreListing:
        folder, page = sync(self.system.loop, self._page, f"{url}/")
        return StoreListing(dict(_links(folder, page)), bool(_MADE_BY_THE_SERVER.search(page)))

    def read(self, url: str, start: int, stop: int) -> Reply:
        reply: Reply = sync(self.system.loop, self._read, url, start, stop)
        return reply

    async def _look(self, url: str) -> StoreObject:
        # Not HEAD: a signed link allows one method, and this also shows whether ranges work.
        async with self._get(url, Range="bytes=0-0") as reply:
            is_page = reply.ok and reply.content_type == "text/html"
            is_page &= "." not in yarl.URL(url).name
            if is_page or (reply.history and reply.url.path == reply.history[0].url.path + "/"):
                return StoreObject(is_folder=True)
            if reply.status == 416:  # not even one byte
                return StoreObject(False, Stamp(0, 0))
            stamp = _stamp(reply, 0, 1)
            await collect(reply.content.iter_any(), 1)  # so that the connection is kept
            return StoreObject(False, stamp)

    async def _read(self, url: str, start: int, stop: int) -> Reply:
        async with self._get(url, Range=f"bytes={start}-{stop - 1}") as reply:
            stamp = _stamp(reply, start, stop)
            return Reply(await collect(reply.content.iter_any(), stop - start), stamp)

    async def _page(self, url: str) -> tuple[str, str]:
        async with self._get(url) as reply:
            reply.raise_for_status()
            page = bytearray()
            while reply.content_type == "text/html" and (piece := await reply.content.readany()):
                page += piece
                limits.INDEX_PAGE_BYTES.require(url, len(page))
            return str(reply.url.with_query(None)), page.decode(errors="replace")

    @asynccontextmanager
    async def _get(self, url: str, **headers: str) -> AsyncIterator[aiohttp.ClientResponse]:
        login, query = secret_of(url)
        headers = {**self.system.kwargs.get("headers", {}), **headers}
        headers["Accept-Encoding"] = "identity"
        if login:
            pair = unquote_to_bytes(login if ":" in login else f"{login}:")
            headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        spelt = quote(f"{url}?{query}" if query else url, _LEFT_AS_TYPED, errors="surrogateescape")
        async with self._session.get(yarl.URL(spelt, encoded=True), headers=headers) as reply:
            yield reply


def _stamp(reply: aiohttp.ClientResponse, start: int, stop: int) -> Stamp:
    reply.raise_for_status()
    headers, date = reply.headers, None
    with suppress(ValueError):
        date = parsedate_to_datetime(headers.get("Last-Modified", ""))
    size = size_behind(headers.get("Content-Range"), reply.content_length, start, stop)
    return Stamp.of(size, headers.get("ETag"), date)


def _links(folder: str, page: str) -> Iterator[tuple[str, StoreObject]]:
    """Those that lead right into the folder."""
    folder = folder.rstrip("/") + "/"
    for _, link in _LINK.findall(page):
        with suppress(ValueError):
            target = re.split("[?#]", urljoin(folder, html.unescape(link)))[0]
            above, _, spelt = target.removesuffix("/").rpartition("/")
            if unquote(f"{above}/") == unquote(folder) and unquote(spelt) not in ("", ".", ".."):
                # Decoded, so that a copy of the file gets its true name.
                name = unquote(spelt, errors="surrogateescape")
                name = re.sub("[%?#/]", lambda mark: quote(mark[0], safe=""), name)
                yield name, StoreObject(is_folder=target.endswith("/"))
