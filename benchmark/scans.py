"""The default scan, against the hardware and against NumPy."""

import os
import shutil
import sys
from pathlib import Path

from benchmark.commands import failing, make, peer, scan, small_sets
from benchmark.timing import Timing, report, run_once, take_turns

MEMORY_GOAL = 300
READ_GOAL, NUMPY_GOAL = 1.25, 0.9


def start(folder: Path, scale: float, rounds: int) -> None:
    print("One small shard")
    shard = make(folder / "one", "small_shards", 1)
    pair = make(folder / "pair", "long_documents", 1)
    cold = ["env", f"TOKSHARD_KERNEL_CACHE={folder / 'kernels'}", *scan(shard + pair)]
    first = run_once(cold)
    times = take_turns(
        {"tokshard": scan(shard), "import numpy": [sys.executable, "-c", "import numpy"]},
        3 * rounds,
    )
    report("tokshard / import numpy", times["tokshard"].ratio_to(times["import numpy"]), 2.5)
    report("first run, compiling for a shard and a pair, s", first.median, 10)
    report("first run, peak MB of any one process", first.peak_megabytes, MEMORY_GOAL)


def bulk(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(40 * scale), 1)
    print(f"{count} llm.c shards of 100 M tokens, and one Megatron pair of as many")
    shards = make(folder / "shards", "llmc_shards", count, 10)
    pair = make(folder / "pair", "long_documents", 10 * count)
    others = {"tokshard, the pair": scan(pair), "NumPy, same checks": peer("numpy_checks", shards)}
    times = _against_the_floor(folder, shards, rounds, "numpy_max", others)
    ours, paired = times["tokshard"], times["tokshard, the pair"]
    report("tokshard / NumPy, same checks", ours.ratio_to(times["NumPy, same checks"]), 1 / 7)
    report("the pair / the shards", paired.ratio_to(ours), 1.25)
    report("peak MB of the pair", paired.peak_megabytes, MEMORY_GOAL)


def wide(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(40 * scale), 1)
    print(f"{count} llm.c shards of 100 M 32-bit tokens")
    shards = make(folder / "shards", "wide_shards", count, 10)
    _against_the_floor(folder, shards, rounds, "numpy_max_wide")


def brief(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(40 * scale), 1)
    print(f"{count} llm.c shards of 100 M tokens, in documents of 8 tokens")
    shards = make(folder / "shards", "llmc_shards", count, 10, 8)
    _against_the_floor(folder, shards, rounds, "numpy_max")


def short(folder: Path, scale: float, rounds: int) -> None:
    count = round(35_000_000 * scale)
    print(f"A Megatron pair of {count:,} sequences of 25 tokens")
    pair = make(folder / "pair", "short_sequences", count)
    times = take_turns({"tokshard": scan(pair), "NumPy max": peer("numpy_max", pair)}, rounds)
    report("tokshard / NumPy max of both files", times["tokshard"].ratio_to(times["NumPy max"]), 2)


def sentences(folder: Path, scale: float, rounds: int) -> None:
    count = round(160_000_000 * scale)
    print(f"A Megatron pair of {count:,} sequences of 25 tokens")
    pair = make(folder / "pair", "short_sequences", count)
    _against_the_floor(folder, pair, rounds, "numpy_max", numpy_goal=1.15)


def cold(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(40 * scale), 1)
    print(f"{count} llm.c shards of 100 M tokens, dropped from the page cache before each run")
    if not hasattr(os, "posix_fadvise"):
        print("  skipped: this system cannot drop a file from its cache")
        return
    shards = make(folder / "shards", "llmc_shards", count, 10)

    def drop() -> None:
        for path in shards:
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    commands = {"tokshard": scan(shards), "bare read": peer("bare_read", shards)}
    times = take_turns(commands, rounds, drop)
    report("tokshard / bare read", times["tokshard"].ratio_to(times["bare read"]), 1.2)


def bad(folder: Path, scale: float, rounds: int) -> None:
    blocks = max(round(200 * scale), 1)
    print(f"A shard of {10 * blocks:,} M tokens that are all bad, against a healthy one")
    healthy = make(folder / "healthy", "llmc_shards", 1, blocks)
    small = make(folder / "one", "small_shards", 1)
    for maker in ("ids_beyond_the_vocabulary", "only_delimiters", "only_zeros", "only_long_runs"):
        [shard] = make(folder / maker, maker, blocks)
        name = maker.replace("_", " ")
        commands = {name: failing(scan([shard])), "healthy": scan(healthy), "start": scan(small)}
        ours, usual, start = take_turns(commands, rounds).values()
        report(f"{name} / healthy", ours.ratio_to(usual), 3)
        report("  start-up aside", ours.less(start).ratio_to(usual.less(start)))
        report("  peak memory", round(ours.peak_megabytes / usual.peak_megabytes, 2), 1)
        os.remove(shard)


def many(folder: Path, scale: float, rounds: int) -> None:
    count = max(round(10_000 * scale), 1)
    print(f"{count:,} shards of about 4,000 tokens, with at most 256 open files")
    limit = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]
    for name, data in small_sets(folder, count):
        commands = {name: [*limit, *scan([data])], "a loop that reads": peer("read_each", [data])}
        ours, loop = take_turns(commands, min(rounds, 3)).values()
        report(f"{name} / the loop", ours.ratio_to(loop))
        report(f"{name}, peak MB", ours.peak_megabytes, MEMORY_GOAL)


def growth(folder: Path, scale: float, rounds: int) -> None:
    print("Ten times the work")
    start = scan(make(folder / "one", "small_shards", 1))
    for name, maker, size in (
        ("tokens", "long_documents", 40),  # blocks of 10 M
        ("documents", "short_sequences", 16_000_000),
        ("files", "small_shards", 10_000),
    ):
        size = max(round(size * scale), 1)
        commands = {}
        for times in (10, 1):
            make(folder / f"{name}-{times}", maker, times * size)
            commands[f"{name}, {times} times"] = scan([str(folder / f"{name}-{times}")])
        large, small, empty = take_turns(commands | {"start": start}, min(rounds, 3)).values()
        report(f"ten times the {name}", large.ratio_to(small), 12)
        report("  start-up aside", large.less(empty).ratio_to(small.less(empty)))
        report(
            "  peak MB of the larger", large.peak_megabytes, 250 if name == "files" else MEMORY_GOAL
        )
        shutil.rmtree(folder / f"{name}-10")


def _against_the_floor(
    folder: Path,
    paths: list[str],
    rounds: int,
    numpy_max: str,
    others: dict[str, list[str]] | None = None,
    numpy_goal: float = NUMPY_GOAL,
) -> dict[str, Timing]:
    small = make(folder / "one", "small_shards", 1)
    commands = {
        "tokshard": scan(paths),
        "tokshard, copying": ["env", "TOKSHARD_MAP=0", *scan(paths)],
        "mapped read": peer("mapped_read", paths),
        "bare read": peer("bare_read", paths),
        "NumPy max": peer(numpy_max, paths),
        "tokshard's start": scan(small),
        "mapped read's start": peer("mapped_read", small),
        "bare read's start": peer("bare_read", small),
    }
    times = take_turns(commands | (others or {}), rounds)
    ours = times["tokshard"].less(times["tokshard's start"])
    for name, goal in (("mapped read", READ_GOAL), ("bare read", None)):
        floor = times[name].less(times[f"{name}'s start"])
        report(f"tokshard / {name}, start-up aside", ours.ratio_to(floor), goal)
    report("mapped / copying", times["tokshard"].ratio_to(times["tokshard, copying"]), 1)
    report("tokshard / NumPy max", times["tokshard"].ratio_to(times["NumPy max"]), numpy_goal)
    report("peak MB", times["tokshard"].peak_megabytes, MEMORY_GOAL)
    return times
