"""What Linux and macOS do differently stays in one module, and the rest works without it."""

import ast
import errno
import fcntl
import os
import sys
import unicodedata

import pytest

import tokshard
from tests.conftest import ROOT, only
from tests.readers import read_llmc, snapshot
from tests.writers import EOT, VOCAB, documents, flat, words, write_llmc, write_megatron
from tokshard.dataset.discovery import discover
from tokshard.storage import output, system
from tokshard.storage.files import open_file

SEAM, LINUX_ONLY = "storage/system.py", "storage/memory.py"
# All that the package may name in the modules that wrap system calls. Add a name only if it
# means the same on macOS.
THE_SAME_ON_BOTH = {
    "errno": "EACCES EINVAL EIO EMFILE EMLINK ENOENT ENOMEM EPERM ESPIPE EXDEV",
    "fcntl": "LOCK_EX LOCK_NB flock",
    "mmap": "ACCESS_READ MAP_PRIVATE mmap",
    "multiprocessing": "",
    "os": """DirEntry O_CREAT O_EXCL O_NONBLOCK O_RDONLY O_RDWR O_WRONLY PathLike SEEK_CUR SEEK_END
        SEEK_SET chmod close cpu_count devnull dup2 environ fchown fsdecode fsencode fstat ftruncate
        getcwd geteuid getpid link listdir lstat makedirs mkdir open path remove rename replace
        rmdir scandir set_blocking stat stat_result strerror symlink uname unlink urandom walk""",
    "platform": "",
    "resource": "RLIMIT_NOFILE RLIM_INFINITY getrlimit",
    "shutil": "disk_usage rmtree",
    "signal": "SIGTERM default_int_handler signal",
}


def names_in(node):
    match node:
        case ast.Attribute(ast.Name(module), name):
            return [(module, name)]
        case ast.Call(ast.Name("getattr" | "hasattr"), [ast.Name(module), ast.Constant(name), *_]):
            return [(module, name)]
        case ast.ImportFrom(module, aliases):
            return [(module, alias.name) for alias in aliases]
    return []


def particulars(node):
    if isinstance(node, ast.Constant) and str(node.value).startswith(("/proc", "/sys", "/dev")):
        yield node.value
    for module, name in names_in(node):
        is_common = name in THE_SAME_ON_BOTH.get(module, name).split()
        if not is_common or (module, name) == ("sys", "platform"):
            yield f"{module}.{name}"


def test_only_two_modules_name_what_differs():
    package = ROOT / "tokshard"
    found = {
        (str(path.relative_to(package)), name)
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        for name in particulars(node)
    }
    assert {(SEAM, "os.posix_fadvise"), (SEAM, "sys.platform"), (SEAM, "os.fsync")} <= found
    assert {(path, name) for path, name in found if path not in (SEAM, LINUX_ONLY)} == set()


@pytest.fixture
def full_syncs(monkeypatch):
    """Makes this machine look like a Mac, and lists the inodes that reach its drive."""
    inodes, fsync = [], os.fsync

    def full_sync(descriptor, command):
        assert command == 51
        inodes.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def refusing(call, size_of):
        def limited(descriptor, amount, byte_offset):
            if size_of(amount) > 500:
                raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
            return call(descriptor, amount, byte_offset)

        return limited

    absent = "posix_fadvise posix_fallocate sched_getaffinity fdatasync copy_file_range listxattr"
    for name in (*absent.split(), "getxattr", "setxattr", "fork"):
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.delattr(fcntl, "ioctl")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(system, "sys", type(sys)("sys"))
    system.sys.platform = "darwin"
    # The limit of 2 GiB on one call, in small.
    monkeypatch.setattr(system, "_BYTES_PER_CALL", 500)
    monkeypatch.setattr(os, "pwrite", refusing(os.pwrite, len))
    monkeypatch.setattr(output, "_WRITEBACK_BYTES", 1)
    return inodes


def test_scan_repair_and_undo_without_the_calls_of_linux(full_syncs):
    docs = documents(before=[EOT], after=[])
    docs[7][3] = 60000
    os.chmod(write_llmc("data/t.bin", flat(docs)), 0o640)
    write_megatron("data/pair.bin", documents())
    before = snapshot("data")
    only(tokshard.scan("data", vocab=VOCAB), "out-of-vocab")
    assert tokshard.repair("data", vocab=VOCAB, allow_loss=True, out="copy").ok
    assert tokshard.repair("data", vocab=VOCAB, allow_loss=True, in_place=True).ok
    assert read_llmc("data/t.bin") == flat([*docs[:7], *docs[8:]]).tolist()
    assert snapshot("copy") == snapshot("data")
    assert os.stat("data/t.bin").st_mode & 0o777 == 0o640
    assert {os.stat(path).st_ino for path in ("data", "data/t.bin", "copy/pair.idx")} <= {
        *full_syncs
    }
    tokshard.undo("data")
    assert snapshot("data") == before
    assert system.usable_cores() == os.cpu_count()


@pytest.mark.parametrize(("code", "falls_back"), [(errno.ENOTSUP, True), (errno.EIO, False)])
def test_a_full_sync_that_fails(full_syncs, monkeypatch, code, falls_back):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    plain = []
    monkeypatch.setattr(fcntl, "fcntl", fail)
    monkeypatch.setattr(os, "fsync", plain.append)
    if falls_back:
        system.sync(7)
    else:
        with pytest.raises(OSError, match=os.strerror(code)):
            system.sync(7)
    assert plain == [7] * falls_back


def test_no_read_asks_for_more_than_macos_takes(monkeypatch):
    monkeypatch.setattr(system, "_BYTES_PER_CALL", 500)
    data = write_llmc("a.bin", words(5000)).read_bytes()
    with open_file("a.bin") as file:
        assert system.read_some(file.descriptor, 9000, 1000) == data[1000:1500]
        assert file.read(1000, 9000) == data[1000:10000]


@pytest.mark.parametrize("other", ["Café.bin", unicodedata.normalize("NFD", "café.bin")])
def test_a_shard_under_another_spelling_counts_once(other):
    write_llmc("café.bin", words(9))
    if not os.path.exists(other):  # here, spellings differ, so a hard link stands in
        write_llmc(other, words(9))
        assert discover(["café.bin", other]).files == ["café.bin", other]
        os.remove(other), os.link("café.bin", other)
    assert discover(["café.bin", other]).files == ["café.bin"]
