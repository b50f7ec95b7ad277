"""Views that move, add, drop or stretch an array's axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.ops.table import static
from pijit.library.coercion import (
    as_array,
    as_axes,
    as_axis,
    as_shape,
    as_tuple,
    check,
    is_sequence,
    only_if,
    product,
    same_size,
    speculate,
)
from pijit.library.numpy.broadcasting import check_stretches, extents, stretched
from pijit.library.numpy.casts import copy_as
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context, WillRaise
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np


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


def flat(context: Context, operand: Any) -> Any:
    """The elements in C order along one axis, for reading."""
    return Tensor(context, merged(context, as_array(context, operand).value))


def along(context: Context, operand: Any, axis: Any) -> tuple[Any, int]:
    """An array and one of its axes, where None means that the array is flattened."""
    if axis is None:
        return flat(context, operand), 0
    array = as_array(context, operand)
    return array, as_axis(context, axis, array.ndim)


@rule(np.transpose)
def transpose(context: Context, a: Any, axes: Any = None) -> Tensor:
    only_if(isinstance(a, Tensor) or is_sequence(a), "the transpose of a scalar")
    array = as_array(context, a)
    if axes is None:
        return Tensor(context, permuted(context, array.value, range(array.ndim)[::-1]))
    order = as_axes(context, as_tuple(axes), array.ndim)
    if len(order) != array.ndim:
        raise WillRaise("the axes do not match the array")
    return Tensor(context, permuted(context, array.value, order))


@rule(np.ndarray.transpose)
def _transpose_method(context: Context, a: Any, /, *axes: Any) -> Tensor:
    return transpose(context, a, axes[0] if len(axes) == 1 else axes or None)


@rule(np.ndarray.swapaxes)
def _swapaxes_method(context: Context, a: Any, axis1: Any, axis2: Any, /) -> Tensor:
    return swapaxes(context, a, axis1, axis2)


@rule(np.swapaxes)
def swapaxes(context: Context, a: Any, axis1: Any, axis2: Any) -> Tensor:
    array = as_array(context, a)
    axes = list(range(array.ndim))
    first, second = (as_axis(context, axis, array.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return Tensor(context, permuted(context, array.value, axes))


@rule(np.moveaxis)
def moveaxis(context: Context, a: Any, source: Any, destination: Any) -> Tensor:
    only_if(isinstance(a, Tensor), "moving the axes of something other than an array")
    moved, places = (as_axes(context, as_tuple(axes), a.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise WillRaise("the source and destination differ in length")
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return Tensor(context, permuted(context, a.value, order))


@rule(np.squeeze, np.ndarray.squeeze)
def squeeze(context: Context, a: Any, axis: Any = None) -> Tensor:
    only_if(isinstance(a, Tensor), "squeezing something other than an array")
    sizes, axes = context.builder.sizes(a.value), as_axes(context, axis, a.ndim)
    for each in axes:
        if axis is not None:
            same_size(context, sizes[each], 1)
        elif static(sizes[each]) is None:
            speculate(context, Reason.SHAPE)
            is_long = context.builder.value("not_equal", sizes[each], constant(1))
            check(context, is_long, Reason.SHAPE)
    ones = axes if axis is not None else [each for each in axes if static(sizes[each]) == 1]
    return Tensor(context, without_axes(context, a.value, ones))


@rule(np.expand_dims)
def expand_dims(context: Context, a: Any, axis: Any) -> Tensor:
    array, given = as_array(context, a), as_tuple(axis)
    new = as_axes(context, given, array.ndim + len(given))
    return Tensor(context, with_new_axes(context, array.value, new))


@rule(np.broadcast_to)
def broadcast_to(context: Context, array: Any, shape: Any) -> Tensor:
    source, sizes = as_array(context, array).value, as_shape(context, shape)
    check_stretches(context, extents(source), sizes)
    return Tensor(context, context.builder.value("read_only", stretched(context, source, sizes)))
