"""What tokshard and Megatron write down for later: manifests, reports, journals and caches."""

import os
import re
import shutil
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

import tokshard
from fuzz.cases import FOLDER, Target, files_now
from fuzz.targets.commands import command
from fuzz.targets.shards import BIN, CLOSED, OPENED
from tests.writers import (
    VOCAB,
    cut,
    flat,
    write,
    write_cache,
    write_described,
    write_llmc,
    write_megatron,
)
from tokshard import TokshardError
from tokshard.kernels import cache as kernel_cache
from tokshard.records.history import signed
from tokshard.records.manifest import read_manifest
from tokshard.trainers.megatron_cache import find_caches

_MANIFEST = f"{FOLDER}/manifest.json"
_BASELINE = f"{FOLDER}/baseline.json"
_RECORD = Path(FOLDER, ".tokshard/000001")
_CODE = bytes(range(64))


def is_in_scratch(path: str) -> bool:
    """A fuzzed path could name any file or URL. Those that may are not followed."""
    return not re.search(r"^[/~]|\.\.|:", path)


@cache
def steady_set() -> str:
    """Healthy shards that outlive the executions, since a scan cache knows files by their inode."""
    if not os.path.exists("set"):
        write_megatron("set/a.bin", [*CLOSED, CLOSED[0]]), write_llmc("set/b.bin", flat(OPENED))
    return "set"


def _seed_manifest() -> None:
    write_megatron(BIN, CLOSED)
    command("manifest", FOLDER, "--out", _MANIFEST)


def _check_manifest(random: Random) -> None:
    with suppress(TokshardError):
        manifest = read_manifest(_MANIFEST)
        paths = [each.path for shard in manifest.shards for each in (shard, *shard.files)]
        if all(map(is_in_scratch, [manifest.root, *paths])):
            command("scan", FOLDER, "--manifest", _MANIFEST, *["--quick"] * random.randrange(2))


def _seed_repair() -> None:
    cut(write_megatron(BIN, CLOSED), 9)
    tokshard.repair(FOLDER, vocab=VOCAB, in_place=True, allow_loss=True, max_loss="100%")


def _seed_interrupted_repair() -> None:
    _seed_repair()
    (_RECORD / "done.json").rename(_RECORD / "pending.json")


def _check_journal(random: Random) -> None:
    """Whatever a journal says, only `--discard` may delete the originals that it keeps."""
    before = files_now()
    shutil.rmtree("out", ignore_errors=True)
    use = random.choice(
        [
            ["scan", FOLDER],
            ["convert", FOLDER, "--to=raw", "--out=out", f"--vocab={VOCAB}"],
            ["repair", FOLDER, "--in-place"],
            ["undo", FOLDER],
            ["undo", BIN],
            ["undo", FOLDER, "--discard"],
        ]
    )
    command(*use)
    after = files_now()
    if use[0] in ("scan", "convert"):
        assert after == before, "the input has changed"
    elif "--discard" not in use and any(name.endswith(".json") for name in before):
        originals = {data for name, data in before.items() if name.endswith(".old")}
        assert originals <= {*after.values()}, "an original is lost"


def _deep_report(**more: Any) -> dict[str, Any]:
    report = tokshard.scan(steady_set(), vocab=VOCAB, deep=True, jobs=1, **more).to_dict()
    shards = [shard | {"cached": None} for shard in report["shards"]]
    findings = [finding | {"change": None} for finding in report["findings"]]
    return report | {"shards": shards, "findings": findings, "changes": None}


_uncached_report = cache(_deep_report)


def _check_scan_cache(_: Random) -> None:
    assert _deep_report(scan_cache=FOLDER) == _uncached_report(), "the cache changed the report"


@cache
def _damaged_set() -> str:
    for number in (0, 1, 3):
        write_llmc(f"damaged/a_{number}.bin", [*flat(OPENED), VOCAB + number])
    cut("damaged/a_3.bin", 10)
    return "damaged"


def _scan_damaged(*more: str) -> None:
    reports = (f"--report=report.{suffix}" for suffix in ("html", "md", "xml", "prom"))
    command("scan", _damaged_set(), f"--vocab={VOCAB}", "--jobs=1", *reports, *more)


def _seed_baseline() -> None:
    command("scan", _damaged_set(), f"--vocab={VOCAB}", "--report", _BASELINE)


def _check_baseline(_: Random) -> None:
    scan = partial(tokshard.scan, _damaged_set(), vocab=VOCAB, jobs=1)
    with suppress(TokshardError):
        assert scan(baseline=_BASELINE).findings == scan().findings, "a finding is hidden"
        assert not scan(baseline=_BASELINE, expect_shards=9).ok, "a new error is accepted"


def _seed_history() -> None:
    """Without its checksum, behind which no mutation would get."""
    shutil.rmtree("cache", ignore_errors=True)
    _scan_damaged("--scan-cache=cache")
    [run] = Path("cache/runs").iterdir()
    write(f"{FOLDER}/{run.name}", run.read_bytes().partition(b"\n")[2])


def _check_history(_: Random) -> None:
    shutil.rmtree("cache/runs", ignore_errors=True)
    for name, body in files_now().items():
        write(f"cache/runs/{os.path.basename(name)}", signed(body))
    with mock.patch("tokshard.judge.news.lexists", os.path.lexists):  # which follows no URL
        _scan_damaged("--scan-cache=cache")


def _seed_kernel_cache() -> None:
    with mock.patch.dict(os.environ, TOKSHARD_KERNEL_CACHE=FOLDER):
        assert kernel_cache.store("a.kernel", _CODE)
        assert kernel_cache.store("b.kernel", _CODE[::-1])


def _check_kernel_cache(_: Random) -> None:
    with mock.patch.dict(os.environ, TOKSHARD_KERNEL_CACHE=FOLDER):
        assert kernel_cache.fetch("a.kernel") in (None, _CODE), "damaged code would be run"


def _seed_samples(*, blended: bool = False) -> None:
    lengths = [*map(len, [*CLOSED, CLOSED[0]])]
    member = write_cache(FOLDER, f"{steady_set()}/a", lengths, 16)
    if blended:
        arrays = {"dataset_index": [0, 0, 0], "dataset_sample_index": [0, 1, 2]}
        write_described(FOLDER, {"class": "BlendedDataset", "datasets": [member]}, arrays)


def _check_samples(random: Random) -> None:
    with suppress(TokshardError):
        if not all(is_in_scratch(each.prefix or "") for each in find_caches([FOLDER])):
            return
    if (choice := random.random()) < 0.3:
        command("show", "--data-cache", FOLDER, "--sample", random.choice(["0:3", "0:19"]))
    elif choice < 0.6:
        asked = random.choice([("--step", "1:3"), ("--find", f"{steady_set()}/a:30")])
        command("triage", "--data-cache", FOLDER, "--global-batch", 1, *asked)
    else:
        tokshard.scan(f"{steady_set()}/a", trainer="megatron", data_cache=FOLDER, jobs=1)


TARGETS = {
    "manifest": Target([_seed_manifest], _check_manifest),
    "journal": Target([_seed_repair], _check_journal),
    "recovery": Target([_seed_interrupted_repair], _check_journal),
    "scan-cache": Target([lambda: _deep_report(scan_cache=FOLDER)], _check_scan_cache),
    "baseline": Target([_seed_baseline], _check_baseline),
    "history": Target([_seed_history], _check_history),
    "kernel-cache": Target([_seed_kernel_cache], _check_kernel_cache, share=0.1),
    "sample-cache": Target([_seed_samples, lambda: _seed_samples(blended=True)], _check_samples, 2),
}
