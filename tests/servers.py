"""Stores on 127.0.0.1, behind a front that logs requests and spoils replies on demand."""

import hashlib
import http.client
import re
import ssl
import sys
import threading
import uuid
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import pytest

from tests.daemons import client_environment, moto_s3
from tests.loopback import only_loopback
from tests.writers import write


class Request(NamedTuple):
    method: str
    path: str
    query: str
    headers: dict[str, str]  # their names in lower case
    body: bytes = b""

    @property
    def span(self):
        match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("range", ""))
        return range(int(match[1]), int(match[2]) + 1) if match else range(0)


@dataclass
class Reply:
    status: int
    headers: dict[str, str]  # likewise
    body: bytes = b""


class Front(ThreadingHTTPServer):
    """`fault(request, answer)` gives each reply; `answer(request)` is the honest one."""

    request_queue_size = 128

    def __init__(self, answer, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.answer, self.fault = answer, lambda request, answer: answer(request)
        self.address, self.requests, self.sent_bytes = f"127.0.0.1:{self.server_port}", [], 0
        self.origin = f"{'https' if certificate else 'http'}://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments):
        if not isinstance(
            sys.exc_info()[1], ConnectionError | ssl.SSLError
        ):  # a client may hang up
            super().handle_error(*arguments)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.requests.append(request := Request(self.command, path, query, headers, body))
        reply = self.server.fault(request, self.server.answer)
        length = int(reply.headers.setdefault("content-length", str(len(reply.body))))
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent_bytes += len(reply.body)
            self.wfile.write(reply.body)
            self.close_connection = len(reply.body) < length

    do_HEAD = do_POST = do_GET


def ranged(request, data, headers):
    if not (span := request.span):
        return Reply(200, headers, data)
    if not (part := data[span.start : span.stop]):
        return Reply(416, {"content-range": f"bytes */{len(data)}"})
    headers["content-range"] = f"bytes {span.start}-{span.start + len(part) - 1}/{len(data)}"
    return Reply(206, headers, part)


class Store:
    """`url` is an empty folder."""

    def upload(self, folder):
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            self.put(str(file.relative_to(folder)), file.read_bytes())
        return self.url

    def close(self):
        self.front.close()


class WebStore(Store):
    def __init__(self, folder, certificate=None):
        self._folder, self.front = Path(folder), Front(self._answer, certificate)
        self.url, self.environment = f"{self.front.origin}/set", {"no_proxy": "127.0.0.1"}

    def put(self, name, data):
        write(self._folder / "set" / name, data)
        return f"{self.url}/{name}"

    def _answer(self, request):
        place = self._folder / unquote(request.path).lstrip("/")
        if place.is_dir() and not request.path.endswith("/"):
            return Reply(301, {"location": f"{request.path}/"})
        if place.is_dir():
            names = ["../", "?C=N", *(quote(p.name) + "/" * p.is_dir() for p in place.iterdir())]
            page = "<title>Index of</title>" + "".join(f'<a href="{n}">{n}</a>' for n in names)
            return Reply(200, {"content-type": "text/html"}, page.encode())
        if not place.is_file():
            return Reply(404, {})
        data = place.read_bytes()
        return ranged(request, data, {"etag": f'"{hashlib.sha1(data).hexdigest()}"'})


class S3Store(Store):
    def __init__(self, port, certificate=None):
        import boto3

        self._port, self._bucket = port, uuid.uuid4().hex
        self.front = Front(self._answer, certificate)
        self.url = f"s3://{self._bucket}/set"
        self.environment = client_environment(self.front.origin)
        with pytest.MonkeyPatch.context() as patch:
            for name, value in client_environment(f"http://127.0.0.1:{port}").items():
                patch.setenv(name, value)
            self._client = boto3.client("s3")
        self._client.create_bucket(Bucket=self._bucket)

    def put(self, name, data):
        self._client.put_object(Bucket=self._bucket, Key=f"set/{name}", Body=data)
        return f"{self.url}/{name}"

    def close(self):
        self._client.close()
        super().close()

    def _answer(self, request):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as upstream:
            target = f"{request.path}?{request.query}".removesuffix("?")
            upstream.request(request.method, target, headers=request.headers)
            reply = upstream.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            for name in ("connection", "transfer-encoding"):
                headers.pop(name, None)
            return Reply(reply.status, headers, reply.read())


@pytest.fixture
def loopback():
    with only_loopback():
        yield


@pytest.fixture(scope="session")
def s3_port():
    with moto_s3() as port:
        yield port


@pytest.fixture
def s3(s3_port, loopback, monkeypatch):
    with closing(S3Store(s3_port)) as store:
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        yield store


@pytest.fixture
def web(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(WebStore(tmp_path_factory.mktemp("served"))) as store:
        yield store


@pytest.fixture(params=["s3", "web", "gcs", "hub"])
def store(request):
    return request.getfixturevalue(request.param)
