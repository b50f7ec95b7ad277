"""Integer and bool ops. They wrap as NumPy's do, or with errors="exit" are exact or fail."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from pijit.codegen.function import FPE_DIVIDEBYZERO, FPE_INVALID, FPE_OVERFLOW
from pijit.codegen.math import division, simd
from pijit.codegen.math.external import inner_loop, pure_call
from pijit.codegen.math.fp_errors import ErrorTracker
from pijit.codegen.math.terms import BOOL, Pair, Term, unwrap

_UINT64 = np.dtype(np.uint64)


def _overflowing(name: str, a: Term, b: Term) -> Pair:
    result, overflow = a.builder.with_overflow(("s" if a.signed else "u") + name, a.value, b.value)
    return Term(a.builder, result, a.dtype), Term(a.builder, overflow, BOOL)


def _arithmetic(name: str) -> Callable[[ErrorTracker, Term, Term], Term]:
    def emit(tracker: ErrorTracker, a: Term, b: Term) -> Term:
        # NumPy reports overflow from scalars only.
        if tracker.lanes or not tracker.wanted:
            result: Term = getattr(operator, name)(a, b)
        else:
            result, overflow = _overflowing(name, a, b)
            tracker.fault(FPE_OVERFLOW, overflow)
        return result

    return emit


_add, _subtract, _multiply = map(_arithmetic, ("add", "sub", "mul"))


def _absolute(tracker: ErrorTracker, x: Term) -> Term:
    if x.signed and tracker.wanted and not tracker.lanes:
        tracker.fault(FPE_OVERFLOW, x.eq(x.lowest))
    return abs(x)


def _reciprocal(tracker: ErrorTracker, x: Term) -> Term:
    """NumPy casts `1.0 / x`, so what zero gives is up to its compiler."""
    tracker.fault(FPE_DIVIDEBYZERO | FPE_INVALID, x.eq(0))
    result: Term = inner_loop(tracker, np.reciprocal, x)
    return result


def _left_shift(tracker: ErrorTracker, x: Term, count: Term) -> Term:
    within = count.view("u") < x.bits
    result = within.pick(x << count, 0)
    if tracker.errors == "exit":
        tracker.fault(FPE_OVERFLOW, (count < 0) | _shifted_right(result, count).ne(x))
    return result


def _right_shift(tracker: ErrorTracker, x: Term, count: Term) -> Term:
    if tracker.errors == "exit":
        tracker.fault(FPE_OVERFLOW, count < 0)
    return _shifted_right(x, count)


def _shifted_right(x: Term, count: Term) -> Term:
    if x.signed:
        return x >> count.view("u").at_most(x.bits - 1)
    return (count < x.bits).pick(x >> count, 0)


def _power(tracker: ErrorTracker, base: Term, exponent: Term) -> Term:
    """By squaring. NumPy raises on a negative exponent, so callers rule one out beforehand."""
    exact = tracker.errors == "exit"

    def times(a: Term, b: Term) -> Term:
        return _multiply(tracker, a, b) if exact else a * b

    if exponent.number is not None and exponent.number >= 0:
        result = base if exponent.number else base.like(1)
        for digit in f"{exponent.number:b}"[1:]:
            result = times(result, result)
            result = times(result, base) if digit == "1" else result
        return result
    builder, loop = base.builder, tracker.function.block()
    starts = base.like(1), base, exponent.at_least(0), exponent < 0
    pairs = zip(builder.enter(loop, *map(unwrap, starts)), starts, strict=True)
    phis = [Term(builder, phi, start.dtype) for phi, start in pairs]
    result, square, rest, failed = phis
    odd, rest = (rest & 1).ne(0), rest >> 1
    more = rest.ne(0)
    if exact:
        (product, first), (square, second) = (_overflowing("mul", x, square) for x in phis[:2])
        failed |= (odd & first) | (more & second)
    else:
        product, square = result * square, square * square
    result = odd.pick(product, result)
    builder.pass_to(loop, *map(unwrap, (result, square, rest, failed)))
    after = tracker.function.block()
    builder.cbranch(more.any().value, loop, after)
    builder.block = after
    if exact:
        tracker.fault(FPE_OVERFLOW, failed)
    return result


def _gcd(tracker: ErrorTracker, a: Term, b: Term) -> Term:
    if tracker.lanes:
        result: Term = inner_loop(tracker, np.gcd, a, b)
        return result
    sizes = [abs(x).view("u").to(_UINT64).value for x in (a, b)]
    return pure_call(tracker, "pijit_gcd", _UINT64, *sizes).to(a.dtype)


def _same(_: ErrorTracker, x: Term) -> Term:
    return x


def _never(_: ErrorTracker, x: Term) -> Term:
    return Term(x.builder, simd.constant(BOOL, 0, x.lanes), BOOL)


_SHARED: dict[str, Callable[..., Term]] = {
    "bitwise_and": lambda _, a, b: a & b,
    "bitwise_or": lambda _, a, b: a | b,
    "bitwise_xor": lambda _, a, b: a ^ b,
    "invert": lambda _, x: ~x,
    **dict.fromkeys(("maximum", "fmax"), lambda _, a, b: a.at_least(b)),
    **dict.fromkeys(("minimum", "fmin"), lambda _, a, b: a.at_most(b)),
    **dict.fromkeys(("positive", "conjugate", "floor", "ceil", "trunc"), _same),
    **dict.fromkeys(("isnan", "isinf"), _never),
    "isfinite": lambda tracker, x: ~_never(tracker, x),
}

BOOL_OPS: dict[str, Callable[..., Term]] = {
    **_SHARED,
    "add": _SHARED["bitwise_or"],
    "multiply": _SHARED["bitwise_and"],
    "absolute": _same,
}

INTEGER_OPS: dict[str, Callable[..., Term]] = {
    **_SHARED,
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "negative": lambda tracker, x: _subtract(tracker, x.like(0), x),
    "absolute": _absolute,
    "square": lambda _, x: x * x,
    "sign": lambda _, x: x.at_most(1).at_least(-1) if x.signed else x.at_most(1),
    "floor_divide": division.floor_divide,
    "remainder": division.remainder,
    "fmod": division.fmod,
    "reciprocal": _reciprocal,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "power": _power,
    "gcd": _gcd,
    "bitwise_count": lambda _, x: abs(x).apply("ctpop").to(np.dtype(np.uint8)),
}
