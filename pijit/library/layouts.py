"""The order in memory that NumPy gives to a result, from those of the operands.

An axis with a stride of zero has no say in it. A type does not tell whether a strided array from
outside has one, so that is checked wherever it would change the outcome.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import Array
from pijit.library.operands import expect
from pijit.library.protocol import Context, Unsupported

# For each axis along which an array moves, how far inside it lies in memory.
Depths = dict[int, int]


def comes_from_outside(context: Context, array: Value) -> bool:
    return array.op.name == "unbox" if array.op else array in context.builder.graph.inputs


def _origin(array: Value, axis: int) -> tuple[Value, int] | None:
    """The array and axis that lie under views, or None if `np.broadcast_to` made the axis."""
    is_read_only = False
    while op := array.op:
        source = op.operands[0] if op.operands else array
        if op.name == "transpose":
            axis = op.attrs["axes"][axis]
        elif op.name == "index":
            axis += op.attrs["axis"] <= axis
        elif op.name == "windows":
            axis = op.attrs["axis"] if axis == source.array.ndim else axis
        elif op.name == "broadcast":
            pairs = zip(op.attrs["axes"], source.array.shape, strict=True)
            if axis not in [place for place, size in pairs if size != 1]:
                # Otherwise a rule has stretched it, and says for itself how its result lies.
                return None if is_read_only else (array, axis)
            axis = op.attrs["axes"].index(axis)
        elif op.name not in ("slice", "read_only"):
            break
        array, is_read_only = source, is_read_only or op.name == "read_only"
    return array, axis


def _moving_axes(array: Value) -> list[int]:
    layout = array.array
    long = [axis for axis in layout.order if layout.shape[axis] != 1]
    return long if layout.is_packed else [axis for axis in long if _origin(array, axis)]


def _doubtful_axes(context: Context, array: Value) -> list[tuple[int, Value, int]]:
    """The axes whose stride may be zero, each with its origin."""
    if array.array.is_packed:
        return []
    origins = ((axis, *found) for axis in _moving_axes(array) if (found := _origin(array, axis)))
    return [
        (axis, root, along)
        for axis, root, along in origins
        if along not in root.array.packed_axes and comes_from_outside(context, root)
    ]


def _expect_moving(context: Context, array: Value, axis: int) -> None:
    stride = context.builder.value("stride", array, axis=axis)
    expect(context, context.builder.value("not_equal", stride, constant(0)), Reason.TYPE)


def _depths(array: Value, ndim: int, without: int | None = None) -> Depths:
    moving = [axis for axis in _moving_axes(array) if axis != without]
    # An axis and the windows that slide along it have one stride, so neither lies inside the other.
    origins = [axis if array.array.is_packed else _origin(array, axis) for axis in moving]
    pairs = zip(moving, origins, strict=True)
    return {axis + ndim - array.array.ndim: origins.index(origin) for axis, origin in pairs}


def _sorted_axes(axes: Sequence[int], ranks: Sequence[Depths]) -> list[int]:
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


def _walked(depths: Sequence[Depths], ndim: int) -> tuple[int, ...]:
    heights = [{axis: -depth for axis, depth in each.items()} for each in depths]
    return tuple(reversed(_sorted_axes(range(ndim - 1, -1, -1), heights)))


def result_order(context: Context, values: Sequence[Value], ndim: int) -> tuple[int, ...]:
    """The order in which NumPy's iterator walks these operands, and so lays out a result."""
    if ndim < 2:
        return tuple(range(ndim))
    arrays = [value for value in values if isinstance(value.type, Array)]
    depths = [_depths(array, ndim) for array in arrays]
    order = _walked(depths, ndim)
    for n, array in enumerate(arrays):
        for axis, root, along in _doubtful_axes(context, array):
            if _walked([*depths[:n], _depths(array, ndim, axis), *depths[n + 1 :]], ndim) != order:
                _expect_moving(context, root, along)
    return order


def joined_order(arrays: Sequence[Value]) -> tuple[int, ...]:
    """The order of a concatenation, for which NumPy sorts from the outermost axis."""
    ndim = arrays[0].array.ndim
    return tuple(_sorted_axes(range(ndim), [_depths(array, ndim) for array in arrays]))


def _kept_order(context: Context, model: Value) -> tuple[int, ...]:
    """NumPy sorts by stride, which puts an axis with none innermost."""
    layout, moving = model.array, _moving_axes(model)
    if layout.is_packed_as(range(layout.ndim)):
        return tuple(range(layout.ndim))
    for axis, root, along in _doubtful_axes(context, model):
        if axis != moving[-1]:
            _expect_moving(context, root, along)
    still = [axis for axis, size in enumerate(layout.shape) if size != 1 and axis not in moving]
    return (*(axis for axis in layout.order if axis not in still), *still)


def memory_order(
    context: Context, order: Any, ndim: int, model: Value | None = None
) -> tuple[int, ...]:
    """The axes from the outermost, for "C", "F" or the "K" that keeps a model's order."""
    letter = order.upper() if type(order) is str else None
    if letter == "K" and model is not None and model.array.ndim == ndim:
        return _kept_order(context, model)
    if letter == "C" or (letter == "K" and model is not None):
        return tuple(range(ndim))
    if letter == "F":
        return tuple(range(ndim))[::-1]
    raise Unsupported("this memory order")
