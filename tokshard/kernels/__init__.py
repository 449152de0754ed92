"""Compiled loops and their loader.

`loops/` is numba source, which only the compiler's own process imports. A scan loads the
cached machine code through `loader` and talks to it through the structs in `abi`.
"""
