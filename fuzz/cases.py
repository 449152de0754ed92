"""What is fuzzed: a folder of files, and a number from which a target draws its options."""

import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from typing import NamedTuple

import msgspec

from tests.readers import snapshot
from tests.writers import write

FOLDER = "data"  # in the working folder

Files = dict[str, bytes]


class Case(NamedTuple):
    options: int
    files: Files  # the names come from a seed, and are never mutated

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> "Case":
        return msgspec.msgpack.decode(data, type=cls)

    def lay_out(self) -> None:
        _clear()
        for name, content in self.files.items():
            write(f"{FOLDER}/{name}", content)


class Target(NamedTuple):
    seeds: Iterable[Callable[[], object]]  # each writes one case's files into `FOLDER`
    check: Callable[[Random], None]  # raises if tokshard misbehaves on the files in `FOLDER`
    share: float = 1  # of the time

    def seed_files(self) -> Iterable[Files]:
        for write_seed in self.seeds:
            _clear()
            write_seed()
            yield files_now()


def files_now() -> Files:
    return snapshot(FOLDER, hidden=True)


def _clear() -> None:
    if Path(FOLDER).exists():
        shutil.rmtree(FOLDER)
    os.mkdir(FOLDER)
