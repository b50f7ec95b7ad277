"""Rules for scalar arithmetic, checks, safepoints and the ends of blocks."""

from __future__ import annotations

from typing import Any

from pijit.codegen import math
from pijit.codegen.emitter import Emitter, static
from pijit.codegen.function import ArrayRef, Llvm, i64
from pijit.codegen.llvm import I32, I64
from pijit.codegen.rules import rule
from pijit.ir.graph import Op
from pijit.ir.types import OBJECT, Scalar


@rule("elementwise", "libm", accepts=lambda op: isinstance(op.result.type, Scalar))
def _arithmetic(emitter: Emitter, op: Op, *operands: Any) -> Any:
    dtypes = [value.dtype for value in op.operands]
    if op.attrs.get("errors") != "exit":
        return emitter.watch.emit(op.name, op.attrs, operands, dtypes)
    result, failed = math.emit_checked(emitter.function, op.name, op.attrs, operands, dtypes)
    emitter.exit_if(failed, op)
    return result


@rule("multiply_modulo")
def _multiply_modulo(emitter: Emitter, op: Op, a: Llvm, b: Llvm, modulus: Llvm) -> Llvm:
    def wide() -> Llvm:
        name = "pijit_wide_remainder"
        return emitter.function.invoke(name, I64, a, b, modulus, traits=["readnone"])

    product, overflowed = emitter.builder.with_overflow("smul", a, b)
    return emitter.function.unless(overflowed, product, wide)


@rule("jump", "branch", "anchor", "numpy_if")
def _nothing(emitter: Emitter, op: Op, *operands: Any) -> None:
    """A block's edges are emitted after its ops, and the other two only serve the passes."""


@rule("check")
def _check(emitter: Emitter, op: Op, condition: Llvm) -> None:
    emitter.exit_if(emitter.builder.not_(condition), op)


@rule("bound")
def _bound(emitter: Emitter, op: Op, index: Llvm, size: Llvm) -> Llvm:
    builder = emitter.builder

    def checked(position: Llvm) -> Llvm:
        emitter.exit_if(builder.icmp_unsigned(">=", position, size), op)
        return position

    wraps, known = op.attrs.get("wraps", True), static(index)
    if not wraps or isinstance(known, int):
        return checked(builder.add(index, size) if wraps and known < 0 else index)
    # A branch, unlike a select, keeps the wrapping out of a chain of dependent loads.
    is_outside = builder.icmp_unsigned(">=", index, size)
    return emitter.function.unless(is_outside, index, lambda: checked(builder.add(index, size)))


@rule("leave")
def _leave(emitter: Emitter, op: Op, *operands: Any) -> None:
    assert op.exit
    emitter.builder.branch(emitter.exit_block(op.exit))


@rule("return", keeps=True)
def _return(emitter: Emitter, op: Op, *operands: Any) -> None:
    if len(operands) != 1:
        emitter.finish(emitter.box_all(op.operands))
    elif op.operands[0].type == OBJECT:
        emitter.finish(emitter.retain(operands[0]))
    else:
        emitter.finish(emitter.box(op.operands[0].type, operands[0]))


@rule("poll", yields=True)
def _poll(emitter: Emitter, op: Op, *operands: Any) -> None:
    function, builder = emitter.function, emitter.builder
    with function.rarely(builder.icmp_signed("<", emitter.allowance.get(), i64(0))):
        emitter.pause(op)


@rule("frames_left")
def _frames_left(emitter: Emitter, op: Op) -> Any:
    return emitter.function.invoke("pijit_frames_left_here", I64, region="call")


@rule("trap")
def _trap(emitter: Emitter, op: Op) -> None:
    function, builder = emitter.function, emitter.builder
    emitter.watch.flush()
    with function.rarely(builder.is_nonzero(function.load(I32, function.call, "call"))):
        is_reported = function.invoke(
            "pijit_trap", I32, function.call, traits=["cold"], region="call"
        )
        emitter.exit_if(builder.is_nonzero(is_reported), op)


@rule("recheck")
def _recheck(emitter: Emitter, op: Op, *operands: Any) -> None:
    function, builder = emitter.function, emitter.builder
    holds = function.invoke("pijit_recheck", I32, function.call)
    for value, array in zip(op.operands, operands, strict=True):
        if isinstance(array, ArrayRef) and array.owner:
            kind = array.type
            facts = emitter.span(value), kind.dtype.num, kind.ndim, int(kind.writeable)
            holds = builder.and_(holds, function.invoke("pijit_unchanged", I32, *facts))
    emitter.exit_if(builder.icmp_signed("==", holds, I32(0)), op)
