"""Vectorised reductions: one accumulator in each lane, and a tree over the lanes at the end.

    fold add r <- x[i0]      =>     run = total = error = <0, 0, 0, 0>
                                    for i0 in range(0, n, 4):
                                        run += x[i0 : i0 + 4]
                                        every 12 iterations: total, error += run; run = 0
                                    r = the lanes of (total + error), added in pairs

This reassociates, which is exact for integers, bools, minima and maxima. A sum of floats may round
differently from NumPy's pairwise sum, so it is made at least as accurate: float32 is added up in
float64, and float64 with Knuth's two-sum (compensated summation). Between equal values, `argmax`
takes the earlier position, whichever lane it was in.

A sum that is once not finite stays so. Its floating-point errors are therefore tested once, after
the loop, which is repeated with a test at every step only if that fails.

A product of floats is not reassociated: fusion gives it a loop within each lane.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pijit.codegen import llvm
from pijit.codegen.function import (
    FPE_INVALID,
    FPE_OVERFLOW,
    Function,
    Llvm,
    Variable,
    from_parts,
    parts_of,
)
from pijit.codegen.llvm import I1, I32
from pijit.codegen.math import ErrorWatch, simd
from pijit.ir.kernel.expr import identity
from pijit.ir.types import BOOL, DTYPES, INT, DType

_WIDER = {DTYPES["float32"]: DTYPES["float64"], DTYPES["complex64"]: DTYPES["complex128"]}
_RUN_TERMS = 12


def has_non_finite(function: Function, sums: Sequence[Any]) -> Llvm:
    """True if any lane of these is not finite, and perhaps if they are only very large."""
    builder = function.builder
    totals: dict[llvm.Type, Llvm] = {}
    for part in (part for value in sums for part in parts_of(value)):
        kind = part.type
        totals[kind] = builder.fadd(totals[kind], part) if kind in totals else part
    zeros = [builder.fsub(total, total) for total in totals.values()]
    faults = [simd.any_lane(builder, builder.is_nan(x)) for x in zeros]
    return functools.reduce(builder.or_, faults)


@contextmanager
def tested_afterwards(
    function: Function, variables: Sequence[Variable], sums: list[Any]
) -> Iterator[Llvm]:
    """The body adds up floats without looking for errors, and puts its results in `sums`. If one is
    not finite, the variables are put back and the body runs again, told that this is a retry."""
    builder, starts = function.builder, [variable.get() for variable in variables]
    head = function.block()
    (is_retry,) = builder.enter(head, I1(0))
    for variable, start in zip(variables, starts, strict=True):
        variable.set(start)
    yield is_retry
    again = builder.and_(has_non_finite(function, sums), builder.not_(is_retry))
    builder.pass_to(head, I1(1))
    function.leave_if(again, head)


class Accumulator:
    """Combines values with a ufunc. A `precise` sum is better than a pairwise one: single precision
    is added in double, and double precision keeps the error of each addition. Vectors are first
    added plainly in runs that are shorter than NumPy's, since that is several times as quick.

    `total()` gives values of the dtypes `carried`, which another accumulator can take.
    """

    def __init__(
        self,
        function: Function,
        kind: str,
        dtype: DType,
        lanes: int | None,
        errors: str = "ignore",
        precise: bool = False,
    ) -> None:
        self._function, self._builder = function, function.builder
        self._kind, self._lanes, self._given = kind, lanes, dtype
        self._attrs = {"errors": errors if dtype.kind in "fc" else "ignore"}
        precise = precise and kind == "add" and dtype.kind in "fc"
        self._dtype = _WIDER.get(dtype, dtype) if precise else dtype
        self._start = simd.constant(self._dtype, identity(kind, self._dtype).data, lanes)
        self._value = Variable(function, self._start)
        self._error = Variable(function, self._start) if precise and dtype not in _WIDER else None
        # Keeping NaN apart leaves one instruction on the loop-carried path.
        self._has_nan = None
        if kind in ("maximum", "minimum") and dtype.kind == "f":
            self._has_nan = Variable(function, simd.constant(BOOL.dtype, 0, lanes))
        self._run = None
        if precise and lanes:
            self._nothing = simd.constant(dtype, 0, lanes)
            self._run = Variable(function, self._nothing)
            self._run_length = Variable(function, I32(0))
        self._position = None
        self.is_retry: Llvm = None  # set while errors are left to `tested_afterwards`
        self.carried: tuple[DType, ...] = (self._dtype,)
        if kind.startswith("arg"):
            self._position = Variable(function, simd.constant(INT.dtype, 0, lanes))
            self.carried += (INT.dtype,)

    def take(self, watch: ErrorWatch, value: Any, position: Llvm = None, mask: Llvm = None) -> None:
        if self._run is None:
            self._defer(watch, value, self._take(watch, value, position, mask))
            return
        builder, dtypes = self._builder, [self._given] * 2
        term = value if mask is None else simd.select(builder, mask, value, self._nothing)
        self._run.set(after := watch.emit("add", self._attrs, [self._run.get(), term], dtypes))
        self._defer(watch, value, after)
        watch.flush()
        self._run_length.set(builder.add(self._run_length.get(), I32(1)))
        is_full = builder.icmp_signed("==", self._run_length.get(), I32(_RUN_TERMS))
        with builder.if_then(is_full, likely=False):
            self._end_run()

    def take_product(self, watch: ErrorWatch, factors: list[Any], mask: Llvm = None) -> None:
        """Add a product of two reals to a sum that is not precise."""
        before = self._value.get()
        after = watch.emit("multiply_add", self._attrs, [*factors, before], [self._dtype] * 3)
        self._value.set(after if mask is None else simd.select(self._builder, mask, after, before))
        self._defer(watch, after)

    @property
    def may_warn(self) -> bool:
        """Whether this is a sum of floats that reports errors. Once not finite, it stays so."""
        return self._kind == "add" and self._attrs["errors"] == "warn"

    @property
    def variables(self) -> list[Variable]:
        run = [self._run, self._run_length] if self._run else []
        return [v for v in (self._value, self._error, self._has_nan, self._position, *run) if v]

    @property
    def sums(self) -> list[Any]:
        return [variable.get() for variable in (self._value, self._run) if variable]

    def _defer(self, watch: ErrorWatch, *values: Any) -> None:
        if self.is_retry is not None:
            for value in values:
                watch.defer(value, self.is_retry)

    def _end_run(self) -> None:
        if self._run:
            watch = ErrorWatch(self._function, self._lanes, is_hot=not self._function.is_crowded)
            self._take(watch, self._run.get())
            watch.flush()
            self._run.set(self._nothing)
            self._run_length.set(I32(0))

    def _take(self, watch: ErrorWatch, value: Any, position: Llvm = None, mask: Llvm = None) -> Any:
        if self._dtype != self._given:
            value = watch.emit("cast", {"dtype": self._dtype}, [value], [self._given])
        if mask is not None:
            value = simd.select(self._builder, mask, value, self._start)
        before = self._value.get()
        if self._position:
            is_better = self._beats(value, before)
            after = self._builder.select(is_better, value, before)
            self._position.set(self._builder.select(is_better, position, self._position.get()))
        elif self._has_nan:
            is_nan = self._builder.is_nan(value)
            self._has_nan.set(self._builder.or_(self._has_nan.get(), is_nan))
            after = self._extreme(before, value)
        else:
            after = watch.emit(self._kind, self._attrs, [before, value], [self._dtype] * 2)
        self._value.set(after)
        if self._error:
            columns = map(parts_of, (self._error.get(), before, value, after))
            self._error.set(from_parts(map(self._two_sum, *columns)))
        return after

    def _extreme(self, best: Llvm, value: Llvm) -> Llvm:
        is_better = self._builder.fcmp_ordered(">" if self._kind == "maximum" else "<", value, best)
        return self._builder.select(is_better, value, best)

    def _or_nan(self, value: Llvm, is_nan: Llvm) -> Llvm:
        return self._builder.select(is_nan, value.type(np.nan), value)

    def _two_sum(self, error: Llvm, a: Llvm, b: Llvm, total: Llvm) -> Llvm:
        """The error so far, and exactly what rounding took from `total = a + b`."""
        builder = self._builder
        seen = builder.fsub(total, a)
        lost = builder.fadd(builder.fsub(a, builder.fsub(total, seen)), builder.fsub(b, seen))
        return builder.fadd(error, lost)

    def _beats(self, value: Llvm, best: Llvm) -> Llvm:
        """Whether a value is strictly the better one. Nothing beats NaN."""
        builder, sign = self._builder, ">" if self._kind == "argmax" else "<"
        if self._dtype.kind == "f":
            is_number = builder.fcmp_ordered("ord", best, best)
            return builder.and_(builder.fcmp_unordered(sign, value, best), is_number)
        compare = builder.icmp_signed if self._dtype.kind == "i" else builder.icmp_unsigned
        return compare(sign, value, best)

    def total(self) -> tuple[Any, ...]:
        """The lanes combined."""
        if self._position:
            return self._best(self._value.get(), self._position.get())
        if self._has_nan and self._lanes:
            best = self._value.get()
            while best.type.count > 1:
                best = self._extreme(*simd.halves(self._builder, best))
            is_nan = simd.any_lane(self._builder, self._has_nan.get())
            return (self._or_nan(self._builder.extract_element(best, 0), is_nan),)
        value = self.lanewise()
        if self._lanes is None:
            return (value,)
        total, lanes = value, self._lanes
        while lanes > 1:
            lanes //= 2
            halves = simd.halves(self._builder, total)
            total = ErrorWatch(self._function, lanes).emit(
                self._kind, {}, halves, [self._dtype] * 2
            )
        total = from_parts(self._builder.extract_element(part, 0) for part in parts_of(total))
        if self.may_warn:
            for part, result in zip(parts_of(value), parts_of(total), strict=True):
                self._watch_sum(part, result)
        return (total,)

    def lanewise(self) -> Any:
        """Each lane's own result."""
        if self._position:
            return self._position.get()
        if self._has_nan:
            return self._or_nan(self._value.get(), self._has_nan.get())
        self._end_run()
        if self._error is None:
            return self._value.get()
        builder, settled = self._builder, []
        for value, error in zip(
            parts_of(self._value.get()), parts_of(self._error.get()), strict=True
        ):
            # The error of a sum that is not finite is NaN, and means nothing.
            is_number = builder.fcmp_ordered("ord", error, error)
            settled.append(builder.select(is_number, builder.fadd(value, error), value))
        return from_parts(settled)

    def _best(self, value: Llvm, position: Llvm) -> tuple[Llvm, Llvm]:
        if self._lanes is None:
            return value, position
        builder = self._builder
        while value.type.count > 1:
            (ours, theirs), (here, there) = (simd.halves(builder, x) for x in (value, position))
            is_earlier = builder.icmp_signed("<", there, here)
            wins_tie = builder.and_(builder.not_(self._beats(ours, theirs)), is_earlier)
            wins = builder.or_(self._beats(theirs, ours), wins_tie)
            value, position = builder.select(wins, theirs, ours), builder.select(wins, there, here)
        return builder.extract_element(value, 0), builder.extract_element(position, 0)

    def _watch_sum(self, lanes: Llvm, total: Llvm) -> None:
        """Note the errors of adding up the lanes."""
        builder = self._builder

        def is_nan(value: Llvm) -> Llvm:
            return simd.any_lane(builder, builder.is_nan(value))

        with self._function.rarely(is_nan(builder.fsub(total, total))):
            overflow = builder.select(is_nan(builder.fsub(lanes, lanes)), I32(0), I32(FPE_OVERFLOW))
            invalid = builder.and_(is_nan(total), builder.not_(is_nan(lanes)))
            kinds = builder.or_(builder.select(invalid, I32(FPE_INVALID), I32(0)), overflow)
            self._function.note_fp(kinds)

    def result(self, dtype: DType) -> Any:
        """The reduction's value."""
        value, carried = self.total()[-1], self.carried[-1]
        if carried == dtype:
            return value
        watch = ErrorWatch(self._function)
        value = watch.emit("cast", {**self._attrs, "dtype": np.dtype(dtype)}, [value], [carried])
        watch.flush()
        return value
