"""Views, layouts and checks that the composite rules share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.analysis.aliases import viewed
from pijit.ir.builder import constant_object
from pijit.ir.types import INT, Array, DType
from pijit.library.coercion import (
    UINT64,
    as_array,
    as_number,
    emit,
    only_if,
    product,
    python_number,
    same_size,
    speculate,
    value_of,
)
from pijit.library.numpy.casts import common_dtype
from pijit.library.operand_types import Number, Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply
from pijit.library.unpatched_numpy import np


def common_size(context: Context, *sizes: Any) -> Any:
    """Speculate that sizes are equal, and give that size."""
    only_if(len({size for size in sizes if isinstance(size, int)}) < 2, Reason.SHAPE.cause)
    if not all(isinstance(size, int) for size in sizes):
        speculate(context, Reason.SHAPE)
    return python_number(context, same_size(context, *sizes))


def expect_same_shape(context: Context, first: Sequence[Any], second: Sequence[Any]) -> None:
    for sizes in zip(first, second, strict=True):
        common_size(context, *sizes)


def computed_by(context: Context, wanted: Array, function: Any, *operands: Any) -> Any:
    """The array that a pure Python function gives. If it raises or gives None, NumPy is called."""
    speculate(context, Reason.DOMAIN)
    builder = context.builder
    boxed = [builder.value("box", value_of(context, operand)) for operand in operands]
    exit = context.exit(Reason.DOMAIN)
    result = builder.value("call_pure", constant_object(function), *boxed, exit=exit)
    return emit(context, "unbox", result, type=wanted, exit=context.exit(Reason.DOMAIN))


def with_axes(context: Context, operand: Any) -> Tensor:
    """An array of one dimension or more."""
    array = as_array(context, operand)
    only_if(array.ndim, "an array with no axes")
    return array


def of_rank(context: Context, operand: Any, ndim: int) -> Tensor:
    array = as_array(context, operand)
    only_if(array.ndim == ndim, f"an array of {array.ndim} dimensions")
    return array


def unwrapped(array: Tensor) -> Any:
    """The array, or its element if it has no axes."""
    return array if array.ndim else emit(array.context, "load", array)


def cast(operand: Any, dtype: Any) -> Any:
    """An array or NumPy scalar in this dtype, copied only if it has another."""
    if operand.dtype == dtype:
        return operand
    if isinstance(operand, Number):
        return apply(operand.context, np.dtype(dtype).type, operand)
    return operand.astype(dtype)


def copied(array: Tensor, order: Sequence[int] | None = None) -> Any:
    """A new array with the same contents, in C order unless another is given."""
    axes = tuple(range(array.ndim) if order is None else order)
    return emit(array.context, "cast", array, dtype=array.dtype, order=axes)


def laid_out(array: Any, order: Sequence[int] | None = None) -> Any:
    """An array that is contiguous in this order, or in C order. A scalar stays as it is."""
    if not isinstance(array, Tensor):
        return array
    packed = array.value.array.is_packed_as(range(array.ndim) if order is None else order)
    return array if packed else copied(array, order)


def owned(array: Any, order: Sequence[int] | None = None) -> Any:
    """As `laid_out`, but never a view. A copy costs nothing where it fuses with its readers."""
    is_view = isinstance(array, Tensor) and viewed(array.value) is not array.value
    return copied(array, order) if is_view else laid_out(array, order)


def reshaped(array: Tensor, sizes: Sequence[Any]) -> Any:
    """The elements in C order under sizes that are known to fit, as a view or as a copy."""
    return emit(array.context, "reshape", laid_out(array), *sizes)


def cut(array: Tensor, axis: int, start: Any, length: Any, step: int = 1) -> Any:
    """A slice that is known to be in range."""
    return emit(array.context, "slice", array, start, length, step, axis=axis)


def at_axis(array: Tensor, axis: int, key: Any) -> Any:
    """A subscript of one axis."""
    return array[(*[slice(None)] * axis, key)]


def reversed_along(array: Tensor, axis: int) -> Any:
    return at_axis(array, axis, slice(None, None, -1))


def transposed(array: Tensor, axes: Sequence[int]) -> Any:
    unchanged = list(axes) == sorted(axes)
    return array if unchanged else emit(array.context, "transpose", array, axes=tuple(axes))


def spread(array: Tensor, sizes: Sequence[Any], axes: Sequence[int]) -> Any:
    """A view with these sizes, in which the array's axes stand at `axes` and the rest repeat."""
    return emit(array.context, "broadcast", array, *sizes, axes=tuple(axes))


def placed(array: Tensor, ndim: int, axes: Sequence[int]) -> Any:
    """A view of `ndim` dimensions, with the array's axes at `axes` and sizes of 1 elsewhere."""
    sizes = dict(zip(axes, array.shape, strict=True))
    return spread(array, [sizes.get(axis, 1) for axis in range(ndim)], axes)


def stretched(context: Context, array: Tensor, sizes: Sequence[Any]) -> Any:
    """The array broadcast to these sizes."""
    only_if(array.ndim <= len(sizes), "too many axes")
    axes = range(len(sizes) - array.ndim, len(sizes))
    for size, axis in zip(array.shape, axes, strict=True):
        if not is_known_as(size, 1):
            common_size(context, size, sizes[axis])
    return spread(array, sizes, axes)


def is_known_as(size: Any, number: int) -> bool:
    """Whether an integer operand is this very constant. `==` would emit an op, and branch on it."""
    return isinstance(size, int) and size == number


def at_least(array: Tensor, ndim: int) -> Any:
    """The array with leading axes of size 1 added, until it has this many."""
    return array if array.ndim >= ndim else placed(array, ndim, range(ndim - array.ndim, ndim))


def count_of(context: Context, sizes: Sequence[Any]) -> Any:
    """The product of some sizes of an array that exists."""
    return python_number(context, product(context, [value_of(context, size) for size in sizes]))


def replaced(items: Sequence[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]


def integer(context: Context, operand: Any) -> Any:
    """An integer as a Python `int`, whose arithmetic cannot wrap."""
    dtype = as_number(context, operand).dtype
    only_if(dtype.kind in "iu" and dtype != UINT64, "a number that int64 may not hold")
    return apply(context, int, operand)


def full_width(context: Context, operand: Any) -> Any:
    """An integer with which NumPy's Python code computes, so that a narrow one could wrap.

    A derivative is not refused for the sake of sizes beyond int32.
    """
    dtype = as_number(context, operand).dtype
    is_wide = dtype == INT.dtype or (dtype == np.int32 and context.is_differentiating)
    only_if(is_wide, "a number that is not int64")
    return operand


def indices_in(context: Context, operand: Any) -> Any:
    """An array of integers as int64."""
    array = as_array(context, operand)
    only_if(array.dtype.kind in "iu" and np.can_cast(array.dtype, INT.dtype), "odd indices")
    return cast(array, INT.dtype)


def promoted(context: Context, *operands: Any) -> DType:
    """The dtype that arrays and numbers have in common, Python's numbers being weak."""
    typed = [x if isinstance(x, Tensor) else as_number(context, x) for x in operands]
    return common_dtype(context, typed)


def floating(array: Tensor) -> Any:
    """The array itself if it is inexact, and else as float64."""
    return array if array.dtype.kind in "fc" else cast(array, np.float64)


def is_real(*operands: Any) -> bool:
    return all(operand.dtype.kind != "c" for operand in operands)
