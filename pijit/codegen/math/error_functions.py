"""Vector `erf`, `erfc` and `ndtr`. Each formula gives its value and the lanes that are hard."""

from __future__ import annotations

import math

from pijit.codegen.math import coefficients
from pijit.codegen.math.exponentials import FLOAT64, horner, normal_exp, normal_exp2, polynomial
from pijit.codegen.math.terms import Pair, Term

# By width: up to the first, erfc(x) is normal; past the second, SciPy gives zero.
_TAIL = {32: (9.0, 10.2), 64: (26.5, 26.7)}


def erf(x: Term) -> tuple[Term, None]:
    size = abs(x).at_most(4 if x.bits == 32 else 6)
    near = size.fma(polynomial(size * size, coefficients.ERF[x.bits]), size)
    far = 1 - normal_exp2(polynomial(size - 1, coefficients.ERF_TAIL[x.bits]))
    return (size < 1).pick(near, far).copysign(x), None


def _complement(x: Term, factor: float, scale: float) -> Pair:
    """`scale * erfc(factor * x)`, in float64 as SciPy's, whose rounding of the square it shares."""
    normal, zero = _TAIL[x.bits]
    wide = x.to(FLOAT64) * factor
    size = abs(wide).at_most(normal)
    above = horner(size, [scale * factor for factor in coefficients.ERFC_ABOVE[x.bits]])
    ratio = above / horner(size, coefficients.ERFC_BELOW[x.bits])
    tail = ratio * normal_exp(-(size * size), x.bits)
    value = (wide < 0).pick(2 * scale - tail, (wide > zero).pick(0, tail))
    return value.to(x.dtype), (wide > normal) & (wide <= zero)


def erfc(x: Term) -> Pair:
    return _complement(x, 1, 1)


def ndtr(x: Term) -> Pair:
    return _complement(x, -math.sqrt(0.5), 0.5)
