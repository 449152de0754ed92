"""Machine code for this CPU: from the cache, or else from the compiler."""

import ctypes
import functools
import importlib.util
import logging
import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import xxhash

from tokshard.core.errors import TokshardError
from tokshard.core.findings import MAX_EXAMPLES
from tokshard.core.summary import LONGEST_PERIOD, REPEATS
from tokshard.kernels import cache
from tokshard.kernels.target import host_cpu, target_machine

logger = logging.getLogger(__name__)

# As in pyproject.toml. Each numba requires the llvmlite that goes with it.
_OLDEST_NUMBA, _FIRST_UNTESTED_NUMBA = (0, 62), (0, 69)

# Calls through this release the GIL.
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, use_errno=True)
_locks: dict[str, threading.Lock] = {}
_engines: dict[str, llvm.ExecutionEngine] = {}  # they own the code, so they are never dropped


@functools.cache
def entry_point(library: str, symbol: str) -> Callable[[int], None]:
    return _Entry(load(library).get_function_address(symbol))


def load(library: str) -> llvm.ExecutionEngine:
    """`library` is "index", "search", "blend", or a token type, perhaps with "-census"."""
    with _locks.setdefault(library, threading.Lock()):
        if library not in _engines:
            _engines[library] = link(object_code(library, *host_cpu()))
        return _engines[library]


def link(code: bytes) -> llvm.ExecutionEngine:
    # A context of its own, because the global one belongs to whoever else uses numba.
    module = llvm.parse_assembly("", llvm.create_context())
    engine = llvm.create_mcjit_compiler(module, target_machine(*host_cpu()))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def object_code(library: str, cpu: str, features: str) -> bytes:
    identity = f"{_source_identity()} {llvm.get_process_triple()} {cpu} {features}"
    key = f"{library}-{xxhash.xxh3_128_hexdigest(identity.encode())}.kernel"
    if code := cache.fetch(key):
        return code
    logger.info("compiling the %s kernels for this CPU; that takes seconds, and is cached", library)
    code = _compile(library, cpu, features)
    if not cache.store(key, code):
        logger.info(
            "cannot cache the kernels in %s, so every run compiles them; set "
            "TOKSHARD_KERNEL_CACHE to a folder that you, and only you, can write to",
            cache.cache_folder(),
        )
    return code


@functools.cache
def _source_identity() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    if (numba := importlib.util.find_spec("numba")) and numba.origin:
        sources += Path(numba.origin).parent.glob("_version.py")
    digest = xxhash.xxh3_128_hexdigest(b"".join(source.read_bytes() for source in sources))
    constants = MAX_EXAMPLES, REPEATS, LONGEST_PERIOD
    return f"{digest} {constants} {llvmlite.__version__}"


def _compile(library: str, cpu: str, features: str) -> bytes:
    import subprocess

    # The caller's NUMBA_* settings, such as NUMBA_DISABLE_JIT, are intended for its own code.
    environment = {name: value for name, value in os.environ.items() if name[:6] != "NUMBA_"}
    # Scalar and unoptimised for now: the compiler optimises once, after linking.
    environment |= {"NUMBA_OPT": "0", "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    path = [str(entry) for entry in sys.path]
    script = f"import sys; sys.path[:] = {path!a}; import tokshard.kernels.compiler as c; c.main()"
    result = subprocess.run(
        [sys.executable, "-c", script, library, cpu, features],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment,
    )
    if result.returncode:
        errors = re.findall(r"^[\w.]+Error: .*", result.stderr.decode(errors="replace"), re.M)
        cause = errors[-1] if errors else f"exit status {result.returncode}"
        raise TokshardError(f"cannot compile the kernels ({cause}); {_remedy()}")
    return result.stdout


def _remedy() -> str:
    from importlib import metadata

    tested = "numba>={}.{},<{}.{}".format(*_OLDEST_NUMBA, *_FIRST_UNTESTED_NUMBA)
    install = f"run {sys.executable} -m pip install '{tested}'"
    try:
        version = metadata.version("numba")
    except metadata.PackageNotFoundError:
        return f"numba is not installed; {install}"
    release = tuple(map(int, re.findall("[0-9]+", version)[:2]))
    if _OLDEST_NUMBA <= release < _FIRST_UNTESTED_NUMBA:
        return f"check that this works: {sys.executable} -c 'import numba'"
    return f"tokshard is not tested with numba {version}; {install}"
