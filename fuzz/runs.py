"""One target under libFuzzer, in a forked process, so that tokshard is instrumented only once."""

import os
import re
import shutil
import sys
import tempfile
import traceback
import zlib
from pathlib import Path
from random import Random
from typing import NamedTuple, NoReturn

import atheris

from fuzz.cases import Case, Target
from fuzz.confinement import GuardPages, breaches, confine
from fuzz.mutator import mutate
from tests.writers import write
from tokshard.kernels.cache import cache_folder

MOST_CASE_BYTES = 64 << 10


class Limits(NamedTuple):
    seconds: int = 0  # in all; 0 is no limit
    executions: int = -1
    seed: int = 0  # 0 is a random one
    seconds_each: int = 30
    megabytes: int = 1024


class Outcome(NamedTuple):
    executions: int
    edges: int
    cpu_seconds: float
    faults: list[str]  # a line about each


def fuzz(target: Target, folder: Path, limits: Limits) -> Outcome:
    """`folder` gets the log, the corpus, and the first input for each kind of fault."""
    shutil.rmtree(folder / "faults", ignore_errors=True)
    (folder / "faults").mkdir(parents=True)
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            _run_libfuzzer(target, folder, limits)
        finally:
            traceback.print_exc()
            os._exit(1)
    _, status, usage = os.wait4(child, 0)
    log = (folder / "log").read_text(errors="replace")
    faults = re.findall(r"^FAULT (.*)", log, re.MULTILINE)
    if status:
        causes = re.findall(r"ERROR: libFuzzer: (.*)", log) or ["the harness failed"]
        faults.append(f"{causes[0]}; see {folder / 'log'}")
    executions, edges = (
        int(["0", *re.findall(pattern, log)][-1])
        for pattern in (r"number_of_executed_units: (\d+)", r" cov: (\d+)")
    )
    return Outcome(executions, edges, usage.ru_utime + usage.ru_stime, faults)


def replay(target: Target, folder: Path, data: bytes) -> None:
    _execute(target, _enter(folder), data)


def _enter(folder: Path) -> GuardPages:
    (scratch := folder / "scratch").mkdir(parents=True, exist_ok=True)
    os.chdir(scratch)
    tempfile.tempdir = str(scratch)
    os.fsync = lambda _: None  # no power fails here, and waiting for the disk halves the rate
    confine(str(folder), str(cache_folder()), os.devnull)
    return GuardPages()


def _execute(target: Target, guards: GuardPages, data: bytes) -> None:
    case = Case.decode(data)
    case.lay_out()
    breaches.clear()
    guards.side = "start" if case.options % 2 else "end"
    try:
        target.check(Random(case.options))
    finally:
        assert not breaches, breaches[0]


def _run_libfuzzer(target: Target, folder: Path, limits: Limits) -> NoReturn:
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1), os.dup2(log, 2)
    guards, known = _enter(folder), set[str]()
    for number, files in enumerate(target.seed_files()):
        for options in range(4):
            seed = Case(4 * number + options, files).encode()
            assert len(seed) <= MOST_CASE_BYTES
            write(folder / "corpus" / f"seed-{number}-{options}", seed)

    def execute(data: bytes) -> None:
        """Goes on after an exception, so that a common fault does not hide the rare ones."""
        try:
            if data:
                _execute(target, guards, data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [each for each in frames if not each.filename.startswith(sys.base_prefix)]
            kind = f"{type(error).__name__} at {Path(ours[-1].filename).name}:{ours[-1].lineno}"
            if kind not in known:
                known.add(kind)
                saved = write(folder / "faults" / f"{zlib.crc32(kind.encode()):08x}", data)
                print(f"\nFAULT {kind}: {str(error)!a:.200}; input: {saved}", flush=True)
                traceback.print_exc()

    flags = {
        "max_total_time": limits.seconds,
        "runs": limits.executions,
        "seed": limits.seed,
        "timeout": limits.seconds_each,
        "rss_limit_mb": limits.megabytes,
        "max_len": MOST_CASE_BYTES,
        "artifact_prefix": f"{folder}/faults/",
        "handle_xfsz": 0,
        "print_final_stats": 1,
    }
    arguments = [f"-{flag}={value}" for flag, value in flags.items()]
    atheris.Setup(["fuzz", *arguments, str(folder / "corpus")], execute, custom_mutator=mutate)
    atheris.Fuzz()
    raise AssertionError("libFuzzer ends the process itself")
