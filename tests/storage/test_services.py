"""What real services do besides serving: refuse, throttle, stall, redirect and use TLS."""

import json
import os
import socket
import threading
from concurrent.futures import CancelledError
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
import trustme

import tokshard
from tests.cloud_stores import GoogleStore, HubStore, as_json
from tests.conftest import ROOT, only, python
from tests.loopback import guarded
from tests.servers import Reply, S3Store, WebStore
from tests.storage.test_urls import FLAGS, STATED, _impatient, is_bulk, llmc  # noqa: F401
from tokshard.storage.call import pause, thread_pool
from tokshard.vocab.hub import download


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait for a rate limit. They pass at once."""
    waits = []
    monkeypatch.setattr("tokshard.storage.remote.throttle.monotonic", lambda: sum(waits))
    monkeypatch.setattr("tokshard.storage.remote.throttle.pause", waits.append)
    return waits


def fail(store, reply, *, times=1 << 30, when=lambda request: True):
    """Returns the list of the requests that get this reply."""
    failed = []

    def fault(request, answer):
        if len(failed) == times or not when(request):
            return answer(request)
        failed.append(request)
        return Reply(reply.status, dict(reply.headers), reply.body)

    store.front.fault = fault
    return failed


def complaint(url):
    """All that the user is told, whether the scan ends or reports it."""
    try:
        report = tokshard.scan(url, **STATED, jobs=1)
    except tokshard.TokshardError as error:
        return str(error)
    assert report.exit_status == 2
    return json.dumps(report.to_dict()["findings"])


def paths_in(url):
    report = tokshard.scan(url, **STATED)
    assert report.findings == ()
    return [shard.path for shard in report.shards]


def test_the_guard_stops_a_stray_call_before_it_is_made():
    made, strays = [], []
    call = guarded(made.append, lambda host: host, strays)
    call("127.0.0.1")
    with pytest.raises(ConnectionRefusedError):
        call("elsewhere")
    assert (made, strays) == (["127.0.0.1"], ["elsewhere"])


class TestListings:
    NAMES = ("a.bin", "b #%+é.bin", "c.bin", "sub/d.bin", "sub/e.bin", "sub/f.bin", "z/g.bin")

    def fill(self, store):
        if isinstance(store, HubStore):
            store.put_at("set.txt", b"beside it")
        return [store.put(name, llmc(1000, seed)) for seed, name in enumerate(self.NAMES)]

    def test_google_in_pages(self, gcs):
        urls = self.fill(gcs)
        gcs.put("sub/", b"")  # as the console marks a folder
        assert paths_in(gcs.url) == paths_in("gs://bucket") == paths_in(f"{gcs.url}/**") == urls
        assert paths_in(urls[1]) == [urls[1]]
        assert any("pageToken" in request.query for request in gcs.front.requests)

    @pytest.mark.parametrize(
        "hub",
        [
            {},
            {"repository": "org/model"},
            {"repository": "buckets/org/corpus"},
            {"revision": "v1.0"},
            {"revision": "refs/pr/7"},
            {"revision": "team%2Fnext"},
        ],
        indirect=True,
        ids=str,
    )
    def test_the_hub_in_pages(self, hub):
        import huggingface_hub

        urls = self.fill(hub)
        assert paths_in(hub.url) == paths_in(hub.root) == paths_in(f"{hub.url}/**") == urls
        assert paths_in(urls[1]) == [urls[1]]
        assert any("cursor" in request.query for request in hub.front.requests)
        assert "no such file" in complaint(f"{hub.root}/se")
        if "buckets" in hub.url and not hasattr(huggingface_hub.HfApi, "list_bucket_tree"):
            return
        # The Hub's own file system takes the same routes to the same files.
        ours = {request.path for request in hub.front.requests}
        hub.front.requests.clear()
        system = huggingface_hub.HfFileSystem(skip_instance_cache=True)
        assert system.ls(f"{hub.url}/sub", detail=False) == [url[5:] for url in urls[3:6]]
        assert system.cat_file(urls[1], 0, 2000) == llmc(1000, 1)[:2000]
        theirs = {r.path for r in hub.front.requests if "/tree/" in r.path or r.span}
        assert ours > theirs != set()

    @pytest.mark.parametrize("kind", ["gcs", "hub"])
    @pytest.mark.parametrize("status", [403, 500])
    def test_a_later_page_that_fails_hides_no_shard(self, request, kind, status):
        self.fill(store := request.getfixturevalue(kind))
        fail(store, Reply(status, {}), when=lambda r: "cursor" in r.query or "Token" in r.query)
        assert "cannot be read" in complaint(store.url)


class TestRefusals:
    def test_the_advice_fits_the_store(self, store, caplog):
        hints = {"s3": "FSSPEC_S3_ANON", "gs": "gcloud", "hf": "HF_TOKEN", "http": "signed link"}
        store.put("a.bin", llmc())
        for when in (is_bulk, lambda request: True):
            failed = fail(store, Reply(403, {}), when=when)
            told = complaint(store.url)
            assert "access was refused" in told
            assert [s for s, hint in hints.items() if hint in told] == [store.url.split(":")[0]]
            assert when is not is_bulk or len(failed) == 1
        assert caplog.records == []

    def test_nobody_else_tries_again_or_logs(self, store, caplog):
        store.put("a.bin", llmc())
        for when in (is_bulk, lambda request: True):
            failed = fail(store, Reply(500, {}), when=when)
            assert "in 3 tries: the server answered 500" in complaint(store.url)
            assert len(failed) == 3
        assert caplog.records == []

    def test_a_stalled_lookup(self, store, monkeypatch):
        monkeypatch.setattr("tokshard.storage.remote.driver.TIMEOUT_SECONDS", 0.05)
        over = threading.Event()
        store.front.fault = lambda request, answer: (over.wait(20), Reply(404, {}))[1]
        try:
            for url in (store.url, f"{store.url}/*.bin"):
                assert "the request timed out" in complaint(url)
        finally:
            over.set()

    def test_a_private_or_misspelt_repository(self, hub, monkeypatch):
        hub.put("a.bin", llmc(1000))
        assert "check the repository's name" in complaint("hf://datasets/org/typo/set")
        monkeypatch.setenv("HF_TOKEN", "hf_other")
        assert "set HF_TOKEN" in complaint(hub.url)

    def test_the_hubs_client_is_offline(self, hub):
        result = scan_apart(hub, HF_HUB_OFFLINE="1")
        assert ("unset HF_HUB_OFFLINE" in result.stdout, hub.front.requests) == (True, [])

    def test_a_google_bucket_that_charges_its_readers(self, gcs):
        gcs.put("a.bin", llmc(1000))
        words = "Bucket is a requester pays bucket"
        refusal = as_json({"error": {"code": 400, "message": words}}, 400)
        fail(gcs, refusal, when=lambda request: "userProject=mine" not in request.query)
        assert "FSSPEC_GS_REQUESTER_PAYS" in complaint(gcs.url)
        result = scan_apart(gcs, FSSPEC_GS_REQUESTER_PAYS="mine")
        assert (result.returncode, result.stderr) == (0, "")


def s3_error(status, code):
    return Reply(status, {}, f"<Error><Code>{code}</Code><Message>hush</Message></Error>".encode())


class TestAdviceForS3:
    @pytest.mark.parametrize(
        ("status", "code", "advice", "tries"),
        [
            (400, "ExpiredToken", "renew the credentials", 1),
            (400, "InvalidToken", "renew the credentials", 1),
            (400, "RequestTimeout", "timed out", 3),
            (400, "AuthorizationHeaderMalformed", "AWS_DEFAULT_REGION", 1),
            (403, "InvalidObjectState", "restore it", 1),
            (403, "RequestTimeTooSkewed", "set the clock", 1),
            (403, "SignatureDoesNotMatch", "check AWS's credentials", 1),
        ],
    )
    def test_by_its_code(self, s3, status, code, advice, tries):
        s3.put("a.bin", llmc())
        failed = fail(s3, s3_error(status, code), when=is_bulk)
        told = complaint(s3.url)
        assert (advice in told, "hush" in told, len(failed)) == (True, False, tries), told

    def test_a_reply_to_head_has_no_code(self, s3):
        fail(s3, s3_error(400, "ExpiredToken"))
        assert "if the session token has expired" in complaint(s3.url)

    def test_faults_of_this_machine(self, s3, monkeypatch):
        url = s3.put("a.bin", llmc(1000))
        assert "allows no such name" in complaint("s3://no such/a.bin")
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.setenv("BOTO_CONFIG", os.devnull)
        assert "no usable credentials" in complaint(url)
        Path("config").write_text("[default]\ncredential_process = ./absent\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", "config")
        assert "cannot open a file on this machine" in complaint(url)
        monkeypatch.setenv("AWS_PROFILE", "absent")
        assert "check AWS_PROFILE" in complaint(url)

    @pytest.mark.parametrize(
        ("variable", "is_refused"),
        [
            ("FSSPEC_S3_ANON", lambda request: "authorization" in request.headers),
            ("FSSPEC_S3_REQUESTER_PAYS", lambda r: "x-amz-request-payer" not in r.headers),
        ],
    )
    def test_the_variables_that_it_names_work(self, s3, variable, is_refused):
        def as_the_owner(request, answer):
            signed = {"authorization": "AWS4-HMAC-SHA256 Credential=a/1/us-east-1/s3/aws4_request"}
            if is_refused(request):
                return s3_error(403, "AccessDenied")
            return answer(request._replace(headers=signed | request.headers))

        s3.put("a.bin", llmc(1000))
        s3.front.fault = as_the_owner
        assert variable in complaint(s3.url)
        result = scan_apart(s3, **{variable: "true"})
        assert (result.returncode, result.stderr) == (0, "")


class TestRateLimits:
    @pytest.mark.parametrize("when", [is_bulk, lambda request: True], ids=["read", "lookup"])
    def test_it_waits_as_long_as_it_is_asked_to(self, store, waits, caplog, when):
        url = store.put("a.bin", llmc())
        fail(store, Reply(429, {"retry-after": "70"}), times=5, when=when)
        assert (paths_in(store.url), waits, caplog.records) == ([url], [70] * 5, [])

    @pytest.mark.parametrize(
        ("status", "headers", "expected"),
        [
            (429, {}, [0.5, 1]),
            (429, {"retry-after": "0"}, [0.5, 1]),
            (429, {"retry-after": "soon"}, [0.5, 1]),
            (429, {"ratelimit": '"resolvers";r=0;t=281'}, [281, 281]),
            (429, {"ratelimit": '"api";r=17;t=281'}, [0.5, 1]),
            (503, {"ratelimit": '"api";r=0;t=281'}, []),
            (
                503,
                {
                    "date": "Thu, 02 Jan 2025 03:04:05 GMT",
                    "retry-after": "Thu, 02 Jan 2025 03:05:35 GMT",
                },
                [90, 90],
            ),
        ],
    )
    def test_each_way_to_ask(self, hub, waits, status, headers, expected):
        url = hub.put("a.bin", llmc(1000))
        fail(hub, Reply(status, headers), times=2)
        assert (paths_in(url), waits) == ([url], expected)

    def test_s3_asks_to_slow_down(self, s3, waits):
        url = s3.put("a.bin", llmc())
        fail(s3, s3_error(503, "SlowDown"), times=4, when=is_bulk)
        assert (paths_in(url), waits) == ([url], [0.5, 1, 2, 4])

    @pytest.mark.parametrize(("seconds", "expected"), [(3600, []), (400, [400, 400])])
    def test_it_gives_up_once_for_all_shards(self, web, waits, seconds, expected):
        for seed in range(3):
            web.put(f"{seed}.bin", llmc(seed=seed))
        failed = fail(web, Reply(429, {"retry-after": str(seconds)}), when=is_bulk)
        assert "a wait of over 15 minutes" in complaint(web.url)
        assert (waits, len(failed)) == (expected, len(expected) + 1)
        web.front.fault = lambda request, answer: answer(request)
        assert len(paths_in(web.url)) == 3

    def test_another_store_is_not_held_up(self, web, gcs, waits):
        urls = [web.put("a.bin", llmc()), gcs.put("b.bin", llmc(seed=1))]
        fail(web, Reply(429, {"retry-after": "3600"}), when=is_bulk)
        assert only(tokshard.scan(urls, **STATED, jobs=1), "unreadable").path == urls[0]

    def test_a_wait_does_not_hold_up_ctrl_c(self):
        pool, began = thread_pool(1, "waiting"), threading.Event()
        waiting = pool.submit(lambda: (began.set(), pause(60)))
        began.wait()
        pool.shutdown(cancel_futures=True)
        assert isinstance(waiting.exception(), CancelledError)


@pytest.mark.parametrize("hub", [{"repository": "maker/model"}], indirect=True)
class TestAModelsFiles:
    def test_no_request_can_wait_for_ever(self, hub, monkeypatch):
        limits = []
        for name in ("recv", "recv_into"):

            def receive(self, *arguments, real=getattr(socket.socket, name)):  # noqa: B008
                if self.getpeername()[1] == hub.front.server_port:
                    limits.append(self.gettimeout())
                return real(self, *arguments)

            monkeypatch.setattr(socket.socket, name, receive)
        hub.put_at("config.json", b"{}")
        assert os.listdir(download("maker/model", ["config.json", "absent.json"])) == [
            "config.json"
        ]
        assert limits
        assert None not in limits

    def test_a_file_that_fails_is_not_left_out(self, hub):
        for name in ("tokenizer.json", "tokenizer_config.json"):
            hub.put_at(name, name.encode())
        fail(hub, Reply(400, {}), when=lambda request: "_config" in request.path)
        with pytest.raises(tokshard.TokshardError, match="cannot be fetched"):
            download("maker/model", ["tokenizer.json", "tokenizer_config.json"])

    def test_the_cache_serves_while_the_hub_fails(self, hub):
        hub.put_at("config.json", b"{}")
        folder = download("maker/model", ["config.json"])
        assert download("maker/model", ["absent.json"]) == folder
        fail(hub, Reply(400, {}))
        assert download("maker/model", ["config.json", "absent.json"]) == folder


class TestRedirects:
    SIGNATURE = "Credential=key%2F20250102%2Fs3&Name=a%3Ab%40%7E&Signature=c%2B%3D"

    @pytest.mark.parametrize("is_relative", [False, True])
    def test_a_signed_one_keeps_its_spelling(self, web, is_relative):
        def sign(request, answer):
            if request.path == "/link.bin":
                target = f"/set/a%3Db.bin?{self.SIGNATURE}"
                return Reply(302, {"location": web.front.origin * (not is_relative) + target})
            is_signed = (request.path, request.query) == ("/set/a%3Db.bin", self.SIGNATURE)
            return answer(request) if is_signed else Reply(403 if request.query else 404, {})

        web.put("a=b.bin", llmc())
        web.front.fault, url = sign, f"{web.front.origin}/link.bin"
        assert paths_in(url) == [url]

    def test_one_that_the_server_did_not_escape(self, web):
        web.put("é b.bin", llmc())
        target = "/set/é b.bin#top".encode().decode("latin-1")
        fail(web, Reply(302, {"location": target}), when=lambda r: r.path == "/link.bin")
        assert len(paths_in(f"{web.front.origin}/link.bin")) == 1
        assert quote("/set/é b.bin") in {request.path for request in web.front.requests}

    def test_the_hubs_token_stays_with_the_hub(self, hub):
        assert paths_in(hub.put("a.bin", llmc()))
        sent = {(r.query, r.headers.get("authorization")) for r in hub.network.requests}
        assert sent == {(hub.SIGNATURE, None)}


def scan_apart(store, **variables):
    """In a process of its own, since the libraries read some variables only once."""
    script = (
        "import sys; from tests.loopback import only_loopback; from tokshard.cli.main import run\n"
        "with only_loopback(): status = run()\n"
        "sys.exit(status)"
    )
    environment = os.environ | store.environment | {"PYTHONPATH": str(ROOT)} | variables
    return python("-c", script, "scan", store.url, *FLAGS, env=environment)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "variables"),
    [
        (lambda _, certificate: WebStore("served", certificate), ["SSL_CERT_FILE"]),
        (lambda _, certificate: GoogleStore(certificate), ["SSL_CERT_FILE"]),
        (lambda _, certificate: HubStore(certificate), ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"]),
        (lambda get, certificate: S3Store(get("s3_port"), certificate), ["AWS_CA_BUNDLE"]),
    ],
    ids=["web", "gcs", "hub", "s3"],
)
def test_https(request, loopback, make, variables):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("authority.pem")
    with closing(make(request.getfixturevalue, authority.issue_cert("127.0.0.1"))) as store:
        store.put("a.bin", llmc())
        refused = scan_apart(store)
        told = " ".join(refused.stdout.split())
        assert (refused.returncode, refused.stderr) == (2, "")
        assert "read: the server's certificate was not accepted (unable to get local issuer" in told
        assert f"name its file in {' and '.join(variables)}" in told
        trusted = scan_apart(store, **dict.fromkeys(variables, os.path.abspath("authority.pem")))
        assert (trusted.returncode, trusted.stderr) == (0, "")
        assert any(map(is_bulk, store.front.requests))
