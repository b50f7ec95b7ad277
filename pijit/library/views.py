"""Functions that rearrange an array's axes: as a view where NumPy gives one, else as a copy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.ops.table import static
from pijit.library.broadcasting import check_stretches, extents, stretched
from pijit.library.casts import copy_as
from pijit.library.operands import (
    as_array,
    as_axes,
    as_axis,
    as_shape,
    as_size,
    check,
    is_sequence,
    product,
    same_size,
    speculate,
)
from pijit.library.pristine import np
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.registry import rule
from pijit.library.values import Tensor


def permuted(context: Context, array: Value, axes: Sequence[int]) -> Value:
    """A new view, even if the axes stay where they are."""
    return context.builder.value("transpose", array, axes=tuple(axes))


def alias(context: Context, array: Value) -> Value:
    """A view of everything, which is another object than the array."""
    return permuted(context, array, range(array.array.ndim))


def with_new_axes(context: Context, array: Value, new: Sequence[int]) -> Value:
    """A view with axes of size 1 at these positions of the result."""
    ndim = array.array.ndim + len(new)
    old = iter(context.builder.sizes(array))
    sizes = [constant(1) if axis in new else next(old) for axis in range(ndim)]
    kept = tuple(axis for axis in range(ndim) if axis not in new)
    return context.builder.value("broadcast", array, *sizes, axes=kept)


def without_axes(context: Context, array: Value, axes: Sequence[int]) -> Value:
    """A view without these axes, which have size 1."""
    for axis in sorted(axes, reverse=True):
        array = context.builder.value("index", array, constant(0), axis=axis)
    return array


def is_c_packed(array: Value) -> bool:
    return array.array.is_packed_as(range(array.array.ndim))


def c_copy(context: Context, array: Value) -> Value:
    return copy_as(context, array, array.dtype, range(array.array.ndim))


def merged(context: Context, array: Value, count: int | None = None) -> Value:
    """For reading only: the array with its first `count` axes, or all, made one in C order."""
    count = array.array.ndim if count is None else count
    if count == 1:
        return array
    sizes = context.builder.sizes(array)
    packed = array if is_c_packed(array) else c_copy(context, array)
    return context.builder.value("reshape", packed, product(context, sizes[:count]), *sizes[count:])


def _long_axes(array: Value) -> list[int]:
    return [axis for axis, size in enumerate(array.array.shape) if size != 1]


def stride_of(context: Context, array: Value, axis: int) -> Value:
    layout = array.array
    if axis not in layout.packed_axes:
        return context.builder.value("stride", array, axis=axis)
    inner = layout.order[layout.order.index(axis) + 1 :]
    sizes = [context.builder.size(array, each) for each in inner]
    return product(context, [*sizes, constant(layout.dtype.itemsize)])


def _check_has_gaps(context: Context, array: Value, *, unit_stride: bool) -> None:
    """Check that no one stride reaches all the elements in C order, so that NumPy must copy.

    With `unit_stride`, a single stride other than the size of an element also forces a copy.
    """
    speculate(context, Reason.TYPE)
    emit, axes = context.builder.value, _long_axes(array)
    sizes = {axis: context.builder.size(array, axis) for axis in axes}
    strides = {axis: stride_of(context, array, axis) for axis in axes}
    for size in sizes.values():
        if static(size) == 0:
            raise Unsupported("reshaping an empty array that is not contiguous")
        check(context, emit("greater", size, constant(1)), Reason.TYPE)
    steps = [
        (strides[outer], emit("multiply", strides[inner], sizes[inner]))
        for outer, inner in itertools.pairwise(axes)
    ]
    if unit_stride:
        steps.append((strides[axes[-1]], constant(array.dtype.itemsize)))
    gaps = [emit("not_equal", *pair) for pair in steps]
    if not any(isinstance(gap, Const) and gap.value for gap in gaps):
        found = gaps[0]
        for gap in gaps[1:]:
            found = emit("logical_or", found, gap)
        check(context, found, Reason.TYPE)


def ensure_c_packed(context: Context, array: Value) -> Value:
    """The array itself if it is C-contiguous, and otherwise a copy that is."""
    if is_c_packed(array):
        return array
    _check_has_gaps(context, array, unit_stride=True)
    return c_copy(context, array)


def _new_shape(context: Context, array: Value, shape: Any) -> list[Value]:
    """The sizes that a reshape asks for, with -1 worked out and their product checked."""
    emit = context.builder.value
    sizes = [as_size(context, size) for size in (shape if is_sequence(shape) else (shape,))]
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
    if len(old) != len(want):
        return None
    pairs = zip(old[1:], want[1:], strict=True)
    if not all(a is b or (static(a) is not None and static(a) == static(b)) for a, b in pairs):
        return None
    ones = [axis for axis in range(array.array.ndim) if axis not in have]
    new = [axis for axis, size in enumerate(sizes) if static(size) == 1]
    return with_new_axes(context, without_axes(context, array, ones), new)


def _must_copy(array: Value, sizes: Sequence[Value]) -> bool:
    """Whether a packed array of known shape has to be copied to take the new one."""
    layout, shape = array.array, [static(size) for size in sizes]
    if not layout.is_packed or None in (*layout.shape, *shape):
        return False
    known: Any = layout.shape
    after = {axis: layout.order[n + 1 :] for n, axis in enumerate(layout.order)}
    strides = [math.prod(known[inner] for inner in after[axis]) for axis in range(layout.ndim)]
    # Only the model's strides are looked at, never its memory.
    model: Any = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), known, strides)
    try:
        model.reshape(shape, copy=False)
    except ValueError:
        return True
    return False


def _only_c_order(order: Any) -> None:
    if order is not None and (type(order) is not str or order != "C"):
        raise Unsupported("an order other than C")


@rule(np.reshape)
def reshape(context: Context, a: Any, /, shape: Any, order: Any = "C") -> Tensor:
    _only_c_order(order)
    array = as_array(context, a).value
    sizes = _new_shape(context, array, shape)
    if not is_c_packed(array):
        if view := _same_but_for_ones(context, array, sizes):
            return Tensor(context, view)
        if sum(static(size) != 1 for size in sizes) == 1:
            _check_has_gaps(context, array, unit_stride=False)
        elif not _must_copy(array, sizes):
            raise Unsupported("a reshape that may be a view of an array that is not contiguous")
        array = c_copy(context, array)
    return Tensor(context, context.builder.value("reshape", array, *sizes))


@rule(np.ndarray.reshape)
def _reshape_method(context: Context, a: Any, first: Any, /, *rest: Any, order: Any = "C") -> Any:
    return reshape(context, a, (first, *rest) if rest else first, order)


@rule(np.ravel, np.ndarray.ravel)
def ravel(context: Context, a: Any, order: Any = "C") -> Tensor:
    _only_c_order(order)
    return reshape(
        context, Tensor(context, ensure_c_packed(context, as_array(context, a).value)), -1
    )


@rule(np.ndarray.flatten)
def flatten(context: Context, a: Any, /, order: Any = "C") -> Tensor:
    _only_c_order(order)
    array = as_array(context, a).value
    if is_c_packed(array):
        return Tensor(context, c_copy(context, merged(context, array)))
    return Tensor(context, merged(context, c_copy(context, array)))


@rule(np.transpose)
def transpose(context: Context, a: Any, axes: Any = None) -> Tensor:
    if not isinstance(a, Tensor) and not is_sequence(a):
        raise Unsupported("the transpose of a scalar")
    array = as_array(context, a)
    if axes is None:
        return Tensor(context, permuted(context, array.value, range(array.ndim)[::-1]))
    order = as_axes(context, tuple(axes) if is_sequence(axes) else axes, array.ndim)
    if len(order) != array.ndim:
        raise WillRaise("the axes do not match the array")
    return Tensor(context, permuted(context, array.value, order))


@rule(np.ndarray.transpose)
def _transpose_method(context: Context, a: Any, /, *axes: Any) -> Tensor:
    return transpose(context, a, axes[0] if len(axes) == 1 else axes or None)


@rule(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(context: Context, a: Any, axis1: Any, axis2: Any) -> Tensor:
    array = as_array(context, a)
    axes = list(range(array.ndim))
    first, second = (as_axis(context, axis, array.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return Tensor(context, permuted(context, array.value, axes))


@rule(np.moveaxis)
def moveaxis(context: Context, a: Any, source: Any, destination: Any) -> Tensor:
    if not isinstance(a, Tensor):
        raise Unsupported("moving the axes of something other than an array")
    moved, places = (
        as_axes(context, tuple(axes) if is_sequence(axes) else (axes,), a.ndim)
        for axes in (source, destination)
    )
    if len(moved) != len(places):
        raise WillRaise("the source and destination differ in length")
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return Tensor(context, permuted(context, a.value, order))


@rule(np.squeeze, np.ndarray.squeeze)
def squeeze(context: Context, a: Any, axis: Any = None) -> Tensor:
    if not isinstance(a, Tensor):
        raise Unsupported("squeezing something other than an array")
    sizes, axes = context.builder.sizes(a.value), as_axes(context, axis, a.ndim)
    for each in axes:
        if axis is not None:
            same_size(context, sizes[each], 1)
        elif static(sizes[each]) is None:
            speculate(context, Reason.SHAPE)
            check(
                context, context.builder.value("not_equal", sizes[each], constant(1)), Reason.SHAPE
            )
    ones = axes if axis is not None else [each for each in axes if static(sizes[each]) == 1]
    return Tensor(context, without_axes(context, a.value, ones))


@rule(np.expand_dims)
def expand_dims(context: Context, a: Any, axis: Any) -> Tensor:
    array, given = as_array(context, a), tuple(axis) if is_sequence(axis) else (axis,)
    new = as_axes(context, given, array.ndim + len(given))
    return Tensor(context, with_new_axes(context, array.value, new))


@rule(np.broadcast_to)
def broadcast_to(context: Context, array: Any, shape: Any) -> Tensor:
    source, sizes = as_array(context, array).value, as_shape(context, shape)
    check_stretches(context, extents(source), sizes)
    return Tensor(context, context.builder.value("read_only", stretched(context, source, sizes)))
