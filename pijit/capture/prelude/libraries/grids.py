"""Chooses, in CPython, the points at which a derivative samples an integrand or an ODE.

Points that suit the function need not suit its derivative: a state at rest allows any step, though
a change of parameter would set it moving. So each is chosen for the function together with its
sensitivity, which is its difference from a copy whose variables have all been nudged.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from pijit.capture.prelude.libraries.purity import unchanged
from pijit.capture.prelude.libraries.support import NUDGE
from pijit.errors import GradientError

STAGES = 6
_ORDER = 21
_MOST_INTERVALS, _MOST_STEPS = 2000, 50_000
# The tightest is what the rounding in a sensitivity allows.
_TIGHTEST, _LOOSEST = 1e-8, 1e-6


def _sensitivity(value: Any, other: Any) -> Any:
    """A nudge may leave the function's domain, and then says nothing."""
    return np.nan_to_num((other - value) / NUDGE, nan=0.0, posinf=0.0, neginf=0.0)


def _spread(u: Any, a: float, b: float) -> tuple[Any, Any]:
    """Maps (0, 1) to the range of an integral, as `solvers.quad` reads it, with the slope."""
    sign = 1.0 if a < b else -1.0
    if math.isfinite(a) and math.isfinite(b):
        return u, np.ones_like(u)
    if math.isfinite(a) or math.isfinite(b):
        return (sign if math.isfinite(a) else -sign) * (1 - u) / u, sign / u**2
    return 1 / (1 - u) - 1 / u, sign * (1 / (1 - u) ** 2 + 1 / u**2)


def quadrature(plain: Any, nudged: Any, a: float, b: float, points: Any) -> tuple[Any, Any]:
    """Nodes and weights. On a finite range they are for the unit interval."""
    origin = a if math.isfinite(a) else b if math.isfinite(b) else 0.0
    stretch = b - a if math.isfinite(a) and math.isfinite(b) else 1.0

    def sampled(u: float) -> Any:
        node, slope = _spread(np.float64(u), a, b)
        value, other = (f(float(origin + stretch * node), *args) for f, args in (plain, nudged))
        return slope * np.array([value, _sensitivity(value, other)], np.float64)

    breaks = None if points is None or a == b else [(point - a) / stretch for point in points]
    options = {"epsrel": _TIGHTEST * 10, "limit": _MOST_INTERVALS, "points": breaks}
    with np.errstate(all="ignore"), unchanged(plain, nudged):
        integrate = sys.modules["scipy.integrate"].quad_vec
        total, error, report = integrate(sampled, 0, 1, full_output=True, **options)
        size = np.abs(report.integrals).sum()
        if not (np.isfinite(total).all() and error <= _LOOSEST * size + 1e-200):
            raise GradientError("the derivative of this integral does not converge")
    roots, weights = np.polynomial.legendre.leggauss(_ORDER)
    middles, halves = report.intervals.mean(1)[:, None], np.diff(report.intervals) / 2
    nodes, slopes = _spread((middles + halves * roots).ravel(), a, b)
    return nodes, slopes * (halves * weights).ravel()


def steps(plain: Any, nudged: Any, times: Any, values: Any, rtol: Any) -> tuple[Any, ...]:
    """For each step, the interval of `times` in which it lies and its ends as shares of that.
    Then the offsets of the method's stages, and the weights that give each next stage's state."""
    (rate, start), (other_rate, other_start) = plain, nudged
    method, count = sys.modules["scipy.integrate"].RK45, len(start)

    def rates(t: float, state: Any) -> Any:
        found = rate(t, state[:count].copy())
        other = other_rate(t, state[:count] + NUDGE * state[count:])
        return np.concatenate([found, _sensitivity(found, other)])

    tolerance = np.clip(_TIGHTEST if rtol is None else np.min(rtol), _TIGHTEST, _LOOSEST)
    scales = np.abs(np.vstack([values, start])).max(0)
    scales[scales == 0] = 1e-3 * (scales.max() or 1.0)
    limits = {"rtol": tolerance, "atol": np.concatenate([scales / 100, scales * 10]) * tolerance}
    state, reached = np.concatenate([start, _sensitivity(start, other_start)]), list[float]()
    with np.errstate(all="ignore"), unchanged(plain, nudged):
        solver = method(rates, times[0], state, times[-1], **limits)
        while solver.status == "running" and len(reached) < _MOST_STEPS:
            solver.step()
            reached.append(solver.t)
    if solver.status != "finished":
        raise GradientError("this equation is too stiff for its derivative to be integrated")
    grid, intervals, starts, ends = np.sort(reached), [], [], []
    for k in range(len(times) - 1):
        low, high = sorted(times[k : k + 2])
        inside = grid[np.searchsorted(grid, low, "right") : np.searchsorted(grid, high)]
        shares = np.sort((inside - times[k]) / (times[k + 1] - times[k])).tolist()
        intervals += [k] * (len(shares) + 1)
        starts += [0.0, *shares]
        ends += [*shares, 1.0]
    tableau = np.vstack([np.pad(method.A[1:], ((0, 0), (0, 1))), method.B])
    return np.array(intervals, np.int64), np.array(starts), np.array(ends), method.C.copy(), tableau
