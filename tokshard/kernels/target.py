"""The CPU that kernels are compiled for."""

from typing import Any

import llvmlite.binding as llvm


def host_cpu() -> tuple[str, str]:
    """Its name and features."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the name then implies them
        features = ""
    return llvm.get_host_cpu_name(), features


def target_machine(cpu: str, features: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        cpu=cpu, features=features, opt=3, codemodel="jitdefault", jit=True
    )
