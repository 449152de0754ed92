"""On real FUSE mounts of a temporary folder. They need /dev/fuse, fuse3, bindfs and rclone."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest

import tokshard
from tests.readers import snapshot
from tests.writers import EOT, VOCAB, documents, flat, patch, write_llmc, write_megatron

LOSSY = {"vocab": VOCAB, "allow_loss": True}
RCLONE = ["rclone", "mount", "--config", os.devnull, "--cache-dir", "rclone-cache"]
DRIVERS = {
    "bindfs": ["bindfs", "-f"],
    "bindfs without chown and chmod": [
        *("bindfs", "-f", "--perms=0644,a+D", "--chown-deny", "--chmod-deny", "--xattr-none")
    ],
    "rclone": [*RCLONE, "--vfs-cache-mode", "writes"],
}


@pytest.fixture(autouse=True)
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_llmc("store/data/t.bin", flat(documents(5000, before=[EOT], after=[])))
    write_megatron("store/data/more/pair.bin", [*documents(2000, 1), [60000, EOT]])
    tokshard.repair("store/data", out="expected", **LOSSY)
    os.mkdir("mount")
    return snapshot("store/data")


def wait_until(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def files_in(folder):
    """Where an open file cannot be deleted, an idle lock stays behind."""
    with suppress(FileNotFoundError):  # an upload has just ended
        files = snapshot(folder, hidden=True)
        return {name: data for name, data in files.items() if not name.endswith(".tokshard/lock")}


@contextmanager
def mounted(command):
    if not (os.path.exists("/dev/fuse") and all(map(shutil.which, (command[0], "fusermount3")))):
        pytest.skip(f"it needs /dev/fuse, fusermount3 and {command[0]}")
    with subprocess.Popen([*command, os.path.abspath("store"), "mount"]) as driver:
        try:
            wait_until(lambda: os.path.ismount("mount") or driver.poll() is not None)
            assert os.path.ismount("mount"), "the mount was refused"
            yield
            # rclone uploads a file five seconds after it was last closed.
            written = files_in("mount")
            wait_until(lambda: files_in("store") == written)
        finally:
            subprocess.run(["fusermount3", "-uz", "mount"], check=False)
            driver.terminate()


def scan():
    report = tokshard.scan("mount/data", vocab=VOCAB, scan_cache="cache")
    return [each.rule for each in report.findings], [each.cached for each in report.shards]


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_cache_outlives_the_mount_but_not_a_replaced_file(driver):
    for is_cached in (False, True):
        with mounted(DRIVERS[driver]):
            assert scan() == (["out-of-vocab"], [is_cached] * 2)
    patch(shutil.copy("store/data/t.bin", "twin"), 2000, b"\xff\xff")
    shutil.copystat("store/data/t.bin", "twin")
    os.replace("twin", "store/data/t.bin")
    with mounted(DRIVERS[driver]):
        assert scan() == (["out-of-vocab"] * 2, [False, True])


@pytest.mark.parametrize("driver", DRIVERS)
def test_repair_undo_and_convert(driver, old):
    with mounted(DRIVERS[driver]):
        assert tokshard.repair("mount/data", in_place=True, **LOSSY).ok
    assert snapshot("store/data") == snapshot("expected")
    with mounted(DRIVERS[driver]):
        tokshard.undo("mount/data")
        assert tokshard.repair("mount/data", out="mount/copy", **LOSSY).ok
        tokshard.convert("mount/copy", to="llmc", out="mount/converted", vocab=VOCAB)
    assert snapshot("store/data", hidden=True) == old
    assert snapshot("store/copy") == snapshot("expected")
    tokshard.convert("expected", to="llmc", out="converted", vocab=VOCAB)
    assert snapshot("store/converted") == snapshot("converted")


@pytest.mark.parametrize(
    "command", [RCLONE, ["bindfs", "-f", "--rename-deny"]], ids=["rclone", "bindfs"]
)
def test_a_mount_that_cannot_do_it_changes_nothing(command, old):
    with mounted(command):
        assert scan() == (["out-of-vocab"], [False, False])
        with pytest.raises(tokshard.TokshardError, match="write to a local disk"):
            tokshard.repair("mount/data", in_place=True, **LOSSY)
        assert tokshard.repair("mount/data", out="copy", **LOSSY).ok
    assert files_in("store/data") == old
