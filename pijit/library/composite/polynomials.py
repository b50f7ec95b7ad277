"""Evaluating polynomials, and fitting them."""

from __future__ import annotations

from typing import Any

from pijit.ir.types import FLOAT, fresh
from pijit.library.coercion import as_array, emit, expect, only_if, static_int
from pijit.library.composite.shared import common_size, computed_by, floating, laid_out, of_rank
from pijit.library.numpy.layouts import kept_order
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np

_MOST_TERMS = 32
_MOST_FITTED_TERMS = 8
_EPSILON = float(np.finfo(float).eps)


@rule(np.polyval)
def polyval(context: Context, p: Any, x: Any) -> Any:
    coefficients, points = of_rank(context, p, 1), as_array(context, x)
    count = coefficients.shape[0]
    only_if(isinstance(count, int) and 0 < count <= _MOST_TERMS, "a degree that varies")
    result = points.dtype.type(0)
    for k in range(count):
        result = apply(context, np.multiply, result, points) + coefficients[k]
    return laid_out(result, kept_order(context, points.value))


def _least_squares(design: Any, targets: Any) -> Any:
    """The solution, or None if the rank is short and NumPy is to warn of it."""
    solution, _, rank, _ = np.linalg.lstsq(design, targets, len(targets) * _EPSILON)
    return solution if rank == len(solution) else None


@rule(np.polyfit)
def polyfit(context: Context, x: Any, y: Any, deg: Any) -> Any:
    """LAPACK solves the same system as for NumPy, which spends most of its time in building it."""
    points, targets = (floating(of_rank(context, operand, 1)) + 0.0 for operand in (x, y))
    terms = static_int(context, deg) + 1
    only_if(points.dtype == targets.dtype == FLOAT.dtype, "numbers that are not float64")
    only_if(1 < terms <= _MOST_FITTED_TERMS, "this degree")
    size = common_size(context, points.shape[0], targets.shape[0])
    expect(context, size >= terms)
    powers = [emit(context, "full", 1.0, size), points]
    while len(powers) < terms:
        powers.append(powers[-1] * points)
    design = np.stack(powers[::-1], axis=1)
    lengths = np.sqrt((design * design).sum(0))
    expect(context, np.isfinite(lengths) & (lengths > 0))
    wanted = fresh(FLOAT.dtype, [terms])
    return computed_by(context, wanted, _least_squares, design / lengths, targets) / lengths
