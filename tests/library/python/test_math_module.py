"""The functions of `math` that are restated in several ops."""

import itertools
import math


def test_integers(agrees, declines):
    for n in (0, 1, 7, 20):
        agrees(math.factorial, n)
    for pair in itertools.product((0, -4, 6), repeat=2):
        agrees(math.lcm, *pair)
    declines(math.factorial, -1)
    declines(math.factorial, 21, modes=("inputs",))
    declines(math.lcm, 2**62, 3, modes=("inputs",))


def test_reals(agrees, declines):
    for x in (-2.75, -3.0, 0.0, 0.5, 1e300, math.nan):
        agrees(math.modf, x)
        agrees(math.remainder, x, 2)
        agrees(math.nextafter, x, -1.0)
    for x in (-2.75, 3, 1e300, 3e-308):
        agrees(math.frexp, x)
        agrees(math.ulp, x)
        agrees(math.ldexp, x, -9)
    declines(math.ldexp, 1e300, 99)
    declines(math.frexp, 5e-324, modes=("inputs",))
    declines(math.remainder, 1.0, 0.0)
