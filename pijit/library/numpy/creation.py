"""New arrays of a given shape: constant ones, ranges and identities."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir import contraction
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.ops.table import static
from pijit.ir.types import FLOAT, INT, DType, limits_of
from pijit.library.coercion import (
    ABSENT,
    as_array,
    as_dtype,
    as_index,
    as_number,
    as_shape,
    as_size,
    check,
    emit,
    expect,
    is_number,
    number_or_array,
    only_if,
    python_number,
    speculate,
    static_bool,
)
from pijit.library.numpy.broadcasting import check_stretches, extents, stretched
from pijit.library.numpy.casts import cast, converted, copy_as, expect_written, ordered
from pijit.library.numpy.layouts import memory_order
from pijit.library.numpy.literals import natural_dtype
from pijit.library.operand_types import Number, Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, invoke, rule
from pijit.library.unpatched_numpy import np
from pijit.library.versions import NUMPY_RELEASE

# NumPy is left to refuse anything larger.
_MOST_ELEMENTS = 2**48


def _refuse_huge(sizes: Sequence[Value]) -> None:
    known = math.prod(static(size) or 1 for size in sizes)
    only_if(known <= _MOST_ELEMENTS, "an array that is too large")


def _filled(
    context: Context, fill: Any, sizes: Sequence[Value], dtype: DType, order: Sequence[int]
) -> Tensor:
    _refuse_huge(sizes)
    layout = ordered(order)
    if fill is ABSENT:
        return Tensor(context, context.builder.value("empty", *sizes, dtype=dtype, **layout))
    if is_number(fill):
        scalar = as_number(context, fill)
        expect_written(context, scalar.value, dtype, sizes)
        is_real = scalar.dtype.kind == "f"
        value = cast(context, scalar.value, dtype) if is_real else converted(context, scalar, dtype)
        return Tensor(context, context.builder.value("full", value, *sizes, **layout))
    source = as_array(context, fill).value
    check_stretches(context, extents(source), sizes)
    return Tensor(context, copy_as(context, stretched(context, source, sizes), dtype, order))


def _new(fill: Any, context: Context, shape: Any, dtype: Any = None, order: Any = "C") -> Tensor:
    sizes = as_shape(context, shape)
    wanted = FLOAT.dtype if dtype is None else as_dtype(dtype)
    return _filled(context, fill, sizes, wanted, memory_order(context, order, len(sizes)))


def _like(fill: Any, context: Context, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    return invoke(full_like, context, (a, fill, *args), kwargs)


for _fill, _function, _like_function in (
    (ABSENT, np.empty, np.empty_like),
    (0, np.zeros, np.zeros_like),
    (1, np.ones, np.ones_like),
):
    rule(_function)(functools.partial(_new, _fill))
    rule(_like_function)(functools.partial(_like, _fill))


@rule(np.full)
def full(context: Context, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    if dtype is None:
        fill_value = number_or_array(context, fill_value)
        dtype = natural_dtype(context, fill_value)
    return _new(fill_value, context, shape, dtype, order)


@rule(np.full_like)
def full_like(
    context: Context,
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    *,
    shape: Any = None,
) -> Tensor:
    model = as_array(context, a).value
    sizes = context.builder.sizes(model) if shape is None else as_shape(context, shape)
    wanted = model.dtype if dtype is None else as_dtype(dtype)
    axes = memory_order(context, order, len(sizes), model)
    return _filled(context, fill_value, sizes, wanted, axes)


def _are_wide(numbers: Iterable[Number]) -> bool:
    return all(x.value.type in (INT, FLOAT) for x in numbers)


def _integer_range(context: Context, bounds: Sequence[Any], dtype: DType) -> Tensor:
    start, stop, step = (python_number(context, as_size(context, bound)) for bound in bounds)
    span = stop if type(start) is int and not start else stop - start
    count = span
    if not (type(step) is int and step == 1):
        # NumPy divides as floats.
        check(context, abs(span) < 2**53, Reason.OVERFLOW)
        check(context, step != 0)
        count = -(-span // step)
    length = as_index(context, count)
    if not (length.op and length.op.name == "size"):
        length = context.builder.value("maximum", length, constant(0))
    _refuse_huge([length])
    result = emit(context, "iota", length)
    result = result if static(as_index(context, step)) == 1 else result * step
    result = result if static(as_index(context, start)) == 0 else result + start
    if dtype != INT.dtype:
        # NumPy converts the first two values, and goes on from them in the new dtype.
        limit = 2**23 if dtype.itemsize == 4 else 2**52
        low, high = (-limit, limit) if dtype.kind == "f" else limits_of(dtype)
        speculate(context, Reason.DOMAIN)
        for value in (start, start + step, *((stop,) if dtype.kind == "f" else ())):
            check(context, (low <= value) & (value <= high))
    return Tensor(context, cast(context, result.value, dtype))


def _float_range(context: Context, bounds: Sequence[Any]) -> Tensor:
    is_alike = contraction.arange_is_plain(np.arange) or context.is_differentiating
    only_if(is_alike, "this NumPy's rounding")
    speculate(context, Reason.DOMAIN)
    start, stop, step = (apply(context, float, bound) for bound in bounds)
    check(context, step != 0.0)
    count = (stop - start) / step
    check(context, (count != 0.0) & (abs(count) < float(_MOST_ELEMENTS)))
    length = apply(context, max, apply(context, math.ceil, count), 0)
    second = start + step
    steps = emit(context, "iota", length)
    rest = start + steps * (second - start)
    return as_array(context, np.where(steps == 0, start, np.where(steps == 1, second, rest)))


@rule(np.arange)
def arange(context: Context, *args: Any, **kwargs: Any) -> Any:
    only_if(args or "stop" in kwargs, "a range with no stop")
    return invoke(_range, context, args, kwargs)


def _range(
    context: Context, start: Any = ABSENT, stop: Any = None, step: Any = None, dtype: Any = None
) -> Tensor:
    if stop is None:
        start, stop = ABSENT, start
    bounds = (0 if start is ABSENT else start, stop, 1 if step is None else step)
    scalars = [as_number(context, bound) for bound in bounds]
    # NumPy computes with the bounds as they are, which is exact only from the default start.
    is_count = start is ABSENT and step is None and np.can_cast(scalars[1].dtype, INT.dtype)
    only_if(is_count or _are_wide(scalars), "a range of narrow numbers")
    is_integral = all(x.value.type != FLOAT for x in scalars)
    wanted = as_dtype((int if is_integral else float) if dtype is None else dtype)
    if is_integral and wanted.kind in "iuf":
        return _integer_range(context, bounds, wanted)
    only_if(wanted == FLOAT.dtype, "a range of floats in another dtype")
    return _float_range(context, bounds)


@rule(np.linspace)
def linspace(
    context: Context,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
) -> Any:
    only_if(_are_wide(as_number(context, x) for x in (start, stop)), "a range of narrow numbers")
    speculate(context, Reason.DOMAIN)
    first, last = (apply(context, np.float64, end) for end in (start, stop))
    count, is_closed = python_number(context, as_size(context, num)), static_bool(context, endpoint)
    intervals = count - 1 if is_closed else count
    expect(context, intervals > 0)
    if NUMPY_RELEASE >= (2, 6):
        # Equal ends are a positive zero apart, even if they are infinite.
        ends = [emit(context, "where", first == last, 0.0, end) for end in (last, first)]
    else:
        ends = [last, first]
    span = apply(context, np.subtract, *ends)
    step = apply(context, np.divide, span, intervals)
    check(context, (step != 0) | (span == 0))
    steps = emit(context, "iota", count)
    result = steps * step + first
    if is_closed:
        result = np.where(steps == intervals, last, result)
    wanted = FLOAT.dtype if dtype is None else as_dtype(dtype)
    result = np.floor(result) if wanted.kind in "iu" else result
    result = Tensor(context, cast(context, result.value, wanted))
    return (result, step) if static_bool(context, retstep) else result


@rule(np.eye)
def eye(context: Context, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    sizes = as_shape(context, (N, N if M is None else M))
    rows, columns = (emit(context, "iota", size) for size in sizes)
    offset = as_index(context, k)
    if static(offset) != 0:
        rows = rows + python_number(context, offset)
    wanted = FLOAT.dtype if dtype is None else as_dtype(dtype)
    return Tensor(context, cast(context, (rows[:, None] == columns).value, wanted))


@rule(np.identity)
def identity(context: Context, n: Any, dtype: Any = None) -> Tensor:
    return eye(context, n, dtype=dtype)
