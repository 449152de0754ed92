"""Repairs in place."""

import os
from pathlib import Path

from benchmark.commands import TOKSHARD, make, scan
from benchmark.timing import Timing, report, run_once, take_turns

MEMORY_GOAL = 500


def rewrite(folder: Path, scale: float, rounds: int) -> None:
    blocks = max(round(100 * scale), 1)
    print(f"Dropping 10 documents from a shard of {10 * blocks:,} M tokens")
    [shard] = make(folder / "shard", "shard_with_bad_ids", blocks)
    times = _against_copy(folder, repair(shard), shard, {}, rounds)
    report("tokshard / cp and sync", times["tokshard"].ratio_to(times["cp and sync"]), 2)
    report("peak MB", times["tokshard"].peak_megabytes, MEMORY_GOAL)


def pointers(folder: Path, scale: float, rounds: int) -> None:
    count = round(35_000_000 * scale)
    print(f"Rebuilding the pointers of {count:,} sequences")
    healthy = make(folder / "healthy", "short_sequences", count)
    _, index = make(folder / "pair", "wrapped_pointers", count)
    times = _against_copy(folder, repair(index), index, {"scan": scan(healthy)}, rounds)
    rounds_allowed = zip(times["scan"].seconds, times["cp and sync"].seconds, strict=True)
    allowed = Timing([3 * scanning + copying for scanning, copying in rounds_allowed], 0)
    report(
        "tokshard / (3 scans + cp and sync of the index)", times["tokshard"].ratio_to(allowed), 1
    )
    report("peak MB", times["tokshard"].peak_megabytes, MEMORY_GOAL)


def repair(path: str) -> list[str]:
    return [TOKSHARD, "repair", path, "--vocab", "50257", "--allow-loss", "--in-place"]


def _against_copy(
    folder: Path, command: list[str], file: str, others: dict[str, list[str]], rounds: int
) -> dict[str, Timing]:
    copy = folder / "copy"

    def put_back() -> None:
        run_once([TOKSHARD, "undo", file])
        copy.unlink(missing_ok=True)
        os.sync()

    copying = ["sh", "-c", 'cp "$0" "$1" && sync', file, str(copy)]
    return take_turns({"tokshard": command, "cp and sync": copying, **others}, rounds, put_back)
