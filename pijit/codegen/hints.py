"""Rules for the ops that serve the passes."""

from __future__ import annotations

from pijit.codegen.context import ArrayRef, Function, Llvm, i64
from pijit.codegen.emitter import Emitter
from pijit.codegen.llvm import I64
from pijit.codegen.rules import rule
from pijit.ir.graph import Op


def _span(function: Function, array: ArrayRef) -> tuple[Llvm, Llvm]:
    """The address of an array's lowest byte, and of the one after its highest."""
    builder = function.builder
    low = high = builder.ptrtoint(array.data, I64)
    for size, stride in zip(array.sizes, array.strides, strict=True):
        reach = i64(function.multiply(function.add(size, -1), stride))
        is_backward = builder.icmp_signed("<", reach, i64(0))
        low = builder.add(low, builder.select(is_backward, reach, i64(0)))
        high = builder.add(high, builder.select(is_backward, i64(0), reach))
    return low, builder.add(high, i64(array.type.dtype.itemsize))


@rule("overlaps")
def _overlaps(emitter: Emitter, op: Op, a: ArrayRef, b: ArrayRef) -> Llvm:
    (a_low, a_high), (b_low, b_high) = (_span(emitter.function, array) for array in (a, b))
    builder = emitter.function.builder
    return builder.and_(
        builder.icmp_unsigned("<", a_low, b_high), builder.icmp_unsigned("<", b_low, a_high)
    )


@rule("numpy_if")
def _hint(emitter: Emitter, op: Op, *operands: Llvm) -> tuple[()]:
    return ()
