"""Vector powers and roots. Each formula gives its value and the lanes that are hard for it."""

from __future__ import annotations

import math

import numpy as np

from pijit.codegen.math import coefficients, exponentials
from pijit.codegen.math.exponentials import EXP_REACH, FLOAT64, LN2, outside, polynomial
from pijit.codegen.math.terms import Pair, Term

# A multiple of 2**-40, so that its product with any exponent is exact.
_SHORT_LN2 = round(LN2[0] * 2**40) / 2**40
_TWO_THIRDS = 2 / 3, 2.0**-53 / 3


def _sum(large: Term, small: Term) -> Pair:
    """A rounded sum and its error."""
    total = large + small
    return total, large - total + small


def _product(a: Term, b: Term | float) -> Pair:
    """A rounded product and its error."""
    product = a * b
    return product, a.fma(b, -product)


def _precise_log(x: Term) -> Pair:
    """log(x) to about 64 bits, as the sum of two float64. A power magnifies its error 700 times."""
    exponent, m = exponentials.decomposed(x)
    f = m - 1
    inverse = 1 / (m + 1)
    s = f * inverse
    s_low = (-s).fma(f, s.fma(-2, f)) * inverse
    z, z_low = _product(s, s)
    cube, cube_low = _product(z, s)
    term, low = _product(cube, _TWO_THIRDS[0])
    low = z_low.fma(s, cube_low).fma(_TWO_THIRDS[0], low)
    low = z.fma(z, z).fma(s_low, s_low).fma(2, low)
    low = exponent.fma(LN2[0] - _SHORT_LN2 + LN2[1], low)
    high, first = _sum(exponent * _SHORT_LN2, s + s)
    high, second = _sum(high, term)
    rest = z.fma(polynomial(z, coefficients.ATANH_TAIL[64]), _TWO_THIRDS[1])
    return _sum(high, cube.fma(rest, low + first + second))


def _precise_exp(high: Term, low: Term) -> Term:
    """exp(high + low), so close before its last rounding that an exact result comes out exact."""
    k, scale = exponentials.nearest_power(high, 1 / LN2[0])
    r, r_low = _sum(k.fma(-LN2[0], high), k.fma(-LN2[1], low))
    linear, lost = _sum(r.like(1), r)
    rest = (r * r).fma(polynomial(r, coefficients.EXPM1[64]), r_low.fma(linear, lost))
    return (linear + rest) * scale


def power(x: Term, y: Term) -> Pair:
    if x.bits == 32:
        exponent, m = exponentials.decomposed(x)
        f = (m - 1).to(FLOAT64)
        product = exponent.to(FLOAT64).fma(LN2[0], f + exponentials.log1p_excess(f, 32)) * y.to(
            FLOAT64
        )
        value, product = exponentials.normal_exp(product, 32).to(x.dtype), product.to(x.dtype)
    else:
        high, low = _precise_log(x)
        product, product_low = _product(high, y)
        value = _precise_exp(product, low.fma(y, product_low))
    zero = x.view("u").eq(0) & (y > 0)
    hard = exponentials.not_positive_normal(x) | ~(abs(product) < EXP_REACH[x.bits])
    return zero.pick(0, value), hard & ~zero


def is_simple_exponent(y: float) -> bool:
    return y in (-1.5, -0.5, 1.5, 2.5) or (y.is_integer() and 0 < abs(y) <= 64)


def simple_power(x: Term, y: float) -> Pair:
    """x to a constant small integer or half, by multiplying."""
    whole = int(abs(y))
    if y.is_integer():
        size, value = abs(x), _whole_power(x, whole, exact=y not in (-2, -3, 3, 4))
    else:
        size, value = x, _whole_power(x, whole, exact=False) * x.sqrt() if whole else x.sqrt()
    # Past this, the errors of the products would underflow.
    reach = 2.0 ** min((x.bias - x.bits) / abs(y), x.bias - 1)
    hard = outside(size, 1 / reach, reach)
    return (value, hard & size.view("u").ne(0)) if y > 0 else (1 / value, hard)


def _whole_power(x: Term, n: int, exact: bool) -> Term:
    """If `exact`, the errors of the products are carried along, since they grow with n."""
    high, low = x, x.like(0)
    for digit in f"{n:b}"[1:]:
        if not exact:
            high = high * high * x if digit == "1" else high * high
            continue
        square, error = _product(high, high)
        high, low = square, (high + high).fma(low, error)
        if digit == "1":
            high, error = _product(high, x)
            low = low.fma(x, error)
    return (high + low).copysign(high) if exact else high


def hypot(a: Term, b: Term) -> Pair:
    square = a.fma(a, b * b)
    hard = outside(square, 2.0 ** (a.bits - a.bias), math.inf)
    return square.sqrt(), hard & (a.ne(0) | b.ne(0))


def cbrt(x: Term) -> Pair:
    a = abs(x)
    # A third of the bits, taken from a constant, is within 4% of a ** (-1/3).
    if x.bits == 32:
        third = (a.view("i").to(a.dtype) * (1 / 3)).to(np.dtype(np.int32))
        r = (0x54A21D2A - third).view("f")
    else:
        r = (0x553EF0FF00000000 - (a.view("u") >> 32) * 0x55555555).view("f")
    for _ in range(x.bits // 32):
        error = (-(a * r)).fma(r * r, 1)
        r = (r * error).fma(polynomial(error, [1 / 3, 2 / 9, 14 / 81]), r)
    y = a * r * r
    square, square_low = _product(y, y)
    residue = (-square_low).fma(y, (-square).fma(y, a))
    value = residue.fma(r * r * (1 / 3), y).copysign(x)
    reach = 2.0 ** (x.bias - x.bits)
    return a.eq(0).pick(x, value), outside(a, 1 / reach, reach) & a.ne(0)
