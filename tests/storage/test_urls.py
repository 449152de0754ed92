import base64
import json
import os
import shutil
import sys
import time
import traceback
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import tokshard
from tests import format_writers
from tests.conftest import ROOT, only, python, rules_of
from tests.servers import Reply
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    words,
    write,
    write_llmc,
    write_megatron,
)
from tokshard.core.urls import split_secret
from tokshard.storage.access import admit
from tokshard.storage.call import Call, within
from tokshard.storage.files import open_file
from tokshard.workers.tasks import Task

DAMAGED = ROOT / "fixtures/damaged"
STATED = {"vocab": VOCAB, "eot": EOT}
FLAGS = "--vocab", VOCAB, "--eot", EOT


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr("tokshard.storage.remote.failures.PAUSES_SECONDS", (0, 0))


def llmc(count=100_000, seed=0):
    tokens = words(count, seed)
    tokens[::500] = EOT
    return write_llmc("scratch.bin", tokens).read_bytes()


def as_at(report, folder, url):
    return json.loads(json.dumps(report.to_dict()).replace(str(folder), url))


def files_in(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {f.relative_to(folder): f.read_bytes() for f in files if ".tokshard" not in f.parts}


def is_bulk(request):
    """One for the tokens, as opposed to a header, a probe or the Hub's redirect."""
    return len(request.span) > 150_000 and "/resolve/" not in request.path


class TestAnyStore:
    @pytest.mark.slow
    def test_the_damaged_set_gives_the_local_report(self, store):
        local = tokshard.scan(DAMAGED, **STATED)
        assert len({finding.rule for finding in local.findings}) > 20
        remote = tokshard.scan(store.upload(DAMAGED), **STATED)
        assert remote.to_dict() == as_at(local, DAMAGED, store.url)

    def test_ranges_requests_and_windows_meet_anywhere(self, store, monkeypatch):
        monkeypatch.setattr("tokshard.scanner.shards.RANGE_BYTES", 1 << 20)
        monkeypatch.setattr("tokshard.storage.remote.file.REQUEST_BYTES", 300_001)
        docs = documents(100) * 400
        docs[39_000] = [VOCAB + 5, *docs[39_000]]
        write_megatron("set/train.bin", docs)
        write_llmc("set/val.bin", flat(docs[:70]))
        store.upload("set")
        for deep in (False, True):
            local = tokshard.scan(Path("set").resolve(), **STATED, deep=deep)
            assert ("out-of-vocab", "error") in rules_of(local)
            remote = tokshard.scan(store.url, **STATED, deep=deep)
            assert remote.to_dict() == as_at(local, Path("set").resolve(), store.url)

    def test_each_way_to_name_shards(self, store):
        write_megatron("set/pair.bin", documents())
        for name in ("a 1.bin", "deep/er/b.bin", ".hidden/c.bin"):
            write(f"set/{name}", llmc(1000, len(name)))
        url = store.upload("set")
        write("conf/tokshard.toml", f'paths = "{url}/deep"'.encode())
        write("list", f"0.5 {url}/pair 0.5 {url}/deep/".encode())

        def found(*paths, **more):
            report = tokshard.scan([url + path for path in paths], **more)
            return [shard.path.removeprefix(url) for shard in report.shards]

        assert found("") == found("/**") == ["/a 1.bin", "/pair.bin", "/deep/er/b.bin"]
        assert found("/pair") == found("/pair.idx", "/pair.bin") == found("/p*") == ["/pair.bin"]
        assert found("/**/b.bin") == found(config="conf/tokshard.toml") == ["/deep/er/b.bin"]
        assert found(from_file="list") == ["/pair.bin", "/deep/er/b.bin"]
        for path, cause in (("/typo.bin", "no such file"), ("/*.npy", "matches nothing")):
            with pytest.raises(tokshard.TokshardError, match=cause):
                found(path)

    def test_it_fetches_what_it_needs(self, store, cli):
        write_megatron("set/pair.bin", documents(100) * 400)
        size = len(write("set/a.bin", llmc(2_000_000)).read_bytes())
        url, front = store.upload("set"), store.front
        for command in (
            ["info", url],
            ["scan", "--quick", f"{url}/a.bin"],
            ["show", f"{url}/a.bin", "--at", 1_500_000, *FLAGS],
            ["show", f"{url}/pair", "--doc", 30_000, *FLAGS],
        ):
            front.sent_bytes = 0
            remote = cli(*command)
            assert 0 < front.sent_bytes < size / 10, command
            local = cli(*(str(word).replace(url, "set") for word in command))
            assert (remote.status, remote.out.replace(url, "set").split()) == (0, local.out.split())
        front.sent_bytes, front.requests = 0, []
        assert tokshard.scan(f"{url}/*a.bin", **STATED).ok
        assert size <= front.sent_bytes < 1.1 * size
        assert sum("/resolve/" not in request.path for request in front.requests) < 10
        assert not any(request.path.endswith(".idx") for request in front.requests)

    def test_the_cache_keys_on_the_version(self, store):
        def scan():
            report = tokshard.scan(store.url, **STATED, scan_cache="cache")
            return report.shards[0].cached, rules_of(report)

        store.put("a.bin", data := llmc())
        assert scan() == (False, [])
        store.front.requests.clear()
        assert scan() == (True, [])
        assert not any(map(is_bulk, store.front.requests))
        store.put("a.bin", data[:-2] + b"\xff\xff")
        assert scan() == (False, [("out-of-vocab", "error")])

    def test_a_manifest_serves_the_store_and_a_copy(self, store, cli):
        write_megatron("set/sub/pair.bin", documents())
        write("set/a.bin", data := llmc())
        assert cli("manifest", store.upload("set"), "--out", "remote.json").status == 0
        assert cli("manifest", "set", "--out", "local.json").status == 0
        for place, manifest in (("set", "remote.json"), (store.url, "local.json")):
            assert tokshard.scan(place, manifest=manifest).findings == ()
        part = tokshard.scan(f"{store.url}/sub", manifest="remote.json")
        assert "left out 1 shard" in only(part, "manifest-mismatch", "note").message
        changed = store.put("a.bin", data[:-1] + b"\1")
        report = tokshard.scan(store.url, manifest="remote.json")
        assert only(report, "manifest-mismatch").path == changed

    def test_as_the_source_of_repair_convert_and_stats(self, store, cli):
        docs = documents(150, before=[EOT], after=())
        docs[40][5] = VOCAB + 1
        for number, tokens in enumerate((flat(docs)[:1500], flat(docs)[1500:])):
            write_llmc(f"set/train_{number}.bin", tokens)
        write_megatron("set/sub/sound.bin", documents(seed=2))
        write_megatron("set/sub/cut.bin", documents(seed=3))
        cut("set/sub/cut.idx", 100)
        for source, out in (("set", "local"), (store.upload("set"), "remote")):
            loss = {"allow_loss": True, "max_loss": "100%"}
            assert tokshard.repair(source, **STATED, **loss, out=f"{out}/fixed").scan.ok
            tokshard.convert(f"{source}/sub/sound", **STATED, to="llmc", out=f"{out}/converted")
            stats = cli("stats", f"{source}/sub/sound", "--json").out
            write(f"{out}/stats", stats.replace(f'"{source}', '"').encode())
        assert files_in("remote") == files_in("local")
        assert files_in("remote/fixed").keys() == files_in("set").keys()
        assert files_in("remote/fixed") != files_in("set")


def unavailable(request, answer):
    return Reply(503, {})


def silent(request, answer):
    time.sleep(1)
    return Reply(503, {})


def broken_off(request, answer):
    reply = answer(request)
    reply.headers["content-length"], reply.body = str(len(reply.body)), reply.body[:1000]
    return reply


def short_and_content(request, answer):
    reply = broken_off(request, answer)
    del reply.headers["content-length"]
    return reply


class TestFaults:
    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("fault", "cause"),
        [
            (unavailable, "answered 503"),
            (silent, "timed out"),
            (broken_off, "cut short"),
            (short_and_content, "cut short"),
        ],
    )
    def test_one_is_retried_and_then_unreadable(self, store, monkeypatch, fault, cause):
        if fault is silent:
            monkeypatch.setattr("tokshard.storage.remote.driver.TIMEOUT_SECONDS", 0.4)
        store.put("a.bin", llmc())
        due = [fault] * 4  # three for the first scan, and one for the second

        def spoil(request, answer):
            return due.pop()(request, answer) if due and is_bulk(request) else answer(request)

        store.front.fault = spoil
        report = tokshard.scan(store.url, **STATED)
        assert cause in only(report, "unreadable").message
        assert (report.exit_status, len(due)) == (2, 1)
        report = tokshard.scan(store.url, **STATED)
        assert (report.findings, report.totals.tokens, due) == ((), 100_000, [])

    @pytest.mark.parametrize("is_before_the_reply", [True, False])
    def test_an_object_that_is_replaced(self, store, is_before_the_reply):
        store.put("a.bin", llmc())
        other = llmc(seed=1)

        def replace(request, answer):
            reply = answer(request)
            if is_bulk(request):
                store.put("a.bin", other)
            return answer(request) if is_before_the_reply else reply

        store.front.fault = replace
        assert "changed while" in only(tokshard.scan(store.url, **STATED), "unreadable").message

    def test_an_object_that_shrinks(self, store):
        def shrink(request, answer):
            if request.span.start:
                store.put("a.bin", data[:1024])
            return answer(request)

        store.put("a.bin", data := llmc())
        store.front.fault = shrink
        assert "changed while" in only(tokshard.scan(store.url, **STATED), "unreadable").message

    def test_one_reply_of_another_version(self, store):
        if store.url.startswith("hf:"):
            pytest.skip("the replies of the Hub's network do not carry the listing's version")

        def from_a_stale_mirror(request, answer):
            reply = answer(request)
            reply.headers |= (
                {"etag": '"other"', "x-goog-generation": "1"} if is_bulk(request) else {}
            )
            return reply

        store.put("a.bin", llmc())
        store.front.fault = from_a_stale_mirror
        assert "changed while" in only(tokshard.scan(store.url, **STATED), "unreadable").message

    def test_a_server_that_ignores_ranges(self, store, cli):
        url = store.put("a.bin", data := llmc())

        def whole(request, answer):
            if "content-range" not in (reply := answer(request)).headers:
                return reply
            return Reply(200, {"etag": reply.headers["etag"]}, data)

        store.front.fault = whole
        status, out, _ = cli("scan", url, *FLAGS)
        assert (status, "ignores requests for a range" in out) == (2, True)

    @pytest.mark.parametrize("status", [403, 503])
    def test_an_index_that_may_exist_is_not_missing(self, store, cli, status):
        write_megatron("set/a.bin", documents())
        store.upload("set")
        store.front.fault = lambda r, answer: Reply(status, {}) if ".idx" in r.path else answer(r)
        result = cli("scan", f"{store.url}/a.bin", "--json")
        rules = [finding["rule"] for finding in json.loads(result.out)["findings"]]
        assert (result.status, rules) == (2, ["unreadable"])

    def test_a_folder_that_cannot_be_listed(self, store):
        for name in ("a.bin", "sub/b.bin"):
            store.put(name, llmc(1000, len(name)))
        store.front.fault = lambda r, answer: (
            Reply(503, {}) if "sub" in r.path + r.query else answer(r)
        )
        assert only(tokshard.scan(store.url, **STATED), "unreadable").path == f"{store.url}/sub"


@pytest.mark.parametrize("named", ["", "/*", "/*/*.bin", "/**/*.bin"])
@pytest.mark.parametrize(
    "page", [Reply(404, {}), Reply(200, {"content-type": "text/html"}, b"<h1>Back soon</h1>")]
)
def test_a_listed_folder_without_its_page(web, named, page, cli):
    for name in ("one/a.bin", "sub/b.bin"):
        web.put(name, llmc(1000, ord(name[0])))
    web.front.fault = lambda request, answer: page if "/sub/" in request.path else answer(request)
    web.put("c.bin", llmc(1000))
    result = cli("scan", web.url + named, *FLAGS)
    assert result.status == 2
    assert "has no index page" in " ".join((result.out + result.err).split())


class TestS3:
    @pytest.mark.slow
    def test_a_listing_of_several_pages(self, s3):
        for number in range(1001):
            s3.put(f"m{number}.txt", b"")
        urls = [s3.put(name, llmc(1000, ord(name[0]))) for name in ("a.bin", "z.bin")]
        assert [shard.path for shard in tokshard.scan(s3.url).shards] == urls
        assert any("continuation-token" in request.query for request in s3.front.requests)

    def test_a_whole_bucket_asks_after_no_other(self, s3):
        url, bucket = s3.put("a.bin", llmc()), s3.url.removesuffix("/set")
        assert [shard.path for shard in tokshard.scan(bucket).shards] == [url]
        assert {r.path.split("/")[1] for r in s3.front.requests} == {bucket.removeprefix("s3://")}


class TestSecrets:
    LOGIN, QUERY = "ann:hush%2Fword", "Expires=1&Signature=hush%2B%3D"

    @pytest.fixture
    def signed(self, web):
        """The server demands both secrets, and quotes them in its errors."""
        basic = f"Basic {base64.b64encode(b'ann:hush/word').decode()}"

        def guard(request, answer):
            if (request.query, request.headers.get("authorization")) != (self.QUERY, basic):
                return Reply(403, {}, request.query.encode())
            if "bad" in request.path and is_bulk(request):
                return Reply(302, {"location": f"{request.path}?{request.query}"})
            return answer(request)

        write_megatron("set/pair.bin", documents())
        write("set/bad.bin", llmc())
        web.upload("set")
        shutil.rmtree("set")
        web.front.fault = guard
        return lambda path: f"{web.url}{path}?{self.QUERY}".replace("//", f"//{self.LOGIN}@", 1)

    def test_they_reach_the_server_and_nothing_else(self, signed, cli, tmp_path_factory):
        inputs, pair = tmp_path_factory.mktemp("inputs"), signed("/pair.bin")
        write(inputs / "list", pair.encode())
        write(inputs / "good.toml", f'paths = "{pair}"'.encode())
        write(inputs / "bad.toml", f'paths = ["{pair}", 1]'.encode())
        write("clean.bin", llmc(5000, 9))
        reports = [f"--report=r.{suffix}" for suffix in ("json", "xml", "prom", "md", "html")]
        for status, *command in (
            (2, "scan", signed("/"), signed("/typo.bin"), *FLAGS, "--scan-cache=cache", *reports),
            (0, "scan", "--from", inputs / "list", "--json"),
            (0, "scan", "--config", inputs / "good.toml"),
            (2, "scan", "--config", inputs / "bad.toml"),
            (2, "scan", pair, "--manifest", signed("/m.json"), "--json"),
            (2, "scan", pair, "--vocab", pair),
            (0, "info", pair),
            (0, "show", pair, "--doc", 1, "--json"),
            (0, "stats", pair, "--json"),
            (0, "manifest", pair, "--out", "m.json"),
            (0, "convert", pair, "--to", "llmc", "--out", "converted"),
            (0, "convert", "clean.bin", "--exclude", pair, "--to", "llmc", "--out", "rest", *FLAGS),
            (1, "repair", pair, "--vocab", 49000),
            (0, "repair", pair, "--out", "fixed"),
            (2, "repair", pair, "--out", pair),
            (2, "scan", f"s3://{self.LOGIN}/more@bucket/a.bin"),
        ):
            result = cli(*command)
            assert (result.status, "hush" in result.out + result.err) == (status, False), result
        written = files_in(".")
        assert {"r.html", "m.json", "cache/summaries.sqlite"} <= set(map(str, written))
        assert [path for path, data in written.items() if b"hush" in data] == []

    def test_no_exception_of_a_driver_is_chained(self, signed):
        with pytest.raises(tokshard.TokshardError) as caught:
            tokshard.convert(signed("/bad.bin"), to="raw", out="out")
        assert "hush" not in "".join(traceback.format_exception(caught.value))

    def test_nor_does_an_errors_repr_hold_them(self, signed):
        with pytest.raises(tokshard.TokshardError) as caught:
            tokshard.convert(signed("/pair.bin"), to="raw", out=signed("/out"))
        assert "hush" not in repr(caught.value)

    def test_a_later_call_does_not_inherit_them(self, signed, web):
        assert tokshard.scan(signed("/pair.bin")).ok
        with pytest.raises(tokshard.TokshardError, match="refused"):
            tokshard.scan(f"{web.url}/pair.bin")

    def test_a_task_takes_them_to_another_process(self, signed):
        with within(Call()):
            url = admit(signed("/pair.idx"))
            task = Task(lambda url: open_file(url).read(0, 7), [url])
        write("task", task.payload)
        script = "import pickle; print(pickle.loads(pickle.load(open('task', 'rb'))).results)"
        assert python("-c", script).stdout == "[b'MMIDIDX']\n"

    def test_a_link_that_opens_one_object(self, web):
        url = web.put("a_1.bin", llmc())
        web.front.fault = lambda r, answer: (
            answer(r) if (r.path, r.query) == ("/set/a_1.bin", self.QUERY) else Reply(403, {})
        )
        report = tokshard.scan(f"{url}?{self.QUERY}", **STATED)
        assert (report.ok, report.shards[0].path, report.totals.tokens) == (True, url, 100_000)

    def links(self, web, folder):
        """One for each file. All else is refused, as by a bucket that may not be listed."""
        web.upload(folder)
        names = {f"/set/{file.name}" for file in Path(folder).iterdir()}
        web.front.fault = lambda r, answer: answer(r) if r.path in names else Reply(403, {})
        return [f"http://{web.front.address}{name}?{self.QUERY}" for name in sorted(names)]

    @pytest.mark.parametrize(
        "write_set",
        [
            lambda docs: write_llmc("set/a_000.bin", flat(docs)),
            lambda docs: write_megatron("set/a.bin", docs),
        ],
    )
    def test_links_serve_for_a_repair(self, web, write_set):
        docs = documents(200)
        docs[40][5] = VOCAB + 1
        write_set(docs)
        for source, out in (("set", "local"), (self.links(web, "set"), "remote")):
            tokshard.repair(source, **STATED, allow_loss=True, max_loss="100%", out=out)
        assert files_in("remote") == files_in("local") != files_in("set")

    def test_a_refused_table_of_nemo_is_a_note(self, web):
        format_writers.write_automodel("set/x.bin", [[EOT, *doc[:-1]] for doc in documents()])
        Path("set/x.bos.idx").unlink()
        report = tokshard.scan(self.links(web, "set"), **STATED)
        assert (report.ok, rules_of(report)) == (True, [("missing-index", "note")])

    @pytest.mark.parametrize(
        ("typed", "public"),
        [
            ("https://u:p@ss@host:8/a.bin?sig=1@2#x", "https://host:8/a.bin"),
            ("HTTPS://token@host/a@b.bin?bare", "https://host/a@b.bin"),
            ("http://u:p/q@host/a", "http://host/a"),
            ("http://host:8/a@b", "http://host:8/a@b"),
            ("http://[::1]:8/a@b", "http://[::1]:8/a@b"),
            ("s3://bucket/a_?.bin", "s3://bucket/a_?.bin"),
            ("hf://datasets/org/set@main/a.bin", "hf://datasets/org/set@main/a.bin"),
        ],
    )
    def test_where_they_end(self, typed, public):
        assert split_secret(typed)[0] == public


def test_the_other_formats_and_their_sidecars(web):
    docs = documents(200)
    docs[40][5] = VOCAB + 1
    format_writers.write_datatrove("set/a/x.ds", docs)
    format_writers.write_olmo("set/b/x.npy", docs)
    format_writers.write_npy("set/c/x.npy", flat(docs))
    format_writers.write_tntidx("set/d/x.bin", docs)
    format_writers.write_automodel("set/e/x.bin", [[EOT, *doc[:-1]] for doc in docs])
    format_writers.write_slices("set/f/document", docs)
    folder, loss = Path("set").resolve(), {"allow_loss": True, "max_loss": "100%"}
    local = tokshard.scan(folder, **STATED)
    assert rules_of(local).count(("out-of-vocab", "error")) == 6
    assert tokshard.scan(web.upload("set"), **STATED).to_dict() == as_at(local, folder, web.url)
    for source, out in ((folder, "local"), (web.url, "remote")):
        tokshard.repair(source, **STATED, **loss, out=out)
    assert files_in("remote") == files_in("local") != files_in("set")


def test_no_failed_request_is_shrugged_off(web, monkeypatch):
    """Whether it served the delimiter's probe, the search for gaps or that for copies."""
    monkeypatch.setattr("tokshard.storage.remote.failures.PAUSES_SECONDS", ())
    urls, requests = [web.put(f"a_00{n}.bin", llmc(5000, n)) for n in (0, 2)], web.front.requests

    def scan(failing):
        requests.clear()
        web.front.fault = lambda r, answer: (
            Reply(503, {}) if any(r is each for each in requests[failing:][:1]) else answer(r)
        )
        return tokshard.scan(urls, vocab=50304, deep=True, jobs=1).exit_status

    assert scan(1000) == 0
    assert {scan(number) for number in range(len(requests))} == {2}


def test_without_a_version_nothing_is_cached(web):
    def unversioned(request, answer):
        reply = answer(request)
        reply.headers.pop("etag", None)
        return reply

    url, web.front.fault = web.put("a.bin", llmc()), unversioned
    reports = [tokshard.scan(url, **STATED, scan_cache="cache") for _ in range(2)]
    assert [(report.ok, report.shards[0].cached) for report in reports] == [(True, False)] * 2


def test_a_later_call_reads_olmos_table_again(web):
    def same_version(request, answer):
        reply = answer(request)
        reply.headers["etag"] = '"1"'
        return reply

    format_writers.write_olmo("set/x.npy", documents())
    url, web.front.fault = web.upload("set"), same_version
    assert tokshard.scan(url, **STATED).ok
    table = Path("set/x.csv.gz").read_bytes()
    web.put("x.csv.gz", table[:-20] + bytes(20))
    assert not tokshard.scan(url, **STATED).ok


def test_a_page_that_someone_wrote_may_leave_an_index_out(web):
    write_megatron("set/a.bin", documents())
    page = Reply(200, {"content-type": "text/html"}, b'<a href="a.bin">the tokens</a>')
    web.front.fault = lambda request, answer: page if request.path == "/set/" else answer(request)
    assert tokshard.scan(web.upload("set")).shards[0].format == "megatron"


def test_any_other_driver(monkeypatch):
    class Mock(MemoryFileSystem):
        protocol = "mock"

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("mock://"))

    monkeypatch.setattr(Mock, "store", {})
    monkeypatch.setattr(Mock, "pseudo_dirs", [""])
    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "mock", Mock)
    for name, data in files_in(DAMAGED).items():
        fsspec.filesystem("mock").pipe(f"/bucket/{name}", data)
    local = as_at(tokshard.scan(DAMAGED, **STATED), DAMAGED, "mock://bucket")
    assert tokshard.scan("mock://bucket", **STATED).to_dict() == local


def test_what_a_url_cannot_be(web, cli):
    url = web.put("a.bin", llmc())
    for *command, advice in (
        ("repair", url, "--in-place", "pass --out DIR"),
        ("undo", url, "name the folder"),
        ("repair", "scratch.bin", "--out", url, "name a local path"),
        ("convert", "scratch.bin", "--to", "raw", "--out", url, "name a local path"),
        ("manifest", "scratch.bin", "--out", url, "name a local path"),
        ("scan", "scratch.bin", "--report", f"{url}.json", "name a local path"),
        ("scan", "scratch.bin", "--scan-cache", url, "name a local path"),
    ):
        result = cli(*command)
        assert (result.status, advice in result.err) == (2, True), result
    with pytest.raises(tokshard.TokshardError, match="download it"):
        tokshard.open(url)
    assert (os.listdir(), web.front.requests) == (["scratch.bin"], [])


def test_drivers_are_extras():
    llmc()
    script = (
        "import sys, tokshard; sys.modules['fsspec'] = None;"
        "assert tokshard.scan('scratch.bin').ok;"
        "assert not any('.remote' in name for name in sys.modules if 'tokshard' in name);"
        "tokshard.scan('s3://bucket/a.bin')"
    )
    assert "pip install '.[s3]'" in python("-c", script).stderr
