"""Kills while a set in a container is written: its loader gets the old rows or the new, or a scan fails."""

import os
import shutil

import pytest

import tokshard
from tests.container_sets import CONTAINERS
from tests.readers import snapshot
from tests.storage.test_safety import OPTIONS, interruptions, reset
from tests.writers import EOT, documents, write_megatron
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
    shutil.copytree("data", "pristine")
    return snapshot("data")


def assert_is_repaired(name, folder):
    assert CONTAINERS[name].load(folder) == CONTAINERS[name].rows(GOOD[0] + GOOD[1])


def repair(path="data"):
    return tokshard.repair(path, in_place=True, **OPTIONS)


@pytest.mark.parametrize(("name", "group"), [*((name, "") for name in NAMES), ("mds-merged", "/a")])
def test_a_repair_killed_at_every_step(name, group, monkeypatch):
    old = make(name)
    assert repair(f"data{group}").ok  # which also loads what every child needs
    reset()
    for step in interruptions(lambda: repair(f"data{group}"), "kill", monkeypatch):
        if snapshot("data") != old:
            if tokshard.scan("data", vocab=OPTIONS["vocab"], jobs=1).ok:
                assert_is_repaired(name, "data")
            shutil.copytree("data", "copy")
            assert repair(f"copy{group}").ok, step
            assert_is_repaired(name, "copy")
            tokshard.undo(f"copy{group}"), tokshard.undo("copy")
            assert snapshot("copy") == old, step
            shutil.rmtree("copy")
        tokshard.undo(f"data{group}")
        assert snapshot("data") == old, step
        reset()


@pytest.mark.parametrize("name", NAMES)
def test_a_repaired_copy_appears_whole_or_not_at_all(name, monkeypatch):
    old = make(name)

    def job():
        tokshard.repair("data", out="out", **OPTIONS)

    job()
    assert snapshot("out").keys() == old.keys()
    shutil.rmtree("out")
    for step in interruptions(job, "kill", monkeypatch):
        if os.path.exists("out"):
            assert_is_repaired(name, "out")
            assert snapshot("out").keys() == old.keys(), step
            shutil.rmtree("out")
        assert snapshot("data", hidden=True) == old, step
    assert_is_repaired(name, "out")


@pytest.mark.parametrize("how", ["kill", "full disk"])
def test_a_conversion_to_parquet_appears_whole_or_not_at_all(how, monkeypatch):
    write_megatron("a.bin", GOOD[0] + GOOD[1])

    def job():
        tokshard.convert("a.bin", to="parquet", out="out", shard_tokens=100, jobs=1)

    job(), shutil.rmtree("out")
    for _ in interruptions(job, how, monkeypatch):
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
