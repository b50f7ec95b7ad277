"""Decompositions of SciPy's solvers, filters, distances and quadrature.

Each takes the library's own function first, and leaves to it the forms that it does not cover.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pijit.library.decompositions.markers import detached, special_function
from pijit.library.decompositions.of_numpy import MODES, cholesky, convolve, floats
from pijit.library.registry import decomposes

__pijit_prelude__ = True

_decomposes = functools.partial(decomposes, takes_original=True)


@_decomposes("scipy.linalg.cho_factor")
def _cho_factor(
    own: Any, a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The other triangle holds the matrix's own entries, or zeros: a trial shows which."""
    is_kept = own(np.ones((2, 2)) + np.eye(2), True)[0][0, 1]
    other = np.triu(a, 1) if lower else np.tril(a, -1)
    return cholesky(a, upper=not lower) + is_kept * other, lower


@_decomposes("scipy.linalg.lu_factor")
def _lu_factor(own: Any, a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    if a.ndim != 2 or a.dtype.kind == "c":
        return own(a, overwrite_a, check_finite)
    # Where two pivots nearly tie, only the library knows which it took.
    lu, pivots = floats(a), own(detached(a), False, check_finite)[1]
    for k in range(len(pivots)):
        _swap(lu, k, pivots[k])
        if lu[k, k] != 0:
            lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return lu, pivots


def _swap(rows: Any, first: Any, second: Any) -> None:
    held = rows[first] * 1  # a copy, of a row or of a number
    rows[first] = rows[second]
    rows[second] = held


@_decomposes("scipy.linalg.lu_solve")
def _lu_solve(own: Any, factors: Any, b: Any, *, check_finite: bool = True) -> Any:
    lu, pivots = factors
    if lu.ndim != 2 or np.ndim(b) > 2:
        return own(factors, b, check_finite=check_finite)
    x = floats(b).astype(np.result_type(lu.dtype, np.asarray(b).dtype))
    for k in range(len(pivots)):
        _swap(x, k, pivots[k])
    for k in range(1, len(lu)):
        x[k] -= lu[k, :k] @ x[:k]
    for k in range(len(lu) - 1, -1, -1):
        x[k] = (x[k] - lu[k, k + 1 :] @ x[k + 1 :]) / lu[k, k]
    return x


@_decomposes("scipy.linalg.solve_banded")
def _solve_banded(own: Any, l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True) -> Any:
    """Elimination with row pivoting, which widens the upper band by the lower."""
    (below, above), count = l_and_u, ab.shape[-1]
    if ab.ndim != 2 or np.ndim(b) > 2:
        return own(l_and_u, ab, b, check_finite=check_finite)
    x, middle = floats(b).astype(np.result_type(ab.dtype, b.dtype, 1.0)), below + above
    band = np.zeros((middle + below + 1, count), x.dtype)
    band[below:] = ab
    for k in range(count):
        last, best, end = min(below, count - 1 - k), 0, min(k + middle + 1, count)
        for i in range(1, last + 1):
            best = i if abs(band[middle + i, k]) > abs(band[middle + best, k]) else best
        _swap(x, k, k + best)
        for j in range(k, end):
            top = middle + k - j
            band[top, j], band[top + best, j] = band[top + best, j], band[top, j]
        for i in range(1, last + 1):
            share = band[middle + i, k] / band[middle, k]
            x[k + i] -= share * x[k]
            for j in range(k + 1, end):
                band[middle + k + i - j, j] -= share * band[middle + k - j, j]
    for k in range(count - 1, -1, -1):
        for j in range(k + 1, min(k + middle + 1, count)):
            x[k] -= band[middle + k - j, j] * x[j]
        x[k] /= band[middle, k]
    return x


@_decomposes("scipy.linalg.block_diag")
def _block_diag(own: Any, *arrays: Any) -> Any:
    rows, columns, dtype = 0, 0, np.asarray(arrays[0]).dtype
    for array in arrays:
        if np.ndim(array) > 2:
            return own(*arrays)
        block = np.atleast_2d(array)
        rows, columns = rows + block.shape[0], columns + block.shape[1]
        dtype = np.result_type(dtype, block.dtype)
    result, row, column = np.zeros((rows, columns), dtype), 0, 0
    for array in arrays:
        block = np.atleast_2d(array)
        result[row : row + block.shape[0], column : column + block.shape[1]] = block
        row, column = row + block.shape[0], column + block.shape[1]
    return result


@_decomposes("scipy.signal.lfilter")
def _lfilter(own: Any, b: Any, a: Any, x: Any) -> Any:
    forward, back, signal = np.atleast_1d(b), np.atleast_1d(a), np.asarray(x)
    if signal.ndim != 1:
        return own(b, a, x)
    y = np.zeros(len(signal), np.result_type(forward.dtype, back.dtype, signal.dtype, 1.0))
    for n in range(len(y)):
        for k in range(min(len(forward), n + 1)):
            y[n] += forward[k] * signal[n - k]
        for k in range(1, min(len(back), n + 1)):
            y[n] -= back[k] * y[n - k]
        y[n] /= back[0]
    return y


@_decomposes("scipy.signal.convolve", "scipy.signal.convolve2d", "scipy.signal.fftconvolve")
def _convolve(own: Any, in1: Any, in2: Any, mode: str = "full") -> Any:
    first, second = np.asarray(in1), np.asarray(in2)
    if first.ndim != second.ndim or first.ndim not in (1, 2) or mode not in MODES:
        return own(in1, in2, mode)
    if first.ndim == 1:
        return convolve(first, second)[_kept(len(first), len(second), mode)]
    (rows, columns), (height, width) = first.shape, second.shape
    full = np.zeros((rows + height - 1, columns + width - 1), np.result_type(first, second))
    for i in range(height):
        for j in range(width):
            full[i : i + rows, j : j + columns] += second[i, j] * first
    return full[_kept(rows, height, mode), _kept(columns, width, mode)]


def _kept(first: int, second: int, mode: str) -> slice:
    if mode == "same":
        return slice((second - 1) // 2, (second - 1) // 2 + first)
    if mode == "valid":
        return slice(min(first, second) - 1, max(first, second))
    return slice(0, first + second - 1)


def _length(gaps: Any, metric: Any) -> Any:
    if metric == "cityblock":
        return np.abs(gaps).sum(-1)
    return (gaps**2).sum(-1) if metric == "sqeuclidean" else np.sqrt((gaps**2).sum(-1))


_METRICS = ("euclidean", "sqeuclidean", "cityblock")


@_decomposes("scipy.spatial.distance.cdist")
def _cdist(own: Any, XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    first, second = np.asarray(XA, np.float64), np.asarray(XB, np.float64)
    if metric not in _METRICS or first.ndim != 2 or second.ndim != 2:
        return own(XA, XB, metric)
    return _length(first[:, None] - second, metric)


@_decomposes("scipy.spatial.distance.pdist")
def _pdist(own: Any, X: Any, metric: Any = "euclidean") -> Any:
    points = np.asarray(X, np.float64)
    if metric not in _METRICS or points.ndim != 2:
        return own(X, metric)
    first, second = np.triu_indices(len(points), 1)
    return _length(points[first] - points[second], metric)


@_decomposes("scipy.integrate.trapezoid")
def _trapezoid(own: Any, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


@_decomposes("scipy.integrate.cumulative_trapezoid")
def _cumulative_trapezoid(
    own: Any, y: Any, x: Any = None, dx: Any = 1.0, *, initial: Any = None
) -> Any:
    if np.ndim(y) != 1 or not (initial is None or initial == 0):
        return own(y, x, dx, initial=initial)
    heights = np.asarray(y)
    sums = np.cumsum((dx if x is None else np.diff(x)) * (heights[1:] + heights[:-1]) / 2.0)
    return sums if initial is None else np.concatenate([np.zeros(1, sums.dtype), sums])


def _quotient(top: Any, bottom: Any) -> Any:
    """Where points repeat, SciPy leaves out the terms that would divide by zero."""
    return top / bottom if bottom != 0 else np.float64(0)


@_decomposes("scipy.integrate.simpson")
def _simpson(own: Any, y: Any, x: Any = None, *, dx: Any = 1.0) -> Any:
    """A parabola through each pair of intervals. An odd one out takes the last three points'."""
    if np.ndim(y) != 1:
        return own(y, x, dx=dx)
    heights = np.asarray(y)
    if len(heights) < 3:
        return np.trapezoid(heights, x, dx)
    widths, total = np.ones(len(heights) - 1) * dx if x is None else np.diff(x), np.float64(0)
    for k in range(0, len(widths) - 1, 2):
        a, b = widths[k], widths[k + 1]
        ratio = _quotient(a, b)
        ends = heights[k] * (2 - _quotient(1.0, ratio)) + heights[k + 2] * (2 - ratio)
        total += (a + b) / 6 * (ends + heights[k + 1] * _quotient((a + b) ** 2, a * b))
    if len(widths) % 2:
        a, b = widths[-2], widths[-1]
        total += heights[-1] * _quotient(b * (2 * b + 3 * a), 6 * (a + b))
        total += heights[-2] * _quotient(b * (b + 3 * a), 6 * a)
        total -= heights[-3] * _quotient(b**3, 6 * a * (a + b))
    return total


@_decomposes("scipy.special.yn")
def _yn(own: Any, n: Any, x: Any, /) -> Any:
    return special_function("yv")(np.trunc(n * 1.0), x)


@_decomposes("scipy.special.kn")
def _kn(own: Any, n: Any, x: Any, /) -> Any:
    return special_function("kv")(np.trunc(n * 1.0), x)


@_decomposes("scipy.special.multigammaln")
def _multigammaln(own: Any, a: Any, d: Any) -> Any:
    total = d * (d - 1) * np.log(np.pi) / 4 + np.zeros_like(a, np.float64)
    for k in range(d):
        total = total + special_function("gammaln")(a - k / 2)
    return total
