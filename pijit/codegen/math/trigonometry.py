"""Vector circular functions. Each formula gives its value and the lanes that are hard for it."""

from __future__ import annotations

import math

from pijit.codegen.math import coefficients
from pijit.codegen.math.exponentials import EXP_REACH, normal_exp, outside, polynomial, split
from pijit.codegen.math.terms import Pair, Term
from pijit.records import dataclass

_HALF_PI = math.pi / 2, 6.123233995736766e-17
_HALF_PI_PARTS = {
    32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    64: (*_HALF_PI, -1.4973849048591698e-33),
}
# Past this, three parts of pi no longer give the remainder to full precision.
_REACH = {32: 2.0**16, 64: 2.0**30}


@dataclass(frozen=True)
class _Angle:
    """|x| as a count of quarter turns, and the sine and cosine of what remains."""

    turns: Term
    sine: Term
    cosine: Term
    hard: Term

    def sine_after(self, quarters: int) -> Term:
        turns = self.turns + quarters if quarters else self.turns
        value = (self.turns & 1).eq(quarters).pick(self.sine, self.cosine)
        return _flipped(value, turns << value.bits - 2)


def _flipped(value: Term, bits: Term) -> Term:
    """The value, negated where the top bit is set."""
    return (value.view("u") ^ bits.view("u") & 1 << value.bits - 1).view("f")


def _angle(x: Term) -> _Angle:
    size, magic = abs(x), 1.5 * 2**x.fraction_bits
    shifted = size.fma(2 / math.pi, magic)
    k, (first, second, third) = shifted - magic, _HALF_PI_PARTS[x.bits]
    r, r_low = k.fma(-second, k.fma(-first, size)), k * -third
    z = r * r
    sine = r + (r * z).fma(polynomial(z, coefficients.SIN[x.bits]), r_low)
    cosine = polynomial(z, [1, *coefficients.COS[x.bits]])
    return _Angle(shifted.view("u"), sine, cosine, size > _REACH[x.bits])


def sin(x: Term) -> Pair:
    angle = _angle(x)
    return _flipped(angle.sine_after(0), x), angle.hard


def cos(x: Term) -> Pair:
    angle = _angle(x)
    return angle.sine_after(1), angle.hard


def tan(x: Term) -> Pair:
    angle = _angle(x)
    odd = (angle.turns & 1).ne(0)
    value = odd.pick(-angle.cosine, angle.sine) / odd.pick(angle.sine, angle.cosine)
    return _flipped(value, x), angle.hard


def complex_exp(z: Pair) -> tuple[Pair, Term]:
    angle, size = _angle(z[1]), normal_exp(z[0])
    value = size * angle.sine_after(1), size * _flipped(angle.sine_after(0), z[1])
    return value, ~((abs(z[0]) < EXP_REACH[size.bits] - 2) & (abs(z[1]) <= _REACH[size.bits]))


def _odd(x: Term, square: Term, factors: list[float]) -> Term:
    return (x * square).fma(polynomial(square, factors), x)


def _turned(quarters: Term, factor: Term | float, angle: Term) -> Term:
    """`quarters * pi / 2 + factor * angle`."""
    high, low = split(angle, _HALF_PI)
    return quarters.fma(high, angle.fma(factor, quarters * low))


def arctan(x: Term) -> tuple[Term, None]:
    size = abs(x)
    steep = size > 1
    t = steep.pick(-1 / size.at_most(2.0**60), size)
    angle = _odd(t, t * t, coefficients.ATAN[x.bits])
    high, low = split(x, _HALF_PI)
    return steep.pick(angle + low + high, angle).copysign(x), None


def arctan2(y: Term, x: Term) -> Pair:
    rise, run = abs(y), abs(x)
    steep, left = rise > run, x.view("i") < 0
    longer = steep.pick(rise, run)
    t = steep.pick(run, rise) / longer
    angle = _odd(t, t * t, coefficients.ATAN[x.bits])
    quarters = steep.pick(1, left.pick(2, x.like(0)))
    value = _turned(quarters, (steep ^ left).pick(-1, x.like(1)), angle)
    return value.copysign(y), outside(longer, 2.0**-x.bias, math.inf)


def _half_arcsin(x: Term) -> Pair:
    """Whether |x| is over a half; and arccos(|x|) / 2 if it is, or else arcsin(|x|)."""
    size = abs(x)
    large = size > 0.5
    square = large.pick(size.fma(-0.5, 0.5), x * x)
    return large, _odd(large.pick(square.sqrt(), size), square, coefficients.ASIN[x.bits])


def arcsin(x: Term) -> Pair:
    large, angle = _half_arcsin(x)
    high, low = split(x, _HALF_PI)
    return large.pick(angle.fma(-2, high) + low, angle).copysign(x), abs(x) > 1


def arccos(x: Term) -> Pair:
    large, angle = _half_arcsin(x)
    quarters = large.pick((x < 0).pick(2, x.like(0)), 1)
    return _turned(quarters, large.pick(2, x.like(-1)), angle.copysign(x)), abs(x) > 1
