"""Reductions and scans along axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.ops.arrays import EXTREMES
from pijit.ir.types import BOOL, FLOAT, INT, Array, DType
from pijit.library.coercion import (
    UINT64,
    as_array,
    as_axes,
    as_dtype,
    check,
    expect,
    only_if,
    product,
    python_number,
    static_bool,
    value_of,
    wrap,
)
from pijit.library.numpy.broadcasting import check_stretches, elementwise, extents
from pijit.library.numpy.casts import cast, copy_as, ordered
from pijit.library.numpy.layouts import result_order
from pijit.library.numpy.ufuncs import BITWISE, call_ufunc, deliver_unstretched, single_out
from pijit.library.numpy.views import along, merged, with_new_axes
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context, Unsupported
from pijit.library.registry import apply, invoke, rule
from pijit.library.unpatched_numpy import np

_ARITHMETIC = ("add", "multiply")
_LOGICAL = ("logical_and", "logical_or")
_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "bitwise_and"), "logical_and"),
}
_WIDENED = {"b": INT.dtype, "i": INT.dtype, "u": UINT64}
# float32 holds every count up to this, so dividing by one rounds as dividing in float64 does.
_EXACT_COUNT = 2**24


def _accumulator(kind: str, source: DType, dtype: Any) -> DType:
    """The dtype in which a ufunc reduces."""
    if kind in _LOGICAL and dtype is None:
        return BOOL.dtype
    wanted = source if dtype is None else as_dtype(dtype)
    if kind in _ARITHMETIC:
        return _WIDENED.get(source.kind, source) if dtype is None else wanted
    if (kind in EXTREMES and wanted.kind != "c") or (kind in BITWISE and wanted.kind in "biu"):
        return wanted
    raise Unsupported(f"a reduction by {kind} of {wanted}")


def _attributes(kind: str, dtype: DType) -> dict[str, Any]:
    if dtype.kind in "fc" and kind in _ARITHMETIC:
        return {"kind": kind, "errors": "warn"}
    return {"kind": _ON_BOOLS.get(kind, kind) if dtype.kind == "b" else kind}


def _check_not_empty(context: Context, array: Value, axes: Sequence[int]) -> None:
    for axis in axes:
        size = context.builder.size(array, axis)
        check(context, context.builder.value("greater", size, constant(0)))


def _expect_no_ties(context: Context, kind: str, array: Value) -> None:
    """Which of two zeros `fmax` keeps depends on where in NumPy's loop they come."""
    if kind in ("fmax", "fmin") and array.dtype.kind == "f" and not context.is_in_surrogate:
        values = Tensor(context, array)
        expect(context, (values != 0) | ~np.signbit(values))


def _reduced(context: Context, kind: str, array: Value, axes: Sequence[int], dtype: DType) -> Value:
    if not array.array.ndim:
        array, axes = merged(context, array), (0,)
    only_if(axes, "a reduction over no axis")
    if kind in EXTREMES:
        _check_not_empty(context, array, axes)
    kept = [axis for axis in range(array.array.ndim) if axis not in axes]
    walked = result_order(context, [array], array.array.ndim) if len(kept) > 1 else kept
    order = [kept.index(axis) for axis in walked if axis in kept]
    attrs = {**_attributes(kind, dtype), **ordered(order)}
    terms = cast(context, array, dtype)
    _expect_no_ties(context, kind, terms)
    return context.builder.value("reduce", terms, axes=tuple(sorted(axes)), **attrs)


def _masked(context: Context, kind: str, array: Value, where: Any, dtype: DType) -> Value:
    """The array with the ufunc's identity in place of the elements that `where` leaves out."""
    mask, identity = as_array(context, where).value, getattr(np, kind).identity
    if kind not in (*_ARITHMETIC, *_LOGICAL) or mask.dtype != BOOL.dtype or not mask.array.ndim:
        raise Unsupported("this use of `where`")
    if dtype.kind == "c" or not np.can_cast(array.dtype, dtype):
        raise Unsupported("`where` with a cast or a product that could warn of what it leaves out")
    check_stretches(context, extents(mask), extents(array))
    choices = mask, cast(context, array, dtype), constant(identity, dtype)
    return elementwise(context, "where", *choices, shape=extents(array))


def _finish(context: Context, result: Value, axes: Sequence[int], keepdims: Any, out: Any) -> Any:
    if static_bool(context, keepdims) and axes:
        if isinstance(result.type, Array):
            # NumPy's result owns its memory. The copy fuses with the reduction or its readers.
            result = copy_as(context, with_new_axes(context, result, axes), result.dtype, None)
        else:
            result = context.builder.value("full", result, *[constant(1)] * len(axes))
    target = single_out(out)
    only_if(target is None or target.dtype == result.dtype, "an output of another dtype")
    return deliver_unstretched(context, result, target)


@rule(np.ufunc.reduce)
def reduce(
    context: Context,
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    kind, array = _kind_of(ufunc), as_array(context, array)
    axes = as_axes(context, axis, array.ndim)
    wanted = _accumulator(kind, array.dtype, dtype)
    values = array.value if where is True else _masked(context, kind, array.value, where, wanted)
    result = _reduced(context, kind, values, axes, wanted)
    return _finish(context, result, axes, keepdims, out)


def _sum_or_product(
    kind: str, context: Context, a: Any, axis: Any = None, *args: Any, **kwargs: Any
) -> Any:
    return invoke(reduce, context, (getattr(np, kind), a, axis, *args), kwargs)


def _reduce_in_own_dtype(
    kind: str, context: Context, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    return reduce(context, getattr(np, kind), a, axis, None, out, keepdims)


def _any_or_all(
    kind: str, context: Context, a: Any, axis: Any = None, *, out: Any = None, keepdims: Any = False
) -> Any:
    """Before NumPy 2.6 the methods take a dtype after the axis, so `out` must be named."""
    return reduce(context, getattr(np, kind), a, axis, None, out, keepdims)


def _kind_of(ufunc: np.ufunc) -> str:
    only_if(getattr(np, ufunc.__name__, None) is ufunc, f"a reduction by {ufunc.__name__}")
    return str(ufunc.__name__)


def averaged(context: Context, total: Any, count: Any) -> Any:
    """A sum over a count, rounded as if in double precision, and given in the sum's own dtype."""
    dtype = total.dtype
    if not isinstance(count, Tensor):
        is_exact = dtype.kind == "f" and type(count) is int and count < _EXACT_COUNT
        count = apply(context, dtype.type if is_exact else np.float64, count)
    quotient = value_of(context, call_ufunc(context, np.divide, total, count))
    return wrap(context, cast(context, quotient, dtype))


@rule(np.mean, np.ndarray.mean)
def mean(
    context: Context,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
) -> Any:
    array = as_array(context, a)
    axes = as_axes(context, axis, array.ndim)
    natural = array.dtype if array.dtype.kind in "fc" else FLOAT.dtype
    wanted = natural if dtype is None else as_dtype(dtype)
    only_if(wanted.kind in "fc", "a mean in integers")
    count = product(context, [context.builder.size(array.value, axis) for axis in axes])
    check(context, context.builder.value("greater", count, constant(0)))
    total = wrap(context, _reduced(context, "add", array.value, axes, wanted))
    result = value_of(context, averaged(context, total, python_number(context, count)))
    return _finish(context, result, axes, keepdims, out)


def _position(
    kind: str, context: Context, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    source = as_array(context, a)
    only_if(source.dtype.kind != "c", "ordering complex numbers")
    array, position = along(context, source, axis)
    _check_not_empty(context, array.value, (position,))
    result = context.builder.value("argreduce", array.value, kind=kind, axis=position)
    axes = range(source.ndim) if axis is None else (position,)
    return _finish(context, result, axes, keepdims, None)


def scan(
    kind: str, context: Context, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    array, position = along(context, a, axis)
    wanted = _accumulator(kind, array.dtype, dtype)
    attrs = _attributes(kind, wanted) | ordered(result_order(context, [array.value], array.ndim))
    terms = cast(context, array.value, wanted)
    _expect_no_ties(context, kind, terms)
    result = context.builder.value("scan", terms, axis=position, **attrs)
    return _finish(context, result, (), False, out)


@rule(np.ufunc.accumulate)
def _ufunc_accumulate(
    context: Context, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    only_if(axis is not None, "accumulating over every axis")
    return scan(_kind_of(ufunc), context, array, axis, dtype, out)


_FAMILIES: tuple[tuple[Any, dict[str, str]], ...] = (
    (_sum_or_product, {"sum": "add", "prod": "multiply"}),
    (_reduce_in_own_dtype, {"max": "maximum", "min": "minimum"}),
    (_reduce_in_own_dtype, {"amax": "maximum", "amin": "minimum"}),
    (_any_or_all, {"any": "logical_or", "all": "logical_and"}),
    (_position, {"argmax": "argmax", "argmin": "argmin"}),
    (scan, {"cumsum": "add", "cumprod": "multiply"}),
)
for _body, _kinds in _FAMILIES:
    for _name, _kind in _kinds.items():
        _owners = [owner for owner in (np, np.ndarray, np.generic) if hasattr(owner, _name)]
        rule(*(getattr(owner, _name) for owner in _owners))(functools.partial(_body, _kind))
