"""Blocks of tokens as LLVM vectors, which LLVM lowers to whatever the CPU has.

A comparison gives a mask: an int64 with one bit a token.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from tokshard.kernels.abi import BLOCK_BYTES
from tokshard.kernels.loops.machine import I32, I64, instruction


class Block(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = min(64, 8 * BLOCK_BYTES // dtype.bitwidth)
        self.vector = ir.VectorType(ir.IntType(dtype.bitwidth), self.lanes)
        super().__init__(f"Block({dtype})")


@register_model(Block)
class BlockModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, block.vector)


def _load(builder: Any, kinds: Any, tokens: Any, offset: Any) -> Any:
    vector = Block(kinds[0].dtype).vector
    return builder.load(
        builder.bitcast(builder.gep(tokens, [offset]), vector.as_pointer()), align=1
    )


def _splat(builder: Any, kinds: Any, _: Any, value: Any) -> Any:
    block = Block(kinds[0].dtype)
    blank = ir.Constant(block.vector, ir.Undefined)
    one = builder.insert_element(blank, builder.trunc(value, block.vector.element), I32(0))
    return builder.shuffle_vector(one, blank, ir.Constant(ir.VectorType(I32, block.lanes), None))


def _compare(builder: Any, block: Block, operator: str, left: Any, right: Any) -> Any:
    compare = builder.icmp_signed if block.dtype.signed else builder.icmp_unsigned
    return compare(operator, left, right)


def _mask_where(operator: str) -> Callable[..., int]:
    def emit(builder: Any, kinds: Any, block: Any, value: Any) -> Any:
        flags = _compare(builder, kinds[0], operator, block, _splat(builder, kinds, block, value))
        return builder.zext(builder.bitcast(flags, ir.IntType(kinds[0].lanes)), I64)

    return instruction(types.int64, emit, arguments=2)


def _pick(operator: str) -> Callable[..., Any]:
    def emit(builder: Any, kinds: Any, left: Any, right: Any) -> Any:
        return builder.select(_compare(builder, kinds[0], operator, left, right), left, right)

    return instruction(lambda block, _: block, emit, arguments=2)


def _reduce(operation: str) -> Callable[..., int]:
    def emit(builder: Any, kinds: Any, vector: Any) -> Any:
        block, signed = kinds[0], kinds[0].dtype.signed
        name = f"{'s' if signed else 'u'}{operation}.v{block.lanes}i{block.dtype.bitwidth}"
        signature = ir.FunctionType(block.vector.element, [block.vector])
        reduce = cgutils.get_or_insert_function(
            builder.module, signature, f"llvm.vector.reduce.{name}"
        )
        return (builder.sext if signed else builder.zext)(builder.call(reduce, [vector]), I64)

    return instruction(types.int64, emit, arguments=1)


def _where(builder: Any, kinds: Any, mask: Any, chosen: Any, other: Any) -> Any:
    lanes = kinds[1].lanes
    bits = builder.trunc(mask, ir.IntType(lanes))
    return builder.select(builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes)), chosen, other)


lanes_of = instruction(
    types.int64, lambda _, kinds, __: I64(Block(kinds[0].dtype).lanes), arguments=1
)
load = instruction(lambda tokens, _: Block(tokens.dtype), _load, arguments=2)
splat = instruction(lambda tokens, _: Block(tokens.dtype), _splat, arguments=2)
where = instruction(lambda _, block, __: block, _where, arguments=3)
equal, unequal, below, above = map(_mask_where, ("==", "!=", "<", ">"))
minimum, maximum = _pick("<"), _pick(">")
smallest, largest = _reduce("min"), _reduce("max")
