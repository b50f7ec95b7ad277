"""Vector `exp`, `log` and the functions made from them.

Each formula gives its value and the lanes that are hard for it, whose value is not used.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pijit.codegen.function import FPE_DIVIDEBYZERO, FPE_INVALID
from pijit.codegen.math import coefficients
from pijit.codegen.math.terms import Pair, Term

FLOAT64 = np.dtype(np.float64)

# Constants as a float64 and what it leaves out.
LN2 = math.log(2), 2.3190468138462996e-17
_LOG2_E = math.log2(math.e), 2.0355273740931033e-17
_LOG10_E = 0.4342944819032518, 1.098319650216765e-17
_LOG10_2 = 0.3010299956639812, -2.8037281277851704e-18
_ONE = 1.0, 0.0

# By width: within the first, exp(x) is normal; below the second, it rounds to zero.
EXP_REACH = {32: 87.0, 64: 708.0}
EXP_ZERO = {32: -104.0, 64: -746.0}


def split(x: Term, constant: tuple[float, float]) -> tuple[float, float]:
    """A constant as the nearest number of x's dtype, and what that leaves out."""
    high = float(x.dtype.type(constant[0]))
    return high, constant[0] - high + constant[1]


def polynomial(x: Term, factors: Sequence[float]) -> Term:
    """Horner's rule. The upper terms of a long one are two chains, to halve the latency."""
    if len(factors) < 9:
        return horner(x, factors)
    square = x * x
    upper = horner(square, factors[3::2]).fma(x, horner(square, factors[2::2]))
    return upper.fma(x, factors[1]).fma(x, factors[0])


def horner(x: Term, factors: Sequence[float]) -> Term:
    total = x.like(factors[-1])
    for factor in reversed(factors[:-1]):
        total = total.fma(x, factor)
    return total


def nearest_power(x: Term, factor: float) -> Pair:
    """The integer k nearest to `x * factor`, and 2**k.

    Adding a large constant rounds, and leaves k's biased exponent in the lowest bits.
    """
    magic = 1.5 * 2**x.fraction_bits + x.bias
    shifted = x + magic if factor == 1 else x.fma(factor, magic)
    return shifted - magic, (shifted.view("u") << x.fraction_bits).view("f")


def _reduced(x: Term) -> Pair:
    """r and 2**k, where exp(x) = 2**k exp(r)."""
    k, scale = nearest_power(x, _LOG2_E[0])
    high, low = split(x, LN2)
    return k.fma(-low, k.fma(-high, x)), scale


def normal_exp(x: Term, bits: int = 0) -> Term:
    """exp(x) where that is normal, to the accuracy of `bits` if they are fewer than x's."""
    r, scale = _reduced(x)
    return polynomial(r, [1, 1, *coefficients.EXP[bits or x.bits]]) * scale


def normal_exp2(x: Term, bits: int = 0) -> Term:
    k, scale = nearest_power(x, 1)
    return polynomial(x - k, [1, *coefficients.EXP2[bits or x.bits]]) * scale


def _normal_expm1(x: Term) -> Term:
    r, scale = _reduced(x)
    return (r * r).fma(polynomial(r, coefficients.EXPM1[x.bits]), r).fma(scale, scale - 1)


def exp(x: Term) -> Pair:
    zero = x < EXP_ZERO[x.bits]
    return zero.pick(0, normal_exp(x)), (abs(x) > EXP_REACH[x.bits]) & ~zero


def exp2(x: Term) -> Pair:
    zero = x < -x.bias - x.fraction_bits - 1
    return zero.pick(0, normal_exp2(x)), (abs(x) > x.bias - 2) & ~zero


def expm1(x: Term) -> Pair:
    return _normal_expm1(x.at_least(-40)).copysign(x), x > EXP_REACH[x.bits]


def sinh(x: Term) -> Pair:
    t = _normal_expm1(abs(x))
    return ((t + t / (t + 1)) * 0.5).copysign(x), abs(x) > EXP_REACH[x.bits]


def cosh(x: Term) -> Pair:
    e = normal_exp(abs(x))
    return e.fma(0.5, 0.5 / e), abs(x) > EXP_REACH[x.bits] - 1


def tanh(x: Term) -> tuple[Term, None]:
    size = abs(x).at_most(20)
    t = _normal_expm1(size + size)
    return (t / (t + 2)).copysign(x), None


def expit(x: Term) -> Pair:
    zero = x < EXP_ZERO[x.bits]
    value = 1 / (normal_exp(-x.at_most(40)) + 1)
    return zero.pick(0, value), (x < -EXP_REACH[x.bits]) & ~zero


def _bits_of(x: Term, number: float) -> int:
    return int(x.dtype.type(number).view(f"u{x.dtype.itemsize}"))


def outside(x: Term, low: float, high: float) -> Term:
    """Whether x is not in [low, high), for positive bounds, by one comparison."""
    return x.view("u") - _bits_of(x, low) >= _bits_of(x, high) - _bits_of(x, low)


def not_positive_normal(x: Term) -> Term:
    return outside(x, 2.0 ** (1 - x.bias), math.inf)


def decomposed(x: Term) -> Pair:
    """e and m, where x = 2**e m and m lies between sqrt(1/2) and sqrt(2)."""
    width, start = x.fraction_bits, _bits_of(x, math.sqrt(0.5))
    moved = x.view("u") + (_bits_of(x, 1) - start)
    exponent = (moved >> width | _bits_of(x, 2**width)).view("f") - (2**width + x.bias)
    return exponent, ((moved & (1 << width) - 1) + start).view("f")


def log1p_excess(f: Term, bits: int = 0) -> Term:
    """log1p(f) - f, for 1 + f as `decomposed` gives it."""
    if f.bits == 32:
        return f * f * polynomial(f, coefficients.LOG1P[32])
    # log1p(f) is 2 atanh(s), and 2 s is f - s f.
    s = f / (f + 2)
    z = s * s
    return s * z.fma(polynomial(z, coefficients.ATANH[bits or 64]), -f)


def _natural(exponent: Term, f: Term) -> Term:
    high, low = split(f, LN2)
    return exponent.fma(high, f + exponent.fma(low, log1p_excess(f)))


def log_edges(x: Term) -> tuple[Term, Term, dict[int, Term]]:
    """Every logarithm of zero, a negative number or NaN: its value, its lanes and its errors."""
    zero, negative = x.eq(0), x < 0
    value = zero.pick(-math.inf, negative.pick(math.nan, x))
    return value, ~(x > 0), {FPE_DIVIDEBYZERO: zero, FPE_INVALID: negative}


def log(x: Term) -> Pair:
    exponent, m = decomposed(x)
    return _natural(exponent, m - 1), not_positive_normal(x)


def _log_in_base(x: Term, of_e: tuple[float, float], of_two: tuple[float, float]) -> Pair:
    """The largest terms are added last, so that an exact power of the base gives an integer."""
    exponent, m = decomposed(x)
    f, (high, low), (two_high, two_low) = m - 1, split(x, of_e), split(x, of_two)
    small = exponent.fma(two_low, f * low) if two_low else f * low
    value = exponent.fma(two_high, f.fma(high, log1p_excess(f).fma(high, small)))
    return value, not_positive_normal(x)


def log2(x: Term) -> Pair:
    return _log_in_base(x, _LOG2_E, _ONE)


def log10(x: Term) -> Pair:
    return _log_in_base(x, _LOG10_E, _LOG10_2)


def log1p(x: Term) -> Pair:
    rounded = x + 1
    exponent, m = decomposed(rounded)
    # Scaling x itself keeps the bits that the sum lost.
    scale = (m.view("u") - rounded.view("u") + _bits_of(x, 1)).view("f")
    value = _natural(exponent, x.fma(scale, scale - 1)).copysign(x)
    return value, outside(rounded, 2.0**-100, 2.0 ** (x.bias - 2))


def logaddexp(a: Term, b: Term) -> Pair:
    gap = abs(a - b)
    small, subnormal = exp(-gap)
    excess, _ = log1p(subnormal.pick(0, small))
    value = a.at_least(b) + excess
    # Where the sum cancels, only NumPy's own roundings come close to NumPy's result.
    least = subnormal.pick(2.0 ** (a.fraction_bits + 8 - a.bias), excess)
    return value, ~(abs(value) >= least) | gap.is_infinite() & a.is_finite() & b.is_finite()
