"""Calls the routines of others: a ufunc's own inner loop, or the C library."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.codegen.llvm import I64
from pijit.codegen.math import simd
from pijit.codegen.math.fp_errors import ErrorTracker, either
from pijit.codegen.math.simd import Value
from pijit.codegen.math.terms import BOOL, Pair, Term, dtype_of, parts, unwrap, where, wrap
from pijit.ir.types import DType

# NumPy leaves its SIMD loops when operands lie closer together than a register's width.
_GAP = 64
# The difference of the operands may overflow, and the result still be finite.
_SUBTRACTING = (np.logaddexp, np.logaddexp2)


@functools.cache
def _loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> tuple[int, DType]:
    """The position in the ufunc's table of the loop for these operands, and its result's dtype."""
    for index, signature in enumerate(ufunc.types):
        inputs, output = signature.split("->")
        if tuple(map(np.dtype, inputs)) == dtypes:
            return index, np.dtype(np.dtype(output).name)
    raise TypeError(f"{ufunc.__name__} has no loop for {dtypes}")


def pure_call(tracker: ErrorTracker, name: str, result: DType, *arguments: Value) -> Term:
    """Call a C function in a way that LLVM may merge, drop or hoist out of a loop."""
    # Knowing a routine by name, LLVM would swap it for another that rounds differently.
    traits = "readnone", "nobuiltin", "speculatable", "willreturn"
    value = tracker.function.invoke(name, simd.register_type(result), *arguments, traits=traits)
    return Term(tracker.function.builder, value, result)


class _LoopCall:
    """The operands of an inner loop, stored where ufuncs.c expects them."""

    def __init__(
        self, tracker: ErrorTracker, ufunc: np.ufunc, operands: Sequence[Term | Pair]
    ) -> None:
        function, count = tracker.function, tracker.lanes or 1
        inputs = tuple(map(dtype_of, operands))
        self.tracker = tracker
        index, self.dtype = _loop(ufunc, inputs)
        steps = [dtype.itemsize for dtype in (*inputs, self.dtype)]
        pitch = _GAP + max(16, count * max(steps))
        memory = function.spare(pitch * len(steps), "loop")
        *places, self.output = (function.offset(memory, n * pitch) for n in range(len(steps)))
        for operand, place, dtype in zip(operands, places, inputs, strict=True):
            simd.store(function.builder, unwrap(operand), place, dtype)
        # NumPy passes a scalar with a step of zero, and `power` gives other answers for one.
        if len(operands) == 2 and parts(operands[1])[0].uniform:
            steps[1] = 0
        plan = function.module.table(np.array([index, count, pitch, *steps], np.intp).tobytes())
        self.arguments = function.object(ufunc), plan, memory

    def run(self) -> None:
        self.tracker.invoke("pijit_run_loop", *self.arguments)

    def run_watched(self, lanes: Term) -> None:
        """Run the chosen lanes only. Their errors are the status flags that the loop leaves."""
        kinds = self.tracker.invoke("pijit_run_lanes", *self.arguments, self.tracker.spill(lanes))
        if self.tracker.wanted:
            self.tracker.note(self.tracker.function.wanted_errors(kinds.value))

    def result(self) -> Term | Pair:
        builder = self.tracker.function.builder
        value = simd.load(builder, self.output, self.dtype, self.tracker.lanes)
        return wrap(builder, value, self.dtype)


def inner_loop(tracker: ErrorTracker, ufunc: np.ufunc, *operands: Term | Pair) -> Any:
    """Run the loop that NumPy would, and again for its errors if they may have come.

    A complex function has so many steps that an error need leave no trace, so it is always watched.
    """
    first, inputs = operands[0], tuple(map(dtype_of, operands))
    index, dtype = _loop(ufunc, inputs)
    value: Term | Pair
    if tracker.wanted and dtype.kind == "c":
        call = _LoopCall(tracker, ufunc, operands)
        every = Term(tracker.function.builder, simd.constant(BOOL, True, tracker.lanes), BOOL)
        call.run_watched(tracker.active(every))
        return call.result()
    if not tracker.lanes and dtype.kind == "f" and inputs in ((dtype,), (dtype, dtype)):
        arguments = tracker.function.object(ufunc), I64(index), unwrap(first), unwrap(operands[-1])
        value = pure_call(tracker, f"pijit_apply_{dtype}", dtype, *arguments)
    else:
        call = _LoopCall(tracker, ufunc, operands)
        call.run()
        value = call.result()
    if tracker.wanted and dtype.kind == "f":
        tested = [*parts(value), *(first if isinstance(first, tuple) else ())]
        if ufunc in _SUBTRACTING:
            tested.append(parts(first)[0] - parts(operands[1])[0])
        suspect = either([~part.is_finite() for part in tested])
        if len(operands) == 1 and isinstance(first, Term):
            suspect &= first.eq(first)
        ask_loop(tracker, ufunc, suspect, *operands)
    return value


def ask_loop(tracker: ErrorTracker, ufunc: np.ufunc, suspect: Term, *operands: Term | Pair) -> None:
    """Note the errors that NumPy's loop has in the lanes that are suspect, which few are."""
    suspect = tracker.active(suspect)
    with tracker.function.rarely(suspect.any().value):
        _LoopCall(tracker, ufunc, operands).run_watched(suspect)


def patched(
    tracker: ErrorTracker, quick: Any, hard: Term, ufunc: np.ufunc, *operands: Term | Pair
) -> Any:
    """`quick`, except in the lanes that are `hard`, whose values and errors are the ufunc's."""
    hard = tracker.active(hard)

    def mended() -> Term | Pair:
        call = _LoopCall(tracker, ufunc, operands)
        call.run_watched(hard)
        return where(hard, call.result(), quick)

    return tracker.unless(hard, quick, mended)


# Exact operations, and a pair that LLVM merges into `sincos`, which in glibc gives the same bits.
_INTRINSICS = (
    *("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fma"),
    *(("sin", "cos") if sys.platform == "linux" else ()),
)

# The operand at which an infinite result is a division by zero, and not an overflow.
_POLES: dict[str, Callable[[Term], Term]] = {
    **dict.fromkeys(("log", "log2", "log10", "pow", "tgamma"), lambda x: x),
    **dict.fromkeys(("log1p", "atanh"), lambda x: abs(x) - 1),
}


def libm(tracker: ErrorTracker, name: str, *operands: Term) -> Term:
    """The C library's routine on real scalars."""
    first = operands[0]
    if name == "pow" and operands[1].number == 2:
        return tracker.observe(first * first, first)
    if name in _INTRINSICS:
        return tracker.observe(first.apply(name, *operands[1:]), first)
    symbol = f"{name}f" if first.bits == 32 else name
    result = pure_call(tracker, symbol, first.dtype, *map(unwrap, operands))
    pole = _POLES[name](first) if name in _POLES else None
    return tracker.observe(result, *operands, pole=pole, carries=0)


# Ufuncs that many builds of NumPy hand to the C library, and a range to compare the two on.
_LIKELY_LIBM: dict[str, tuple[str, Sequence[tuple[float, float]]]] = {
    **{name: (name, [(-20, 20)]) for name in ("exp", "exp2", "expm1", "sin", "cos", "tan")},
    **{name: (name, [(-3, 3)]) for name in ("sinh", "cosh", "tanh")},
    **{name: (name, [(0.5, 2)]) for name in ("log", "log2", "log10", "log1p")},
    **{f"arc{name}": (f"a{name}", [(-1, 1)]) for name in ("sin", "cos", "tan")},
    "arctan2": ("atan2", [(-3, 3), (-2, 5)]),
}
_SAMPLES = 4096


@functools.cache
def libm_name(name: str) -> str | None:
    """The C routine that this NumPy's float64 loop calls, if it calls one.

    Two implementations disagree in the last bit on many inputs, so a sample tells them apart.
    """
    if name == "hypot":
        return name
    if name not in _LIKELY_LIBM:
        return None
    routine, ranges = _LIKELY_LIBM[name]
    samples = [np.linspace(low, high, _SAMPLES) for low, high in ranges]
    theirs = list(map(getattr(math, routine), *(sample.tolist() for sample in samples)))
    return routine if getattr(np, name)(*samples).tolist() == theirs else None
