"""The nightly job: manifests, --deep and the scan cache."""

import shutil
from functools import partial
from pathlib import Path

from benchmark.commands import TOKSHARD, make, peer, scan, small_sets
from benchmark.timing import report, run_once, take_turns


def manifest(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(40 * scale), 1)
    print(f"Verifying a manifest of {count} llm.c shards of 100 M tokens")
    shards, file = make(folder / "shards", "llmc_shards", count, 10), str(folder / "manifest.json")
    run_once([TOKSHARD, "manifest", *shards, "--out", file])
    times = take_turns(
        {"verify": [*scan(shards), "--manifest", file], "scan": scan(shards)}, rounds
    )
    report("verify / scan", times["verify"].ratio_to(times["scan"]), 1.5)


def deep(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(40 * scale), 1)
    print(f"--deep on {count} llm.c shards of 100 M tokens")
    shards = make(folder / "shards", "distinct_documents", count, 10, 700)
    commands = {
        "tokshard": [*scan(shards), "--deep"],
        "NumPy bincount": peer("numpy_bincount", shards),
    }
    times = take_turns(commands, min(rounds, 3))
    report("tokshard / NumPy bincount", times["tokshard"].ratio_to(times["NumPy bincount"]), 1 / 5)


def cache(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(10_000 * scale), 1)
    print(f"A first and a second night over {count:,} unchanged shards")
    for name, data in small_sets(folder, count):
        commands = {
            f"{name}, {night}": [*scan([data]), "--scan-cache", f"{data}-{night}"]
            for night in ("first", "second")
        }
        forget = partial(shutil.rmtree, f"{data}-first", ignore_errors=True)
        first, second, plain = take_turns(
            commands | {"without a cache": scan([data])}, min(rounds, 3), forget
        ).values()
        report(f"{name}, second / first", second.ratio_to(first), 0.25)
        report(f"{name}, second / without a cache", second.ratio_to(plain))


def crumbs(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(20_000 * scale), 1)
    print(f"--deep on {count:,} shards of 4,096 tokens")
    make(folder / "shards", "small_shards", count)
    plain = scan([str(folder / "shards")])
    commands = {"--deep": [*plain, "--deep", "--no-strict"], "scan": plain}
    times = take_turns(commands, min(rounds, 3))
    report("--deep / scan", times["--deep"].ratio_to(times["scan"]), 2.5)


def copies(folder: Path, scale: float, rounds: int) -> None:
    blocks = max(round(25 * scale), 1)
    print(f"--deep on {blocks * 4:,} M documents of 25 tokens, and on a tenth of them")
    shards = make(folder / "shards", "distinct_documents", 10, blocks, 25)
    commands = {"all": [*scan(shards), "--deep"], "a tenth": [*scan(shards[:1]), "--deep"]}
    times = take_turns(commands, min(rounds, 3))
    report("all / a tenth", times["all"].ratio_to(times["a tenth"]), 12)
    report("peak MB", times["all"].peak_megabytes, 2000)
