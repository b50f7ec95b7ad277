"""Derivatives of SciPy's root finders and integrators, whose callbacks hold differentiated values.

SciPy gives the value, from a copy of the callback whose variables are constants. The callback
itself is then inlined in a short computation that has the same result, and so gives the derivative:

    a root          Newton steps from the root, which is the implicit function theorem
    an integral     a Gauss-Legendre sum
    an ODE          Dormand-Prince steps, on a grid that is held fixed

That is sound only for a callback with no side effects, which `purity.py` checks.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from pijit.capture.grad.primitives import begin, push
from pijit.capture.prelude.libraries import grids, purity
from pijit.capture.prelude.libraries.support import Result, constants, derivative_depth, nudged
from pijit.capture.prelude.protocols import in_cpython
from pijit.errors import GradientError
from pijit.library.decompositions.markers import derived_as, detached

__pijit_prelude__ = REPEATS_CALLBACKS = True


def _as_tuple(args: Any) -> Any:
    return args if isinstance(args, tuple) else () if args is None else (args,)


def _by_scipy(own: Any, /, *args: Any, **kwargs: Any) -> Any:
    return in_cpython(functools.partial(own, *args, **kwargs))


def _solved(solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _by_scipy(purity.solved, solver, *args, **kwargs)


def _slope(function: Any, point: Any, direction: Any, args: Any) -> Any:
    region, (moving,) = begin((point,), None, None, (direction,))
    return push(region, function(moving, *args))


def _first(function: Any, x: Any, *args: Any) -> Any:
    return np.sum(function(x, *args))


def _refuse_flat_root() -> None:
    raise GradientError("a root at which the function is flat has no derivative")


def _moved_root(function: Any, found: Any, args: Any) -> Any:
    """Each step with the slope held fixed makes one more order of derivative right."""
    root, residual = detached(float(found)), functools.partial(_first, function)
    slope = detached(_slope(residual, root, 1.0, args))
    if slope == 0:
        in_cpython(_refuse_flat_root)
    for _ in range(derivative_depth()):
        root = derived_as(detached(root), root - residual(root, *args) / slope)
    return derived_as(detached(found), root)


def bracketed(f: Any, a: Any, b: Any, args: Any = (), *rest: Any, _own: Any, **options: Any) -> Any:
    if len(rest) > 3 or options.get("full_output") or not options.get("disp", True):
        return _by_scipy(_own, f, a, b, args, *rest, **options)
    found = _solved(_own, *constants((f, a, b, args, *rest)), **constants(options))
    return _moved_root(f, found, _as_tuple(args))


def newton(
    func: Any, x0: Any, fprime: Any = None, args: Any = (), *, _own: Any, **options: Any
) -> Any:
    if np.ndim(x0) or options.get("full_output") or not options.get("disp", True):
        return _by_scipy(_own, func, x0, fprime, args, **options)
    found = _solved(_own, *constants((func, x0, fprime, args)), **constants(options))
    return _moved_root(func, found, args)


def _flat(function: Any, x: Any, *args: Any) -> Any:
    return np.ravel(np.asarray(function(x, *args), np.float64))


def _moved_roots(function: Any, found: Any, args: Any) -> Any:
    roots, residual = detached(found), functools.partial(_flat, function)
    units, slopes = np.eye(len(roots)), np.empty((len(roots), len(roots)))
    for column in range(len(roots)):
        slopes[:, column] = detached(_slope(residual, roots, units[column], args))
    for _ in range(derivative_depth()):
        roots = derived_as(detached(roots), roots - np.linalg.solve(slopes, residual(roots, *args)))
    return roots


def _converged_fsolve(own: Any, /, *args: Any, **options: Any) -> Any:
    roots, _, status, message = own(*args, full_output=True, **options)
    if status != 1:
        raise GradientError(f"fsolve found no root, so there is no derivative: {message}")
    return roots


def fsolve(func: Any, x0: Any, args: Any = (), *, _own: Any, **options: Any) -> Any:
    if "full_output" in options:
        return _by_scipy(_own, func, x0, args, **options)
    found = _solved(
        functools.partial(_converged_fsolve, _own),
        *constants((func, x0, args)),
        **constants(options),
    )
    return _moved_roots(func, found, _as_tuple(args))


def _converged_root(own: Any, /, *args: Any, **options: Any) -> Any:
    result = own(*args, **options)
    if not result.success:
        raise GradientError(f"root found no root, so there is no derivative: {result.message}")
    return result, result.x


def root(fun: Any, x0: Any, args: Any = (), *, _own: Any, **options: Any) -> Any:
    """The method "lm" may stop at a least square that is no root."""
    if options.get("jac") is True or options.get("method", "hybr") != "hybr":
        return _by_scipy(_own, fun, x0, args, **options)
    given = constants((fun, x0, args))
    result, found = _solved(functools.partial(_converged_root, _own), *given, **constants(options))
    return Result(result, {"x": _moved_roots(fun, found, _as_tuple(args))})


def quad(func: Any, a: Any, b: Any, args: Any = (), *, _own: Any, **options: Any) -> Any:
    if options.get("full_output") or options.get("complex_func") or "weight" in options:
        return _by_scipy(_own, func, a, b, args, **options)
    args, (low, high) = _as_tuple(args), constants((a, b))
    value, error = _solved(_own, *constants((func, a, b, args)), **constants(options))
    pair = constants((func, args)), nudged((func, args))
    nodes, weights = in_cpython(
        grids.quadrature, *pair, low, high, constants(options.get("points"))
    )
    origin = a if abs(low) < math.inf else b if abs(high) < math.inf else 0.0
    stretch = b - a if abs(low) < math.inf and abs(high) < math.inf else 1.0
    total = 0.0
    for k in range(len(nodes)):
        total += float(weights[k]) * float(func(float(origin + stretch * nodes[k]), *args))
    return derived_as(detached(value), stretch * total), detached(error)


def _rate(function: Any, is_time_first: Any, args: Any, t: Any, y: Any) -> Any:
    rate = function(t, y, *args) if is_time_first else function(y, t, *args)
    return np.ravel(np.asarray(rate, np.float64))


def _path(rate: Any, y0: Any, times: Any, values: Any, rtol: Any) -> Any:
    """The state at each time, a row for each. `values` are SciPy's, and only set the scale."""
    pair = constants((rate, y0)), nudged((rate, y0))
    plan = in_cpython(grids.steps, *pair, detached(times), values, constants(rtol))
    intervals, starts, ends, offsets, tableau = detached(plan)
    path, y = np.empty((len(times), len(y0))), y0
    path[0] = y0
    for n in range(len(intervals)):
        k = intervals[n]
        span = times[k + 1] - times[k]
        t, h = times[k] + starts[n] * span, (ends[n] - starts[n]) * span
        slopes, trial = np.zeros((grids.STAGES, len(y0))), y * 1.0
        for stage in range(grids.STAGES):
            slopes[stage] = rate(t + offsets[stage] * h, trial)
            trial = y + h * (tableau[stage] @ slopes)
        path[k + 1] = y = trial
    return path


def _finished_ivp(own: Any, /, *args: Any, **options: Any) -> Any:
    result = own(*args, **options)
    if not result.success:
        raise GradientError(f"solve_ivp failed, so there is no derivative: {result.message}")
    return result, np.array(result.t, np.float64), np.array(result.y.T, order="C")


def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    *,
    args: Any = None,
    _own: Any,
    **options: Any,
) -> Any:
    is_plain = options.get("events") is None and not options.get("dense_output")
    if not is_plain or options.get("vectorized") or np.asarray(y0).dtype.kind == "c":
        return _by_scipy(_own, fun, t_span, y0, method, t_eval, args=args, **options)
    given = constants((fun, t_span, y0, method, t_eval))
    found = _solved(
        functools.partial(_finished_ivp, _own), *given, args=constants(args), **constants(options)
    )
    result, reached, values = found[0], detached(found[1]), detached(found[2])
    skipped = 0 if t_eval is None else 1
    times = np.empty(len(reached) + skipped)
    if t_eval is None:
        times[:] = reached
        times[-1] = t_span[1]
    else:
        times[1:] = t_eval
    times[0] = t_span[0]
    rate = functools.partial(_rate, fun, True, () if args is None else tuple(args))
    path = _path(rate, np.asarray(y0, np.float64), times, values, options.get("rtol", 1.0))
    moved = {"t": derived_as(reached, times[skipped:]), "y": derived_as(values, path[skipped:]).T}
    return Result(result, moved)


def odeint(func: Any, y0: Any, t: Any, args: Any = (), *, _own: Any, **options: Any) -> Any:
    if options.get("full_output"):
        return _by_scipy(_own, func, y0, t, args, **options)
    values = detached(_solved(_own, *constants((func, y0, t, args)), **constants(options)))
    rate = functools.partial(_rate, func, options.get("tfirst", False), args)
    start, times = np.ravel(np.asarray(y0, np.float64)), np.asarray(t, np.float64)
    return derived_as(values, _path(rate, start, times, values, options.get("rtol")))
