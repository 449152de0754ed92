"""Reading in place gives what copying gives, and a file that shrinks is a finding."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import tokshard
from tests.conftest import ROOT, python
from tests.writers import EOT, VOCAB, patch, words, write_llmc, write_megatron
from tokshard.kernels.calls import Input
from tokshard.scanner import job
from tokshard.storage import guarded_maps, memory
from tokshard.storage.files import open_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux maps")
TOKENS = 3_000_000


@pytest.fixture
def shard():
    tokens = words(TOKENS)
    tokens[::700] = EOT
    write_llmc("a.bin", tokens)
    with open("a.bin", "rb") as file:
        if not memory.is_cached(file.fileno(), [0]):
            pytest.skip("this file system is not mapped")


@pytest.fixture
def maps(monkeypatch):
    """The sizes of the files that are mapped."""
    sizes, map_whole = [], memory.map_whole
    monkeypatch.setattr(memory, "map_whole", lambda *a: (sizes.append(a[1]), map_whole(*a))[1])
    return sizes


@pytest.mark.usefixtures("shard")
@pytest.mark.parametrize("stated", [{}, {"scan_cache": "cache", "recheck": "0"}])
def test_mapped_and_copied_reports_are_equal(monkeypatch, maps, stated):
    """With a cache, the second scan also compares its hashes with those of the first."""
    patch("a.bin", 1024 + 2 * 1_500_001, b"\xff\xfe")
    patch("a.bin", 2_000_000, bytes(9000))
    write_megatron("b.bin", np.insert(words(90_000).reshape(-1, 3), 3, EOT, axis=1))
    monkeypatch.setattr(job, "WINDOW_BYTES", 512)
    monkeypatch.setattr(guarded_maps, "SMALLEST_BYTES", 1)

    def report():
        found = tokshard.scan([".", ROOT / "fixtures"], vocab=VOCAB, **stated).to_dict()
        return found["shards"], [each | {"change": None} for each in found["findings"]]

    copied = report()
    assert (len(copied[1]) > 30, maps) == (True, [])
    monkeypatch.setattr(guarded_maps, "_is_guarded", True)
    assert report() == copied
    assert {os.path.getsize(name) for name in ("a.bin", "b.bin", "b.idx")} <= set(maps)


@pytest.mark.usefixtures("shard")
def test_a_file_that_is_not_cached_is_copied(monkeypatch, maps):
    monkeypatch.setattr(memory, "_TMPFS", None)  # which cannot drop a file

    def is_cached_after_a_drop():
        with open("a.bin", "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return memory.is_cached(file.fileno(), range(0, 2 * TOKENS, TOKENS // 2))

    # The drop is only advice, and the read that a probe starts may end before the probe does.
    assert not all(is_cached_after_a_drop() for _ in range(100))
    monkeypatch.setattr(guarded_maps, "_is_guarded", True)
    monkeypatch.setattr(memory, "is_cached", lambda *_: False)  # the probe has started a read
    assert (tokshard.scan("a.bin", vocab=VOCAB).ok, maps) == (True, [])


@pytest.mark.usefixtures("shard")
def test_no_kernel_reads_beyond_a_map(monkeypatch):
    """As it would if an index, changed since its check, led it into a part that it was to skip."""
    monkeypatch.setattr(guarded_maps, "_is_guarded", True)

    def are_mapped():
        with open_file("a.bin") as file:
            guarded_maps.offer(file, 0, file.size)
            return [Input([(file, at, file.size)]).is_mapped for at in (0, 1)]

    assert guarded_maps.with_maps(are_mapped) == [True, False]


def command(before_the_kernel, *more, **environment):
    """The real process. Its standard error counts the faults that it has recovered from."""
    script = f"""
import mmap, os, signal, sys
from tokshard import __main__
from tokshard.scanner.job import Scan
from tokshard.storage import guarded_maps, memory

run, recover, waiting = Scan.run, memory.replace_with_zeros, [True]
memory.replace_with_zeros = lambda *a: os.write(2, b"fault ") and recover(*a)

def interfering(*arguments):
    if waiting and waiting.pop():
        maps = guarded_maps._thread.maps
        {before_the_kernel}
    run(*arguments)

Scan.run = interfering
__main__.main()
"""
    arguments = "scan", "a.bin", "--vocab", VOCAB, "--eot", EOT, "--json", *more
    return python("-c", script, *arguments, env=os.environ | environment)


@pytest.mark.usefixtures("shard")
@pytest.mark.parametrize("more", [(), ("--scan-cache", "cache")])
@pytest.mark.parametrize(("switch", "faults"), [("1", 1), ("0", 0)])
def test_a_file_that_is_cut_meanwhile_is_a_finding(more, switch, faults):
    result = command("os.truncate('a.bin', 3_000_000)", *more, TOKSHARD_MAP=switch)
    [finding] = json.loads(result.stdout)["findings"]
    assert (result.returncode, result.stderr.count("fault ")) == (2, faults)
    assert (finding["rule"], "changed while" in finding["message"]) == ("unreadable", True)


@pytest.mark.usefixtures("shard")
def test_a_page_that_fails_once_is_read_again():
    """As after a disk's passing error: the file itself stays as it is."""
    Path("empty").touch()
    spoil = (
        "[each] = maps.values(); memory._mmap(each.address + (3 << 20), 4096, mmap.PROT_READ, "
        "mmap.MAP_SHARED | memory._MAP_FIXED, os.open('empty', os.O_RDONLY), 0)"
    )
    result = command(spoil)
    assert (result.returncode, result.stderr.count("fault ")) == (0, 1)
    assert json.loads(result.stdout) == tokshard.scan("a.bin", vocab=VOCAB, eot=EOT).to_dict()


@pytest.mark.usefixtures("shard")
@pytest.mark.parametrize(
    "other",
    [
        "os.kill(os.getpid(), signal.SIGBUS)",
        "f = open('b', 'w+b'); f.truncate(9); m = mmap.mmap(f.fileno(), 9); f.truncate(0); m[0]",
    ],
)
def test_no_other_bus_error_is_hidden(other):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    assert command(f"{no_core}; {other}").returncode == -signal.SIGBUS
