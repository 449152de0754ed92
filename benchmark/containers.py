"""Arrow, Parquet, litdata and MDS: against llm.c shards, pyarrow, and their own readers."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from benchmark.commands import peer, scan
from benchmark.timing import Timing, report, take_turns

_IN_PLACE = ("arrow", "litdata", "mds")
_OTHERS = ("mds_hashed", "mds_zstd")
_LOOPS = {
    "arrow": ("datasets", "datasets_loop"),
    "parquet": ("pyarrow", "parquet_loop"),
    "litdata": ("litdata", "litdata_loop"),
    "mds": ("streaming", "streaming_loop"),
}
_MOST_MEGABYTES = 600


def containers(folder: Path, scale: float, rounds: int) -> None:
    blocks = max(round(100 * scale), 2)
    print(f"Containers of {10 * blocks:,} M int32 tokens")
    llmc, llmc_start = _sets(folder, "llmc", blocks)
    for name in (*_IN_PLACE, "parquet", *_OTHERS):
        large, small = _sets(folder, name, blocks)
        commands = {name: scan([large]), f"{name}, start-up": scan([small])}
        if name == "parquet":
            commands["pyarrow's read_table"] = peer("parquet_read", [large])
        else:
            commands |= {"llmc": scan([llmc]), "llmc, start-up": scan([llmc_start])}
        ours, start, theirs, *their_start = take_turns(commands, rounds).values()
        if their_start:
            ratio = ours.less(start).ratio_to(theirs.less(their_start[0]))
            report(f"{name} / llmc, start-up aside", ratio, 1.5 if name in _IN_PLACE else None)
        else:
            report("parquet / pyarrow's threaded read", ours.ratio_to(theirs), 1.25)
        report(f"{name}, peak MB", ours.peak_megabytes, _MOST_MEGABYTES)
        if name in _LOOPS:
            _against_its_reader(name, large, small, ours)
        shutil.rmtree(large)
        if name in _LOOPS:
            _with_more_rows(folder, name, blocks)


def _against_its_reader(name: str, large: str, small: str, ours: Timing) -> None:
    package, program = _LOOPS[name]
    if not importlib.util.find_spec(package):
        print(f"  {program} skipped: it needs {package}, which .ci/run installs")
        return
    commands = {program: peer(program, [large]), "its start-up": peer(program, [small])}
    theirs, start = take_turns(commands, 1).values()
    report(f"{name} / {program}, without its start", ours.median / theirs.less(start).median, 0.2)


def _with_more_rows(folder: Path, name: str, blocks: int) -> None:
    path = _make(folder / "rows", name, blocks, row_tokens=100)
    [timing] = take_turns({f"{name}, ten times the rows": scan([path])}, 1).values()
    report(f"{name}, ten times the rows, peak MB", timing.peak_megabytes, _MOST_MEGABYTES)
    shutil.rmtree(path)


def _sets(folder: Path, name: str, blocks: int) -> tuple[str, str]:
    return _make(folder / name, name, blocks), _make(folder / f"{name}-start", name, 0)


def _make(folder: Path, name: str, blocks: int, row_tokens: int = 1024) -> str:
    """In a process of its own, or its memory would count toward every later peak."""
    arguments = map(str, (name, folder, blocks, row_tokens))
    subprocess.run([sys.executable, "-m", "benchmark.container_data", *arguments], check=True)
    return str(folder)
