"""Counted loops, and arithmetic on numbers that may be known now."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pijit.codegen.function import Function, Int, Llvm, i64
from pijit.codegen.llvm import I1, I32, I64

# Up to here LLVM may unroll a loop, which lets a small array on the stack live in registers.
_UNROLLED_ITERATIONS = 8


def moved(function: Function, pointer: Llvm, nbytes: Int) -> Llvm:
    """Unlike `Function.offset`, this may leave the array, as a masked or partial address does."""
    if isinstance(nbytes, int) and nbytes == 0:
        return pointer
    return function.builder.gep(pointer, i64(nbytes))


def subtract(function: Function, a: Int, b: Int) -> Int:
    if isinstance(b, int):
        return function.add(a, -b)
    return function.builder.sub(i64(a), b)


def least(function: Function, a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return function.invoke("llvm.smin.i64", I64, a, b)


def greatest(function: Function, a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return function.invoke("llvm.smax.i64", I64, a, b)


@contextmanager
def loop(
    function: Function, start: Int, stop: Int, step: Int = 1, may_unroll: bool = True
) -> Iterator[Int]:
    """Emit the body for each of `range(start, stop, step)`."""
    is_static = all(isinstance(bound, int) for bound in (start, stop, step))
    iterations = len(range(start, stop, step)) if is_static else None
    if iterations == 1:
        yield start
        return
    builder = function.builder
    body, after = function.block(), function.block()
    (counter,) = builder.pass_to(body, i64(start))
    if iterations:
        builder.branch(body)
    else:
        builder.cbranch(builder.icmp_signed("<", i64(start), i64(stop)), body, after)
    builder.block = body
    yield counter
    following = function.add(counter, step)
    builder.pass_to(body, following)
    back = builder.cbranch(builder.icmp_signed("<", following, i64(stop)), body, after)
    is_long = not (may_unroll and iterations) or iterations > _UNROLLED_ITERATIONS
    back.annotate("llvm.loop", _left_alone(function, is_long))
    builder.block = after


def _left_alone(function: Function, is_long: bool) -> str:
    """Loop metadata that spares LLVM the work of vectorising, and perhaps of unrolling."""
    module = function.module
    hints = [module.node('!"llvm.loop.isvectorized"', I32(1))]
    if is_long:
        hints.append(module.node('!"llvm.loop.unroll.disable"'))
    return module.node("{self}", *hints)


def bit_length(function: Function, number: Int) -> Int:
    if isinstance(number, int):
        return number.bit_length()
    return subtract(function, 64, function.invoke("llvm.ctlz.i64", I64, number, I1(0)))
