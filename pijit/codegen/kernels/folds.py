"""The running result of a reduction, in each lane of a vector or in one scalar."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.codegen.context import FPE_INVALID, FPE_OVERFLOW, I32, Function, Llvm
from pijit.codegen.math import ErrorWatch, emit
from pijit.codegen.math import lanes as simd
from pijit.ir.kernel_nodes import identity
from pijit.ir.types import BOOL, DTYPES, INT, DType

_WIDER = {DTYPES["float32"]: DTYPES["float64"], DTYPES["complex64"]: DTYPES["complex128"]}


def parts(value: Any) -> tuple[Llvm, ...]:
    return value if isinstance(value, tuple) else (value,)


def _whole(pieces: Any) -> Any:
    pieces = tuple(pieces)
    return pieces if len(pieces) > 1 else pieces[0]


class Variable:
    """A value on the stack, which LLVM moves to registers."""

    def __init__(self, function: Function, value: Any) -> None:
        self._function = function
        self._slots = [(part.type, function.alloca(part.type)) for part in parts(value)]
        self.set(value)

    def get(self) -> Any:
        return _whole(self._function.load(kind, slot) for kind, slot in self._slots)

    def set(self, value: Any) -> None:
        for part, (_, slot) in zip(parts(value), self._slots, strict=True):
            self._function.store(part, slot)


class Accumulator:
    """Combines values with a ufunc. A `precise` sum is better than a pairwise one: single precision
    is added in double, and double precision keeps the error of each addition.

    `total()` gives values of the dtypes `carried`, which another accumulator can take in turn.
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
        # Keeping NaN apart leaves one instruction on the path from each turn to the next.
        self._has_nan = None
        if kind in ("maximum", "minimum") and dtype.kind == "f":
            self._has_nan = Variable(function, simd.constant(BOOL.dtype, 0, lanes))
        self._position = None
        self.carried: tuple[DType, ...] = (self._dtype,)
        if kind.startswith("arg"):
            self._position = Variable(function, simd.constant(INT.dtype, 0, lanes))
            self.carried += (INT.dtype,)

    def take(self, watch: ErrorWatch, value: Any, position: Llvm = None, mask: Llvm = None) -> None:
        if self._dtype != self._given:
            value = watch.emit("cast", {"dtype": self._dtype}, [value], [self._given])
        if mask is not None:
            value = simd.select(self._builder, mask, value, self._start)
        before = self._value.get()
        if self._position:
            is_better = self._beats(value, before)
            self._value.set(self._builder.select(is_better, value, before))
            self._position.set(self._builder.select(is_better, position, self._position.get()))
            return
        if self._has_nan:
            is_nan = self._builder.fcmp_unordered("uno", value, value)
            self._has_nan.set(self._builder.or_(self._has_nan.get(), is_nan))
            self._value.set(self._extreme(before, value))
            return
        after = watch.emit(self._kind, self._attrs, [before, value], [self._dtype] * 2)
        self._value.set(after)
        if self._error:
            columns = map(parts, (self._error.get(), before, value, after))
            self._error.set(_whole(map(self._two_sum, *columns)))

    def _extreme(self, best: Llvm, value: Llvm) -> Llvm:
        is_better = self._builder.fcmp_ordered(">" if self._kind == "maximum" else "<", value, best)
        return self._builder.select(is_better, value, best)

    def _or_nan(self, value: Llvm, is_nan: Llvm) -> Llvm:
        return self._builder.select(is_nan, simd.filled(value.type, np.nan), value)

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
                best = self._extreme(*self._halves(best))
            is_nan = simd.any_lane(self._builder, self._has_nan.get())
            return (self._or_nan(self._builder.extract_element(best, I32(0)), is_nan),)
        value = self.lanewise()
        if self._lanes is None:
            return (value,)
        total, lanes = value, self._lanes
        while lanes > 1:
            lanes //= 2
            total = emit(
                self._function, self._kind, {}, self._halves(total), [self._dtype] * 2, lanes
            )
        total = _whole(self._builder.extract_element(part, I32(0)) for part in parts(total))
        if self._attrs["errors"] == "warn" and self._kind == "add":
            for part, result in zip(parts(value), parts(total), strict=True):
                self._watch_sum(part, result)
        return (total,)

    def lanewise(self) -> Any:
        """Each lane's own result."""
        if self._position:
            return self._position.get()
        if self._has_nan:
            return self._or_nan(self._value.get(), self._has_nan.get())
        if self._error is None:
            return self._value.get()
        builder, settled = self._builder, []
        for value, error in zip(parts(self._value.get()), parts(self._error.get()), strict=True):
            # The error of a sum that is not finite is NaN, and means nothing.
            is_number = builder.fcmp_ordered("ord", error, error)
            settled.append(builder.select(is_number, builder.fadd(value, error), value))
        return _whole(settled)

    def _halves(self, value: Any) -> list[Any]:
        half = parts(value)[0].type.count // 2
        return [
            _whole(
                simd.shuffle(self._builder, p, p, range(start, start + half)) for p in parts(value)
            )
            for start in (0, half)
        ]

    def _best(self, value: Llvm, position: Llvm) -> tuple[Llvm, Llvm]:
        if self._lanes is None:
            return value, position
        builder = self._builder
        while value.type.count > 1:
            (ours, theirs), (here, there) = self._halves(value), self._halves(position)
            is_earlier = builder.icmp_signed("<", there, here)
            wins_tie = builder.and_(builder.not_(self._beats(ours, theirs)), is_earlier)
            wins = builder.or_(self._beats(theirs, ours), wins_tie)
            value, position = builder.select(wins, theirs, ours), builder.select(wins, there, here)
        return builder.extract_element(value, I32(0)), builder.extract_element(position, I32(0))

    def _watch_sum(self, lanes: Llvm, total: Llvm) -> None:
        """Note the errors of adding up the lanes."""
        builder = self._builder

        def is_nan(value: Llvm) -> Llvm:
            return simd.any_lane(builder, builder.fcmp_unordered("uno", value, value))

        with self._function.rarely(is_nan(builder.fsub(total, total))):
            overflow = builder.select(is_nan(builder.fsub(lanes, lanes)), I32(0), I32(FPE_OVERFLOW))
            invalid = builder.and_(is_nan(total), builder.not_(is_nan(lanes)))
            self._function.note_fp(builder.select(invalid, I32(FPE_INVALID), overflow))

    def result(self, dtype: DType) -> Any:
        """The reduction's value."""
        value, carried = self.total()[-1], self.carried[-1]
        if carried == dtype:
            return value
        watch = ErrorWatch(self._function)
        value = watch.emit("cast", {**self._attrs, "dtype": np.dtype(dtype)}, [value], [carried])
        watch.flush()
        return value
