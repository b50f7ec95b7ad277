"""Elementwise functions that are not ufuncs: `where`, `clip` and `round`."""

from __future__ import annotations

from typing import Any

from pijit.ir.types import BOOL, Array
from pijit.library.coercion import is_number, only_if, static_int
from pijit.library.numpy.broadcasting import elementwise
from pijit.library.numpy.casts import cast, common_dtype, converted, copy_as
from pijit.library.numpy.reshaping import f_or_c
from pijit.library.numpy.ufuncs import (
    as_input,
    call_ufunc,
    check_output_cast,
    deliver,
    output_shape,
    single_out,
)
from pijit.library.operand_types import Number, ScalarClass, Tensor, class_of
from pijit.library.protocol import Context, Unsupported
from pijit.library.registry import apply, invoke, rule
from pijit.library.unpatched_numpy import np

# Powers of ten up to this are exact in float32.
_MOST_DECIMALS = {4: 10, 8: 22}


@rule(np.where)
def where(context: Context, condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return apply(context, np.nonzero, condition)
    only_if(len(choices) == 2, "these arguments have no generated form")
    test, *inputs = (as_input(context, operand) for operand in (condition, *choices))
    dtype = common_dtype(context, inputs)
    values = cast(context, test.value, BOOL.dtype), *(converted(context, x, dtype) for x in inputs)
    result = elementwise(context, "where", *values, like=[x.value for x in (test, *inputs)])
    is_array = isinstance(result.type, Array)
    return Tensor(context, result if is_array else context.builder.value("full", result))


def _within_dtype(context: Context, bound: Any, dtype: np.dtype[Any], *, is_low: bool) -> Any:
    """NumPy drops a Python int bound that no element can pass. One not yet known is narrowed."""
    if not is_number(bound) or class_of(bound) is not int or dtype.kind not in "iu":
        return bound
    limit = int(np.iinfo(dtype).min if is_low else np.iinfo(dtype).max)
    if type(bound) is int:
        return None if (bound <= limit if is_low else bound >= limit) else bound
    is_roomy = np.can_cast(bound.dtype, dtype) or limit > 2**63
    return bound if is_roomy else apply(context, max if is_low else min, bound, limit)


@rule(np.ndarray.clip, np.generic.clip)
def clip(context: Context, a: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Any:
    x = as_input(context, a)
    if isinstance(x, Number):
        x = Number(context, x.value, ScalarClass.NUMPY)
    low = _within_dtype(context, min, x.dtype, is_low=True)
    high = _within_dtype(context, max, x.dtype, is_low=False)
    if low is None and high is None:
        return call_ufunc(context, np.positive, x, out=out)
    if low is None or high is None:
        ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
        return call_ufunc(context, ufunc, x, bound, out=out)
    inputs, target = [x, as_input(context, low), as_input(context, high)], single_out(out)
    dtype = common_dtype(context, inputs)
    only_if(dtype.kind != "c", "ordering complex numbers")
    check_output_cast(dtype, target)
    given = [each.value for each in inputs]
    shape = output_shape(context, given, target)
    result, *bounds = (converted(context, each, dtype) for each in inputs)
    # Between zeros of two signs the second operand wins: the element, if the bounds are scalars.
    are_scalars = not any(isinstance(bound.type, Array) for bound in bounds)
    for name, bound in zip(("maximum", "minimum"), bounds, strict=True):
        pair = (bound, result) if are_scalars else (result, bound)
        result = elementwise(context, name, *pair, shape=shape, like=given)
    return deliver(context, result, target)


@rule(np.clip)
def _clip_function(context: Context, a: Any, *args: Any, **kwargs: Any) -> Any:
    """The bounds are `min` and `max`, both optional, or `a_min` and `a_max`, both required."""
    if not args and not {"a_min", "a_max"} & set(kwargs):
        return invoke(clip, context, (a,), kwargs)
    return invoke(_clip_between, context, (a, *args), kwargs)


def _clip_between(context: Context, a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    return clip(context, a, a_min, a_max, out)


@rule(np.round, np.around, np.ndarray.round, np.generic.round)
def round_(context: Context, a: Any, decimals: Any = 0) -> Any:
    x, digits = as_input(context, a), static_int(context, decimals)
    if x.dtype.kind != "f" or abs(digits) > _MOST_DECIMALS[x.dtype.itemsize]:
        raise Unsupported("rounding anything but floats to a few digits")
    if not digits:
        return call_ufunc(context, np.rint, x)
    scale = x.dtype.type(10 ** abs(digits))
    there, back = (np.multiply, np.divide) if digits > 0 else (np.divide, np.multiply)
    scaled = call_ufunc(context, there, x, scale)
    result = call_ufunc(context, back, call_ufunc(context, np.rint, scaled), scale)
    if isinstance(x, Number) or result.value.array.is_packed_as(order := f_or_c(context, x.value)):
        return result
    return Tensor(context, copy_as(context, result.value, x.dtype, order))
