"""Every format against llm.c's, on the same bytes of tokens."""

import gzip
import io
import os
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmark.commands import peer
from benchmark.timing import report, take_turns

GOAL = 1.25
SHARDS = 4
EVAL_EXAMPLES, EVAL_PARTS = 10_042, (54, 29, 29, 29, 29)  # the size of HellaSwag
NAMES = ("npy", "datatrove", "olmo", "fairseq", "tntidx", "litpkds", "automodel", "slices")


def formats(folder: Path, scale: float, rounds: int) -> None:
    blocks = max(round(25 * scale), 1)
    print(f"{SHARDS} shards of {10 * blocks:,} M tokens in each format, against llm.c's")
    _make(folder / "llmc", blocks)
    for name in NAMES:  # one at a time, so that both fit in the page cache
        commands = {name: _make(folder / name, blocks), "llmc": _scan(folder / "llmc")}
        if tables := [*map(str, (folder / name).glob("*.csv.gz"))]:
            commands["unzipping"] = peer("unzip", tables)
        times = take_turns(commands, rounds)
        report(f"{name} / llmc", times[name].ratio_to(times["llmc"]), 1.5 if tables else GOAL)
        if tables:
            report(f"{name} / unzipping its tables", times[name].ratio_to(times["unzipping"]), GOAL)
        for file in (folder / name).iterdir():
            file.unlink()
    times = take_turns({name: _make(folder / name, 0) for name in ("eval", "small")}, rounds)
    report("llmc-eval / llmc, at HellaSwag's size", times["eval"].ratio_to(times["small"]), GOAL)


def _scan(folder: Path) -> list[str]:
    tokshard = str(Path(sys.executable).with_name("tokshard"))
    return [tokshard, "scan", str(folder), "--vocab", "50257", "--strict"]


def _make(folder: Path, blocks: int) -> list[str]:
    """In another process, so that this one stays small. Returns the command that scans it."""
    folder.mkdir()
    subprocess.run([sys.executable, "-m", "benchmark.formats", folder, str(blocks)], check=True)
    os.sync()
    return _scan(folder)


def _write(folder: Path, blocks: int) -> None:
    import numpy as np

    from benchmark.data import BLOCK_TOKENS, block, llmc_header, write_pair

    def save(name: str, *parts: Any) -> None:
        with open(folder / name, "wb") as file:
            file.writelines(parts)

    kind, (tokens, lengths) = folder.name, block(700)
    if kind in ("eval", "small"):
        text = tokens[: EVAL_EXAMPLES * sum(EVAL_PARTS)]
        if kind == "small":
            return save("a.bin", llmc_header(len(text)), text)
        places = np.cumsum([0, *EVAL_PARTS[:-1]])
        body = np.insert(text.reshape(EVAL_EXAMPLES, -1), places, EVAL_PARTS, axis=1)
        size = 2 * (5 + body.shape[1])
        leads = [(65535, size, number, 0, 4) for number in range(EVAL_EXAMPLES)]
        header = struct.pack("<4i", 20240522, 1, EVAL_EXAMPLES, size).ljust(1024, b"\0")
        return save("a.bin", header, np.hstack([leads, body]).astype("<u2"))

    count, lengths = blocks * BLOCK_TOKENS, np.tile(lengths, blocks)
    ends, rows = np.cumsum(lengths), len(lengths)
    starts = ends - lengths
    if kind == "slices":
        write_pair(folder, [], np.tile(lengths, SHARDS), np.arange(SHARDS * rows + 1), "a")
        (folder / "a.bin").unlink()
    for n in range(SHARDS):
        own = np.where(tokens == 50256, tokens, tokens ^ n)  # equal shards would be reported
        closed, opened = [own] * blocks, [np.roll(own, 1)] * blocks
        if kind == "llmc":
            save(f"a_{n}.bin", llmc_header(count), *opened)
        elif kind == "npy":
            fields = {"descr": "<u2", "fortran_order": False, "shape": (count,)}
            np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
            save(f"a_{n}.npy", header.getvalue(), *opened)
        elif kind == "datatrove":
            save(f"a_{n}.ds", *closed)
            save(f"a_{n}.ds.index", ends)
            save(f"a_{n}.ds.metadata", f"gpt2|2\n{count}\n{count // 10**6} MT".encode())
        elif kind == "olmo":
            spans = zip(starts.tolist(), ends.tolist(), strict=True)
            table = "".join(f"{a},{b},{a:040x},cc/en_head.json.gz,{n}\r\n" for a, b in spans)
            save(f"a_{n}.npy", *closed)
            save(f"a_{n}.csv.gz", gzip.compress(table.encode(), 1))
        elif kind == "fairseq":
            header = struct.pack("<9sQBQ", b"MMIDIDX", 1, 8, rows)
            save(f"a_{n}.bin", *closed)
            save(f"a_{n}.idx", header, lengths.astype("<i4"), 2 * starts)
        elif kind == "tntidx":
            header = struct.pack("<8s5Q", b"TNTIDX", 1, 8, 2, rows, rows)
            save(f"a_{n}.bin", *[own + 1] * blocks)
            save(f"a_{n}.idx", header, np.arange(rows + 1), bytes(8), ends, lengths)
        elif kind == "litpkds":
            save(f"a_{n}.bin", struct.pack("<7sQBQ", b"LITPKDS", 1, 8, count), *opened)
        elif kind == "automodel":
            header = struct.pack("<4i", 278895051, 1, count, 2).ljust(1024, b"\0")
            save(f"a_{n}.bin", header, *opened)
            save(f"a_{n}.bos.idx", (1024 + 2 * starts).astype("<i4"))
        elif kind == "slices":
            save(f"a-{n:05}-of-{SHARDS - 1:05}.bin", *closed)
    return None


if __name__ == "__main__":
    _write(Path(sys.argv[1]), int(sys.argv[2]))
