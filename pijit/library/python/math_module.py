"""The `math` module. Each op exits where the function would raise."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, INT
from pijit.library.coercion import (
    check,
    is_number,
    is_sequence,
    only_if,
    python_number,
    scalar_of,
    speculate,
    value_of,
)
from pijit.library.folding import scalar_rule
from pijit.library.numpy.casts import cast, exact_cast
from pijit.library.operand_types import ScalarClass
from pijit.library.protocol import Context, Unsupported
from pijit.library.python import arithmetic
from pijit.library.python.arithmetic import against_zero, exiting
from pijit.library.python.numeric_builtins import float_of, real_of, truncated
from pijit.library.registry import rule
from pijit.records import dataclass

# The functions for which Python calls the C library's routine, by their number of arguments.
_LIBM = {
    1: "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "exp exp2 expm1 log2 log10 log1p cbrt erf erfc",
    2: "atan2 pow fmod remainder nextafter",
}
_PLAIN = {"fabs": "absolute", "isnan": "isnan", "isinf": "isinf", "isfinite": "isfinite"}
# Multiplying by this splits a float into halves whose products are exact.
_SPLITTER = 2.0**27 + 1
_SAFE_NORM = 1e140
_LARGEST_FACTORIAL = 20
_BIAS, _FRACTION_BITS = 1023, 52


def _real(context: Context, operand: Any) -> Any:
    return python_number(context, float_of(context, operand))


def _integer(context: Context, operand: Any) -> Value:
    value = real_of(context, operand)
    only_if(value.dtype.kind in "iu", "a number that is not an integer")
    return exact_cast(context, value, INT.dtype, Reason.DOMAIN)


def _libm(name: str, count: int, context: Context, *args: Any) -> Any:
    only_if(len(args) == count, "these arguments have no generated form")
    values = [float_of(context, arg) for arg in args]
    if name == "pow" and arithmetic.known(values[1]) == 2:
        return python_number(context, arithmetic.binary(context, "power", *values))
    return python_number(context, exiting(context, Reason.DOMAIN, "libm", *values, name=name))


def _plain(name: str, context: Context, x: Any) -> Any:
    return python_number(context, context.builder.value(name, float_of(context, x)))


def _scaled(factor: float, context: Context, x: Any) -> Any:
    return _real(context, x) * factor


def _rounded(name: str, context: Context, x: Any) -> Any:
    scalar = scalar_of(context, x)
    is_pythons = scalar.is_python or (is_number(x) and scalar.value.type == FLOAT)
    only_if(name != "trunc" or is_pythons, "an object of NumPy's that has no __trunc__")
    if scalar.dtype.kind in "biu" and scalar.is_python:
        return truncated(context, scalar.value)
    if scalar.dtype.kind in "iu" and scalar.scalar_class is ScalarClass.EITHER:
        arithmetic.exact_float(context, scalar.value)
    return truncated(context, context.builder.value(name, float_of(context, scalar)))


def _sqrt(context: Context, x: Any) -> Any:
    return python_number(context, exiting(context, Reason.DOMAIN, "sqrt", float_of(context, x)))


def _log(context: Context, x: Any, *base: Any) -> Any:
    result = _libm("log", 1, context, x)
    return result / _libm("log", 1, context, *base) if base else result


def _copysign(context: Context, x: Any, y: Any) -> Any:
    value = context.builder.value("copysign", float_of(context, x), float_of(context, y))
    return python_number(context, value)


@dataclass(frozen=True, eq=False)
class _Real:
    """A float whose operators emit their ops with no look at classes, which is far quicker."""

    context: Context
    value: Value

    def apply(self, name: str, *others: _Real | float) -> _Real:
        values = (each.value if isinstance(each, _Real) else constant(each) for each in others)
        return _Real(self.context, self.context.builder.value(name, self.value, *values))

    def __add__(self, other: _Real) -> _Real:
        return self.apply("add", other)

    def __sub__(self, other: _Real) -> _Real:
        return self.apply("subtract", other)

    def __mul__(self, other: _Real | float) -> _Real:
        return self.apply("multiply", other)

    def __abs__(self) -> _Real:
        return self.apply("absolute")


def _exact_square(x: _Real) -> tuple[_Real, _Real]:
    """A square, and the error made in rounding it."""
    spread = x * _SPLITTER
    high = spread - (spread - x)
    low, square = x - high, x * x
    return square, ((high * high - square) + high * 2.0 * low) + low * low


def _hypot(context: Context, first: Any, *others: Any) -> Any:
    """Python sums the squares at twice the precision and corrects the root, and so does this."""
    speculate(context, Reason.DOMAIN)
    sides = [_Real(context, float_of(context, side)) for side in (first, *others)]
    total, error = _exact_square(sides[0])
    for square, lost in map(_exact_square, sides[1:]):
        larger = total + square
        taken = larger - total
        total, error = larger, error + lost + ((total - (larger - taken)) + (square - taken))
    reach = python_number(context, sum(map(abs, sides[1:]), abs(sides[0])).value)
    check(context, (reach < _SAFE_NORM) & ((reach > 1 / _SAFE_NORM) | (reach == 0.0)))
    root = total.apply("sqrt")
    square, lost = _exact_square(root)
    residue = (total - square) + (error - lost)
    slope = (root * 2.0).apply("maximum", 1 / _SAFE_NORM)
    return python_number(context, (root + residue.apply("divide", slope)).value)


@rule(math.dist)
def _dist(context: Context, p: Any, q: Any, /) -> Any:
    if not (is_sequence(p) and is_sequence(q) and len(p) == len(q) > 0):
        raise Unsupported("points whose length is not known")
    pairs = ([float_of(context, x) for x in pair] for pair in zip(p, q, strict=True))
    gaps = (context.builder.value("subtract", *pair) for pair in pairs)
    return _hypot(context, *(python_number(context, gap) for gap in gaps))


@rule(math.isclose)
def _isclose(context: Context, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = (_real(context, arg) for arg in (a, b, rel_tol, abs_tol))
    check(context, (relative >= 0.0) & (absolute >= 0.0))
    gap = abs(y - x)
    near = (gap <= abs(relative * y)) | (gap <= abs(relative * x)) | (gap <= absolute)
    return (x == y) | (near & (abs(x) != math.inf) & (abs(y) != math.inf))


def _gcd(context: Context, x: Any, y: Any) -> Any:
    result = context.builder.value("gcd", _integer(context, x), _integer(context, y))
    check(context, against_zero(context, "greater_equal", result))
    return python_number(context, result)


def _lcm(context: Context, x: Any, y: Any) -> Any:
    first, second = (python_number(context, _integer(context, n)) for n in (x, y))
    divisor = _gcd(context, first, second)
    return abs(first // (divisor + (divisor == 0)) * second)


def _factorial(context: Context, n: Any) -> Any:
    speculate(context, Reason.DOMAIN)
    count = python_number(context, _integer(context, n))
    result: Value = constant(1)
    check(context, (count >= 0) & (count <= _LARGEST_FACTORIAL))
    for k in range(2, _LARGEST_FACTORIAL + 1):
        is_reached = value_of(context, count >= k)
        result = context.builder.value("where", is_reached, constant(math.factorial(k)), result)
    return python_number(context, result)


def _modf(context: Context, x: Any) -> Any:
    value = _real(context, x)
    speculate(context, Reason.DOMAIN)
    check(context, abs(value) != math.inf)
    whole = _plain("trunc", context, value)
    return _copysign(context, value - whole, value), whole


def _ldexp(context: Context, x: Any, i: Any) -> Any:
    speculate(context, Reason.DOMAIN)
    power = scalar_of(context, i)
    only_if(power.is_python and power.value.type == INT, "an exponent that is not Python's int")
    check(context, (power >= -_BIAS + 1) & (power <= _BIAS))
    factor = _from_bits(context, (power + _BIAS) << _FRACTION_BITS)
    result = _real(context, x) * factor
    check(context, abs(result) < math.inf)
    return result


def _from_bits(context: Context, bits: Any) -> Any:
    value = context.builder.value("bitcast", value_of(context, bits), dtype=FLOAT.dtype)
    return python_number(context, value)


def _normal_bits(context: Context, x: Any) -> Any:
    """The bits of the magnitude of a float that is finite, and neither zero nor subnormal."""
    speculate(context, Reason.DOMAIN)
    size = abs(_real(context, x))
    check(context, (size >= sys.float_info.min) & (size < math.inf))
    bits = context.builder.value("bitcast", value_of(context, size), dtype=INT.dtype)
    return python_number(context, bits)


def _frexp(context: Context, x: Any) -> Any:
    bits = _normal_bits(context, x)
    fraction = (bits & (2**_FRACTION_BITS - 1)) | ((_BIAS - 1) << _FRACTION_BITS)
    exponent = (bits >> _FRACTION_BITS) - (_BIAS - 1)
    return _copysign(context, _from_bits(context, fraction), x), exponent


def _ulp(context: Context, x: Any) -> Any:
    exponent = _normal_bits(context, x) & -(2**_FRACTION_BITS)
    return _from_bits(context, exponent) * 2.0**-_FRACTION_BITS


def _isqrt(context: Context, n: Any) -> Any:
    value, emit = _integer(context, n), context.builder.value
    check(context, against_zero(context, "greater_equal", value))
    root = cast(context, emit("sqrt", cast(context, value, FLOAT.dtype)), INT.dtype)
    # Rounding can only push the root up, and by one at most.
    is_over = emit("greater", emit("multiply", root, root), value)
    return python_number(context, emit("subtract", root, cast(context, is_over, INT.dtype)))


for _count, _names in _LIBM.items():
    for _name in _names.split():
        scalar_rule(getattr(math, _name), functools.partial(_libm, _name, _count))
for _name, _op in _PLAIN.items():
    scalar_rule(getattr(math, _name), functools.partial(_plain, _op))
for _name in ("floor", "ceil", "trunc"):
    scalar_rule(getattr(math, _name), functools.partial(_rounded, _name))
scalar_rule(math.degrees, functools.partial(_scaled, 180.0 / math.pi))
scalar_rule(math.radians, functools.partial(_scaled, math.pi / 180.0))
scalar_rule(math.sqrt, _sqrt)
scalar_rule(math.log, _log)
scalar_rule(math.copysign, _copysign)
scalar_rule(math.hypot, _hypot)
scalar_rule(math.gcd, _gcd)
scalar_rule(math.lcm, _lcm)
scalar_rule(math.factorial, _factorial)
scalar_rule(math.modf, _modf)
scalar_rule(math.isqrt, _isqrt)
scalar_rule(math.ldexp, _ldexp)
scalar_rule(math.frexp, _frexp)
scalar_rule(math.ulp, _ulp)
