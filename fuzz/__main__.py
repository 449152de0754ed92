"""Fuzzes each parser in turn, on one core. Exits with 1 if it finds a fault."""

import argparse
import importlib
import io
import os
import pkgutil
import shutil
import sys
from contextlib import redirect_stderr
from pathlib import Path

import atheris

# Code that is compiled, or that only a network would reach.
_LEFT_OUT = ("__main__", "kernels.compiler", "kernels.loops", "scanner.cluster", "storage.remote")
_SMOKE_EXECUTIONS = 40


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all of them")
    parser.add_argument("--minutes", type=float, default=30, help="in all (default: 30)")
    parser.add_argument("--smoke", action="store_true", help="a few seeded executions of each")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one input of one TARGET")
    parser.add_argument(
        "--work", type=Path, default=Path(".fuzz"), help="keeps corpus and faults (default: .fuzz)"
    )
    options = parser.parse_args()
    os.environ |= {"HF_HUB_OFFLINE": "1", "OPENBLAS_NUM_THREADS": "1"}
    _import_tokshard(instrumented=not options.replay)

    from fuzz.planted import missed_faults
    from fuzz.runs import Limits, fuzz, replay
    from fuzz.targets import TARGETS

    if not TARGETS.keys() >= {*options.targets} or (options.replay and len(options.targets) != 1):
        parser.error(f"choose from {', '.join(TARGETS)}; --replay takes exactly one")
    chosen = {name: TARGETS[name] for name in options.targets or TARGETS}
    (work := options.work.resolve()).mkdir(parents=True, exist_ok=True)
    (work / ".gitignore").write_text("*\n")
    if options.replay:
        [(name, target)] = chosen.items()
        replay(target, work / name, options.replay.read_bytes())
        return 0

    _load_kernels(every_type=not options.smoke)
    shutil.rmtree(planted := work / "planted", ignore_errors=True)
    if missed := missed_faults(planted):
        sys.exit(f"the harness missed planted faults: {', '.join(missed)}; see {planted}")
    print("the harness caught every planted fault\n")
    if options.smoke:  # a kept corpus would make it slower, and different each time
        shutil.rmtree(work := work / "smoke", ignore_errors=True)

    print(f"{'target':16}{'executions':>12}{'edges':>8}{'CPU s':>8}{'faults':>8}")
    faults, shares = [], sum(target.share for target in chosen.values())
    for name, target in chosen.items():
        limits = Limits(seconds=max(round(60 * options.minutes * target.share / shares), 1))
        if options.smoke:
            limits = Limits(executions=_SMOKE_EXECUTIONS, seed=1)
        executions, edges, seconds, found = fuzz(target, work / name, limits)
        print(f"{name:16}{executions:12,}{edges:8,}{seconds:8.0f}{len(found):8}", flush=True)
        faults += [f"{name}: {fault}" for fault in found]
    print("", *faults or ["no faults"], sep="\n")
    return 1 if faults else 0


def _import_tokshard(*, instrumented: bool) -> None:
    """All of it, since a module that is imported later would not be instrumented."""
    include = ["tokshard" if instrumented else "nothing"]
    with redirect_stderr(io.StringIO()), atheris.instrument_imports(include=include):
        import tokshard

        for module in pkgutil.walk_packages(tokshard.__path__, "tokshard."):
            if not module.name.removeprefix("tokshard.").startswith(_LEFT_OUT):
                importlib.import_module(module.name)


def _load_kernels(*, every_type: bool) -> None:
    """Now, so that no execution's time limit has to cover a compiler."""
    from tokshard.core.dtypes import TOKEN_TYPES
    from tokshard.kernels.loader import load

    load("index")
    for name in TOKEN_TYPES if every_type else ["uint16"]:
        load(name), load(f"{name}-census")


sys.exit(main())
