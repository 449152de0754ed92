"""Kills, full disks, links and races: the old or the new set can always be had whole."""

import errno
import itertools
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import tokshard
from tests.readers import snapshot
from tests.writers import (
    EOT,
    VOCAB,
    documents,
    flat,
    patch,
    write,
    write_llmc,
    write_megatron,
    write_raw,
)
from tokshard.repairs import staging
from tokshard.storage import output
from tokshard.storage.transaction import locked

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")

OPTIONS = {"vocab": VOCAB, "allow_loss": True, "jobs": 1}
STEPS = ("pwrite", "fsync", "rename", "replace", "link", "unlink", "mkdir", "rmdir")


@pytest.fixture
def old():
    """A bad document across two shards, and pairs: with a bad id, with no index, and healthy."""
    tokens = flat(documents(before=[EOT], after=[]))
    tokens[995] = 60000
    write_llmc("data/t_0.bin", tokens[:1000]), write_llmc("data/t_1.bin", tokens[1000:])
    write_megatron("data/more/pair.bin", [*documents(5), [60000, EOT]])
    write_raw("data/more/x_document.bin", flat(documents(5)))
    write_megatron("data/more/fine.bin", documents(5))
    shutil.copytree("data", "pristine")
    return snapshot("data")


@pytest.fixture
def new(old):
    assert tokshard.repair("pristine", out="expected", **OPTIONS).ok
    return snapshot("expected")


def reset():
    shutil.rmtree("data")
    shutil.copytree("pristine", "data")


def fail_at(step, how, monkeypatch):
    calls = itertools.count()

    def wrap(real):
        def call(*arguments, **keywords):
            number = next(calls)
            if how == "kill" and number == step:
                os.kill(os.getpid(), signal.SIGKILL)
            if how == "ctrl-c" and number == step:
                raise KeyboardInterrupt
            # A full disk stays full, so the attempt to clean up fails as well.
            if number == step or (how == "full disk" and number > step):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments, **keywords)

        return call

    for name in STEPS:
        monkeypatch.setattr(os, name, wrap(getattr(os, name)))
    return calls


def interruptions(job, how, monkeypatch):
    """Runs the job again and again, stopping it one step later each time."""
    for step in itertools.count():
        if how == "kill":
            if (child := os.fork()) == 0:
                try:
                    fail_at(step, how, monkeypatch)
                    job()
                finally:
                    os._exit(0)
            is_done = os.waitpid(child, 0)[1] == 0
        else:
            with monkeypatch.context() as patched:
                calls = fail_at(step, how, patched)
                try:  # noqa: SIM105
                    job()
                except (tokshard.TokshardError, KeyboardInterrupt):
                    pass
            is_done = next(calls) <= step
        if is_done:
            assert step > 10
            return
        yield step


def assert_no_mix_passes(old, new):
    assert not [path for path in Path("data").rglob("*.bin") if ".tokshard" in path.parts]
    if snapshot("data") != new:
        assert not tokshard.scan("data", vocab=VOCAB).ok
    now = snapshot("data")
    for group in (["t_0.bin", "t_1.bin"], ["more/pair.bin", "more/pair.idx"]):
        if all(
            [now.get(name) for name in group] != [state[name] for name in group]
            for state in (old, new)
        ):
            report = tokshard.scan("data", vocab=VOCAB)
            assert f"data/{group[0]}" in [
                f.path for f in report.findings if f.rule == "interrupted-repair"
            ]


@pytest.fixture(params=["hard links", "no hard links"])
def _any_file_system(request, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no hard links here")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)


@pytest.mark.parametrize("how", ["one failure", "full disk"])
def test_a_failure_in_the_writing_thread(how, old, monkeypatch):
    monkeypatch.setattr(output, "_BACKGROUND_BYTES", 0)
    for step in interruptions(
        lambda: tokshard.repair("data", in_place=True, **OPTIONS), how, monkeypatch
    ):
        tokshard.undo("data")
        assert snapshot("data") == old, step
        reset()


HOWS = ["kill", "one failure", "full disk", "ctrl-c"]


@pytest.mark.slow
@pytest.mark.usefixtures("_any_file_system")
@pytest.mark.parametrize("how", HOWS)
def test_a_repair_stopped_at_every_step(how, old, new, monkeypatch):
    for step in interruptions(
        lambda: tokshard.repair("data", in_place=True, **OPTIONS), how, monkeypatch
    ):
        assert_no_mix_passes(old, new)
        if step % 2 or how == "kill":
            shutil.copytree("data", "copy")
            assert tokshard.repair("copy", in_place=True, **OPTIONS).ok, step
            assert snapshot("copy") == new, step
            shutil.rmtree("copy")
        tokshard.undo("data")
        assert snapshot("data") == old, step
        reset()


@pytest.mark.slow
@pytest.mark.parametrize("how", HOWS)
def test_an_undo_stopped_at_every_step(how, old, new, monkeypatch):
    tokshard.repair("data", in_place=True, **OPTIONS)
    for step in interruptions(lambda: tokshard.undo("data"), how, monkeypatch):
        assert_no_mix_passes(old, new)
        tokshard.undo("data")
        assert snapshot("data") == old, step
        tokshard.repair("data", in_place=True, **OPTIONS)


WRITERS = {
    "repair": lambda: tokshard.repair("data", out="out", **OPTIONS),
    "convert": lambda: tokshard.convert(
        "data/more/fine", to="megatron", out="out", shard_tokens=50
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "full disk"])
@pytest.mark.parametrize("job", WRITERS)
def test_a_new_folder_appears_whole_or_not_at_all(job, how, old, monkeypatch):
    WRITERS[job]()
    whole = snapshot("out")
    shutil.rmtree("out")
    for step in interruptions(WRITERS[job], how, monkeypatch):
        if not os.path.exists("out"):
            WRITERS[job]()
        assert (snapshot("out"), snapshot("data", hidden=True)) == (whole, old), step
        shutil.rmtree("out")


@pytest.mark.slow
def test_a_killed_conversion_into_an_existing_folder_never_passes(old, monkeypatch):
    WRITERS["convert"]()
    whole = snapshot("out")
    shutil.rmtree("out"), os.mkdir("out")
    for step in interruptions(WRITERS["convert"], "kill", monkeypatch):
        if snapshot("out") != whole:
            assert not snapshot("out") or not tokshard.scan("out").ok, step
            WRITERS["convert"]()
        assert snapshot("out") == whole
        shutil.rmtree("out"), os.mkdir("out")


def test_out_has_the_whole_set_and_never_overwrites(old, new):
    assert new.keys() == old.keys() | {"more/x_document.idx"}
    assert new["more/fine.bin"] == old["more/fine.bin"]
    write("out/more/fine.idx", b"mine")
    with pytest.raises(tokshard.TokshardError, match="never overwritten"):
        tokshard.repair("data", out="out", **OPTIONS)
    with pytest.raises(tokshard.TokshardError, match="never overwritten"):
        tokshard.repair("data", out="data", **OPTIONS)
    assert (snapshot("out", hidden=True), snapshot("data", hidden=True)) == (
        {"more/fine.idx": b"mine"},
        old,
    )


def test_too_little_space_is_refused_before_writing(old, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3000))
    with pytest.raises(tokshard.TokshardError, match="3,000 are free"):
        tokshard.repair("data", in_place=True, **OPTIONS)
    assert snapshot("data", hidden=True) == old


def test_a_result_that_fails_its_scan_replaces_nothing(old, monkeypatch):
    finish = output.Output.finish

    def finish_badly(self):
        if self.size > 2000:
            self.overwrite(1100, b"\xff\xfe")
        finish(self)

    monkeypatch.setattr(output.Output, "finish", finish_badly)
    with pytest.raises(tokshard.TokshardError, match="fails its check"):
        tokshard.repair("data", in_place=True, **OPTIONS)
    assert snapshot("data", hidden=True) == old


@pytest.mark.parametrize("name", ["t_1.bin", "more/pair.idx", "more/x_document.idx"])
@pytest.mark.parametrize("stage", ["_write_plan", "require_counts"])
def test_a_source_that_changes_aborts_the_repair(name, stage, old, monkeypatch):
    real = getattr(staging, stage)

    def meddle(*arguments):
        write(f"data/{name}", b"newer")
        return real(*arguments)

    monkeypatch.setattr(staging, stage, meddle)
    with pytest.raises(tokshard.TokshardError):
        tokshard.repair("data", in_place=True, **OPTIONS)
    assert snapshot("data", hidden=True) == old | {name: b"newer"}


def test_two_repairs_exclude_each_other(old):
    with locked("data/more"), pytest.raises(tokshard.TokshardError, match="another tokshard"):
        tokshard.repair("data", in_place=True, **OPTIONS)
    assert snapshot("data", hidden=True) == old


@pytest.mark.parametrize("link", [os.link, lambda blob, name: os.symlink(f"../{blob}", name)])
def test_a_shared_original_never_changes(link, old, new):
    os.rename("data/t_0.bin", "blob")
    link("blob", "data/t_0.bin")
    was_symbolic = os.path.islink("data/t_0.bin")
    tokshard.repair("data", in_place=True, **OPTIONS)
    assert (Path("blob").read_bytes(), snapshot("data")) == (old["t_0.bin"], new)
    tokshard.undo("data")
    assert (os.path.samefile("blob", "data/t_0.bin"), os.path.islink("data/t_0.bin")) == (
        True,
        was_symbolic,
    )


def test_every_new_file_is_synced_before_any_is_swapped(old, monkeypatch):
    monkeypatch.setattr(output, "_BACKGROUND_BYTES", 0)
    synced, swapped, fsync, replace = set(), [], os.fsync, os.replace

    def slow_fsync(descriptor):
        time.sleep(0.3 * (threading.current_thread() is not threading.main_thread()))
        fsync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    def checked_replace(source, target):
        swapped.append(os.stat(source).st_ino in synced)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", slow_fsync)
    monkeypatch.setattr(os, "replace", checked_replace)
    tokshard.repair("data", in_place=True, **OPTIONS)
    assert swapped == [True] * 4


def test_permissions_survive(old):
    modes = {"t_0.bin": 0o440, "more/pair.idx": 0o604, "more/x_document.bin": 0o660}
    for name, mode in modes.items():
        os.chmod(f"data/{name}", mode)
    tokshard.repair("data", out="out", **OPTIONS), tokshard.repair("data", in_place=True, **OPTIONS)
    modes["more/x_document.idx"] = 0o660
    for folder in ("data", "out"):
        assert {name: os.stat(f"{folder}/{name}").st_mode & 0o777 for name in modes} == modes


def test_undo_refuses_a_file_that_has_changed(old):
    tokshard.repair("data", in_place=True, **OPTIONS)
    times = os.stat("data/t_1.bin")
    os.utime(patch("data/t_1.bin", 1100, b"\1\1"), ns=(times.st_atime_ns, times.st_mtime_ns))
    before = snapshot("data", hidden=True)
    with pytest.raises(tokshard.TokshardError, match=r"t_1\.bin: has changed"):
        tokshard.undo("data")
    assert snapshot("data", hidden=True) == before


def test_undo_touches_only_what_is_named_and_goes_back_one_repair_at_a_time(old, new):
    tokshard.repair("data", in_place=True, **OPTIONS)
    tokshard.repair("data/more/pair", in_place=True, eot=7, fix="eot-mismatch")
    assert snapshot("data") != new
    tokshard.undo("data/more/pair")
    assert snapshot("data") == new
    tokshard.undo("data/more/pair.idx")
    assert snapshot("data") == new | {
        name: old[name] for name in ("more/pair.bin", "more/pair.idx")
    }


def test_discard_frees_the_originals_and_keeps_the_log(old, new):
    tokshard.repair("data", in_place=True, **OPTIONS)
    report = tokshard.undo("data", discard=True)
    assert report.bytes_freed == sum(len(old[name]) for name in old if old[name] != new[name])
    assert all(
        name.endswith(".drops.jsonl") for name in snapshot("data", hidden=True).keys() - new.keys()
    )
    assert (tokshard.undo("data").restored, snapshot("data")) == ((), new)


# Version 1 of the journal, as released. It must open in every later release.
JOURNAL_1 = """{"version": 1, "files": [{"name": "a.bin", "size": 3, "modified_ns": 5,
"xxh3": "06b05ab6733a618578af5f94892f3950", "original": [8, 1000000000], "shared": true}]}"""


@pytest.mark.parametrize("state", ["done.json", "pending.json"])
def test_a_journal_of_version_1(state):
    write("a.bin", b"abc"), write(f".tokshard/000001/{state}", JOURNAL_1.encode())
    os.utime(write(".tokshard/000001/0.old", b"original"), (1, 1))
    tokshard.undo("a.bin")
    assert snapshot(hidden=True) == {"a.bin": b"original"}


@pytest.mark.parametrize(
    ("journal", "cause"),
    [
        (json.dumps({"version": 2}), "later tokshard"),
        (JOURNAL_1[:50], "damaged journal"),
        (JOURNAL_1.replace("a.bin", "../a.bin"), "damaged journal"),
    ],
    ids=["later", "cut", "elsewhere"],
)
def test_a_journal_that_cannot_be_read_is_left_alone(journal, cause):
    write_llmc("a.bin", [5]), write(".tokshard/000001/pending.json", journal.encode())
    write(".tokshard/000001/0.old", b"original")
    before = snapshot(hidden=True)
    assert cause in tokshard.scan("a.bin").findings[0].message
    for job in (lambda: tokshard.undo("."), lambda: tokshard.repair(".", in_place=True)):
        with pytest.raises(tokshard.TokshardError, match=cause):
            job()
    assert snapshot(hidden=True) == before


def test_undo_after_a_kill_leaves_the_repair_before(old, new):
    tokshard.repair("data", in_place=True, **OPTIONS)
    write("data/more/.tokshard/000009/0.new", b"half written")
    assert (tokshard.undo("data").abandoned, snapshot("data")) == (1, new)


def test_undo_works_in_a_copy_of_the_folder(old):
    tokshard.repair("data", in_place=True, **OPTIONS)
    shutil.copytree("data", "copy", copy_function=shutil.copyfile)
    tokshard.undo("copy")
    assert snapshot("copy", hidden=True) == old


def test_undo_refuses_an_original_that_changed_through_another_name(old):
    os.link("data/t_0.bin", "blob")
    tokshard.repair("data", in_place=True, **OPTIONS)
    os.utime(patch("blob", 1100, b"\1"), ns=(0, 0))
    with pytest.raises(tokshard.TokshardError, match="kept original"):
        tokshard.undo("data")


def test_undo_names_the_later_repair_that_is_in_its_way(old):
    tokshard.repair("data", in_place=True, **OPTIONS)
    patch("data/t_1.bin", 0, b"\0")
    tokshard.repair("data/t_1.bin", in_place=True)
    with pytest.raises(tokshard.TokshardError, match="t_1, which has been repaired again"):
        tokshard.undo("data/t_0.bin")
