"""The values of piecewise polynomials and B-splines, in SciPy's order of operations.

The arithmetic is on Python's floats, which like SciPy's C report no floating-point errors.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pijit.capture.grad.primitives import refuse
from pijit.capture.prelude.containers import is_as_usual
from pijit.capture.prelude.libraries.support import (
    Proxy,
    constants,
    gives_ndarrays,
    is_doubles,
    is_real,
    scipy_class,
)
from pijit.capture.prelude.protocols import in_cpython
from pijit.library.decompositions.markers import derived_as

__pijit_prelude__ = HIDES_ITS_FRAMES = True

_LINEAR_ENDS = ("not-a-knot", "natural", "clamped")
_PIECEWISE = (
    *("PPoly", "CubicSpline", "CubicHermiteSpline", "PchipInterpolator", "Akima1DInterpolator"),
)


def _holder(spline: Any) -> Any:
    """The object that has the tables, which in newer releases is a delegate. None if the results
    are another library's arrays."""
    if hasattr(spline, "_xp"):
        return spline._delegate_to if gives_ndarrays(spline._xp.asarray) else None
    return spline if gives_ndarrays(getattr(spline, "_asarray", np.asarray)) else None


def _table(spline: Any, name: str, private: str) -> Any:
    """Some releases keep their arrays behind properties."""
    return getattr(spline, private) if hasattr(spline, private) else getattr(spline, name)


def _is_covered(spline: Any, knots: Any, c: Any, x: Any, nu: Any) -> bool:
    if not (is_doubles(knots) and is_doubles(c) and is_real(x) and type(nu) is int):
        return False
    return is_as_usual(bool((nu >= 0) & (spline.axis == 0) & (knots[0] < knots[-1])))


def _mapped(value_at: Any, knots: Any, c: Any, tail: Any, x: Any, *options: Any) -> Any:
    """`tail` is the shape of the value at one point, which the last axes of `c` have."""
    points = np.asarray(x, np.float64)
    result = np.empty(points.shape + tail)
    if points.ndim == 0 and not tail:
        result[()] = value_at(knots, c, float(points), *options)
        return result
    flat = points.reshape(-1)
    rows = result.reshape((len(flat), *tail))
    for index in range(len(flat)):
        if tail:
            for column in range(tail[0]):
                rows[index, column] = value_at(knots, c[..., column], float(flat[index]), *options)
        else:
            rows[index] = value_at(knots, c, float(flat[index]), *options)
    return result


def _wrapped(point: float, low: float, high: float) -> float:
    return float(low + np.remainder(point - low, high - low))


def _piece_at(knots: Any, c: Any, point: float, nu: int, extrapolate: Any) -> float:
    low, high = float(knots[0]), float(knots[-1])
    if extrapolate == "periodic":
        point, extrapolate = _wrapped(point, low, high), False
    if point != point or not (extrapolate or low <= point <= high):
        return math.nan
    piece = min(max(int(np.searchsorted(knots, point, "right")) - 1, 0), len(knots) - 2)
    offset, total, power = point - float(knots[piece]), 0.0, 1.0
    for degree in range(nu, len(c)):
        factor = 1.0
        for step in range(nu):
            factor *= degree - step
        total += float(c[len(c) - 1 - degree, piece]) * power * factor
        power *= offset
    return total


def piecewise(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None, *, _own: Any) -> Any:
    if scipy_class(self) in _PIECEWISE and (spline := _holder(self)) is not None:
        knots, c = _table(spline, "x", "_x"), _table(spline, "c", "_c")
        is_covered = _is_covered(spline, knots, c, x, nu) and c.ndim <= 3
        if is_covered and is_as_usual(c.shape[1] == len(knots) - 1):
            mode = spline.extrapolate if extrapolate is None else extrapolate
            return _mapped(_piece_at, knots, c, c.shape[2:], x, nu, mode)
    return in_cpython(_own, self, x, nu, extrapolate)


def _basis_at(knots: Any, c: Any, point: float, k: int, nu: int, extrapolate: Any) -> float:
    """The Cox-de Boor recurrence, whose last `nu` rounds differentiate."""
    count = len(knots) - k - 1
    low, high = float(knots[k]), float(knots[count])
    if extrapolate == "periodic":
        point, extrapolate = _wrapped(point, low, high), False
    if point != point or not (extrapolate or low <= point <= high):
        return math.nan
    piece = min(max(int(np.searchsorted(knots, point, "right")) - 1, k), count - 1)
    basis = np.ones(k + 1)
    for order in range(1, k + 1):
        carried = 0.0
        for n in range(order):
            left, right = float(knots[piece + n + 1 - order]), float(knots[piece + n + 1])
            if left == right:
                basis[n], carried = carried, 0.0
            elif order <= k - nu:
                share = float(basis[n]) / (right - left)
                basis[n], carried = carried + share * (right - point), share * (point - left)
            else:
                share = order * float(basis[n]) / (right - left)
                basis[n], carried = carried - share, share
        basis[order] = carried
    total = 0.0
    for n in range(k + 1):
        total += float(c[piece + n - k]) * float(basis[n])
    return total


def b_spline(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None, *, _own: Any) -> Any:
    if scipy_class(self) == "BSpline" and (spline := _holder(self)) is not None:
        knots, c, k = _table(spline, "t", "_t"), _table(spline, "c", "_c"), spline.k
        if _is_covered(spline, knots, c, x, nu) and c.ndim <= 2 and is_as_usual(nu <= k):
            mode = spline.extrapolate if extrapolate is None else extrapolate
            return _mapped(_basis_at, knots, c, c.shape[1:], x, k, nu, mode)
    return in_cpython(_own, self, x, nu, extrapolate)


def _is_fitpack(tck: Any, x: Any, nu: Any, ext: Any) -> bool:
    """Whether these are the knots, coefficients and degree of a curve that is extrapolated."""
    if not (type(tck) in (tuple, list) and len(tck) == 3 and type(nu) is type(ext) is int):
        return False
    knots, c, k = tck
    if not (is_doubles(knots) and is_doubles(c) and type(k) is int and is_real(x)):
        return False
    if not (knots.ndim == c.ndim == 1 and nu == ext == 0):
        return False
    return is_as_usual(bool(0 < k <= 5 and len(c) >= len(knots) - k - 1 > k and np.size(x)))


def splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0, *, _own: Any) -> Any:
    if _is_fitpack(tck, x, der, ext):
        return _mapped(_basis_at, tck[0], tck[1], (), x, tck[2], 0, True)
    return in_cpython(_own, x, tck, der, ext)


def univariate(self: Any, x: Any, nu: Any = 0, ext: Any = None, *, _own: Any) -> Any:
    if _is_fitpack(tck := self._eval_args, x, nu, self.ext if ext is None else ext):
        return _mapped(_basis_at, tck[0], tck[1], (), x, tck[2], 0, True)
    return in_cpython(_own, self, x, nu, ext)


def tabulated(self: Any, x: Any, *, _own: Any) -> Any:
    """`interp1d` of numbers, whose own formula is inlined."""
    if scipy_class(self) == "interp1d" and is_real(x) and self._y_extra_shape == ():
        points = np.asarray(x)
        if is_doubles(self.x) and is_doubles(self._y) and points.dtype.itemsize == 8:
            flat = points.astype(np.float64).ravel()
            if self._extrapolate or not ((flat < self.x[0]) | (flat > self.x[-1])).any():
                return self._call(self, flat).reshape(points.shape)
            if not self.bounds_error:
                found = self._call(self, flat)
                found[flat < self.x[0]] = self._fill_value_below
                found[flat > self.x[-1]] = self._fill_value_above
                return found.reshape(points.shape)
    return in_cpython(_own, self, x)


class Fitted(Proxy):
    """Stands for a cubic spline through heights that are differentiated."""

    __slots__ = ("_cls", "c", "extrapolate", "x")

    def __init__(self, cls: Any, x: Any, c: Any, extrapolate: Any) -> None:
        self._cls, self.x, self.c, self.extrapolate = cls, x, c, extrapolate

    def _made_real(self) -> Any:
        return self._cls.construct_fast(self.c, self.x, self.extrapolate)

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        mode = self.extrapolate if extrapolate is None else extrapolate
        return _mapped(_piece_at, self.x, self.c, (), x, nu, mode)


def _cardinal(cls: Any, knots: Any, heights: Any, ends: Any) -> Any:
    """The spline's knots and coefficients, and those of a spline for each height alone."""
    if np.ndim(heights) != 1 or np.iscomplexobj(heights) or ends not in _LINEAR_ENDS:
        return refuse("this form of spline has no derivative by its heights")
    spline, units = cls(knots, heights, 0, ends), cls(knots, np.eye(len(heights)), 0, ends)
    return tuple(np.array(table, order="C") for table in (spline.x, spline.c, units.c))


def fitted(
    cls: Any, x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Fitted:
    """The coefficients are linear in the heights."""
    knots, c, units = in_cpython(_cardinal, cls, x, constants(y), bc_type)
    moved = derived_as(c, units @ np.asarray(y, np.float64))
    return Fitted(cls, knots, moved, True if extrapolate is None else extrapolate)
