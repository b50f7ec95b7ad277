"""Moments, ranges and counts, with and without NaNs."""

from __future__ import annotations

import functools
from typing import Any

from pijit.errors import Reason
from pijit.ir.types import FLOAT, INT
from pijit.library.coercion import as_axes, as_number, expect, only_if, quietly, static_bool
from pijit.library.composite.linalg import squared_magnitude
from pijit.library.composite.shared import (
    at_least,
    cast,
    count_of,
    expect_same_shape,
    floating,
    integer,
    is_known_as,
    is_real,
    placed,
    promoted,
    reshaped,
    with_axes,
)
from pijit.library.numpy.reductions import averaged
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import Rule, apply, invoke, rule
from pijit.library.unpatched_numpy import np

# NumPy 2.3 changed a count over the whole array from `int` to `np.intp`.
_WHOLE_COUNT = type(np.count_nonzero([1]))


def _degrees_of_freedom(context: Context, count: Any, ddof: Any) -> Any:
    """NumPy warns in words of its own when there are none, so that case is left to it."""
    if as_number(context, ddof).dtype.kind == "i":
        ddof = integer(context, ddof)
    only_if(as_number(context, ddof).value.type in (INT, FLOAT), "this ddof")
    expect(context, (count > 0) & (count > ddof))
    return count - ddof


@rule(np.var, np.ndarray.var)
def var(context: Context, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    array = floating(with_axes(context, a))
    axes = as_axes(context, axis, array.ndim)
    count = count_of(context, [array.shape[k] for k in axes])
    freedom = _degrees_of_freedom(context, count, ddof)
    mean = averaged(context, array.sum(axes, keepdims=len(axes) < array.ndim), count)
    return averaged(context, squared_magnitude(array - mean).sum(axes, keepdims=keepdims), freedom)


@rule(np.average)
def average(
    context: Context, a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False
) -> Any:
    array = with_axes(context, a)
    if weights is None:
        expect(context, array.size > 0)
        return array.mean(axis, keepdims=keepdims)
    weights, axes = with_axes(context, weights), as_axes(context, axis, array.ndim)
    spanned = range(array.ndim) if weights.ndim == array.ndim else axes
    is_along_axis = axis is not None and weights.ndim == len(axes) == 1
    only_if(weights.ndim == array.ndim or is_along_axis, "these weights")
    expect_same_shape(context, weights.shape, [array.shape[k] for k in spanned])
    dtype = promoted(context, floating(array), weights)
    weights = placed(cast(weights, dtype), array.ndim, spanned)
    scale = weights.sum(axes, keepdims=keepdims)
    expect(context, scale != 0)
    return (cast(array, dtype) * weights).sum(axes, keepdims=keepdims) / scale


@rule(np.ptp)
def ptp(context: Context, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = with_axes(context, a)
    return np.subtract(array.max(axis, keepdims=keepdims), array.min(axis, keepdims=keepdims))


@rule(np.count_nonzero)
def count_nonzero(context: Context, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    keepdims = static_bool(context, keepdims)
    count = cast(with_axes(context, a), np.bool_).sum(axis, keepdims=keepdims)
    return apply(context, _WHOLE_COUNT, count) if axis is None and not keepdims else count


def _variables(context: Context, operand: Any, rowvar: bool) -> Any:
    """Observations as a matrix with a row for each variable."""
    data = with_axes(context, operand)
    only_if(data.ndim <= 2 and is_real(data), "complex data, or more than two axes")
    rows = at_least(cast(data, np.float64), 2)
    if rowvar or data.ndim == 1:
        return rows
    # Versions of NumPy differ on whether a single row is turned.
    expect(context, rows.shape[0] > 1, Reason.SHAPE)
    return rows.T


@rule(np.cov)
def cov(
    context: Context,
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    *,
    bias: Any = False,
    ddof: Any = None,
) -> Any:
    rowvar = static_bool(context, rowvar)
    rows = _variables(context, m, rowvar)
    if y is not None:
        rows = np.concatenate([rows, _variables(context, y, rowvar)])
    ddof = int(not static_bool(context, bias)) if ddof is None else ddof
    only_if(type(ddof) is int, "this ddof")
    freedom = _degrees_of_freedom(context, rows.shape[1], ddof)
    centred = rows - rows.mean(1, keepdims=True)
    result = centred.dot(centred.T) * (1 / freedom)
    if is_known_as(rows.shape[0], 1):
        return reshaped(result, [])
    expect(context, rows.shape[0] > 1, Reason.SHAPE)
    return result


@rule(np.corrcoef)
def corrcoef(context: Context, x: Any, y: Any = None, rowvar: Any = True) -> Any:
    covariance = cov(context, x, y, rowvar)
    only_if(covariance.ndim, "one variable")
    spreads = np.sqrt(covariance.diagonal())
    return (covariance / spreads[:, None] / spreads[None, :]).clip(-1, 1)


def _without_nans(array: Tensor, filler: float) -> Any:
    return np.where(np.isnan(array), filler, array) if array.dtype.kind in "fc" else array


def _skipping(
    function: Any, filler: int, context: Context, a: Any, axis: Any = None, **options: Any
) -> Any:
    only_if(options.keys() <= {"keepdims"}, "these options")
    return apply(context, function, _without_nans(with_axes(context, a), filler), axis, **options)


rule(np.nansum)(functools.partial(_skipping, np.sum, 0))
rule(np.nanprod)(functools.partial(_skipping, np.prod, 1))
rule(np.nancumsum)(functools.partial(_skipping, np.cumsum, 0))
rule(np.nancumprod)(functools.partial(_skipping, np.cumprod, 1))


def _extreme(
    ufunc: np.ufunc, context: Context, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    array = with_axes(context, a)
    only_if(is_real(array), "complex numbers")
    result = apply(context, ufunc.reduce, array, axis=axis, keepdims=keepdims)
    expect(context, result == result)
    return result


def _position(function: Any, filler: float) -> Rule:
    def position(context: Context, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        array = with_axes(context, a)
        only_if(is_real(array), "complex numbers")
        if array.dtype.kind == "f":
            expect(context, (~np.isnan(array)).any(axis))
        return apply(context, function, _without_nans(array, filler), axis, keepdims=keepdims)

    return position


rule(np.nanmax)(functools.partial(_extreme, np.fmax))
rule(np.nanmin)(functools.partial(_extreme, np.fmin))
rule(np.nanargmax)(_position(np.argmax, -np.inf))
rule(np.nanargmin)(_position(np.argmin, np.inf))


@rule(np.nanmean)
def nanmean(context: Context, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = with_axes(context, a)
    if array.dtype.kind not in "fc":
        return array.mean(axis, keepdims=keepdims)
    count = (~np.isnan(array)).sum(axis, keepdims=keepdims)
    expect(context, count > 0)
    total = _without_nans(array, 0).sum(axis, keepdims=keepdims)
    with quietly(context):
        return averaged(context, total, count)


@rule(np.nanvar)
def nanvar(
    context: Context, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    array = with_axes(context, a)
    if array.dtype.kind not in "fc":
        return var(context, array, axis, ddof=ddof, keepdims=keepdims)
    missing = np.isnan(array)
    freedom = _degrees_of_freedom(context, (~missing).sum(axis, keepdims=keepdims), ddof)
    centred = _without_nans(array, 0) - nanmean(context, array, axis, keepdims=True)
    squares = squared_magnitude(np.where(missing, 0, centred))
    return averaged(context, squares.sum(axis, keepdims=keepdims), freedom)


def _deviation(variance: Rule, context: Context, *args: Any, **kwargs: Any) -> Any:
    return np.sqrt(invoke(variance, context, args, kwargs))


rule(np.std, np.ndarray.std)(functools.partial(_deviation, var))
rule(np.nanstd)(functools.partial(_deviation, nanvar))
