"""What Lustre, FUSE mounts and a shell's limits answer. Real mounts are in .ci/test_mounts.py."""

import errno
import fcntl
import itertools
import mmap
import os
import resource
import shutil
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import tokshard
from tests.conftest import ROOT, only, python
from tests.readers import snapshot
from tests.writers import EOT, VOCAB, documents, flat, patch, write, write_llmc, write_megatron
from tokshard.repairs import staging
from tokshard.storage import system
from tokshard.storage.locks import exclusive

LOSSY = {"vocab": VOCAB, "allow_loss": True}
TOKENS = flat(documents(400, before=[EOT], after=[]))


@pytest.fixture
def old():
    write_llmc("data/t.bin", TOKENS)
    write_megatron("data/more/pair.bin", [*documents(5), [60000, EOT]])
    return snapshot("data")


def refusal(code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    return refuse


def repairs_and_goes_back(old):
    assert tokshard.repair("data", in_place=True, **LOSSY).ok
    assert snapshot("data") != old
    tokshard.undo("data")
    assert snapshot("data", hidden=True) == old


def is_cached(path="data"):
    return [each.cached for each in tokshard.scan(path, vocab=VOCAB, scan_cache="cache").shards]


class FuseStatus:
    def __init__(self, real, **made_up):
        self.__dict__.update(made_up, real=real)

    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.fixture
def mount(monkeypatch):
    """Makes the shards look as on a FUSE mount, whose driver makes up some of their status."""

    def with_status(made_up):
        def wrap(real):
            def status(*arguments, **keywords):
                found = real(*arguments, **keywords)
                # A lock, which is small, keeps its number while it is open.
                is_data = stat.S_ISREG(found.st_mode) and found.st_size > 100
                return FuseStatus(found, **made_up(found)) if is_data else found

            return status

        for name in ("stat", "fstat", "lstat"):
            monkeypatch.setattr(os, name, wrap(getattr(os, name)))
        monkeypatch.setattr(system, "may_be_fuse", lambda _: True, raising=False)
        monkeypatch.setattr(system, "fuse_devices", lambda: {os.stat(".").st_dev}, raising=False)

    return with_status


def replace_keeping_size_and_time(path, byte_offset):
    status = os.stat(path)
    patch(shutil.copy(path, "twin"), byte_offset, b"\x11\x11")
    os.utime("twin", ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace("twin", path)


class TestInodeNumbers:
    def test_another_at_every_look(self, old, mount):
        numbers = itertools.count(1)
        mount(lambda _: {"st_ino": next(numbers)})
        assert (is_cached(), is_cached()) == ([False, False], [True, True])
        os.symlink("t.bin", "data/link.bin")
        assert tokshard.scan(["data/t.bin", "data/link.bin"], vocab=VOCAB).totals.shards == 1
        os.remove("data/link.bin")
        repairs_and_goes_back(old)

    @pytest.mark.parametrize("part", [0.1, 0.5, 0.99])
    def test_the_cache_notices_a_twin_where_nothing_but_its_bytes_differs(self, old, mount, part):
        mount(lambda real: {"st_ino": 1, "st_ctime_ns": real.st_mtime_ns})
        assert (is_cached("data/t.bin"), is_cached("data/t.bin")) == ([False], [True])
        replace_keeping_size_and_time("data/t.bin", 2 * int(part * len(TOKENS)))
        assert is_cached("data/t.bin") == [False]

    def test_a_repair_notices_a_twin_that_differs_outside_the_sample(self, mount, monkeypatch):
        numbers = itertools.count(1)
        mount(lambda _: {"st_ino": next(numbers)})
        write_llmc("a.bin", [*TOKENS, EOT, 60000, *TOKENS])

        def verified(*arguments):
            time.sleep(0.02)  # a tick of the file system's clock
            replace_keeping_size_and_time("a.bin", 8000)
            return staging.verified(*arguments)

        monkeypatch.setattr("tokshard.repairs.repair.verified", verified)
        with pytest.raises(tokshard.TokshardError, match="changed while"):
            tokshard.repair("a.bin", in_place=True, **LOSSY)
        assert Path("a.bin").read_bytes()[8000:8002] == b"\x11\x11"

    def test_which_mounts_are_fuse(self, monkeypatch):
        mounts = b"""\
22 1 254:0 / / rw shared:1 - ext4 /dev/vda rw
30 22 0:41 / /a\\040-\\040fuse.b rw - nfs4 fuse.example:/ rw
31 22 0:42 / /b rw shared:7 master:2 - fuse.gcsfuse bucket rw
32 22 0:300 / /c rw - fuse /dev/fuse rw
33 22 0:44 / /d rw - fusectl fusectl rw
"""
        monkeypatch.setattr(system, "_MOUNTS", write("mountinfo", mounts))
        assert system.fuse_devices() == {os.makedev(0, 42), os.makedev(0, 300)}


class TestWithoutFlock:
    @pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
    def test_every_writer_works(self, old, monkeypatch, code):
        monkeypatch.setattr(fcntl, "flock", refusal(code))
        repairs_and_goes_back(old)
        tokshard.convert("data/t.bin", to="raw", out="out", vocab=VOCAB)
        assert sorted(os.listdir()) == ["data", "out"]

    @pytest.mark.parametrize("has_flock", [(False, False), (True, False), (False, True)], ids=str)
    def test_a_second_writer_is_refused(self, old, monkeypatch, has_flock):
        flocks = [fcntl.flock if each else refusal(errno.ENOSYS) for each in has_flock]
        monkeypatch.setattr(fcntl, "flock", flocks[0])
        with exclusive("data/more"):
            monkeypatch.setattr(fcntl, "flock", flocks[1])
            for _ in range(2):  # a refusal must not release the first writer's lock
                with pytest.raises(tokshard.TokshardError, match=f"process {os.getpid()} on"):
                    tokshard.repair("data", in_place=True, **LOSSY)
        assert snapshot("data", hidden=True) == old
        repairs_and_goes_back(old)

    def test_also_on_a_full_disk(self, monkeypatch):
        monkeypatch.setattr(system, "write_some", refusal(errno.ENOSPC))
        with exclusive("."):
            monkeypatch.setattr(fcntl, "flock", refusal(errno.ENOSYS))
            with pytest.raises(tokshard.TokshardError, match="is writing here"), exclusive("."):
                pass

    def test_racing_writers_of_both_kinds_never_overlap(self, monkeypatch):
        real, own, inside, crowds = fcntl.flock, threading.local(), [], []
        monkeypatch.setattr(fcntl, "flock", lambda *arguments: own.flock(*arguments))
        monkeypatch.setattr(system, "write_back", lambda _: None)

        def race(flock):
            own.flock = flock
            for _ in range(500):
                with suppress(tokshard.TokshardError, OSError), exclusive("."):
                    inside.append(None)
                    os.listdir()  # lets the others run
                    crowds.append(len(inside))
                    inside.pop()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(race, [real, refusal(errno.ENOSYS)] * 2))
        assert set(crowds) == {1}

    def test_a_killed_writers_claim_is_named_and_then_its_work_is_rolled_back(self, old, cli):
        script = """
import errno, fcntl, os, tokshard
def flock(*_): raise OSError(errno.ENOSYS, "")
def replace(*paths, real=os.replace): real(*paths), os._exit(9)
tokshard.repair("data", vocab=50257, allow_loss=True)
fcntl.flock, os.replace = flock, replace
tokshard.repair("data", vocab=50257, allow_loss=True, in_place=True)
"""
        assert python("-c", script).returncode == 9
        status, _, err = cli("undo", "data")
        assert (status, "delete data/more/.tokshard/claim and run" in err) == (2, True)
        os.remove("data/more/.tokshard/claim")
        tokshard.undo("data")
        assert snapshot("data", hidden=True) == old


@pytest.mark.parametrize("code", [errno.EMFILE, errno.ENOTSUP])
class TestWithoutRenamingFolders:
    @pytest.fixture(autouse=True)
    def _as_gcsfuse(self, old, monkeypatch, code):
        tokshard.repair("data", out="expected", **LOSSY)
        real = os.rename
        monkeypatch.setattr(os, "link", refusal(errno.ENOSYS))
        monkeypatch.setattr(
            os, "rename", lambda a, b: refusal(code)() if os.path.isdir(a) else real(a, b)
        )

    def test_the_new_folder_is_the_same(self):
        report = tokshard.repair("data", out="out", **LOSSY)
        assert (report.ok, os.path.isfile(report.shards[0].log)) == (True, True)
        assert snapshot("out", hidden=True) == snapshot("expected", hidden=True)
        assert sorted(os.listdir()) == ["data", "expected", "out"]

    def test_a_part_of_it_never_passes(self, monkeypatch):
        rename, verdicts = os.rename, []

        def rename_and_scan(source, target):
            rename(source, target)
            if os.path.isdir("out") and snapshot("out") != snapshot("expected"):
                with suppress(tokshard.TokshardError):
                    verdicts.append(tokshard.scan("out", vocab=VOCAB).ok)

        monkeypatch.setattr(os, "rename", rename_and_scan)
        tokshard.repair("data", out="out", **LOSSY)
        assert (len(verdicts) > 3, any(verdicts)) == (True, False)

    @pytest.mark.parametrize("order", [1, -1])
    def test_a_second_run_after_a_kill_between_two_folders(self, monkeypatch, order):
        write_llmc("data/other/u.bin", TOKENS[::-1])
        paths, rename, kills = ["data/more", "data/other"][::order], os.rename, []
        os.mkdir("run")

        def remember_and_rename(source, target):
            if os.path.isdir("run/out") and target.endswith("done.json"):
                kills.append(shutil.copytree("run", f"killed{len(kills)}"))
            rename(source, target)

        with monkeypatch.context() as patched:
            patched.setattr(os, "rename", remember_and_rename)
            tokshard.repair(paths, out="run/out", **LOSSY)
        assert len(kills) == 2
        for folder in kills:
            try:
                tokshard.repair(paths, out=f"{folder}/out", **LOSSY)
            except tokshard.TokshardError:
                only(tokshard.scan(f"{folder}/out", vocab=VOCAB), "interrupted-repair")
                tokshard.undo(f"{folder}/out")
                tokshard.repair(paths, out=f"{folder}/out", **LOSSY)
            assert snapshot(f"{folder}/out") == snapshot("run/out")
            assert os.listdir(folder) == ["out"]


def test_without_any_renames_nothing_changes(old, monkeypatch):
    monkeypatch.setattr(os, "rename", refusal(errno.ENOSYS))
    for where in ({"in_place": True}, {"out": "out"}):
        with pytest.raises(tokshard.TokshardError, match="write to a local disk"):
            tokshard.repair("data", **where, **LOSSY)
        assert (snapshot("data", hidden=True), os.listdir()) == (old, ["data"])


class TestOwnersAndModes:
    @pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOSYS, errno.ENOTSUP])
    @pytest.mark.parametrize("call", ["fchown", "utime"])
    def test_the_mode_is_kept_without_the_rest(self, old, monkeypatch, call, code):
        os.chmod("data/more/pair.bin", 0o640)
        monkeypatch.setattr(os, call, refusal(code))
        assert tokshard.repair("data", in_place=True, **LOSSY).ok
        assert os.stat("data/more/pair.bin").st_mode & 0o777 == 0o640

    def test_chmod_is_needed_only_for_another_mode(self, old, monkeypatch):
        chmod = os.chmod
        monkeypatch.setattr(os, "chmod", refusal(errno.EPERM))
        with pytest.raises(tokshard.TokshardError, match="nothing is lost"):
            tokshard.repair("data", in_place=True, **LOSSY)
        for name in old:
            chmod(f"data/{name}", 0o600)
        repairs_and_goes_back(old)

    def test_a_failing_disk_is_not_passed_over(self, old, monkeypatch):
        monkeypatch.setattr(os, "fchown", refusal(errno.EIO))
        with pytest.raises(tokshard.TokshardError, match="Input/output"):
            tokshard.repair("data", in_place=True, **LOSSY)
        assert snapshot("data", hidden=True) == old


def test_the_cache_notices_a_write_through_a_map_that_is_still_held():
    with ExitStack() as stack:

        def held_map(path):
            file = stack.enter_context(Path(write_llmc(path, TOKENS)).open("r+b"))
            memory = stack.enter_context(mmap.mmap(file.fileno(), 0))
            memory[2000:2002] = b"\x11\x11"
            return memory

        probe, memory = held_map("probe.bin"), held_map("data/t.bin")
        assert (is_cached(), is_cached()) == ([False], [True])
        before = os.stat("probe.bin").st_mtime_ns
        probe.flush()
        probe[2000:2002] = memory[2000:2002] = b"\xff\xff"
        if os.stat("probe.bin").st_mtime_ns == before:
            pytest.skip("this file system does not notice even a write to a clean page")
        only(tokshard.scan("data", vocab=VOCAB, scan_cache="cache"), "out-of-vocab")


def under_limit(kind, soft, hard, *arguments):
    script = f"""
import resource, tokshard.__main__
resource.setrlimit({kind}, ({soft}, {hard}))
tokshard.__main__.main()
"""
    return python("-c", script, *arguments)


class TestLimits:
    def test_more_folders_than_open_files(self):
        for number in range(70):
            write_megatron(f"data/{number}/a.bin", [*documents(3, number), [60000, EOT]])
        old, files = snapshot("data"), resource.RLIMIT_NOFILE
        repair = "repair", "data", "--vocab", VOCAB, "--allow-loss", "-j1"
        for command in ((*repair, "--in-place"), (*repair, "--out", "out")):
            refused = under_limit(files, 64, 64, *command)
            assert (refused.returncode, "jobs" in refused.stderr) == (2, False)
            assert "locking 70 folders" in refused.stderr
            assert (snapshot("data", hidden=True), os.listdir()) == (old, ["data"])
        assert under_limit(files, 64, 200, *repair, "--in-place").returncode == 0
        assert "ulimit -n 1094" in under_limit(files, 64, 64, "undo", "data").stderr
        assert under_limit(files, 64, 200, "undo", "data").returncode == 0
        assert snapshot("data", hidden=True) == old

    @pytest.mark.skipif(not system.peak_address_space(), reason="macOS ignores this limit")
    def test_too_little_address_space_for_the_libraries(self):
        limit, data = 120 << 20, ROOT / "fixtures/healthy/llmc"
        result = under_limit(resource.RLIMIT_AS, limit, limit, "scan", data, "--report", "r.json")
        assert (result.returncode, "bug" in result.stderr) == (2, False)
        assert "raise ulimit -v from 122880" in result.stderr
        assert "out of memory" in Path("r.json").read_text()

    @pytest.mark.parametrize(
        ("error", "room", "is_memory"),
        [
            (MemoryError(), None, True),
            (OSError(errno.ENOMEM, "no memory"), None, True),
            (RuntimeError("can't start new thread"), 1 << 20, True),
            (RuntimeError("a bug"), 1 << 32, False),
            (RuntimeError("a bug"), None, False),
            (KeyError("a bug"), 1 << 20, False),
        ],
    )
    def test_a_bug_is_still_called_one(self, old, cli, monkeypatch, error, room, is_memory):
        def fail(*_, **__):
            raise error

        monkeypatch.setattr("tokshard.reading.reading.examine", fail)
        monkeypatch.setattr(system, "address_space_limit", lambda: room)
        monkeypatch.setattr(system, "peak_address_space", lambda: 0)
        for flags in ((), ("--deep",)):
            status, _, err = cli("scan", "data", *flags)
            assert (status, "out of memory" in err, "a bug in" in err) == (
                2,
                is_memory,
                not is_memory,
            )
