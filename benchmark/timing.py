"""Whole processes, taking turns, so that a noisy machine treats them alike."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class Timing(NamedTuple):
    seconds: list[float]
    peak_megabytes: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def less(self, start: "Timing") -> "Timing":
        """Without the time of the same program on next to no data."""
        return self._replace(seconds=[seconds - start.median for seconds in self.seconds])

    def ratio_to(self, other: "Timing") -> float:
        """The median of the ratios within each round."""
        return statistics.median(a / b for a, b in zip(self.seconds, other.seconds, strict=True))


def run_once(command: Sequence[str]) -> Timing:
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(command[:4])} ... exited with {process.returncode}")
    unit = 1 if os.uname().sysname == "Darwin" else 1024
    return Timing([seconds], usage.ru_maxrss * unit / 1e6)


def take_turns(
    commands: Mapping[str, Sequence[str]], rounds: int, tidy: Callable[[], None] = lambda: None
) -> dict[str, Timing]:
    """A first round, which is not counted, fills the page cache. `tidy` follows each command."""

    def turn(command: Sequence[str]) -> Timing:
        timing = run_once(command)
        tidy()
        return timing

    runs = [{name: turn(each) for name, each in commands.items()} for _ in range(rounds + 1)]
    timings = {
        name: Timing(
            [run[name].seconds[0] for run in runs[1:]],
            max(run[name].peak_megabytes for run in runs[1:]),
        )
        for name in commands
    }
    for name, timing in timings.items():
        print(f"  {name:34}{timing.median:7.2f} s{timing.peak_megabytes:7.0f} MB")
    return timings


def report(label: str, value: float, goal: float | None = None) -> None:
    verdict = "" if goal is None else f"  goal {goal:.3g}: {'met' if value <= goal else 'MISSED'}"
    print(f"  {label:50}{value:8.3g}{verdict}", flush=True)
