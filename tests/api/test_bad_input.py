"""Files that are hostile, special or moving."""

import ctypes
import errno
import os
import resource
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokshard
from tests.conftest import only, python
from tests.writers import (
    EOT,
    VOCAB,
    documents,
    flat,
    patch,
    words,
    write,
    write_llmc,
    write_megatron,
)
from tokshard.kernels import calls
from tokshard.scanner import shards

DOCS = documents(4)


EXTREMES = [0, 1, 2, 4, 8, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1]
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["a.bin", "b.bin", "b.idx", "b.idx", "b.idx"]),
        st.integers(0, 130) | st.sampled_from([0, 4, 8, 17, 18, 26]),
        st.none()
        | st.binary(min_size=1, max_size=9)
        | st.sampled_from([value.to_bytes(8, "little") for value in EXTREMES]),
    ),
    min_size=1,
    max_size=4,
)
STATED = st.fixed_dictionaries(
    {},
    optional={
        "vocab": st.sampled_from([1, VOCAB, 50304, 2**40]),
        "eot": st.sampled_from([EOT, 0, -1, "none"]),
        "pad": st.sampled_from([0, EOT]),
        "format": st.sampled_from(["llmc", "megatron", "raw"]),
        "dtype": st.sampled_from(["uint8", "uint16", "int64"]),
    },
)


@pytest.mark.slow
@settings(max_examples=400)
@given(edits=EDITS, stated=STATED, multimodal=st.booleans())
def test_no_content_raises(edits, stated, multimodal):
    write_llmc("a.bin", flat(DOCS)), write_llmc("c.bin", flat(DOCS))
    write_megatron("b.bin", DOCS, modes=[0, 1, 0, 1] if multimodal else [])
    for name, offset, data in edits:
        os.truncate(name, offset) if data is None else patch(name, offset, data)
    report = tokshard.scan(["a.bin", "b.bin", "c.bin"], **stated)
    assert report.exit_status != 2
    assert len({(finding.rule, finding.path) for finding in report.findings}) == len(
        report.findings
    )


@pytest.mark.parametrize(
    "mishap",
    [
        lambda: os.truncate("a.bin", 100),
        lambda: os.path.exists("a.bin") and os.unlink("a.bin"),
        lambda: os.replace(write("new", bytes(99_999)), "a.bin"),
        lambda: os.utime(patch("a.bin", 7000, b"\1"), ns=(0, 0)),
        lambda: os.truncate("a.idx", 40),
    ],
    ids=["shrinks", "vanishes", "is replaced", "is written to", "its index shrinks"],
)
@pytest.mark.parametrize("kernel", ["scan_tokens", "gather_starts", "check_sequences"])
def test_a_file_that_changes_under_a_kernel(mishap, kernel, monkeypatch):
    write_megatron("a.bin", documents(300)), write_llmc("b.bin", words(99))
    bind = calls.Input.bind

    def bind_after_mishap(self, library, symbol, job):
        if symbol == kernel:
            mishap()
        return bind(self, library, symbol, job)

    monkeypatch.setattr(calls.Input, "bind", bind_after_mishap)
    monkeypatch.setattr(shards, "RANGE_BYTES", 4096)
    report = tokshard.scan(["a.bin", "b.bin"], vocab=VOCAB, eot="none", jobs=1)
    assert only(report, "unreadable").path == "a.bin"
    assert ([shard.status for shard in report.shards], report.exit_status) == (
        ["unreadable", "ok"],
        2,
    )


PREAD = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int, *[ctypes.c_int64] * 3, use_errno=True)


def with_pread(monkeypatch, function):
    real = PREAD(calls._PREAD)
    callback = PREAD(lambda *arguments: function(real, *arguments))
    monkeypatch.setattr(calls, "_PREAD", ctypes.cast(callback, ctypes.c_void_p).value)
    return tokshard.scan(write_megatron("a.bin", documents()), vocab=VOCAB)


def test_a_failing_disk(monkeypatch):
    def fail(*_):
        ctypes.set_errno(errno.EIO)
        return -1

    assert os.strerror(errno.EIO) in only(with_pread(monkeypatch, fail), "unreadable").message


def test_short_reads_are_continued(monkeypatch):
    report = with_pread(
        monkeypatch, lambda real, fd, at, n, offset: real(fd, at, min(n, 7), offset)
    )
    assert (report.findings, report.shards[0].eot.id) == ((), EOT)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: os.mkfifo("a.bin"), "pipe"),
        (lambda: os.symlink(os.devnull, "a.bin"), "device"),
        (lambda: os.symlink("nowhere", "a.bin"), "broken link"),
        (lambda: os.symlink("a.bin", "a.bin"), "cannot be read"),
        (lambda: (write("a.bin", b"ab"), os.mkfifo("a.idx")), "a.idx is a pipe"),
    ],
)
@pytest.mark.parametrize("argument", ["a.bin", "."])
def test_what_is_not_a_file_is_refused(make, cause, argument):
    make()
    assert cause in only(tokshard.scan(argument), "unreadable").message


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read anything")
def test_no_permission():
    write_llmc("a.bin", words(99)).chmod(0)
    assert "permission" in only(tokshard.scan("a.bin"), "unreadable").advice


def test_many_shards_and_threads_within_few_open_files():
    for number in range(300):
        write_megatron(f"part_{number}.bin", DOCS)
    script = (
        "import resource, tokshard, tokshard.workers.pool as w; w._QUICK_SECONDS = 0;"
        f"resource.setrlimit({resource.RLIMIT_NOFILE}, (64, 64));"
        "report = tokshard.scan('.', jobs=200); print(report.ok, report.totals.shards)"
    )
    assert python("-c", script).stdout == "True 300\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_no_file_stays_open():
    write_megatron("a.bin", DOCS), write_llmc("b.bin", words(99)), os.mkfifo("c.bin")
    before = os.listdir("/proc/self/fd")
    tokshard.scan(".")
    assert os.listdir("/proc/self/fd") == before
