"""Faults that the harness must catch, or a run that finds nothing would prove nothing."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from random import Random

from fuzz.cases import FOLDER, Target
from fuzz.confinement import MOST_FILE_BYTES
from fuzz.runs import Limits, fuzz
from tests.writers import write
from tokshard.formats.common import index_kernels
from tokshard.storage.files import open_file
from tokshard.vocab.files import read_bytes

_LIMITS = Limits(seconds=20, executions=20, seed=1)
_SEED = f"{FOLDER}/a.idx"


def _overrun() -> None:
    """A real kernel is asked for one entry more than its buffer holds."""
    starts = index_kernels.thread_buffer("documents", 8 * 3).address
    with open_file(_SEED) as file:
        fields = {"documents_offset": index_kernels.EACH_A_DOCUMENT, "starts": starts, "width": 1}
        index_kernels.run_kernel(file, "gather_starts", range(4), **fields)


def _hang() -> None:
    while True:
        pass


def _hoard() -> None:
    _held = b"x" * (500 << 20)
    _hang()


# Each with the words that must report it.
_PLANTED: dict[str, tuple[Callable[[], object], str, Limits]] = {
    "overrun": (_overrun, "deadly signal", _LIMITS),
    "exception": (lambda: 1 // 0, "ZeroDivisionError", _LIMITS),
    "hang": (_hang, "timeout", _LIMITS._replace(seconds_each=1)),
    "memory": (_hoard, "out-of-memory", _LIMITS._replace(megabytes=450)),
    "large file": (lambda: os.truncate(_SEED, MOST_FILE_BYTES + 1), "too large", _LIMITS),
    "stray write": (lambda: write("../../stray", b""), "outside its folder", _LIMITS),
    "socket": (socket.socket, "used the network", _LIMITS),  # which is never connected
}


def missed_faults(folder: Path) -> list[str]:
    missed = []
    for name, (fault, words, limits) in _PLANTED.items():

        def check(_: Random, fault: Callable[[], object] = fault) -> None:
            if read_bytes(_SEED) != b"sound":  # so instrumenting and mutating have to work, too
                fault()

        outcome = fuzz(Target([lambda: write(_SEED, b"sound")], check), folder / name, limits)
        if not any(words in line for line in outcome.faults):
            missed.append(name)
    return missed
