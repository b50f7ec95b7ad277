"""Differences, integrals, comparisons, and other elementwise functions."""

from __future__ import annotations

import functools
import math
from typing import Any

from pijit.errors import Reason
from pijit.ir.types import DType
from pijit.library.coercion import (
    ABSENT,
    as_array,
    as_axes,
    as_number,
    emit,
    expect,
    is_number,
    is_sequence,
    number_or_array,
    only_if,
    quietly,
    static_bool,
    static_int,
)
from pijit.library.composite.shared import (
    at_axis,
    cast,
    cut,
    expect_same_shape,
    floating,
    is_real,
    laid_out,
    placed,
    promoted,
    replaced,
    spread,
    unwrapped,
    with_axes,
)
from pijit.library.numpy.layouts import kept_order
from pijit.library.numpy.views import along
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, invoke, rule
from pijit.library.unpatched_numpy import np

_MOST_CHOICES = 32


def _neighbours(array: Tensor, axis: int) -> tuple[Any, Any]:
    """All but the first element along an axis, and all but the last."""
    return at_axis(array, axis, slice(1, None)), at_axis(array, axis, slice(None, -1))


def _quietly_as(context: Context, dtype: DType, number: Any) -> Any:
    """A number in a dtype. Whether an overflow warns depends on its use, so NumPy sees to that."""
    with quietly(context):
        result = apply(context, dtype.type, number)
    if dtype.kind in "fc" and not np.can_cast(as_number(context, number).dtype, dtype):
        expect(context, np.isfinite(result) | ~np.isfinite(number))
    return result


@rule(np.diff)
def diff(
    context: Context,
    a: Any,
    n: Any = 1,
    axis: Any = -1,
    prepend: Any = ABSENT,
    append: Any = ABSENT,
) -> Any:
    order = static_int(context, n)
    only_if(0 < order <= 4 and axis is not None, "a difference of this order")
    array, axis = along(context, a, axis)
    pieces = [as_array(context, x) for x in (prepend, array, append) if x is not ABSENT]
    if len(pieces) > 1:
        slab = replaced(array.shape, axis, 1)
        array = np.concatenate([x if x.ndim else spread(x, slab, ()) for x in pieces], axis)
    for _ in range(order):
        array = (np.not_equal if array.dtype == bool else np.subtract)(*_neighbours(array, axis))
    return array


@rule(np.gradient)
def gradient(context: Context, f: Any, *varargs: Any, axis: Any = None) -> Any:
    array = with_axes(context, f)
    only_if(array.dtype.kind != "b" and all(map(is_number, varargs)), "an uneven spacing")
    order = kept_order(context, array.value)
    array, axes = floating(array), as_axes(context, axis, array.ndim)
    steps = varargs * len(axes) if len(varargs) == 1 else varargs or (1.0,) * len(axes)
    only_if(len(steps) == len(axes), "spacings that do not match the axes")
    results = []
    for k, step in zip(axes, steps, strict=True):
        size = array.shape[k]
        expect(context, size > 1, Reason.SHAPE)
        first = (cut(array, k, 1, 1) - cut(array, k, 0, 1)) / step
        middle = (cut(array, k, 2, size - 2) - cut(array, k, 0, size - 2)) / (2.0 * step)
        last = (cut(array, k, size - 1, 1) - cut(array, k, size - 2, 1)) / step
        pieces = [cast(piece, array.dtype) for piece in (first, middle, last)]
        results.append(emit(context, "concatenate", size, *pieces, axis=k, order=order))
    return results[0] if len(results) == 1 else tuple(results)


@rule(np.trapezoid)
def trapezoid(context: Context, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    only_if(axis is not None, "no axis")
    array, position = along(context, y, axis)
    if x is None:
        widths = number_or_array(context, dx)
    elif (points := with_axes(context, x)).ndim == 1:
        widths = placed(diff(context, points), array.ndim, [position])
    else:
        widths = diff(context, points, axis=axis)
    after, before = _neighbours(array, position)
    return (widths * (after + before) / 2.0).sum(axis)


@rule(np.isclose)
def isclose(
    context: Context, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    x, y = number_or_array(context, a), number_or_array(context, b)
    only_if(is_number(rtol) and is_number(atol), "tolerances that are arrays")
    only_if(promoted(context, x, y, rtol, atol).kind != "c", "complex numbers")
    only_if(promoted(context, y).kind != "b", "booleans")
    expect(context, apply(context, math.isfinite, rtol) & apply(context, math.isfinite, atol))
    y = y * 1.0
    finite = apply(context, np.isfinite, y)
    # NumPy ignores the invalid operations that an infinite `y` causes, so they are avoided.
    if isinstance(y, Tensor):
        safe = np.where(finite, y, 0)
    else:
        expect(context, finite)
        safe = y
    near = apply(context, np.less_equal, abs(x - safe), atol + rtol * abs(safe))
    result = (near & finite) | (x == y)
    if static_bool(context, equal_nan):
        result = result | (apply(context, np.isnan, x) & apply(context, np.isnan, y))
    return result


@rule(np.allclose)
def allclose(context: Context, *args: Any, **kwargs: Any) -> Any:
    close = invoke(isclose, context, args, kwargs)
    return apply(context, bool, close.all() if isinstance(close, Tensor) else close)


@rule(np.array_equal)
def array_equal(context: Context, a1: Any, a2: Any) -> Any:
    x, y = with_axes(context, a1), with_axes(context, a2)
    if x.ndim != y.ndim:
        return False
    expect_same_shape(context, x.shape, y.shape)
    return apply(context, bool, (x == y).all())


@rule(np.select)
def select(context: Context, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    listed = is_sequence(condlist) and is_sequence(choicelist)
    only_if(listed and 0 < len(condlist) == len(choicelist) <= _MOST_CHOICES, "these lists")
    conditions = [with_axes(context, condition) for condition in condlist]
    only_if(all(condition.dtype == bool for condition in conditions), "conditions of another type")
    choices = [number_or_array(context, choice) for choice in (*choicelist, default)]
    dtype = promoted(context, *choices)
    # NumPy goes on to copy Python's integers as int64, which it will not cast to an unsigned dtype.
    is_typed = all(isinstance(choice, Tensor) for choice in choices[:-1])
    only_if(is_typed or dtype.kind != "u", "numbers among unsigned choices")
    *chosen, result = (
        cast(x, dtype) if isinstance(x, Tensor) else _quietly_as(context, dtype, x) for x in choices
    )
    for condition, choice in zip(conditions[::-1], chosen[::-1], strict=True):
        result = np.where(condition, choice, result)
    return laid_out(result)


@rule(np.angle)
def angle(context: Context, z: Any, deg: Any = False) -> Any:
    array = as_array(context, z)
    result = np.arctan2(0, array) if is_real(array) else np.arctan2(array.imag, array.real)
    return result * (180 / math.pi) if static_bool(context, deg) else result


@rule(np.sinc)
def sinc(context: Context, x: Any) -> Any:
    angles = math.pi * as_array(context, x)
    only_if(is_real(angles), "complex numbers")
    safe = np.where(angles == 0, np.finfo(angles.dtype).eps, angles)
    return np.sin(safe) / safe


@rule(np.nan_to_num)
def nan_to_num(
    context: Context, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    array = as_array(context, x)
    only_if(array.dtype.kind == "f", "numbers that are not real floats")
    limits = np.finfo(array.dtype)
    result: Any = array
    for found, value in (
        (np.isnan(array), nan),
        (array == np.inf, limits.max if posinf is None else posinf),
        (array == -np.inf, limits.min if neginf is None else neginf),
    ):
        only_if(is_number(value), "a replacement that is an array")
        result = np.where(found, _quietly_as(context, array.dtype, value), result)
    return unwrapped(result)


def _is_infinity(infinity: float, context: Context, x: Any) -> Any:
    array = as_array(context, x)
    only_if(array.dtype.kind == "f", "numbers that are not real floats")
    return array == infinity


rule(np.isposinf)(functools.partial(_is_infinity, np.inf))
rule(np.isneginf)(functools.partial(_is_infinity, -np.inf))
