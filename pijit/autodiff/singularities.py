"""Decides what zero times infinity is, where the chain rule meets it.

The product is zero wherever that is the true derivative:

- The tangent or cotangent is zero: the element is not used, or the function has saturated, as
  `1 / (1 + exp(-x))` has where `exp` overflows.
- The other factor is zero: nothing moves the operand of a singular op, as in `sqrt(d * 0)`.

It is not zero where the function undoes a singularity, as `1 / (1 / x)` and `cbrt(x) ** 3` do at
zero. There the factor is made NaN, and a NaN that reaches the derivative of a finite result raises
GradientError. Square roots that are undone get their true derivative from `curvature`.

A guard costs a comparison and a selection, so only products near a singular op have one. A call of
a subroutine has the hazards of all its ops. One derivative of it serves all its calls, so there
each hazard of the whole region is taken to lie both before the inputs and after the outputs.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pijit.autodiff.analysis.activity import Activity
from pijit.autodiff.jvp import Linearizer
from pijit.autodiff.regions import Hazard, Region
from pijit.ir.analysis.aliases import root_of
from pijit.ir.graph import Const, Graph, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS
from pijit.ir.ops.partials import OVERFLOWING, POLES, ROOTS, SATURATING, name_of
from pijit.ir.ops.subroutines import Subroutine, callee_of
from pijit.ir.terms import Emitter, Term, is_array, is_inexact, where
from pijit.ir.traits import writes_elements
from pijit.ir.types import BOOL, Type

# An infinite operand goes through these, and may be made finite again by the next.
_PASSING_INFINITY = {
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "square", "sqrt", "power"),
    *("cast", "where", "reduce", "broadcast", "transpose", "reshape", "slice", "index", "load"),
}
# The tangent of each of these is made from all of its operands' elements, with no selection.
_USING_ALL = {
    *("add", "subtract", "multiply", "divide", "negative", "square", "cast", "matmul", "watch"),
    *(
        "exp",
        "log",
        "sin",
        "cos",
        "tanh",
        "broadcast",
        "transpose",
        "reshape",
        "concatenate",
        "full",
    ),
}
# These may read only some of an array's elements, or keep the others from being read.
_PARTIAL = {
    *("compress", "gather", "slice", "index", "load", "diagonal", "store", "assign", "scatter")
}
_FEWEST_SHARING = 3
_NOT_A_NUMBER = (
    "the result is finite but its derivative is NaN: the function passes through a point that has"
    " none, such as a pole, or the eigenvectors or singular vectors of equal values"
)


class Guard(NamedTuple):
    """Which of a product's operands makes it zero, even if the other is infinite or NaN."""

    by_change: bool
    by_factor: bool


def is_product(op: Op) -> bool:
    return op.name in ("multiply", "divide", "matmul")


def _exponent(op: Op) -> float | None:
    """The constant exponent of a real power."""
    is_known = name_of(op) == "power" and isinstance(op.operands[1], Const)
    return float(op.operands[1].value.real) if is_known else None  # type: ignore[attr-defined]


def _is_steep(op: Op) -> bool:
    """Whether the op's slope is infinite at some finite operand."""
    name = name_of(op)
    if name == "power":
        exponent = _exponent(op)
        return exponent is None or exponent < 0 or bool(exponent % 1)
    if name in POLES:
        return not isinstance(op.operands[POLES[name]], Const)
    return name in ROOTS or op.name == "ufunc"


def _is_singular(op: Op) -> bool:
    return _is_steep(op) or name_of(op) in OVERFLOWING


def _computes(op: Op) -> bool:
    return OPS[op.name].elementwise or op.name == "libm"


_OF_CALLEES: WeakKeyDictionary[Subroutine, Hazard] = WeakKeyDictionary()


def hazards_of(op: Op) -> Hazard:
    """Before linearisation, so an op is taken to skip elements unless its rule is known not to."""
    if op.name == "invoke":
        if (callee := callee_of(op)) not in _OF_CALLEES:
            _OF_CALLEES[callee] = functools.reduce(
                operator.or_, map(hazards_of, callee.graph.ops())
            )
        return _OF_CALLEES[callee]
    found = Hazard.NONE
    if _computes(op) and _is_singular(op):
        found = Hazard.SINGULAR | Hazard.STEEP if _is_steep(op) else Hazard.SINGULAR
    is_sum = op.name == "reduce" and op.attrs["kind"] == "add"
    takes_reals = any(is_inexact(value.type) for value in op.operands)
    gives_reals = writes_elements(op) or any(is_inexact(value.type) for value in op.results)
    may_skip = takes_reals and gives_reals and not (is_sum or name_of(op) in _USING_ALL)
    return found | Hazard.SKIPPING if may_skip else found


def hazards_in(region: Region, activity: Activity) -> Hazard:
    """Those of a region and its surroundings."""
    found = region.hazards
    for op in region.ops():
        is_active = any(value in activity for value in op.results or op.operands[:1])
        found |= hazards_of(op) if is_active else hazards_of(op) & Hazard.SINGULAR
    return found


def _may_be_singular(value: Value, around: Hazard, depth: int = 3) -> bool:
    """Whether the value may be infinite or NaN for ordinary inputs."""
    if isinstance(value, Const) or not depth:
        return False
    if (op := value.op) is None or op.name == "watch":
        return Hazard.SINGULAR in around
    if Hazard.SINGULAR in hazards_of(op) if op.name == "invoke" else _is_singular(op):
        return True
    return any(_may_be_singular(operand, around, depth - 1) for operand in op.operands)


def _pole_of(op: Op) -> Value | None:
    """The operand at whose zero the op is infinite."""
    if name_of(op) in POLES:
        return op.operands[POLES[name_of(op)]]
    return op.operands[0] if (_exponent(op) or 0) < 0 else None


def _saturated_by(op: Op) -> Sequence[Value]:
    """The operands that, if infinite, may leave the op finite and flat."""
    if name_of(op) in SATURATING:
        return op.operands
    if name_of(op) == "divide":
        return op.operands[1:]
    return op.operands[:1] if (_exponent(op) or 0) < 0 else ()


def may_be_infinite(op: Op, infinite: set[Value], activity: Activity) -> bool:
    """Whether an active op is a pole, or passes on the value of one."""
    if name_of(op) in _PASSING_INFINITY and not infinite.isdisjoint(op.operands):
        return True
    return (
        _computes(op) and _is_steep(op) and (pole := _pole_of(op)) is not None and pole in activity
    )


def minds_infinity(callee: Subroutine, position: int) -> bool:
    """Whether it could matter that this input is the value of a pole."""
    ops = list(callee.graph.ops())
    reached = _spread([callee.graph.inputs[position]], ops, _PASSING_INFINITY)
    takers = (op.operands if op.name in ("return", "invoke") else _saturated_by(op) for op in ops)
    return not all(map(reached.isdisjoint, takers))


def _spread(starts: Iterable[Value], ops: Sequence[Op], through: Iterable[str]) -> set[Value]:
    found = set(starts)
    for op in ops:
        if name_of(op) in through and not found.isdisjoint(op.operands):
            found.update(op.results)
    return found


class Singularities:
    """Rewrites a linearized region, and says which guard each of its linear products needs."""

    def __init__(self, forward: Linearizer) -> None:
        self._forward, activity = forward, forward.activity
        self._ops = [value.op for value in forward.tangents if value.op]
        self._homes = {op: block for block in forward.region.blocks for op in block.ops}
        region, hazards = forward.region, {op: hazards_of(op) for op in self._ops}
        steep = [op for op in hazards if Hazard.STEEP in hazards[op]]
        self._cube_roots = [op for op in steep if name_of(op) == "cbrt"]
        starts = [v for op in steep for v in op.operands]
        self._is_before_steep = activity.before(
            [*starts, *region.outputs] if Hazard.STEEP in region.hazards else starts
        )
        self._is_before_cube_root = activity.before(op.operands[0] for op in self._cube_roots)
        singular = [op for op in hazards if Hazard.SINGULAR in hazards[op]]
        singular += region.watches() if Hazard.SINGULAR in region.hazards else ()
        self._is_after_singular = activity.after(v for op in singular for v in op.results)
        calls = (hazards[op] for op in hazards if op.name == "invoke")
        selects = any(Hazard.SKIPPING in each for each in (region.hazards, *calls))
        selects |= any(op.name == "where" for op in forward.linear_ops)
        parts = (root_of(op.operands[0]) for op in forward.linear_ops if op.name in _PARTIAL)
        self._skips_elements = selects or not all(made_by(root, "watch") for root in parts)
        self._poisoned: set[Op] = set()
        self._poison_what_is_undone()

    def guard(self, op: Op) -> Guard:
        """For a linear `multiply` or `divide`, or a `matmul` of two vectors."""
        forward, origin = self._forward, self._forward.origins.get(op)
        if origin is None or op in forward.curvature.corrections:
            return Guard(by_change=True, by_factor=True)
        factor = self._factor(op)
        is_singular = op in self._poisoned or _may_be_singular(factor, forward.region.hazards)
        is_singular |= op.name == "divide" and not isinstance(factor, Const)
        may_vanish = not isinstance(factor, Const) or factor.value == 0
        if not forward.symbolic:
            is_steep_tangent = any(map(self._is_after_singular, origin.operands))
            return Guard(is_singular and origin not in self._cube_roots, is_steep_tangent)
        # Where elements go unused, the reason is often that they are NaN, as missing data are.
        may_be_missing = self._skips_elements and is_array(factor)
        by_factor = may_vanish and any(map(self._is_before_steep, origin.results))
        if by_factor and any(map(self._is_before_cube_root, origin.results)):
            by_factor = not self._is_varied(factor)
        return Guard(is_singular or may_be_missing, by_factor)

    def guard_tangents(self) -> None:
        """For forward mode, in which the linear ops are run as they are."""
        f = self._forward
        products = [op for op in f.origins if op.name in ("multiply", "divide")]
        for op, guard in [(op, self.guard(op)) for op in products]:
            if not any(guard):
                continue
            factor = self._factor(op)
            change = next(value for value in op.operands if value is not factor)
            # The guarded product takes over the result, so that no use of it has to be found.
            result, op.results = op.result, (Value(op.result.type, op),)
            block = self._homes[op]
            with f.before(block, block.ops[block.ops.index(op) + 1]):
                zero = _is_zero(op, guard, f.wrap(change), f.wrap(factor), keeps_nan=True)
                taker = _or_zero(f.wrap(op.result), zero).value.op
            assert taker
            if is_array(result):
                taker.attrs["order"] = result.array.order
            result.op, taker.results = taker, (result,)

    def _factor(self, op: Op) -> Value:
        return next(value for value in op.operands if value not in self._forward.linear)

    def _is_varied(self, value: Value) -> bool:
        if value.op in self._forward.helpers:
            return any(map(self._is_varied, value.op.operands))
        return self._forward.activity.is_varied(value)

    def _poison_what_is_undone(self) -> None:
        infinite = self._forward.region.infinite
        for op in self._ops:
            if may_be_infinite(op, infinite, self._forward.activity):
                infinite.update(op.results)
        vanishing = _spread(
            (op.result for op in self._cube_roots), self._ops, ("multiply", "divide", "negative")
        )
        for op in self._ops:
            for operand in infinite.intersection(_saturated_by(op)):
                self._poison(op, operand, np.isinf)
            is_product = op.name == "multiply" and vanishing.issuperset(op.operands)
            if is_product or (name_of(op) in ("power", "square") and op.operands[0] in vanishing):
                self._poison(op, op.operands[0], lambda root: root.equals(0))

    def _poison(self, origin: Op, operand: Value, is_singular: Callable[[Term], Term]) -> None:
        """Make an op's slope by one operand NaN, where that operand is singular."""
        f = self._forward
        carriers = {f.tangents.get(operand)}
        for op in self._homes[origin].ops:
            if f.origins.get(op) is not origin or carriers.isdisjoint(op.operands):
                continue
            carriers.update(op.results)
            if op.name in ("multiply", "divide"):
                factor = self._factor(op)
                with f.before(self._homes[origin], op):
                    poisoned = where(is_singular(f.wrap(operand)), math.nan, f.wrap(factor))
                op.operands = tuple(poisoned.value if v is factor else v for v in op.operands)
                self._poisoned.add(op)


def _is_zero(op: Op, guard: Guard, change: Term, factor: Term, *, keeps_nan: bool = False) -> Term:
    """Where a product that came out as NaN is zero."""
    if not guard.by_factor:
        return change.equals(0)
    is_flat: Term = np.isinf(factor) if op.name == "divide" else factor.equals(0)
    if keeps_nan:
        is_flat = is_flat & change.equals(change)
    return is_flat | change.equals(0) if guard.by_change else is_flat


def _or_zero(product: Term, is_zero: Term) -> Term:
    return where(np.isnan(product) & is_zero, 0, product)


def guarded(op: Op, guard: Guard, product: Term, g: Term, factor: Term) -> Term:
    """The product of a cotangent and a factor of the linear op, with its guard."""
    if g.number is not None:
        return product
    return _or_zero(product, _is_zero(op, guard, g, factor)) if any(guard) else product


def are_finite(emitter: Emitter, values: Iterable[Value]) -> Term:
    found = emitter.wrap(emitter.plain(True))
    for value in values:
        found = found & np.isfinite(emitter.wrap(value)).all()
    return found


def refuse_nan(
    emitter: Emitter, derivatives: Sequence[Value], is_owed: Term, *, may_call: bool = False
) -> None:
    """Raise GradientError for a NaN, unless one was to be expected.

    If it `may_call` subroutines, the arrays of a type that many have share one test.
    """
    counts = Counter(value.type for value in derivatives if may_call and is_array(value))
    tests = {type: _test_for_nan(type) for type in counts if counts[type] >= _FEWEST_SHARING}
    is_sound = emitter.wrap(emitter.plain(True))
    for term in map(emitter.wrap, derivatives):
        if test := tests.get(term.value.type):
            is_sound = is_sound & emitter.term("invoke", term, callee=test)
        else:
            is_sound = is_sound & term.equals(term).all()
    emitter.check(is_sound | np.logical_not(is_owed), _NOT_A_NUMBER)


def _test_for_nan(type: Type) -> Subroutine:
    emitter = Emitter(Graph("has_no_nan"))
    array = emitter.wrap(emitter.input(type))
    emitter.do("return", array.equals(array).all())
    return Subroutine(emitter.graph, (BOOL,))
