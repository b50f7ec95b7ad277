"""Brings arrays to one shape, and lays out results as NumPy would.

Only a size whose type says 1 stretches. Any other pair of sizes is checked to be equal.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant, known_size
from pijit.ir.graph import Value
from pijit.ir.ops.table import SizeOf, static
from pijit.ir.types import Array
from pijit.library.casts import ordered
from pijit.library.operands import same_size, speculate
from pijit.library.protocol import Context, WillRaise

# A size that has not been read from its array yet costs no op.
Extent = Value | SizeOf


def extents(array: Value) -> list[Extent]:
    return [known_size(array, axis) for axis in range(array.array.ndim)]


def read(context: Context, extent: Extent) -> Value:
    return context.builder.size(*extent) if isinstance(extent, SizeOf) else extent


def _identity(extent: Extent) -> Any:
    if isinstance(extent, Value) and extent.op and extent.op.name == "size":
        return SizeOf(extent.op.operands[0], extent.op.attrs["axis"])
    return extent if static(extent) is None else static(extent)


def agree(context: Context, sizes: Sequence[Extent]) -> Extent:
    """The one size that all these must be."""
    distinct = {_identity(size): size for size in sizes}
    if len(distinct) == 1:
        return sizes[0]
    if sum(isinstance(key, int) for key in distinct) > 1:
        raise WillRaise(Reason.SHAPE.cause)
    speculate(context, Reason.SHAPE)
    return same_size(context, *(read(context, size) for size in distinct.values()))


def common_shape(context: Context, shapes: Sequence[Sequence[Extent]]) -> list[Extent]:
    """What `np.broadcast_shapes` gives."""
    result: list[Extent] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis]
        fixed = [size for size in sizes if static(size) != 1]
        result.append(agree(context, fixed) if fixed else constant(1))
    return result


def check_stretches(context: Context, shape: Sequence[Extent], target: Sequence[Extent]) -> None:
    """Check that a shape broadcasts to the target, which does not stretch."""
    if len(shape) > len(target):
        raise WillRaise(Reason.SHAPE.cause)
    for size, wanted in zip(reversed(shape), reversed(target), strict=False):
        if static(size) != 1:
            agree(context, [wanted, size])


def stretched(context: Context, value: Value, shape: Sequence[Extent]) -> Value:
    """An array in a shape to which it is known to broadcast. A scalar stays as it is."""
    if not isinstance(value.type, Array):
        return value
    first = len(shape) - value.type.ndim
    pairs = zip(value.type.shape, shape[first:], strict=True)
    if not first and all(have != 1 or static(want) == 1 for have, want in pairs):
        return value
    sizes = [read(context, size) for size in shape]
    return context.builder.value("broadcast", value, *sizes, axes=tuple(range(first, len(shape))))


def repeating_axes(array: Value) -> list[int]:
    """The axes along which a result of `np.broadcast_to` stays on one element."""
    view = array.op.operands[0] if array.op and array.op.name == "read_only" else array
    if view is array or view.op is None or view.op.name != "broadcast":
        return []
    source = zip(view.op.attrs["axes"], view.op.operands[0].array.shape, strict=True)
    moving = [axis for axis, size in source if size != 1]
    return [axis for axis in range(array.array.ndim) if axis not in moving]


def _depths(array: Value, ndim: int) -> dict[int, int]:
    """How far inside each axis lies in memory, for the axes along which the array moves."""
    layout, still = array.array, repeating_axes(array)
    moving = [axis for axis in layout.order if layout.shape[axis] != 1 and axis not in still]
    return {axis + ndim - layout.ndim: depth for depth, axis in enumerate(moving)}


def _sorted_axes(axes: Sequence[int], ranks: Sequence[dict[int, int]]) -> list[int]:
    """An insertion sort in which an axis passes another only if no operand objects."""
    result: list[int] = []
    for axis in axes:
        place = len(result)
        for position in reversed(range(len(result))):
            other = result[position]
            votes = [rank[axis] < rank[other] for rank in ranks if axis in rank and other in rank]
            if not all(votes):
                break
            if votes:
                place = position
        result.insert(place, axis)
    return result


def result_order(values: Sequence[Value], ndim: int) -> tuple[int, ...]:
    """The order in which NumPy's iterator walks these operands, and so lays out a result."""
    depths = [_depths(value, ndim) for value in values if isinstance(value.type, Array)]
    heights = [{axis: -depth for axis, depth in each.items()} for each in depths]
    return tuple(reversed(_sorted_axes(range(ndim - 1, -1, -1), heights)))


def joined_order(arrays: Sequence[Value]) -> tuple[int, ...]:
    """The order of a concatenation, for which NumPy sorts from the outermost axis."""
    ndim = arrays[0].array.ndim
    return tuple(_sorted_axes(range(ndim), [_depths(array, ndim) for array in arrays]))


def shape_of(context: Context, values: Sequence[Value]) -> list[Extent]:
    """The shape to which these scalars and arrays broadcast."""
    return common_shape(context, [extents(v) for v in values if isinstance(v.type, Array)])


def elementwise(
    context: Context,
    name: str,
    /,
    *values: Value,
    shape: Sequence[Extent] | None = None,
    **attrs: Any,
) -> Value:
    """An elementwise op on values of the right dtypes. A `shape` given has been checked."""
    if not any(isinstance(value.type, Array) for value in values):
        return context.builder.value(name, *values, **attrs)
    shape = shape_of(context, values) if shape is None else shape
    operands = [stretched(context, value, shape) for value in values]
    layout = ordered(result_order(values, len(shape)))
    return context.builder.value(name, *operands, **attrs, **layout)
