"""The commands that the parts of the benchmark share."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

TOKSHARD = str(Path(sys.executable).with_name("tokshard"))


def make(folder: Path, maker: str, *sizes: int) -> list[str]:
    """In another process, because a child's peak memory starts from its parent's."""
    folder.mkdir()
    command = [sys.executable, "-m", "benchmark.data", maker, str(folder), *map(str, sizes)]
    subprocess.run(command, check=True)
    os.sync()
    return sorted(map(str, folder.iterdir()))


def small_sets(folder: Path, count: int) -> Iterator[tuple[str, str]]:
    """The name and the folder of each."""
    for name, maker in (("llm.c shards", "small_shards"), ("Megatron pairs", "small_pairs")):
        make(folder / maker, maker, count)
        yield name, str(folder / maker)


def scan(paths: list[str]) -> list[str]:
    return [TOKSHARD, "scan", *paths, "--vocab", "50257", "--strict"]


def failing(command: list[str]) -> list[str]:
    """For a scan that must find bad data."""
    return ["sh", "-c", '"$@"; [ $? = 1 ]', "sh", *command]


def peer(name: str, paths: list[str]) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("peers.py")), name, *paths]
