"""Kills while a container is written: the old set or the new can always be had whole."""

import os
import shutil
from pathlib import Path

import pytest

import tokshard
from tests.container_sets import CONTAINERS
from tests.readers import snapshot
from tests.storage.test_safety import OPTIONS, STEPS, interruptions, reset
from tests.writers import EOT, VOCAB, documents, write_megatron
from tokshard.storage import output

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")

GOOD = [documents(4, seed) for seed in range(2)]
BAD = [7, 8, 60000, EOT]
# One for each way of writing, and for each set of files that change together.
NAMES = ("arrow-saved", "parquet-checked", "litdata-zstd", "mds-merged", "olmo-masked")


@pytest.fixture(autouse=True)
def _no_syncs(monkeypatch):
    monkeypatch.setattr(output.system, "sync", lambda descriptor: None)  # a kill keeps the cache


def make(name, spoilt=(0,)):
    """Returns its files."""
    CONTAINERS[name].make("data", [docs + [BAD] * (n in spoilt) for n, docs in enumerate(GOOD)])
    return snapshot("data")


def assert_is_repaired(name, folder):
    assert CONTAINERS[name].load(folder) == CONTAINERS[name].rows(GOOD[0] + GOOD[1])


def repair(path="data"):
    return tokshard.repair(path, in_place=True, **OPTIONS)


def tree():
    """With None for a folder."""
    paths = sorted(Path().rglob("*"))
    return tuple((path, path.read_bytes() if path.is_file() else None) for path in paths)


def after_each_kill(job, monkeypatch):
    """Lays out each state that the job passes through, since a kill leaves just that.

    One run gives them all, where `interruptions` would need a process for each.
    """
    states = {}

    def watched(real):
        def call(*arguments, **keywords):
            states[tree()] = None
            return real(*arguments, **keywords)

        return call

    with monkeypatch.context() as patched:
        for name in STEPS:
            patched.setattr(os, name, watched(getattr(os, name)))
        job()
    states[tree()] = None
    assert len(states) > 8
    for step, state in enumerate(states):
        for name in os.listdir():
            shutil.rmtree(name)
        for path, content in state:
            path.mkdir() if content is None else path.write_bytes(content)
        yield step


def assert_both_ways_lead_out(name, old, named):
    """No mix passes a scan, the repair can be run again, and `undo` gives the old files."""
    if snapshot("data") != old:
        if tokshard.scan("data", vocab=VOCAB, jobs=1).ok:
            assert_is_repaired(name, "data")
        shutil.copytree("data", "copy")
        assert repair(named.replace("data", "copy")).ok
        assert_is_repaired(name, "copy")
        tokshard.undo("copy"), tokshard.undo("copy")  # the killed run may count as one
        assert snapshot("copy") == old
        shutil.rmtree("copy")
    tokshard.undo(named)
    assert snapshot("data") == old


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_repair_stopped_at_every_step(name, monkeypatch):
    old = make(name)
    for _ in after_each_kill(repair, monkeypatch):
        assert_both_ways_lead_out(name, old, "data")


@pytest.mark.slow
def test_a_repair_of_one_group_stopped_at_every_step(monkeypatch):
    """By a real kill. The merged index lies outside of what is named."""
    old = make("mds-merged")
    shutil.copytree("data", "pristine")
    assert repair("data/a").ok  # which also loads what every child needs
    reset()
    for _ in interruptions(lambda: repair("data/a"), "kill", monkeypatch):
        assert_both_ways_lead_out("mds-merged", old, "data/a")
        reset()


@pytest.mark.parametrize("name", NAMES)
def test_a_repaired_copy_appears_whole_or_not_at_all(name, monkeypatch):
    old = make(name)
    for step in after_each_kill(lambda: tokshard.repair("data", out="out", **OPTIONS), monkeypatch):
        if os.path.exists("out"):
            assert_is_repaired(name, "out")
            assert snapshot("out").keys() == old.keys(), step
        assert snapshot("data", hidden=True) == old, step
    assert_is_repaired(name, "out")


@pytest.mark.parametrize("how", ["kill", "full disk"])
def test_a_conversion_to_parquet_appears_whole_or_not_at_all(how, monkeypatch):
    write_megatron("data/a.bin", GOOD[0] + GOOD[1])

    def job():
        tokshard.convert("data", to="parquet", out="out", shard_tokens=120, jobs=1)

    stops = (
        after_each_kill(job, monkeypatch) if how == "kill" else interruptions(job, how, monkeypatch)
    )
    for _ in stops:
        if not os.path.exists("out"):
            job()
        assert_is_repaired("parquet", "out")
        shutil.rmtree("out")


@pytest.mark.parametrize("named", ["data", "data/a", "data/b/shard.00000.mds"])
def test_groups_are_undone_with_their_merged_index(named):
    old = make("mds-merged", spoilt=(0, 1))
    repair(), tokshard.undo(named)
    assert snapshot("data", hidden=True) == old


def test_groups_are_undone_in_the_reverse_order_of_their_repairs():
    old = make("mds-merged", spoilt=(0, 1))
    repair("data/a")
    between = snapshot("data")
    repair("data/b")
    with pytest.raises(tokshard.TokshardError, match=r"index\.json, which has been repaired again"):
        tokshard.undo("data/a")
    for expected in (between, old):
        tokshard.undo("data")
        assert snapshot("data") == expected
