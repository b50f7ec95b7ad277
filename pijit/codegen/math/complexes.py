"""Complex arithmetic, from the real ops that NumPy makes it of, and so with their errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.codegen.math.foreign import inner_loop, patched
from pijit.codegen.math.ledger import Ledger
from pijit.codegen.math.reals import add, multiply, subtract
from pijit.codegen.math.terms import Pair, Term


def _product(ledger: Ledger, a: Pair, b: Pair) -> Pair:
    real = subtract(ledger, multiply(ledger, a[0], b[0]), multiply(ledger, a[1], b[1]))
    return real, add(ledger, multiply(ledger, a[0], b[1]), multiply(ledger, a[1], b[0]))


def _multiply(ledger: Ledger, a: Pair, b: Pair) -> Pair:
    if not (ledger.lanes and ledger.function.target.fma):
        return _product(ledger, a, b)
    # NumPy's loop over arrays fuses the products of the first real part.
    crossed = ledger.carry(-(product := multiply(ledger, a[1], b[1])), product)
    straight = multiply(ledger, a[1], b[0])
    return (
        ledger.observe(a[0].fma(b[0], crossed), crossed, a[0], b[0], carries=3),
        ledger.observe(a[0].fma(b[1], straight), straight, a[0], b[1], carries=3),
    )


def _divide(ledger: Ledger, a: Pair, b: Pair) -> Pair:
    """Smith's method. NumPy's own loop takes the lanes where anything is not finite."""
    wide = abs(b[0]) >= abs(b[1])
    major, minor = wide.pick(b[0], b[1]), wide.pick(b[1], b[0])
    ratio = minor / major
    size = major + minor * ratio
    scale = 1 / size
    first, second = a[0] * ratio, a[1] * ratio
    real = wide.pick(a[0] + second, first + a[1]) * scale
    imag = wide.pick(a[1] - first, second - a[0]) * scale
    hard = ~(real + imag + size).is_finite()
    result: Pair = patched(ledger, (real, imag), hard, np.divide, a, b)
    return result


def _power(ledger: Ledger, base: Pair, exponent: Pair) -> Any:
    if exponent[1].number != 0 or exponent[0].number not in (2, 3):
        return inner_loop(ledger, np.power, base, exponent)
    result = _product(ledger, base, base)
    result = _product(ledger, base, result) if exponent[0].number == 3 else result
    zero = base[0].eq(0) & base[1].eq(0)
    return tuple(zero.pick(0, part) for part in result)


def _partwise(op: Callable[[Ledger, Term, Term], Term]) -> Callable[[Ledger, Pair, Pair], Pair]:
    return lambda ledger, a, b: (op(ledger, a[0], b[0]), op(ledger, a[1], b[1]))


COMPLEX_OPS: dict[str, Callable[..., Any]] = {
    "add": _partwise(add),
    "subtract": _partwise(subtract),
    "multiply": _multiply,
    "square": lambda ledger, z: _multiply(ledger, z, z),
    "divide": _divide,
    "power": _power,
    "positive": lambda _, z: z,
    "negative": lambda ledger, z: tuple(ledger.carry(-part, part) for part in z),
    "conjugate": lambda ledger, z: (z[0], ledger.carry(-z[1], z[1])),
    "rint": lambda _, z: tuple(part.apply("rint") for part in z),
    "equal": lambda _, a, b: a[0].eq(b[0]) & a[1].eq(b[1]),
    "not_equal": lambda _, a, b: a[0].ne(b[0]) | a[1].ne(b[1]),
    "isnan": lambda _, z: ~z[0].ordered(z[1]),
    "isinf": lambda _, z: z[0].is_infinite() | z[1].is_infinite(),
    "isfinite": lambda _, z: z[0].is_finite() & z[1].is_finite(),
}
