"""Floating-point error detection from values, with one test for a whole expression.

LLVM moves and speculates operations around a read of the status flags, so those cannot be used.
But an op is invalid if it makes NaN from operands that are not NaN, and overflows or divides by
zero if it makes infinity from finite operands. So no op is at fault while every result is finite.

    %a = multiply %x, %y {errors=warn}        %a = fmul %x, %y
    %b = add %a, %z {errors=warn}       =>    %b = fadd %a, %z
                                              if isnan(%b - %b): cold path(%x, %y, %z, %a, %b)

Most ops carry an operand that is not finite into their result, which leaves only the last results
to be tested. One that may hide it, as `1 / inf` does, leaves that operand to be tested too. The
cold path works out which errors happened, if any, and notes them for NumPy to report. That of
vector code computes most of its values again (`recomputation.py`).

Data with gaps in it takes the cold path all the time. There the flags can still rule an error out:
the test depends on every op, so all have run, and an instruction that erred has set a flag.

Underflow leaves no such trace. Only code that must report it looks for it (`underflow.py`).
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from pijit.codegen.function import (
    FPE_DIVIDEBYZERO,
    FPE_INVALID,
    FPE_OVERFLOW,
    Function,
    i64,
    parts_of,
)
from pijit.codegen.llvm import I32, NULL, VOID
from pijit.codegen.math import simd
from pijit.codegen.math.recomputation import (
    EMITTERS,
    LEAST_SLOT_BYTES,
    Formula,
    Loads,
    Recipes,
    Slots,
)
from pijit.codegen.math.simd import Lanes, Value
from pijit.codegen.math.terms import BOOL, Term, dtype_of, unwrap, wrap
from pijit.records import dataclass

KINDS = np.dtype(np.int32)

# Values that are held for the cold path take registers, and all of its values take stack.
_MOST_SCALAR_STEPS, _MOST_HELD_VECTORS, _MOST_SLOTS = 12, 16, 110
# Up to here the cold path of hot code is inline, and quick on data full of NaN or infinity. Any
# other is a table for C to read, which costs LLVM at most a store for each value.
_MOST_INLINE = 2
_NO_POLE = 255


@dataclass(frozen=True)
class PendingOp:
    """One real op. An infinite result is a division by zero where `pole` is zero."""

    result: Term
    operands: tuple[Term, ...]
    pole: Term | None


def either(conditions: Sequence[Term]) -> Term:
    return functools.reduce(operator.or_, conditions)


class ErrorTracker:
    """The possible errors of the ops emitted since the last flush.

    `errors` is the mode of the op being emitted, and `note` is given kinds, perhaps none. `loads`
    is for whoever emits them to keep up to date. One tracker at a time may be told it `owns_flags`,
    if each of its ops is an instruction and nothing else will clear the status flags.
    """

    def __init__(
        self, function: Function, lanes: Lanes = None, mask: Value = None, *, is_hot: bool = True
    ) -> None:
        self.function, self.lanes, self.note = function, lanes, function.note_fp
        self.mask = None if mask is None else Term(function.builder, mask, BOOL)
        self.errors, self.is_hot = "ignore", is_hot
        self.faults: list[tuple[int, Term]] = []
        self._steps: list[PendingOp] = []
        self._untested: dict[int, Term] = {}
        self._carried: dict[int, tuple[Term, Sequence[Term]]] = {}
        self._is_retry: Value = None
        self.loads: Loads = {}
        self.owns_flags = False
        self._recipes: Recipes = {}
        self._needed: set[Value] = set()
        self._held: set[Value] = set()

    @property
    def wanted(self) -> bool:
        return self.errors != "ignore"

    def fault(self, kind: int, condition: Term) -> None:
        """The op has an error of this kind where the condition holds."""
        if self.wanted:
            self.faults.append((kind, condition))

    def note_faults(self, faults: Iterable[tuple[int, Term]]) -> None:
        """As `fault` for each kind and condition, but at once, for code that is rarely reached."""
        if self.wanted:
            self.note(either(list(self._kinds(list(faults)))).value)

    def compute(self, formula: Formula, *operands: Term) -> Term:
        """Emit an op that the cold path can repeat. It is still to be carried or observed."""
        result = EMITTERS[formula](*operands)
        if self._can_recompute(result):
            self._recipes[result.value] = formula, operands
            self._need([result, *operands])
        return result

    def _can_recompute(self, term: Term) -> bool:
        return (self.lanes or 0) * term.dtype.itemsize >= LEAST_SLOT_BYTES

    def _need(self, terms: Iterable[Term]) -> None:
        for term in terms:
            self._needed.add(value := term.value)
            is_free = value in self._recipes or value in self.loads or term.number is not None
            if not (is_free or value.uniform):
                self._held.add(value)

    def carry(self, result: Term, *operands: Term) -> Term:
        """An op that has no errors, and whose result is not finite unless the operands are."""
        self._carried[id(result.value)] = result, operands
        return result

    def observe(
        self, result: Term, *operands: Term, pole: Term | None = None, carries: int = 2
    ) -> Term:
        """An op whose result is not finite unless its first `carries` operands are."""
        carried = operands[:carries]
        if not self.wanted:
            return self.carry(result, *carried)
        varying = [x for x in operands if x.number is None or not math.isfinite(x.number)]
        self._steps.append(PendingOp(result, tuple(varying or operands), pole))
        self._need([result, *varying])
        self._cover([term.value for term in carried])
        self._untested[id(result.value)] = result
        return result

    def defer(self, value: Value, is_retry: Value) -> None:
        """Leave this untested. If it is not finite, this code will run again with `is_retry`."""
        self._cover(list(parts_of(value)))
        self._is_retry = is_retry

    def _cover(self, values: list[Value]) -> None:
        while values:
            key = id(values.pop())
            self._untested.pop(key, None)
            values += [term.value for term in self._carried.pop(key, (None, ()))[1]]

    @property
    def recomputes(self) -> bool:
        """Whether so many ops are pending that the cold path had better not hold their values."""
        return len(self._steps) > _MOST_INLINE

    @property
    def is_full(self) -> bool:
        if self.lanes is None:
            return len(self._steps) >= _MOST_SCALAR_STEPS
        return len(self._held) >= _MOST_HELD_VECTORS or len(self._needed) >= _MOST_SLOTS

    def flush(self) -> None:
        if self._steps or self.faults:
            self._test(self._steps, self.faults, list(self._untested.values()))
        self._steps, self.faults, self._untested, self._carried = [], [], {}, {}
        self._recipes, self._needed, self._held = {}, set(), set()

    def _test(
        self, steps: list[PendingOp], faults: list[tuple[int, Term]], untested: list[Term]
    ) -> None:
        suspects = [condition for _, condition in faults]
        sizes = sorted({step.result.dtype.itemsize for step in steps})
        tables = [[step for step in steps if step.result.dtype.itemsize == n] for n in sizes]
        for size in sorted({term.bits for term in untested}):
            # A sum that overflows only raises a false alarm.
            total = functools.reduce(operator.add, (x for x in untested if x.bits == size))
            if not (faults or self.mask or len(sizes) > 1):
                total = _in_one_register(total, self.function.target.vector_bytes)
            suspects.append((total - total).is_nan() if self.lanes else ~total.is_finite())
        alarms = [self._any(either(suspects))] if suspects else []
        if self._is_retry is not None:
            alarms.append(Term(self.function.builder, self._is_retry, BOOL))
        with self.function.rarely(either(alarms).value), ExitStack() as stack:
            is_quick = self.is_hot and self.function.is_hot and len(steps) <= _MOST_INLINE
            if self.function.is_crowded and (self.mask or not self.lanes):
                is_quick = False
            if is_quick and self.lanes and not faults:
                has_worsened = self._any(either(list(map(_worsens, steps))))
                stack.enter_context(self.function.rarely(has_worsened.value))
                is_quick = not self.function.is_crowded  # only true errors come this far
            elif self.owns_flags and not faults and self._is_retry is None:
                flags = self.function.invoke("pijit_has_fp_flags", I32)
                stack.enter_context(self.function.rarely(self.function.builder.is_nonzero(flags)))
                stack.callback(self.function.invoke, "pijit_clear_fp_flags", VOID)
            if is_quick:
                faults += [fault for step in steps for fault in _faults_of(step)]
                tables = []
            self.note(either([*self._kinds(faults), *map(self._classified, tables)]).value)

    def unless(self, condition: Term, usual: Any, otherwise: Callable[[], Any]) -> Any:
        """`Function.unless`, for a term or a pair, and a condition that holds in any lane."""
        is_rare = condition.any().value
        value = self.function.unless(is_rare, unwrap(usual), lambda: unwrap(otherwise()))
        return wrap(self.function.builder, value, dtype_of(usual))

    def active(self, condition: Term) -> Term:
        return condition & self.mask if self.mask else condition

    def spill(self, flags: Term) -> Value:
        """A pointer to a bool's lanes, as bytes."""
        memory = self.function.spare(self.lanes or 1, "flags")
        simd.store(self.function.builder, flags.value, memory, BOOL)
        return memory

    def invoke(self, name: str, *arguments: Value) -> Term:
        """Call a function of ufuncs.c, which gives kinds."""
        kinds = self.function.invoke(name, I32, *arguments, traits=["argmemonly"])
        return Term(self.function.builder, kinds, KINDS)

    def _any(self, condition: Term) -> Term:
        return self.active(condition).any()

    def _kinds(self, faults: list[tuple[int, Term]]) -> Iterator[Term]:
        none = Term(self.function.builder, I32(0), KINDS)
        for kind in sorted({kind for kind, _ in faults}):
            yield self._any(either([c for k, c in faults if k == kind])).pick(kind, none)

    def _classified(self, steps: list[PendingOp]) -> Term:
        function, lanes, size = self.function, self.lanes or 1, steps[0].result.dtype.itemsize
        rows = [(step.result, *(step.operands * 3)[:3], step.pole) for step in steps]
        terms = [term for row in rows for term in row if term]
        slots = Slots(terms, self._recipes, self.loads if self._can_recompute(terms[0]) else {})
        numbers = (slots.numbers[term.value] if term else _NO_POLE for row in rows for term in row)
        table = function.module.table(bytes(numbers))
        if self.lanes is None:
            # Variadic arguments cost LLVM far less time than stores do.
            doubles = [term.to(np.dtype(np.float64)).value for term in slots.held]
            fixed, traits = [table, i64(len(steps)), i64(len(doubles))], ("cold", "readnone")
            name = "pijit_classify_scalars"
            kinds = function.builder.invoke(name, I32, fixed + doubles, traits, len(fixed))
            return Term(function.builder, kinds, KINDS)
        memory = slots.stage(function, lanes * size)
        arguments = memory, lanes, self.spill(self.mask) if self.mask else NULL
        form = f"float{8 * size}x{max(math.gcd(lanes * size, function.target.vector_bytes), 16)}"
        if slots.rows:
            recipes = function.module.table(bytes(number for row in slots.rows for number in row))
            function.invoke(f"pijit_recompute_{form}", VOID, recipes, len(slots.rows), *arguments)
        return self.invoke(f"pijit_classify_{form}", table, len(steps), *arguments)


def _in_one_register(total: Term, vector_bytes: int) -> Term:
    """Add up the halves of a wide vector, which is cheaper than testing each."""
    builder, value = total.builder, total.value
    while value.type.count // 2 * total.bits >= 8 * vector_bytes:
        value = builder.fadd(*simd.halves(builder, value))
    return Term(builder, value, total.dtype)


def _worsens(step: PendingOp) -> Term:
    """The bits of a magnitude rise from finite through infinite to NaN."""
    largest = step.result.like(np.finfo(step.result.dtype).max)
    result, *sizes = (abs(x).view("i") for x in (step.result, largest, *step.operands))
    return result > functools.reduce(Term.at_least, sizes)


def _faults_of(step: PendingOp) -> list[tuple[int, Term]]:
    numbers = step.operands[0].ordered(step.operands[-1])
    if len(step.operands) == 3:
        numbers &= ~step.operands[1].is_nan()
    infinite = step.result.is_infinite()
    for operand in step.operands:
        infinite &= operand.is_finite()
    faults = [(FPE_INVALID, step.result.is_nan() & numbers)]
    if step.pole is None:
        return [*faults, (FPE_OVERFLOW, infinite)]
    at_pole = step.pole.eq(0)
    return [*faults, (FPE_DIVIDEBYZERO, infinite & at_pole), (FPE_OVERFLOW, infinite & ~at_pole)]
