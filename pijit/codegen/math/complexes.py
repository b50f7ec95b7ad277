"""Complex arithmetic, from the real ops that NumPy makes it of, and so with their errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.codegen.math.external import ask_loop, inner_loop, patched
from pijit.codegen.math.fp_errors import ErrorTracker
from pijit.codegen.math.reals import add, multiply, subtract
from pijit.codegen.math.terms import Pair, Term
from pijit.ir import contraction

_SCALAR = np.complex128


def _product(tracker: ErrorTracker, a: Pair, b: Pair) -> Pair:
    real = subtract(tracker, multiply(tracker, a[0], b[0]), multiply(tracker, a[1], b[1]))
    return real, add(tracker, multiply(tracker, a[0], b[1]), multiply(tracker, a[1], b[0]))


def _multiply(tracker: ErrorTracker, a: Pair, b: Pair) -> Pair:
    # NumPy's loop over arrays fuses the products of the first real part, and some builds do so
    # for scalars too.
    target = tracker.function.target
    if not (target.fma if tracker.lanes else contraction.product_is_fused(_SCALAR)):
        return _product(tracker, a, b)
    crossed = tracker.carry(-(product := multiply(tracker, a[1], b[1])), product)
    straight = multiply(tracker, a[1], b[0])
    if tracker.wanted and not target.x86:
        # On Arm, infinity times zero is invalid even where a NaN is then added to it.
        ask_loop(tracker, np.multiply, ~crossed.ordered(straight), a, b)
    return (
        tracker.observe(a[0].fma(b[0], crossed), crossed, a[0], b[0], carries=3),
        tracker.observe(a[0].fma(b[1], straight), straight, a[0], b[1], carries=3),
    )


def _divide(tracker: ErrorTracker, a: Pair, b: Pair) -> Pair:
    """Smith's method. NumPy's own loop takes the lanes where anything is not finite."""
    if not contraction.quotient_is_plain(_SCALAR):
        quotient: Pair = inner_loop(tracker, np.divide, a, b)
        return quotient
    wide = abs(b[0]) >= abs(b[1])
    major, minor = wide.pick(b[0], b[1]), wide.pick(b[1], b[0])
    ratio = minor / major
    size = major + minor * ratio
    scale = 1 / size
    first, second = a[0] * ratio, a[1] * ratio
    real = wide.pick(a[0] + second, first + a[1]) * scale
    imag = wide.pick(a[1] - first, second - a[0]) * scale
    hard = ~(real + imag + size).is_finite()
    result: Pair = patched(tracker, (real, imag), hard, np.divide, a, b)
    return result


def _power(tracker: ErrorTracker, base: Pair, exponent: Pair) -> Any:
    is_small = exponent[1].number == 0 and exponent[0].number in (2, 3)
    if not (is_small and contraction.cube_is_plain()):
        return inner_loop(tracker, np.power, base, exponent)
    result = _product(tracker, base, base)
    result = _product(tracker, base, result) if exponent[0].number == 3 else result
    zero = base[0].eq(0) & base[1].eq(0)
    return tuple(zero.pick(0, part) for part in result)


def _partwise(
    op: Callable[[ErrorTracker, Term, Term], Term],
) -> Callable[[ErrorTracker, Pair, Pair], Pair]:
    return lambda tracker, a, b: (op(tracker, a[0], b[0]), op(tracker, a[1], b[1]))


COMPLEX_OPS: dict[str, Callable[..., Any]] = {
    "add": _partwise(add),
    "subtract": _partwise(subtract),
    "multiply": _multiply,
    "square": lambda tracker, z: _multiply(tracker, z, z),
    "divide": _divide,
    "power": _power,
    "positive": lambda _, z: z,
    "negative": lambda tracker, z: tuple(tracker.carry(-part, part) for part in z),
    "conjugate": lambda tracker, z: (z[0], tracker.carry(-z[1], z[1])),
    "rint": lambda _, z: tuple(part.apply("rint") for part in z),
    "equal": lambda _, a, b: a[0].eq(b[0]) & a[1].eq(b[1]),
    "not_equal": lambda _, a, b: a[0].ne(b[0]) | a[1].ne(b[1]),
    "isnan": lambda _, z: ~z[0].ordered(z[1]),
    "isinf": lambda _, z: z[0].is_infinite() | z[1].is_infinite(),
    "isfinite": lambda _, z: z[0].is_finite() & z[1].is_finite(),
}
