"""Raw memory and bit masks, which numba has no words for."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Pointer: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])
Struct = TypeVar("Struct", bound=ctypes.Structure)

I32, I64 = ir.IntType(32), ir.IntType(64)


def compiled(function: Function) -> Function:
    options = {
        "forceinline": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def instruction(result: Any, emit: Callable[..., Any], *, arguments: int) -> Callable[..., Any]:
    """A function that numba expands in place to `emit(builder, argument types, *values)`.

    `result` is a numba type, or a function from the argument types to one. Integer arguments
    arrive as int64.
    """

    def expand(*given: Any) -> Any:
        kinds = [types.int64 if isinstance(kind, types.Integer) else kind for kind in given]
        returned = result if isinstance(result, types.Type) else result(*kinds)
        return returned(*kinds), lambda _, builder, __, values: emit(builder, kinds, *values)

    # numba reads the number of arguments off the signature.
    by_arity = {
        1: lambda _, a: expand(a),
        2: lambda _, a, b: expand(a, b),
        3: lambda _, a, b, c: expand(a, b, c),
        5: lambda _, a, b, c, d, e: expand(a, b, c, d, e),
    }
    return cast(Callable[..., Any], intrinsic(by_arity[arguments]))


def pointer_to(element: Any) -> Callable[[int], Pointer]:
    stored = ir.DoubleType() if element is types.float64 else ir.IntType(element.bitwidth)
    target = stored.as_pointer()
    return instruction(
        types.CPointer(element), lambda b, _, address: b.inttoptr(address, target), arguments=1
    )


def struct_at(struct: type[Struct]) -> Callable[[int, int], Struct]:
    """A function from an array's address and an index to that struct, in place."""
    size = ctypes.sizeof(struct)
    target = ir.ArrayType(ir.IntType(8), size).as_pointer()

    def emit(builder: Any, _: Any, address: Any, index: Any) -> Any:
        return builder.inttoptr(builder.add(address, builder.mul(index, I64(size))), target)

    return instruction(numba.from_dtype(np.dtype(struct)), emit, arguments=2)


def _width(kinds: Any) -> Any:
    return I64(kinds[0].dtype.bitwidth // 8)


def _call_pread(builder: Any, _: Any, function: Any, descriptor: Any, *rest: Any) -> Any:
    callee = builder.inttoptr(function, ir.FunctionType(I64, [I32, I64, I64, I64]).as_pointer())
    return builder.call(callee, [builder.trunc(descriptor, I32), *rest])


def _first_bits(builder: Any, _: Any, count: Any) -> Any:
    some = builder.not_(builder.shl(I64(-1), count))
    return builder.select(builder.icmp_signed("<", count, I64(64)), some, I64(-1))


def _fold_product(builder: Any, _: Any, left: Any, right: Any) -> Any:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(left, wide), builder.zext(right, wide))
    return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), I64)


def _copy_bytes(builder: Any, _: Any, target: Any, source: Any, count: Any) -> Any:
    pointers = (builder.inttoptr(each, ir.IntType(8).as_pointer()) for each in (target, source))
    cgutils.raw_memcpy(builder, *pointers, count, 1)
    return count


def _prefetch(builder: Any, _: Any, address: Any) -> Any:
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
    prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(prefetch, [pointer, I32(0), I32(2), I32(1)])  # for reading, as far as L2
    return address


def _word_at(builder: Any, _: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, I64.as_pointer()), align=1)


_DEFINED_FOR_ZERO = ir.IntType(1)(0)

uint8_pointer = pointer_to(types.uint8)
int32_pointer = pointer_to(types.int32)
uint32_pointer = pointer_to(types.uint32)
int64_pointer = pointer_to(types.int64)
float64_pointer = pointer_to(types.float64)
width_of = instruction(types.int64, lambda _, kinds, __: _width(kinds), arguments=1)
address_of = instruction(
    types.int64,
    lambda b, kinds, pointer, index: b.add(b.ptrtoint(pointer, I64), b.mul(index, _width(kinds))),
    arguments=2,
)
pointer_like = instruction(
    lambda pointer, _: pointer,
    lambda b, _, pointer, address: b.inttoptr(address, pointer.type),
    arguments=2,
)
call_pread = instruction(types.int64, _call_pread, arguments=5)

copy_bytes = instruction(types.int64, _copy_bytes, arguments=3)
prefetch = instruction(types.int64, _prefetch, arguments=1)
word_at = instruction(types.int64, _word_at, arguments=1)
fold_product = instruction(types.int64, _fold_product, arguments=2)
first_bits = instruction(types.int64, _first_bits, arguments=1)
count_bits = instruction(types.int64, lambda b, _, mask: b.ctpop(mask), arguments=1)
lowest_bit = instruction(
    types.int64, lambda b, _, mask: b.cttz(mask, _DEFINED_FOR_ZERO), arguments=1
)
highest_bit = instruction(
    types.int64, lambda b, _, mask: b.sub(I64(63), b.ctlz(mask, _DEFINED_FOR_ZERO)), arguments=1
)
without_lowest_bit = instruction(
    types.int64, lambda b, _, mask: b.and_(mask, b.sub(mask, I64(1))), arguments=1
)
