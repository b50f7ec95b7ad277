"""Real ops that have one right answer, and give it bit for bit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.codegen.math.external import inner_loop, patched
from pijit.codegen.math.fp_errors import ErrorTracker
from pijit.codegen.math.recomputation import Formula
from pijit.codegen.math.terms import Term


def _shifting(formula: Formula) -> Callable[[ErrorTracker, Term, Term], Term]:
    """Adding a constant of ordinary size cannot overflow: the sum rounds back."""

    def emit(tracker: ErrorTracker, a: Term, b: Term) -> Term:
        result = tracker.compute(formula, a, b)
        for term, other in ((a, b), (b, a)):
            if term.number is not None and abs(term.number) < 1e30:
                return tracker.carry(result, other)
        return tracker.observe(result, a, b)

    return emit


add, subtract = _shifting(Formula.ADD), _shifting(Formula.SUBTRACT)


def multiply(tracker: ErrorTracker, a: Term, b: Term) -> Term:
    product = tracker.compute(Formula.MULTIPLY, a, b)
    for factor, other in ((a, b), (b, a)):
        if factor.number is not None and 0 < abs(factor.number) <= 1:
            return tracker.carry(product, other)
    return tracker.observe(product, a, b)


def multiply_add(tracker: ErrorTracker, a: Term, b: Term, addend: Term) -> Term:
    """A step of a dot product, which BLAS too rounds only once."""
    if not tracker.function.target.fma:
        return add(tracker, addend, multiply(tracker, a, b))
    return tracker.observe(a.fma(b, addend), addend, a, b, carries=3)


def divide(tracker: ErrorTracker, a: Term, b: Term) -> Term:
    quotient = tracker.compute(Formula.DIVIDE, a, b)
    if b.number is not None and 1 <= abs(b.number) < math.inf:
        return tracker.carry(quotient, a)
    return tracker.observe(quotient, a, b, pole=b, carries=1)


def sqrt(tracker: ErrorTracker, x: Term) -> Term:
    return tracker.observe(tracker.compute(Formula.SQRT, x), x)


def _extreme(name: str) -> Callable[[ErrorTracker, Term, Term], Term]:
    """NaN wins. Between zeros, x86 gives the second, and other processors go by sign."""

    def emit(tracker: ErrorTracker, a: Term, b: Term) -> Term:
        if not tracker.function.target.x86:
            return a.apply(name, b)
        if a.number is not None and not math.isnan(a.number):
            return (a > b if name == "maximum" else a < b).pick(a, b)
        if b.number is not None and not math.isnan(b.number):
            return (a <= b if name == "maximum" else a >= b).pick(b, a)
        return a.is_nan().pick(a, (a > b if name == "maximum" else a < b).pick(a, b))

    return emit


def _extreme_number(name: str) -> Callable[[ErrorTracker, Term, Term], Term]:
    """NaN loses. Which of two zeros wins differs between NumPy's own loops."""

    def emit(tracker: ErrorTracker, a: Term, b: Term) -> Term:
        if not tracker.function.target.x86:
            return a.apply(name, b)
        return b.is_nan().pick(a, (a > b if name == "maxnum" else a < b).pick(a, b))

    return emit


def _dividing(ufunc: np.ufunc, finish: Callable[[Term, Term, Term], Term]) -> Callable[..., Term]:
    """An op that is made from `fmod`, which one fused step gives exactly for a modest quotient."""

    def emit(tracker: ErrorTracker, a: Term, b: Term) -> Any:
        if not tracker.function.target.fma:
            return inner_loop(tracker, ufunc, a, b)
        size, step = abs(a), abs(b)
        quotient = (size / step).apply("trunc")
        rest = (-quotient).fma(step, size)
        rest = (rest < 0).pick(rest + step, rest).copysign(a)
        hard = ~((quotient < 2 ** (np.finfo(a.dtype).nmant - 1)) & (step < math.inf))
        return patched(tracker, finish(a, b, rest), hard, ufunc, a, b)

    return emit


def _wraps(b: Term, rest: Term) -> Term:
    return (b < 0).pick(rest > 0, rest < 0)


def _remainder(a: Term, b: Term, rest: Term) -> Term:
    return _wraps(b, rest).pick(rest + b, rest).copysign(b)


def _floor_divide(a: Term, b: Term, rest: Term) -> Term:
    near = (a - rest) / b
    near = _wraps(b, rest).pick(near - 1, near)
    floor = near.apply("floor")
    return (near - floor > 0.5).pick(floor + 1, floor).copysign(a / b)


def _scaling(factor: Callable[[np.floating], np.floating]) -> Callable[[ErrorTracker, Term], Term]:
    return lambda tracker, x: multiply(tracker, x, x.like(float(factor(x.dtype.type(1)))))


def _signing(formula: Formula) -> Callable[[ErrorTracker, Term], Term]:
    return lambda tracker, x: tracker.carry(tracker.compute(formula, x), x)


def _rounding(intrinsic: str) -> Callable[[ErrorTracker, Term], Term]:
    return lambda tracker, x: tracker.carry(x.apply(intrinsic), x)


REAL_OPS: dict[str, Callable[..., Term]] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "multiply_add": multiply_add,
    "divide": divide,
    "sqrt": sqrt,
    "square": lambda tracker, x: tracker.observe(tracker.compute(Formula.MULTIPLY, x, x), x),
    "reciprocal": lambda tracker, x: divide(tracker, x.like(1), x),
    "negative": _signing(Formula.NEGATIVE),
    **dict.fromkeys(("positive", "conjugate"), lambda _, x: x),
    **dict.fromkeys(("absolute", "fabs"), _signing(Formula.ABSOLUTE)),
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "rint")},
    **dict.fromkeys(("deg2rad", "radians"), _scaling(np.deg2rad)),
    **dict.fromkeys(("rad2deg", "degrees"), _scaling(np.rad2deg)),
    "maximum": _extreme("maximum"),
    "minimum": _extreme("minimum"),
    "fmax": _extreme_number("maxnum"),
    "fmin": _extreme_number("minnum"),
    "fmod": _dividing(np.fmod, lambda a, b, rest: rest),
    "remainder": _dividing(np.remainder, _remainder),
    "floor_divide": _dividing(np.floor_divide, _floor_divide),
    "copysign": lambda tracker, a, b: tracker.carry(a.copysign(b), a),
    "sign": lambda _, x: (x > 0).pick(1, (x < 0).pick(-1, abs(x))),
    "heaviside": lambda _, x, tie: x.eq(0).pick(tie, (x > 0).pick(1, (x < 0).pick(0, x))),
    "signbit": lambda _, x: x.view("i") < 0,
    "isnan": lambda _, x: x.is_nan(),
    "isinf": lambda _, x: x.is_infinite(),
    "isfinite": lambda _, x: x.is_finite(),
}
