"""Stand-ins for Google Cloud Storage and the Hugging Face Hub, with what a reader needs of each."""

import hashlib
import itertools
import json
import re
from contextlib import closing
from urllib.parse import parse_qs, quote, unquote

import pytest

from tests.servers import Front, Reply, Store, ranged

PAGE_ENTRIES = 2


def as_json(value, status=200, **headers):
    return Reply(
        status, {"content-type": "application/json", **headers}, json.dumps(value).encode()
    )


def inside(names, prefix):
    """What lies right below the prefix. A folder ends in a slash."""
    rests = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return sorted({prefix + "".join(rest.partition("/")[:2]) for rest in rests})


def fields(query):
    return {name: values[0] for name, values in parse_qs(query).items()}


class GoogleStore(Store):
    """The JSON API, to someone who may read objects but not the bucket's own record."""

    url = "gs://bucket/set"

    def __init__(self, certificate=None):
        self._objects, self._generations = {}, itertools.count(1_700_000_000_000_000)
        self.front = Front(self._answer, certificate)
        self.options = {"token": "anon", "endpoint_url": self.front.origin}
        self.environment = {
            "FSSPEC_GS": json.dumps(self.options),
            "STORAGE_EMULATOR_HOST": self.front.origin,
            "GCSFS_NO_TELEMETRY": "1",  # or it asks the cloud's metadata address
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # or it asks for layouts over gRPC
            "NO_GCE_CHECK": "true",
            "no_proxy": "127.0.0.1",
        }

    def put(self, name, data):
        self._objects[f"set/{name}"] = data, str(next(self._generations))
        return f"{self.url}/{name}"

    def _answer(self, request):
        match = re.fullmatch(r"(/download)?/storage/v1/b/bucket(/o)?(?:/([^/]+))?", request.path)
        if match and not match[2]:
            return as_json({"error": {"code": 403, "message": "no storage.buckets.get"}}, 403)
        if match and not match[3]:
            return self._page(**fields(request.query))
        if not match or (key := unquote(match[3])) not in self._objects:
            return as_json({"error": {"code": 404, "message": "No such object"}}, 404)
        if not match[1]:
            return as_json(self._record(key))
        data, generation = self._objects[key]
        return ranged(request, data, {"etag": f"e{generation}", "x-goog-generation": generation})

    def _page(self, prefix="", delimiter="", pageToken=0, maxResults=1000, userProject=None):
        names = sorted(name for name in self._objects if name.startswith(prefix))
        names = inside(names, prefix) if delimiter else names
        stop = int(pageToken) + min(int(maxResults), PAGE_ENTRIES)
        page = {"kind": "storage#objects"} | ({"nextPageToken": str(stop)} if names[stop:] else {})
        for name in names[int(pageToken) : stop]:
            if delimiter and name.endswith("/") and name != prefix:
                page.setdefault("prefixes", []).append(name)
            else:
                page.setdefault("items", []).append(self._record(name))
        return as_json(page)

    def _record(self, key):
        data, generation = self._objects[key]
        return {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": key,
            "size": str(len(data)),
            "generation": generation,
            "etag": f"e{generation}",
            "updated": "2025-01-02T03:04:05.678Z",
        }


class HubStore(Store):
    """Like the Hub, it sends a reader of a large file on to a signed link at another origin."""

    TOKEN = "hf_dummy"
    SIGNATURE = "Policy=a%2Fb%3Ac%40&Signature=d~e%2B%3D"

    def __init__(self, certificate=None, repository="datasets/org/corpus", revision=None):
        self._files, self.front = {}, Front(self._answer, certificate)
        self.network = Front(self._deliver, certificate)
        self.network.fault = self._through_the_front
        self.root = f"hf://{repository}" + (f"@{revision}" if revision else "")
        self.url, self._is_bucket = f"{self.root}/set", repository.startswith("buckets/")
        self._revision = "" if self._is_bucket else "/" + quote(unquote(revision or "main"), "")
        self._api = f"/api/{'models/' * (repository.count('/') == 1)}{repository}"
        self._resolve = f"/{repository}/resolve{self._revision}/"
        self.environment = {
            "HF_ENDPOINT": self.front.origin,
            "HF_TOKEN": self.TOKEN,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }

    def put(self, name, data):
        return self.put_at(f"set/{name}", data)

    def put_at(self, path, data):
        self._files[path] = data
        return f"{self.root}/{path}"

    def close(self):
        self.network.close()
        super().close()

    def _through_the_front(self, request, answer):
        """So that one log and one fault serve both origins."""
        self.front.requests.append(request)
        reply = self.front.fault(request, answer)
        self.front.sent_bytes += len(reply.body)
        return reply

    def _deliver(self, request):
        if request.query != self.SIGNATURE or "authorization" in request.headers:
            return Reply(403, {})
        return ranged(request, self._files[unquote(request.path[1:])], {"etag": '"network"'})

    def _answer(self, request):
        route = request.path.removeprefix(self._api)
        if request.headers.get("authorization") != f"Bearer {self.TOKEN}":
            return Reply(401, {"x-error-code": "RepoNotFound"})
        if request.path.startswith(self._resolve):
            return self._file(request, unquote(request.path.removeprefix(self._resolve)))
        if route in ("", f"/revision{self._revision}"):
            return as_json(self._summary())
        if (request.method, route) == ("POST", f"/paths-info{self._revision}"):
            return self._paths_info(request.body.decode())
        if match := re.fullmatch(rf"/tree{self._revision}(?:/([^/]+))?", route):
            return self._page(request, unquote(match[1] or ""))
        is_known = route.startswith(("/tree/", "/paths-info/", "/revision/"))
        return Reply(404, {"x-error-code": "RevisionNotFound" if is_known else "RepoNotFound"})

    def _summary(self):
        siblings = [{"rfilename": path} for path in self._files]
        summary = {"id": "org/corpus", "sha": "c" * 40, "siblings": siblings, "private": True}
        return summary | {"createdAt": "2025-01-02T03:04:05.000Z", "size": 0, "totalFiles": 0}

    def _paths_info(self, body):
        if self._is_bucket:  # it knows no folders
            paths = [path for path in json.loads(body)["paths"] if path in self._files]
            return as_json(list(map(self._record, paths)))
        path = fields(body)["paths"]
        is_there = path in self._files or inside(self._files, f"{path}/")
        return as_json([self._record(path)] if is_there else [])

    def _file(self, request, path):
        if (data := self._files.get(path)) is None:
            return Reply(404, {"x-error-code": "EntryNotFound"})
        etag, headers = f'"{hashlib.sha1(data).hexdigest()}"', {"x-repo-commit": "c" * 40}
        if len(data) < 1000:
            return ranged(request, data, headers | {"etag": etag})
        headers |= {"x-linked-etag": etag, "x-linked-size": str(len(data))}
        headers["location"] = f"{self.network.origin}/{quote(path)}?{self.SIGNATURE}"
        return Reply(302, headers)

    def _page(self, request, folder):
        names = inside(self._files, folder and f"{folder}/")
        if self._is_bucket:  # its prefix need not end at a slash
            names = names or inside(self._files, folder)
        elif folder and not names:
            return Reply(404, {"x-error-code": "EntryNotFound"})
        start = int(fields(request.query).get("cursor", 0))
        stop = start + PAGE_ENTRIES
        link = f'<{self.front.origin}{request.path}?cursor={stop}>; rel="next"'
        rows = [self._record(name.rstrip("/")) for name in names[start:stop]]
        return as_json(rows, **({"link": link} if names[stop:] else {}))

    def _record(self, path):
        if (data := self._files.get(path)) is None:
            return {"type": "directory", "path": path, "oid": "d" * 40, "size": 0}
        version = {"xetHash" if self._is_bucket else "oid": hashlib.sha1(data).hexdigest()}
        return {"type": "file", "path": path, "size": len(data), **version}


@pytest.fixture
def gcs(loopback, monkeypatch):
    import fsspec.config

    with closing(GoogleStore()) as store:
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(fsspec.config.conf, "gs", store.options)  # it has read its variables
        monkeypatch.delitem(fsspec.config.conf, "gcs", raising=False)
        yield store


@pytest.fixture
def hub(request, loopback, tmp_path, monkeypatch):
    # Before anything is changed, or they would keep this endpoint for the tests that follow.
    from huggingface_hub import constants, file_download, hf_api

    with closing(HubStore(**getattr(request, "param", {}))) as store:
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        # It has read its variables.
        template = store.front.origin + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, file_download):
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", store.front.origin)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(hf_api.api, "endpoint", store.front.origin)
        yield store
