"""`np.concatenate` and `np.stack`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pijit.ir.graph import Value
from pijit.ir.types import Array, DType
from pijit.library.coercion import as_array, as_axis, as_dtype, is_number, is_sequence, only_if
from pijit.library.numpy.broadcasting import agree, extents
from pijit.library.numpy.casts import cast, copy_as, ordered
from pijit.library.numpy.layouts import joined_order
from pijit.library.numpy.views import merged, permuted, with_new_axes
from pijit.library.operand_types import Items, Tensor
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np


def joined(context: Context, arrays: Sequence[Value], axis: int, order: Sequence[int]) -> Value:
    """Concatenate arrays of one dtype."""
    shapes = [extents(array) for array in arrays]
    for other, sizes in enumerate(zip(*shapes, strict=True)):
        if other != axis:
            agree(context, sizes)
    lengths = [context.builder.size(array, axis) for array in arrays]
    lengths.sort(key=lambda length: length.op is not None)
    total = functools.reduce(functools.partial(context.builder.value, "add"), lengths)
    return context.builder.value("concatenate", total, *arrays, axis=axis, **ordered(order))


def common_ndim(arrays: Sequence[Value]) -> int:
    if len({array.array.ndim for array in arrays}) != 1:
        raise WillRaise("the arrays differ in their number of axes")
    return arrays[0].array.ndim


def _parts(context: Context, arrays: Any, dtype: Any) -> tuple[list[Value], DType]:
    """The arrays to be joined, and the dtype of the result."""
    only_if(is_sequence(arrays) and arrays, "joining a number of arrays that is not known")
    parts = [as_array(context, each).value for each in arrays]
    wanted = as_dtype(np.result_type(*(part.dtype for part in parts)) if dtype is None else dtype)
    if not all(np.can_cast(part.dtype, wanted, "same_kind") for part in parts):
        raise WillRaise("an array cannot be cast to the dtype given")
    return parts, wanted


def _concatenated(context: Context, parts: Sequence[Value], axis: int, dtype: DType) -> Tensor:
    order = joined_order(context, parts)
    return Tensor(context, joined(context, [cast(context, v, dtype) for v in parts], axis, order))


@rule(np.concatenate)
def concatenate(context: Context, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    parts, wanted = _parts(context, arrays, dtype)
    if axis is None:
        only_if(not any(map(is_number, arrays)), "joining scalars, which are promoted differently")
        parts, axis = [merged(context, part) for part in parts], 0
    return _concatenated(context, parts, as_axis(context, axis, common_ndim(parts)), wanted)


@rule(np.stack)
def stack(context: Context, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    if isinstance(arrays, Items) and dtype is None:
        return _stack_items(context, arrays, axis)
    parts, wanted = _parts(context, arrays, dtype)
    along = as_axis(context, axis, common_ndim(parts) + 1)
    if not parts[0].array.ndim:
        return as_array(context, arrays, wanted)
    layers = [with_new_axes(context, part, (along,)) for part in parts]
    return _concatenated(context, layers, along, wanted)


def _stack_items(context: Context, items: Items, axis: Any) -> Tensor:
    field = items.item.fields[0]
    if not isinstance(field, Array) or field.order != tuple(range(field.ndim)):
        raise Unsupported("stacking a list of anything but arrays in C order")
    along, stacked = as_axis(context, axis, field.ndim + 1), as_array(context, items).value
    if not along:
        return Tensor(context, stacked)
    axes = [*range(1, along + 1), 0, *range(along + 1, field.ndim + 1)]
    moved = permuted(context, stacked, axes)
    return Tensor(context, copy_as(context, moved, moved.dtype, range(len(axes))))
