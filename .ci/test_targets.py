"""The kernels for CPUs and systems other than this one. Needs llvm-nm and qemu-user."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LIBC = {"memcpy", "memmove", "memset", "bzero"}  # LLVM turns to the last by itself, on macOS
# A CPU, what the system puts before a C name, and how its object files begin.
TARGETS = {
    "aarch64-unknown-linux-gnu": ("neoverse-n1", "", rb"\x7fELF.{14}\xb7"),
    "arm64-apple-darwin23.0.0": ("apple-m1", "_", rb"\xcf\xfa\xed\xfe\x0c"),
    "x86_64-apple-darwin23.0.0": ("x86-64", "_", rb"\xcf\xfa\xed\xfe\x07"),
}
ENTRIES = {
    "index": "check_documents",
    "blend": "choose_parts",
    "uint16": "scan_tokens",
    "int32": "scan_tokens",
    "uint16-census": "take_census",
}
# NumPy runs on nothing older than a Nehalem, or than the CPU that its OpenBLAS is pinned to.
OLDEST_CPU = os.environ.get("OPENBLAS_CORETYPE", "Nehalem")
CROSS_COMPILE = """
import sys, types
import llvmlite.binding as llvm
from tokshard.kernels import compiler, target

llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
library, *targets = sys.argv[1:]
for triple, cpu in zip(targets[::2], targets[1::2]):
    # numba itself must go on seeing this machine.
    foreign = vars(llvm) | {"get_process_triple": lambda: triple}
    compiler.llvm = target.llvm = types.SimpleNamespace(**foreign)
    with open(triple, "wb") as file:
        file.write(compiler.compile_library(library, cpu, ""))
"""


def output(*command, cwd):
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize(("library", "entry"), ENTRIES.items())
def test_objects_for_other_systems_need_only_their_c_library(library, entry, tmp_path):
    targets = (word for triple, (cpu, _, _) in TARGETS.items() for word in (triple, cpu))
    output(sys.executable, "-c", CROSS_COMPILE, library, *targets, cwd=tmp_path)
    for triple, (_, prefix, magic) in TARGETS.items():
        assert re.match(magic, (tmp_path / triple).read_bytes(), re.DOTALL)
        defined, needed = (
            set(output("llvm-nm", "--just-symbol-name", flag, triple, cwd=tmp_path).split())
            for flag in ("--defined-only", "--undefined-only")
        )
        assert prefix + entry in defined
        assert needed <= {prefix + name for name in LIBC}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an x86 CPU")
@pytest.mark.skipif(OLDEST_CPU not in ("Nehalem", "Haswell"), reason=f"NumPy needs {OLDEST_CPU}")
def test_an_older_cpu_gives_the_same_report(tmp_path):
    """An emulated Nehalem dies at any AVX instruction, and a Haswell at any of AVX-512."""
    scan = sys.executable, "-m", "tokshard", "scan", "fixtures", "--vocab", "50257", "--deep"
    here, there = (
        subprocess.run([*emulator, *scan, "--json"], cwd=ROOT, capture_output=True, env=environment)
        for emulator, environment in [
            ((), None),
            (("qemu-x86_64", "-cpu", OLDEST_CPU), os.environ | {"TOKSHARD_KERNEL_CACHE": tmp_path}),
        ]
    )
    assert (here.returncode, b'"duplicate-documents"' in here.stdout) == (1, True)
    assert (there.returncode, there.stdout) == (1, here.stdout)
