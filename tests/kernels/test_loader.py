import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tokshard
from tests.conftest import ROOT, python
from tests.writers import VOCAB, documents, patch, write_megatron
from tokshard.kernels import cache, loader


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.setenv("TOKSHARD_KERNEL_CACHE", os.path.abspath("kernels"))
    return Path("kernels")


def quick_scan(_=None):
    return python("-m", "tokshard", "scan", "--quick", ROOT / "fixtures/healthy/megatron")


@pytest.mark.slow
def test_cold_starts_may_race_and_say_that_they_compile(folder, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with ThreadPoolExecutor() as pool:
        first = list(pool.map(quick_scan, range(2)))
    assert [run.returncode for run in first] == [0, 0]
    assert any("compiling" in run.stderr for run in first)
    assert (len(os.listdir(folder)), folder.stat().st_mode & 0o777) == (1, 0o700)
    warm = quick_scan()
    assert (warm.stdout, warm.stderr) == (first[0].stdout, "")


def test_a_cache_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file is in the way")
    result = quick_scan()
    assert (result.returncode, "TOKSHARD_KERNEL_CACHE" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda: patch("kernels/key", 40, b"X"),
        lambda: os.truncate("kernels/key", 0),
        lambda: os.replace("kernels/other", "kernels/key"),
        lambda: os.chmod("kernels", 0o777),
        lambda: os.chmod("kernels/key", 0o664),
    ],
)
def test_only_whole_and_private_code_is_loaded(folder, spoil):
    assert cache.store("key", b"machine code")
    assert cache.store("other", b"other code")
    assert cache.fetch("key") == b"machine code"
    spoil()
    assert cache.fetch("key") is None


def test_a_failing_compiler_is_a_clear_error(folder):
    with pytest.raises(tokshard.TokshardError, match="cannot compile the kernels"):
        loader.object_code("no_such_type", *loader.host_cpu())


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 CPU")
def test_a_cpu_without_avx_gives_the_same_answer():
    docs = documents(300)
    docs[7][3], docs[9][3], docs[11] = 60000, docs[9][-1], [5] * 3000
    write_megatron("a.bin", docs)
    script = (
        "import tokshard, tokshard.kernels.loader as loader;"
        "loader.host_cpu = lambda: ('x86-64', '');"
        f"print(tokshard.scan('a', vocab={VOCAB}).to_dict())"
    )
    assert python("-c", script).stdout == f"{tokshard.scan('a', vocab=VOCAB).to_dict()}\n"
