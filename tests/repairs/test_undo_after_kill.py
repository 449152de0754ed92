"""After a kill, `undo` deals with the killed run, and every earlier repair stands."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import tokshard
from tests.readers import snapshot
from tests.storage.test_safety import OPTIONS, interruptions
from tests.writers import EOT, as_bytes, documents, flat, patch, write, write_raw
from tokshard.storage import output

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")

# One folder has only an earlier repair, one has both kinds, and one has only a later repair.
EARLIER, LATER = ["w/a.bin", "x/a.bin"], ["x/b.bin", "x/c.bin", "y/d.bin"]
DOCS = {name: documents(5, seed) for seed, name in enumerate(EARLIER + LATER)}
BAD = [60000, EOT]


def contents(repaired):
    return {
        name: as_bytes(flat(docs if name in repaired else [*docs, BAD]), "uint16")
        for name, docs in DOCS.items()
    }


def repair(names):
    return tokshard.repair([f"data/{name}" for name in names], in_place=True, **OPTIONS)


def save():
    shutil.copytree("data", "saved")


def reset():
    shutil.rmtree("data")
    shutil.copytree("saved", "data")


def entries(folder):
    """A lock says nothing, and neither does an empty .tokshard."""
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder) for path in paths if path.name not in ("lock", ".tokshard")}


def killed(job, call, name, nth=1):
    """Runs the job in a child, which dies before its nth `call` that ends at a file `name`."""
    if (child := os.fork()) == 0:
        real, seen = getattr(os, call), []

        def deadly(*paths, **options):
            seen.extend(path for path in paths[-1:] if os.path.basename(path) == name)
            if len(seen) == nth:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*paths, **options)

        try:
            setattr(os, call, deadly)
            job()
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL


def kill_before_the_last_journal_is_done():
    killed(lambda: repair(LATER), "rename", "done.json", 3)


@pytest.fixture(autouse=True)
def _an_earlier_repair(monkeypatch):
    monkeypatch.setattr(output.system, "sync", lambda descriptor: None)  # a kill keeps the cache
    for name, docs in DOCS.items():
        write_raw(f"data/{name}", flat([*docs, BAD]))
    repair(EARLIER)
    assert snapshot("data") == contents(EARLIER)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "ctrl-c"])
def test_a_repair_stopped_at_every_step(how, monkeypatch):
    save(), repair(LATER)
    traceless = [entries("saved"), entries("data")]  # it had not begun, or it had ended
    reset()
    phases = []
    for step in interruptions(lambda: repair(LATER), how, monkeypatch):
        phases.append(traceless.index(now) if (now := entries("data")) in traceless else "killed")
        if phases[-1] == "killed":
            assert tokshard.undo("data").after_kill, step
            assert (snapshot("data"), entries("data")) == (contents(EARLIER), traceless[0]), step
            assert not tokshard.undo("data").after_kill, step
            assert snapshot("data") == contents([]), step
        reset()
    # Only taking the first lock, and giving up the two locks, lie outside the run.
    assert phases == [0] * 3 + ["killed"] * (len(phases) - 7) + [1] * 4


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "ctrl-c", "full disk"])
@pytest.mark.parametrize("first", ["a complete repair", "a killed repair"])
def test_an_undo_stopped_at_every_step(first, how, monkeypatch):
    if first == "a killed repair":
        kill_before_the_last_journal_is_done()
        paths, expected = ["data"], contents(EARLIER)
    else:
        # Twice, so that there is something further back in each folder.
        repair(LATER)
        for name in LATER:
            write_raw(f"data/{name}", flat([*DOCS[name], BAD]))
        repair(LATER)
        paths, expected = ["data/x", "data/y"], contents(["w/a.bin"])
    save(), tokshard.undo(paths)
    finished = entries("data")
    assert snapshot("data") == expected
    reset()
    for step in interruptions(lambda: tokshard.undo(paths), how, monkeypatch):
        if entries("data") != finished:
            tokshard.undo(paths)
        assert (snapshot("data"), entries("data")) == (expected, finished), step
        reset()


@pytest.mark.parametrize("paths", [["data"], ["data/x"], ["data/x/a.bin"], ["data/x/b.bin"]])
def test_it_says_that_earlier_repairs_stand(cli, paths):
    killed(lambda: repair(["x/b.bin"]), "replace", "b.bin")
    status, out, _ = cli("undo", *paths)
    assert (status, "restored data/x/b.bin\n" in out, "earlier repairs remain" in out) == (
        0,
        True,
        True,
    )
    assert snapshot("data") == contents(EARLIER)


def test_without_a_kill_it_undoes_the_last_repair_of_each_shard(cli):
    repair(LATER)
    assert json.loads(cli("undo", "data", "--json").out)["after_kill"] is False
    assert snapshot("data") == contents([])


def test_a_refused_repair_or_undo_is_no_kill():
    with pytest.raises(tokshard.TokshardError, match="never overwritten"):
        tokshard.repair("data/x", out="data/x", **OPTIONS)
    write("data/x/a.bin", b"newer")
    with pytest.raises(tokshard.TokshardError, match="has changed"):
        tokshard.undo("data")
    write("data/x/a.bin", contents(EARLIER)["x/a.bin"])
    assert (tokshard.undo("data").after_kill, snapshot("data")) == (False, contents([]))


@pytest.mark.parametrize("order", ["xy", "yx"])
@pytest.mark.parametrize("place", [("pending.json", 1), ("done.json", 2), ("done.json", 3)])
def test_one_folder_at_a_time(order, place):
    killed(lambda: repair(LATER), "rename", *place)
    assert [tokshard.undo(f"data/{folder}").after_kill for folder in order] == [True, True]
    assert snapshot("data") == contents(EARLIER)


def test_in_a_copy_of_the_folders():
    kill_before_the_last_journal_is_done()
    shutil.copytree("data", "copy", copy_function=shutil.copyfile)
    tokshard.undo("copy")
    assert snapshot("copy") == contents(EARLIER)


def test_a_repair_that_is_run_again_ends_the_killed_one():
    kill_before_the_last_journal_is_done()
    assert repair(LATER).ok
    assert (tokshard.undo("data").after_kill, snapshot("data")) == (False, contents([]))


def test_a_later_repair_with_the_same_serial_is_not_the_killed_one():
    kill_before_the_last_journal_is_done()
    tokshard.undo("data/y")
    repair(["y/d.bin"])
    tokshard.undo("data")
    assert snapshot("data") == contents([*EARLIER, "y/d.bin"])


def test_a_file_that_has_changed_since_the_kill_is_left_alone():
    kill_before_the_last_journal_is_done()
    patch("data/x/b.bin", 0, b"\1\1")
    before = snapshot("data", hidden=True)
    for _ in range(2):
        with pytest.raises(tokshard.TokshardError, match=r"b\.bin: has changed"):
            tokshard.undo("data")
    assert snapshot("data") == {name: before[name] for name in DOCS}
    assert "data/x/b.bin" in tokshard.undo("data", discard=True).discarded
    assert snapshot("data") == contents(EARLIER) | {"x/b.bin": before["x/b.bin"]}


def test_discard_keeps_no_half_of_a_killed_run():
    kill_before_the_last_journal_is_done()
    report = tokshard.undo("data", discard=True)
    assert (len(report.restored), len(report.discarded)) == (3, 2)
    assert (snapshot("data"), tokshard.undo("data").after_kill) == (contents(EARLIER), False)


def test_discard_keeps_a_run_that_was_killed_when_it_was_complete():
    killed(lambda: repair(LATER), "unlink", "run.json")
    assert tokshard.undo("data", discard=True).restored == ()
    assert snapshot("data") == contents(EARLIER + LATER)


@pytest.mark.parametrize("text", [None, b"", b"[]", b'{"version": 1, "journals": {".": [[]]}}'])
def test_the_journals_alone_are_enough_to_spare_earlier_repairs(text):
    """None is what a release without the mark and the list leaves."""
    killed(lambda: repair(["x/b.bin"]), "rename", "done.json")
    os.rmdir("data/x/.tokshard/000000")
    path = Path("data/x/.tokshard/run.json")
    path.unlink() if text is None else path.write_bytes(text)
    assert (tokshard.undo("data").after_kill, snapshot("data")) == (True, contents(EARLIER))


def test_undo_needs_no_free_space(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "pwrite", full)
    tokshard.undo("data")
    assert snapshot("data") == contents([])


def test_an_interrupted_conversion_leaves_nothing_beside_its_folder(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "pwrite", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tokshard.convert("data/w", to="raw", out="out")
    assert os.listdir() == ["data"]
