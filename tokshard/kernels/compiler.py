"""Turns the numba loops into an object file that runs without numba.

Importing numba and loading its own cache takes longer than scanning several gigabytes, so it
happens once, here, in a process of its own.
"""

import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba

from tokshard.kernels.abi import CensusJob, SearchJob, TokenJob
from tokshard.kernels.loops import (
    blend,
    census,
    gather,
    hashes,
    index,
    needles,
    search,
    table,
    tokens,
)
from tokshard.kernels.loops.machine import pointer_to, struct_at
from tokshard.kernels.target import target_machine

# Any other symbol would load silently, and crash when it is first called.
_LIBC = {"memcpy", "memmove", "memset"}


def compile_library(name: str, cpu: str, features: str) -> bytes:
    """`name` is as for `loader.load`. Entries take an address."""
    dtype, _, kind = name.partition("-")
    if name == "index":
        entries = _plain_entries(*index.LOOPS, gather.gather_pieces, table.read_table)
    elif name == "blend":
        entries = _plain_entries(blend.choose_parts)
    elif name == "search":
        entries = _plain_entries(*needles.LOOPS) | _search_entries()
    else:
        entries = _census_entries(dtype) if kind else _token_entries(dtype)
    module = llvm.parse_assembly("")
    module.triple = llvm.get_process_triple()
    for symbol, entry in entries.items():
        callback = numba.cfunc("void(int64)", error_model="numpy", _nrt=False)(entry)
        part = llvm.parse_assembly(callback.inspect_llvm())
        part.get_function(callback.native_name).name = symbol
        module.link_in(part)

    # With all else private, LLVM sees that nothing raises and drops the calls into Python.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in entries:
            value.linkage = "internal"
    machine = target_machine(cpu, features)
    module.data_layout = str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    options.loop_unrolling = False
    options.inlining_threshold = 2000
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)

    external = set(re.findall(r"^declare .*?@([\w.]+)\(", str(module), re.MULTILINE))
    external |= {value.name for value in module.global_variables if value.is_declaration}
    if unresolved := {symbol for symbol in external - _LIBC if not symbol.startswith("llvm.")}:
        raise RuntimeError(f"the kernels need {', '.join(sorted(unresolved))}")
    return bytes(machine.emit_object(module))


def _token_entries(dtype: str) -> dict[str, Callable[[int], None]]:
    job_at, token_pointer = struct_at(TokenJob), pointer_to(getattr(numba, dtype))
    scan_tokens = tokens.scan_tokens

    def entry(address: int) -> None:
        job = job_at(address, 0)
        scan_tokens(job, token_pointer(job.window))

    return {"scan_tokens": entry}


def _census_entries(dtype: str) -> dict[str, Callable[[int], None]]:
    job_at, token_pointer = struct_at(CensusJob), pointer_to(getattr(numba, dtype))

    def entry_for(loop: Any) -> Callable[[int], None]:
        def entry(address: int) -> None:
            job = job_at(address, 0)
            loop(job, token_pointer(job.scan.window))

        return entry

    return {loop.__name__: entry_for(loop) for loop in (census.take_census, hashes.hash_span)}


def _plain_entries(*loops: Any) -> dict[str, Callable[[int], None]]:
    def entry_for(loop: Any) -> Callable[[int], None]:
        job_at = struct_at(inspect.get_annotations(loop.py_func)["job"])
        return lambda address: loop(job_at(address, 0))

    return {loop.__name__: entry_for(loop) for loop in loops}


def _search_entries() -> dict[str, Callable[[int], None]]:
    job_at, search_tokens = struct_at(SearchJob), search.search_tokens

    def entry_for(dtype: str) -> Callable[[int], None]:
        token_pointer = pointer_to(getattr(numba, dtype))

        def entry(address: int) -> None:
            job = job_at(address, 0)
            search_tokens(job, token_pointer(job.tokens))

        return entry

    return {f"search_{dtype}": entry_for(dtype) for dtype in ("uint16", "uint32")}


def main() -> None:
    sys.stdout.buffer.write(compile_library(*sys.argv[1:]))
