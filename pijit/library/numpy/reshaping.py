"""Giving an array another shape: as a view where NumPy gives one, and else as a copy.

NumPy copies when a new axis would run across a gap, which is a place where one axis does not
continue the next in memory. Axes of size 1 have no gaps, so unknown sizes can leave it open.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.ops.table import static
from pijit.library.coercion import (
    as_array,
    as_shape,
    as_size,
    as_tuple,
    check,
    expect,
    is_length,
    is_one_of,
    only_if,
    product,
    same_size,
)
from pijit.library.numpy.broadcasting import are_one_size
from pijit.library.numpy.casts import copy_as
from pijit.library.numpy.views import (
    c_copy,
    is_c_packed,
    merged,
    permuted,
    with_new_axes,
    without_axes,
)
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context, Unsupported, decide
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np


def _long_axes(array: Value) -> list[int]:
    return [axis for axis, size in enumerate(array.array.shape) if size != 1]


def _stride(context: Context, array: Value, axis: int) -> Value:
    layout = array.array
    if axis not in layout.packed_axes:
        return context.builder.value("stride", array, axis=axis)
    inner = layout.order[layout.order.index(axis) + 1 :]
    sizes = [context.builder.size(array, each) for each in inner]
    return product(context, [*sizes, constant(layout.dtype.itemsize)])


def _joined(context: Context, name: str, conditions: Sequence[Value]) -> Value:
    """The `logical_and` or `logical_or` of some bools, with no op for those that are constant."""
    decisive = name == "logical_or"
    if any(isinstance(each, Const) and each.value == decisive for each in conditions):
        return constant(decisive)
    unknown = [each for each in conditions if not isinstance(each, Const)]
    join = functools.partial(context.builder.value, name)
    return functools.reduce(join, unknown) if unknown else constant(not decisive)


def _crosses_gap(context: Context, array: Value, sizes: Sequence[Value] | None) -> Value:
    """Whether taking these sizes needs a copy, or without them whether C order does."""
    emit, one = context.builder.value, constant(1)
    ends = [product(context, sizes[n:]) for n in range(1, len(sizes) + 1)] if sizes else []
    count: Value = one
    expected: Value = constant(array.dtype.itemsize)
    crossings = []
    for axis in reversed(_long_axes(array)):
        size, stride = context.builder.size(array, axis), _stride(context, array, axis)
        is_long = emit("greater", size, one)
        tests = [is_long, emit("not_equal", stride, expected)]
        tests += [emit("not_equal", count, end) for end in ends]
        crossings.append(_joined(context, "logical_and", tests))
        expected = emit("where", is_long, emit("multiply", stride, size), expected)
        count = product(context, [count, size])
    crosses = _joined(context, "logical_or", crossings)
    return _joined(context, "logical_and", [crosses, emit("greater", count, constant(0))])


def _expect_copy(context: Context, array: Value, sizes: Sequence[Value] | None) -> None:
    reason = Reason.SHAPE if array.array.is_packed and sizes else Reason.TYPE
    expect(context, _crosses_gap(context, array, sizes), reason)


def _is_in_c_order(context: Context, array: Value) -> bool:
    """Whether a packed array is C-contiguous, as sizes of 1 can make it in any order of axes.

    A branch would split kernels, so a size that came with an array is first assumed not to be 1.
    One that the program works out, such as a power of two in a loop, very often is.
    """
    crosses = _crosses_gap(context, array, None)
    given = (size.op is None or is_length(size) for size in context.builder.sizes(array))
    if isinstance(crosses, Const) or context.has_failed(Reason.TYPE) or not all(given):
        return not decide(context, crosses)
    check(context, crosses, Reason.TYPE)
    return False


def packed_as(context: Context, array: Value, axes: Sequence[int]) -> Value:
    """The array itself if it is contiguous in this order, and otherwise a copy that is."""
    if array.array.is_packed_as(axes):
        return array
    _expect_copy(context, permuted(context, array, axes), None)
    return copy_as(context, array, array.dtype, axes)


def f_or_c(context: Context, array: Value) -> tuple[int, ...]:
    """Fortran order if the array is contiguous in that order alone, and otherwise C order."""
    layout, axes = array.array, tuple(range(array.array.ndim))
    long = _long_axes(array)
    if len(long) < 2 or [axis for axis in layout.order if axis in long] != long[::-1]:
        return axes
    if not layout.is_packed:
        _expect_copy(context, _reversed(context, array), None)
        return axes
    return axes if _is_in_c_order(context, array) else axes[::-1]


def _new_shape(context: Context, array: Value, shape: Any) -> list[Value]:
    """The sizes that a reshape asks for, with -1 worked out and their product checked."""
    emit = context.builder.value
    sizes = [as_size(context, size) for size in as_tuple(shape)]
    total = product(context, context.builder.sizes(array))
    free = next((n for n, size in enumerate(sizes) if static(size) == -1), None)
    given = as_shape(context, [size for n, size in enumerate(sizes) if n != free])
    count: Value = given[0] if given else constant(1)
    for size in given[1:]:
        count = emit("multiply", count, size, errors="exit", exit=context.exit(Reason.SHAPE))
    if free is None:
        same_size(context, total, count)
        return sizes
    if static(count) != 1:
        check(context, emit("greater", count, constant(0)), Reason.SHAPE)
        same_size(context, emit("remainder", total, count), 0)
    sizes[free] = total if static(count) == 1 else emit("floor_divide", total, count)
    return sizes


def _same_but_for_ones(context: Context, array: Value, sizes: Sequence[Value]) -> Value | None:
    """The reshape as a view, if it only adds and removes axes of size 1."""
    have, want = _long_axes(array), [size for size in sizes if static(size) != 1]
    old = [context.builder.size(array, axis) for axis in have]
    if len(old) != len(want) or not all(map(are_one_size, old[1:], want[1:])):
        return None
    # The totals are equal, so the first sizes are too, unless another size is zero.
    if not all(map(static, old[1:])) and not are_one_size(old[0], want[0]):
        expect(context, context.builder.value("equal", old[0], want[0]), Reason.SHAPE)
    ones = [axis for axis in range(array.array.ndim) if axis not in have]
    new = [axis for axis, size in enumerate(sizes) if static(size) == 1]
    return with_new_axes(context, without_axes(context, array, ones), new)


def _runs(array: Value) -> list[list[int]]:
    """The long axes, split where one does not lie just inside the one before it."""
    axes = _long_axes(array)
    in_memory = [axis for axis in array.array.order if axis in axes]
    runs: list[list[int]] = []
    for axis in axes:
        if not runs or in_memory.index(axis) != in_memory.index(runs[-1][-1]) + 1:
            runs.append([])
        runs[-1].append(axis)
    return runs


def _covering(old: Sequence[Value], new: Sequence[Value]) -> int | None:
    """How many of the first new sizes are known to hold as many elements as the old ones."""
    if len(new) >= len(old) and all(map(are_one_size, old, new)):
        return len(old)
    wanted = math.prod(static(size) or 0 for size in old)
    counts = (math.prod(static(size) or 0 for size in new[:n]) for n in range(len(new) + 1))
    return next((n for n, count in enumerate(counts) if n and wanted and count == wanted), None)


def _within_runs(context: Context, array: Value, sizes: Sequence[Value]) -> Value | None:
    """The reshape of a packed array as a view, if each new axis is known to lie within one run."""
    runs, free = _runs(array), [n for n, size in enumerate(sizes) if static(size) != 1]
    shares: dict[int, list[int]] = {}
    # Runs are matched from both ends. The last one needs no proof, since the totals are equal.
    for _ in range(2):
        while len(runs) > 1:
            old = [context.builder.size(array, axis) for axis in runs[0]]
            if (count := _covering(old, [sizes[n] for n in free])) is None:
                break
            shares[runs.pop(0)[0]], free = sorted(free[:count]), free[count:]
        runs, free = [run[::-1] for run in reversed(runs)], free[::-1]
    if len(runs) != 1:
        return None
    shares[runs[0][0]] = free
    order = [n for axis in array.array.order for n in shares.get(axis, ())]
    order += [n for n in range(len(sizes)) if n not in order]
    view = _as_in_memory(context, array, [sizes[n] for n in order])
    return permuted(context, view, [order.index(n) for n in range(len(sizes))])


def _as_in_memory(context: Context, array: Value, sizes: Sequence[Value]) -> Value:
    """A view with these sizes of a packed array's elements, in the order in which they lie."""
    packed = array if is_c_packed(array) else permuted(context, array, array.array.order)
    return context.builder.value("reshape", packed, *sizes)


def _reshaped(context: Context, array: Value, sizes: Sequence[Value]) -> Value:
    if is_c_packed(array):
        return _as_in_memory(context, array, sizes)
    if view := _same_but_for_ones(context, array, sizes):
        return view
    long_count = sum(static(size) != 1 for size in sizes)
    if array.array.is_packed:
        if view := _within_runs(context, array, sizes):
            return view
        if _is_in_c_order(context, array):
            return _as_in_memory(context, array, sizes)
        if long_count > 1:
            if long_count > len(_long_axes(array)) and None in array.array.shape:
                raise Unsupported("a reshape that probably only splits axes")
            _expect_copy(context, array, sizes)
    elif long_count == 1 or long_count < len(_runs(array)):
        _expect_copy(context, array, sizes)
    else:
        raise Unsupported("a reshape that may be a view of an array that is not contiguous")
    # As in NumPy, the result is a view of the copy.
    return context.builder.value("reshape", c_copy(context, array), *sizes)


def copy_in_shape(context: Context, array: Value, sizes: Sequence[Value]) -> Value:
    """The elements in C order under sizes that are known to fit, in an array that owns them."""
    emit = context.builder.value
    result = emit("empty", *sizes, dtype=array.dtype)
    context.builder.emit("assign", emit("reshape", result, *context.builder.sizes(array)), array)
    return result


def _flattened(context: Context, array: Value) -> Value:
    if is_c_packed(array) or array.array.ndim == 1:
        return c_copy(context, merged(context, array))
    return copy_in_shape(context, array, [product(context, context.builder.sizes(array))])


def _is_fortran(order: Any) -> bool:
    only_if(order is None or is_one_of(order, "C", "F"), "an order other than C or F")
    return bool(order == "F")


def _reversed(context: Context, array: Value) -> Value:
    return permuted(context, array, range(array.array.ndim)[::-1])


def _read_in(context: Context, a: Any, order: Any) -> Value:
    """An array whose C order is the operand's given order."""
    array = as_array(context, a).value
    return _reversed(context, array) if _is_fortran(order) else array


@rule(np.reshape)
def reshape(context: Context, a: Any, /, shape: Any, order: Any = "C") -> Tensor:
    array = _read_in(context, a, order)
    sizes = _new_shape(context, array, shape)
    if _is_fortran(order):
        return Tensor(context, _reversed(context, _reshaped(context, array, sizes[::-1])))
    return Tensor(context, _reshaped(context, array, sizes))


@rule(np.ndarray.reshape)
def _reshape_method(context: Context, a: Any, first: Any, /, *rest: Any, order: Any = "C") -> Any:
    return reshape(context, a, (first, *rest) if rest else first, order)


@rule(np.ravel, np.ndarray.ravel)
def ravel(context: Context, a: Any, order: Any = "C") -> Tensor:
    array = _read_in(context, a, order)
    if not array.array.is_packed:
        _expect_copy(context, array, None)
    elif is_c_packed(array) or _is_in_c_order(context, array):
        count = product(context, context.builder.sizes(array))
        return Tensor(context, _as_in_memory(context, array, [count]))
    return Tensor(context, _flattened(context, array))


@rule(np.ndarray.flatten)
def flatten(context: Context, a: Any, /, order: Any = "C") -> Tensor:
    return Tensor(context, _flattened(context, _read_in(context, a, order)))
