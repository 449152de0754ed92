import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import tokshard
from tests.conftest import ROOT, only, python
from tests.writers import (
    EOT,
    VOCAB,
    cut,
    documents,
    flat,
    patch,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)

DATABASE = "cache/summaries.sqlite"


@pytest.fixture(autouse=True)
def _a_set():
    tokens = flat([EOT, *doc[:-1]] for doc in documents(200))
    for number in range(4):
        write_llmc(f"d/train_{number}.bin", tokens[1500 * number :][:1500])
    write_megatron("d/val.bin", documents(200)[40:50])


def scan(paths="d", **stated):
    return tokshard.scan(paths, **{"vocab": VOCAB, "scan_cache": "cache"} | stated)


def reread(report):
    return [os.path.basename(shard.path) for shard in report.shards if not shard.cached]


def without_provenance(report):
    whole = report.to_dict() | {"changes": None}
    whole["findings"] = [finding | {"change": None} for finding in whole["findings"]]
    return whole | {"shards": [shard | {"cached": None} for shard in whole["shards"]]}


@pytest.mark.parametrize("deep", [False, True])
def test_a_second_night_reads_no_token_and_says_the_same(monkeypatch, deep):
    shutil.copytree(ROOT / "fixtures/damaged", "d/damaged")
    plain, first = scan(deep=deep, scan_cache=None), scan(deep=deep)
    assert (len(plain.findings) > 30, len(reread(first))) == (True, len(first.shards))
    for name in (
        "scanner.job.Scan.run",
        "judge.duplicate_shards.TokenSource",
        "judge.duplicate_documents.hash_spans",
    ):
        monkeypatch.setattr(f"tokshard.{name}", None)
    second = scan(deep=deep)
    assert without_provenance(second) == without_provenance(first) == without_provenance(plain)
    assert all(shard.cached for shard in second.shards if shard.tokens)


def test_a_plain_shard_is_not_even_opened_until_it_gains_an_index(monkeypatch):
    write_raw("d/bare.bin", flat(documents(9, 1)))
    scan()
    with monkeypatch.context() as patched:
        patched.setattr(os, "pread", None)
        assert reread(scan(["d/train_*", "d/bare.bin"])) == []
    write("d/bare.idx", b"")
    assert only(scan(), "missing-index").path == "d/bare.bin"


def test_nor_is_a_pair_until_its_index_changes_or_goes(monkeypatch):
    first = scan("d/val")
    with monkeypatch.context() as patched:
        patched.setattr(os, "pread", None)
        assert without_provenance(scan("d/val")) == without_provenance(first)
    cut("d/val.idx", 8)
    only(scan("d/val"), "bad-index")
    write_megatron("d/val.bin", documents(200)[40:50]), scan("d/val"), os.remove("d/val.idx")
    assert scan("d/val").shards[0].format == "raw"


def test_the_report_says_so(cli):
    cli("scan", "d", "--scan-cache", "cache")
    out = cli("scan", os.path.abspath("d"), "--scan-cache", "cache", "--strict", "-j", 1).out
    assert "from the scan cache: 5 of 5 shards" in out


def test_a_change_that_hides_its_time_is_read():
    scan()
    for path in ("d/train_1.bin", "d/val.idx"):
        before = os.stat(path)
        patch(path, 1100 if path.endswith("bin") else 80, b"\xff\xfe")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    report = scan()
    assert reread(report) == ["train_1.bin", "val.bin"]
    assert [finding.rule for finding in report.findings] == ["out-of-vocab", "bad-pointers"]


@pytest.mark.parametrize("other", [{"vocab": 1000}, {"eot": 7}, {"deep": True}, {"max_len": 9}])
def test_other_settings_have_entries_of_their_own(other):
    scan()
    report = scan(**other)
    assert (len(reread(report)), report.findings) == (5, scan(**other, scan_cache=None).findings)
    assert reread(scan()) == []


def test_another_program_reads_again(monkeypatch):
    scan()
    monkeypatch.setattr("tokshard.records.scan_cache.source_digest", lambda: b"next year's")
    assert len(reread(scan())) == 5


def test_a_manifest_is_verified_from_the_cache(cli):
    cli("manifest", "d", "--vocab", VOCAB, "--out", "m.json", "--scan-cache", "cache")
    patch("d/train_2.bin", 1100, b"\x11\x11")
    for expected in (["train_2.bin"], []):
        report = scan(manifest="m.json")
        assert (only(report, "manifest-mismatch").path, reread(report)) == (
            "d/train_2.bin",
            expected,
        )


def test_recheck_reads_the_oldest(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda now=time.time: now() - 8 * 86400)
        scan(["d/train_0.bin", "d/val.bin"])
    assert len(reread(scan(recheck="9d"))) == 3
    assert reread(scan(recheck="7d")) == ["train_0.bin", "val.bin"]
    assert reread(scan(recheck="7d")) == []


def test_rot_is_reported_until_it_is_fixed(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("tokshard.records.scan_cache._states", lambda _: (b"never changes", 1))
        scan(), scan(eot=EOT)
        original = Path("d/train_2.bin").read_bytes()
        patch("d/train_2.bin", 1100, b"\x11\x11")
        assert scan().findings == ()
        for stated in ({"recheck": "0"}, {}, {"eot": EOT}, {"max_len": 99}):
            assert only(scan(**stated), "bit-rot").path == "d/train_2.bin"
    write("d/train_2.bin", original)
    assert scan().findings == ()


def flip_the_values():
    with closing(sqlite3.connect(DATABASE)) as database, database:
        rows = database.execute("SELECT key, value FROM entries").fetchall()
        flipped = [(value.replace(b"\xc4\x50", b"\xc4\x51"), key) for key, value in rows]
        database.executemany("UPDATE entries SET value = ? WHERE key = ?", flipped)


@pytest.mark.parametrize(
    "damage",
    [
        lambda: write(DATABASE, os.urandom(9000)),
        lambda: cut(DATABASE, 5000),
        lambda: patch(DATABASE, 4096, bytes(4096)),
        lambda: write(DATABASE, Path(DATABASE).read_bytes().replace(b"CREATE TA", b"CREATE \xffA")),
        flip_the_values,
        lambda: [cut(path, 32) for path in Path("cache/documents").iterdir()],
        lambda: shutil.rmtree("cache/documents"),
    ],
)
def test_a_damaged_cache_is_rebuilt(damage):
    expected = without_provenance(scan(deep=True))
    damage()
    report = scan(deep=True)
    assert (without_provenance(report), len(reread(report))) == (expected, 5)
    assert reread(scan(deep=True)) == []


def test_jobs_share_one():
    command = "-m", "tokshard", "scan", "d", "--vocab", VOCAB, "--scan-cache", "cache", "--json"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: python(*command), range(4)))
    assert [(each.returncode, json.loads(each.stdout)["findings"]) for each in results] == [
        (0, [])
    ] * 4
    assert reread(scan()) == []


STALLING = """
import time
from tokshard.__main__ import main
from tokshard.reading import reading
from tokshard.workers import pool as workers

def examine(shard, *arguments, real=reading.examine, **more):
    if "train_3" in shard.path:
        print("stalled", flush=True)
        time.sleep(60)
    return real(shard, *arguments, **more)

reading.examine, workers._QUICK_SECONDS = examine, 60
main()
"""


@pytest.mark.parametrize(("how", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_stopped_scan_resumes(how, status):
    arguments = "scan", "d", "--vocab", str(VOCAB), "--scan-cache", "cache"
    command = [sys.executable, "-c", STALLING, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"stalled\n"
        time.sleep(1 if how == signal.SIGKILL else 0)
        process.send_signal(how)
        assert process.wait(30) == status
    assert reread(scan()) == ["train_3.bin", "val.bin"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--scan-cache d/val.bin", "cannot write"),
        ("--recheck 7d", "needs --scan-cache"),
        ("--scan-cache c --recheck 7", "such as 7d"),
    ],
)
def test_bad_flags(cli, flags, said):
    status, out, err = cli("scan", "d", *flags.split())
    assert (status, out, said in err) == (2, "", True)
