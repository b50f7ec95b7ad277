"""Vector `erf`, `erfc` and `ndtr`. Each formula gives its value and the lanes that are hard."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pijit.codegen.math import coefficients
from pijit.codegen.math.exponentials import FLOAT64, horner, normal_exp, normal_exp2, polynomial
from pijit.codegen.math.terms import Pair, Term

# Up to the first, erfc(x) is a normal float32; past the second, SciPy gives zero.
_SINGLE_TAIL = 9.0, 10.2
# Up to the first, the ratio for the tail holds; past the second, SciPy gives zero.
_DOUBLE_TAIL = 8.0, 26.7

# Stephen Moshier's ratios from the Cephes library, highest power first:
#     erf(x) = x T(x**2) / U(x**2) below 1, and erfc(x) = exp(-x**2) P(x) / Q(x) above.
# SciPy's rounding of them reaches 9 ULP, so a float64 stays close to it only by rounding alike.
_T = (9.604973739870516, 90.02601972038427, 2232.005345946843, 7003.325141128051, 55592.30130103949)
_U = (
    1.0,
    33.56171416475031,
    521.3579497801527,
    4594.323829709801,
    22629.000061389095,
    49267.39426086359,
)
_P = (
    2.461969814735305e-10,
    0.5641895648310689,
    7.463210564422699,
    48.63719709856814,
    196.5208329560771,
    526.4451949954773,
    934.5285271719576,
    1027.5518868951572,
    557.5353353693994,
)
_Q = (
    1.0,
    13.228195115474499,
    86.70721408859897,
    354.9377788878199,
    975.7085017432055,
    1823.9091668790973,
    2246.3376081871097,
    1656.6630919416134,
    557.5353408177277,
)


def erf(x: Term) -> tuple[Term, None]:
    size = abs(x).at_most(4 if x.bits == 32 else 6)
    near = size.fma(polynomial(size * size, coefficients.ERF[x.bits]), size)
    far = 1 - normal_exp2(polynomial(size - 1, coefficients.ERF_TAIL[x.bits]))
    return (size < 1).pick(near, far).copysign(x), None


def _single_complement(x: Term, factor: float, scale: float) -> Pair:
    """`scale * erfc(factor * x)` of a float32, worked out in float64 as SciPy does."""
    normal, zero = _SINGLE_TAIL
    wide = x.to(FLOAT64) * factor
    size = abs(wide).at_most(normal)
    above = horner(size, [scale * factor for factor in coefficients.ERFC_ABOVE[32]])
    tail = above / horner(size, coefficients.ERFC_BELOW[32]) * normal_exp(-(size * size), 32)
    value = (wide < 0).pick(2 * scale - tail, (wide > zero).pick(0, tail))
    return value.to(x.dtype), (wide > normal) & (wide <= zero)


def _unfused(x: Term, factors: Sequence[float]) -> Term:
    total = x.like(factors[0])
    for factor in factors[1:]:
        total = total * x + factor
    return total


def _double_complement(x: Term, scale: float) -> Pair:
    """`scale * erfc(x)`. The scale is a power of two, and so changes no rounding."""
    reach, zero = _DOUBLE_TAIL
    size = abs(x).at_most(reach)
    square, is_near = size * size, size < 1
    above = is_near.pick(x * _unfused(square, _T), normal_exp(-square, 64) * _unfused(size, _P))
    ratio = above / is_near.pick(_unfused(square, _U), _unfused(size, _Q))
    tail = (x < 0).pick(2 - ratio, (x > zero).pick(0, ratio))
    return is_near.pick(1 - ratio, tail) * scale, (x >= reach) & (x <= zero)


def erfc(x: Term) -> Pair:
    return _single_complement(x, 1, 1) if x.bits == 32 else _double_complement(x, 1)


def ndtr(x: Term) -> Pair:
    factor = -math.sqrt(0.5)
    if x.bits == 32:
        return _single_complement(x, factor, 0.5)
    return _double_complement(x * factor, 0.5)
