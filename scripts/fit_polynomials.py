"""Fits the polynomials of the vector math routines, and prints their module. Needs mpmath.

python scripts/fit_polynomials.py > pijit/codegen/math/coefficients.py
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

mp.mp.dps = 60
POINTS = 400
HALF_LN2 = mp.log(2) / 2
LOG_REACH = (3 - 2 * mp.sqrt(2)) ** 2


@dataclass(frozen=True)
class Fit:
    """Minimise the greatest `weight * (target - P)` on a range, with one degree for each width."""

    form: str
    target: Callable
    weight: Callable
    span: tuple
    degrees: dict[int, int]


def odd(form, function, reach, degrees):
    """`function(x) = x + x**3 P(x**2)`, in relative error."""
    return Fit(
        f"{form}(x) = x + x**3 P(x**2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, reach**2),
        degrees,
    )


def exp_rest(x):
    return (mp.expm1(x) - x) / x**2


def atanh_rest(z):
    return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def scaled_erfc(x):
    return mp.erfc(x) * mp.exp(x * x)


EXP_SPAN = (-HALF_LN2, HALF_LN2)
FITS = {
    "EXP": Fit(
        "exp(x) = 1 + x + x**2 P(x)", exp_rest, lambda x: x**2 / mp.exp(x), EXP_SPAN, {32: 4, 64: 9}
    ),
    "EXPM1": Fit(
        "expm1(x) = x + x**2 P(x)",
        exp_rest,
        lambda x: abs(x**2 / mp.expm1(x)),
        EXP_SPAN,
        {32: 4, 64: 10},
    ),
    "EXP2": Fit(
        "2**x = 1 + x P(x)",
        lambda x: (2**x - 1) / x,
        lambda x: abs(x) / 2**x,
        (-0.5, 0.5),
        {32: 5, 64: 10},
    ),
    "LOG1P": Fit(
        "log1p(x) = x + x**2 P(x)",
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: abs(x**2 / mp.log1p(x)),
        (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
        {32: 8},
    ),
    "ATANH": Fit(
        "2 atanh(x) = 2 x + x**3 P(x**2)",
        atanh_rest,
        lambda z: z / 2,
        (0, LOG_REACH),
        {32: 3, 64: 6},
    ),
    "ATANH_TAIL": Fit(
        "2 atanh(x) = 2 x + 2/3 x**3 + x**5 P(x**2)",
        lambda z: (atanh_rest(z) - mp.mpf(2) / 3) / z,
        lambda z: z * z / 2,
        (0, LOG_REACH),
        {64: 6},
    ),
    "SIN": odd("sin", mp.sin, mp.pi / 4 + 0.005, {32: 2, 64: 5}),
    "COS": Fit(
        "cos(x) = 1 + x**2 P(x**2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        (0, (mp.pi / 4 + 0.005) ** 2),
        {32: 3, 64: 6},
    ),
    "ATAN": odd("atan", mp.atan, mp.mpf(1), {32: 7, 64: 19}),
    "ASIN": odd("asin", mp.asin, mp.mpf(0.5), {32: 4, 64: 11}),
    "ERF": Fit(
        "erf(x) = x + x P(x**2), up to 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        (0, 1),
        {32: 6, 64: 11},
    ),
    "ERF_TAIL": Fit(
        "erf(x) = 1 - 2**P(x - 1), from 1 to 6",
        lambda u: mp.log(mp.erfc(u + 1), 2),
        lambda u: mp.erfc(u + 1) + mp.mpf(2) ** -50,
        (0, 5),
        {32: 7, 64: 17},
    ),
}


def minimax(columns, wanted):
    """Lawson's method: least squares, reweighted until the largest errors are level."""
    basis, triangle = np.linalg.qr(columns)
    emphasis = np.ones(len(wanted))
    for _ in range(200):
        root = np.sqrt(emphasis)
        found = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        emphasis *= np.abs(basis @ found - wanted) + 1e-300
        emphasis = emphasis / emphasis.max() + 1e-12
    return np.linalg.solve(triangle, found)


def solve(fit, bits):
    """Round the coefficients one at a time, and let the later ones make up for it.

    Each correction is found in float64, from errors that are worked out in high precision.
    """
    low, high = map(mp.mpf, fit.span)
    angles = (mp.pi * (n + 0.5) / POINTS for n in range(POINTS))
    points = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    rows = [(x, fit.target(x), fit.weight(x)) for x in points]
    count = fit.degrees[bits] + 1
    columns = np.array([[float(weight * x**n) for n in range(count)] for x, _, weight in rows])
    real, found = np.float32 if bits == 32 else np.float64, [mp.mpf(0)] * count

    def errors():
        return np.array([float(w * (y - mp.polyval(found, x, asc=True))) for x, y, w in rows])

    for fixed in (0, 0, *range(count + 1)):
        found[:fixed] = [mp.mpf(float(real(float(number)))) for number in found[:fixed]]
        if fixed < count:
            for n, correction in enumerate(minimax(columns[:, fixed:], errors()), fixed):
                found[n] += float(correction)
    return list(map(float, found)), np.abs(errors()).max()


def solve_erfc(degree, reach):
    """A ratio that is 1 at 0 and interpolates `scaled_erfc`, at nodes moved to level the error."""
    gaps = np.sin(np.pi * (np.arange(2 * degree + 2) + 0.5) / (2 * degree + 2))

    def place(fraction):
        t = mp.mpf(fraction) * reach / (reach + 3)
        return 3 * t / (1 - t)

    def error(x):
        ratio = mp.polyval(above, x, asc=True) / mp.polyval(below, x, asc=True)
        return float(abs(ratio / scaled_erfc(x) - 1))

    for _ in range(60):
        edges = np.append(0, gaps.cumsum() / gaps.sum())
        nodes = [(x, scaled_erfc(x)) for x in map(place, edges[1:-1])]
        powers = range(1, degree + 2)
        rows = [[*(x**n for n in powers[:-1]), *(-y * x**n for n in powers)] for x, y in nodes]
        found = list(mp.lu_solve(rows, [y - 1 for _, y in nodes]))
        above, below = [1, *found[:degree]], [1, *found[degree:]]
        probes = np.append((edges[:-2] + edges[1:-1]) / 2, 1)
        errors = np.array([error(place(fraction)) for fraction in probes])
        gaps *= (errors / errors.max()) ** -0.05
    return list(map(float, above)), list(map(float, below)), errors.max()


def show(name, form, by_width):
    print(f"\n# {form}\n{name} = {{")
    for bits, (coefficients, error) in by_width.items():
        print(f"    {bits}: [  # error 2**{np.log2(error):.1f}")
        print(*(f"        {number!r}," for number in coefficients), "    ],", sep="\n")
    print("}")


def main():
    print('"""Minimax polynomials by width in bits, constant term first.\n')
    print('Written by scripts/fit_polynomials.py. Errors are those of exact arithmetic.\n"""')
    for name, fit in FITS.items():
        show(name, fit.form, {bits: solve(fit, bits) for bits in fit.degrees})
    ratios = {32: solve_erfc(4, 10)}
    for part, (name, letter) in enumerate((("ERFC_ABOVE", "P"), ("ERFC_BELOW", "Q"))):
        form = f"{letter} of erfc(x) = exp(-x**2) P(x) / Q(x), from 0 until that underflows"
        show(name, form, {bits: (ratio[part], ratio[2]) for bits, ratio in ratios.items()})


if __name__ == "__main__":
    main()
