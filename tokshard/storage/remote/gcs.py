"""Google Cloud Storage, by its JSON API, with the credentials and the session of gcsfs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from fsspec.asyn import sync
from gcsfs.core import GCSFileSystem

from tokshard.storage.remote import driver
from tokshard.storage.remote.driver import Driver, Reply, Stamp, StoreObject, collect, size_behind


class RequesterPays(Exception):
    pass


class _OneTry(GCSFileSystem):  # type: ignore[misc]
    """Its own requests try six times, log tracebacks, and drop an error's status and headers."""

    async def _request(self, method: str, path: str, *names: str, **query: Any) -> tuple[Any, ...]:
        async with self.reply_to(method, self._format_path(path, names), **query) as reply:
            return reply.status, reply.headers, reply.request_info, await reply.read()

    @asynccontextmanager
    async def reply_to(
        self, method: str, url: str, headers: dict[str, str] | None = None, **query: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        seconds, session = driver.TIMEOUT_SECONDS, await self._set_session()
        async with session.request(
            method,
            url,
            params=self._get_params(query),
            headers=self._get_headers(headers),
            timeout=aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds),
            auto_decompress="Range" not in (headers or {}),
        ) as reply:
            if reply.status == 404:
                raise FileNotFoundError(url)
            if reply.status == 400 and b"requester pays" in (await reply.read()).lower():
                raise RequesterPays
            reply.raise_for_status()
            yield reply


class GoogleDriver(Driver):
    def __init__(self) -> None:
        self.system = _OneTry(skip_instance_cache=True, use_listings_cache=False)

    def look(self, url: str) -> StoreObject:
        # Its info would list for every object, and ask for a bucket's record, which few may read.
        bucket, key, _ = self.system.split_path(url)
        try:
            if key:
                record = self.system.call("GET", "b/{}/o/{}", bucket, key, json_out=True)
                stamp = Stamp.of(int(record["size"]), record.get("generation"), None)
                return StoreObject(False, stamp)
        except FileNotFoundError:
            pass
        prefix = f"{key}/" if key else None
        page = self.system.call("GET", "b/{}/o", bucket, prefix=prefix, maxResults=1, json_out=True)
        if key and not (page.get("items") or page.get("nextPageToken")):
            raise FileNotFoundError(url)
        return StoreObject(is_folder=True)

    def read(self, url: str, start: int, stop: int) -> Reply:
        reply: Reply = sync(self.system.loop, self._read, url, start, stop)
        return reply

    async def _read(self, url: str, start: int, stop: int) -> Reply:
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        async with self.system.reply_to("GET", self.system.url(url), headers) as reply:
            size = size_behind(
                reply.headers.get("Content-Range"), reply.content_length, start, stop
            )
            generation = reply.headers.get("X-Goog-Generation")
            stamp = Stamp.of(size, generation, None) if generation else None
            return Reply(await collect(reply.content.iter_any(), stop - start), stamp)
