"""The order in memory that NumPy gives to a result, from those of the operands.

NumPy goes by strides. An axis with a stride of zero has no say in the order of a ufunc's result,
and lies innermost in a copy or a concatenation. A type does not tell whether a strided array has
one, unless the ops that made it are in sight, so that is checked wherever it could change the
outcome. If the check fails NumPy is called, but a derivative branches on the stride instead.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.ops.table import static
from pijit.ir.types import Array
from pijit.library.coercion import expect, only_if
from pijit.library.protocol import Context, Unsupported, decide
from pijit.library.unpatched_numpy import np

# For each axis along which an array moves, how far inside it lies in memory. Equal strides tie.
Depths = dict[int, int]


class Origin(NamedTuple):
    """The array and axis that lie under an axis of a view, and the view's step along them.

    A step that is known only at run time counts as infinite.
    """

    array: Value
    axis: int
    pace: float = 1


def _origin(array: Value, axis: int) -> Origin | None:
    """Gives None if `np.broadcast_to` made the axis."""
    is_read_only, pace = False, 1.0
    while op := array.op:
        source = op.operands[0] if op.operands else array
        if op.name == "transpose":
            axis = op.attrs["axes"][axis]
        elif op.name == "index":
            axis += 1 if op.attrs["axis"] <= axis else 0
        elif op.name == "slice":
            pace *= abs(static(op.operands[3]) or math.inf) if op.attrs["axis"] == axis else 1
        elif op.name == "windows":
            axis = op.attrs["axis"] if axis == source.array.ndim else axis
        elif op.name == "broadcast":
            pairs = zip(op.attrs["axes"], source.array.shape, strict=True)
            if axis not in [place for place, size in pairs if size != 1]:
                # Otherwise a rule has stretched it, and says for itself how its result lies.
                return None if is_read_only else Origin(array, axis, pace)
            axis = op.attrs["axes"].index(axis)
        elif op.name not in ("component", "read_only"):
            break
        array, is_read_only = source, is_read_only or op.name == "read_only"
    return Origin(array, axis, pace)


def _long_axes(array: Value) -> list[int]:
    return [axis for axis in array.array.order if array.array.shape[axis] != 1]


def _is_doubtful(origin: Origin) -> bool:
    """Whether the stride may be anything, as in an argument, a list's item or a loop's variable."""
    array = origin.array
    is_in_sight = array.op is not None and array.op.name in ("broadcast", "diagonal")
    return origin.axis not in array.array.packed_axes and not is_in_sight


def _moves(context: Context, origin: Origin) -> Value:
    stride = context.builder.value("stride", origin.array, axis=origin.axis)
    return context.builder.value("not_equal", stride, constant(0))


def _branches_on_strides(context: Context) -> bool:
    return context.is_differentiating and context.has_failed(Reason.TYPE)


def _origins(context: Context, array: Value) -> dict[int, Origin]:
    """The origins of the axes along which an array moves, from the outermost."""
    if array.array.is_packed:
        return {axis: Origin(array, axis) for axis in _long_axes(array)}
    origins = {axis: origin for axis in _long_axes(array) if (origin := _origin(array, axis))}
    if not _branches_on_strides(context):
        return origins
    return {
        axis: origin
        for axis, origin in origins.items()
        if not _is_doubtful(origin) or decide(context, _moves(context, origin))
    }


def _expect_ranked(context: Context, array: Value, origins: dict[int, Origin]) -> None:
    """Windows that are out of sight have strides that tie, or that a step puts in another order."""
    axes = [axis for axis, origin in origins.items() if _is_doubtful(origin)]
    if array.array.writeable or not axes or _branches_on_strides(context):
        return
    emit = context.builder.value
    for outer, inner in itertools.pairwise(origins):
        if origins[outer][:2] == origins[inner][:2]:
            continue
        long, short = (emit("absolute", emit("stride", array, axis=a)) for a in (outer, inner))
        is_ranked = emit("greater_equal" if outer < inner else "greater", long, short)
        is_still = emit("equal", long, constant(0))
        expect(context, emit("logical_or", is_ranked, is_still), Reason.TYPE)


def _depths(context: Context, array: Value) -> Depths:
    """An axis and the windows that slide along it have one stride, until either is given a step."""
    origins = _origins(context, array)
    _expect_ranked(context, array, origins)
    for (_, first), (_, second) in itertools.combinations(sorted(origins.items()), 2):
        # A step of 1 would make a tie, in which the first axis goes outside.
        is_open = math.inf in (first.pace, second.pace) and second.pace != 1
        only_if(first[:2] != second[:2] or not is_open, "windows with a step that varies")
    roots = [origin[:2] for origin in origins.values()]
    keys = {axis: (roots.index(origin[:2]), -origin.pace) for axis, origin in origins.items()}
    return {axis: sorted(keys.values()).index(key) for axis, key in keys.items()}


def _doubtful_axes(context: Context, array: Value) -> dict[int, Origin]:
    """The axes whose stride may be zero."""
    if _branches_on_strides(context):
        return {}
    return {axis: at for axis, at in _origins(context, array).items() if _is_doubtful(at)}


def _expect_moving(context: Context, origin: Origin) -> None:
    expect(context, _moves(context, origin), Reason.TYPE)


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


def result_order(
    context: Context, values: Sequence[Value], ndim: int, core: int = 0
) -> tuple[int, ...]:
    """The order in which NumPy's iterator walks `ndim` axes, and so lays out a result.

    Each operand has `core` more axes at its end, which the iterator leaves to the inner loop.
    """
    if ndim < 2:
        return tuple(range(ndim))
    arrays = [value for value in values if isinstance(value.type, Array)]
    depths = [_depths(context, array) for array in arrays]

    def walked(silent: Container[tuple[int, int]]) -> tuple[int, ...]:
        """The order if these axes of these operands had a stride of zero."""
        heights = [
            {
                axis + ndim + core - array.array.ndim: -depth
                for axis, depth in depths[n].items()
                if (n, axis) not in silent
            }
            for n, array in enumerate(arrays)
        ]
        return tuple(reversed(_sorted_axes(range(ndim - 1, -1, -1), heights)))

    doubts = {
        (n, axis): origin
        for n, array in enumerate(arrays)
        for axis, origin in _doubtful_axes(context, array).items()
    }
    order = walked(())
    if any(walked(silent) != order for silent in (doubts, *([key] for key in doubts))):
        for origin in doubts.values():
            _expect_moving(context, origin)
    return order


def _depths_by_stride(context: Context, array: Value) -> Depths:
    """The depths of all the long axes, where one that does not move lies innermost."""
    depths = _depths(context, array)
    for axis, origin in _doubtful_axes(context, array).items():
        if depths[axis] != max(depths.values()):
            _expect_moving(context, origin)
    return {axis: depths.get(axis, len(depths)) for axis in _long_axes(array)}


def joined_order(context: Context, arrays: Sequence[Value]) -> tuple[int, ...]:
    """The order of a concatenation, for which NumPy sorts from the outermost axis."""
    depths = [_depths_by_stride(context, array) for array in arrays]
    return tuple(_sorted_axes(range(arrays[0].array.ndim), depths))


def kept_order(context: Context, model: Value) -> tuple[int, ...]:
    """The order of `np.empty_like(model)`."""
    layout = model.array
    if layout.is_packed_as(range(layout.ndim)):
        return tuple(range(layout.ndim))
    depths = _depths_by_stride(context, model)
    ranked = iter(sorted(depths, key=lambda axis: (depths[axis], axis)))
    return tuple(next(ranked) if axis in depths else axis for axis in layout.order)


def memory_order(
    context: Context, order: Any, ndim: int, model: Value | None = None
) -> tuple[int, ...]:
    """The axes from the outermost, for "C", "F" or the "K" that keeps a model's order."""
    letter = order.upper() if type(order) is str else None
    if letter == "K" and model is not None and model.array.ndim == ndim:
        return kept_order(context, model)
    if letter == "C" or (letter == "K" and model is not None):
        return tuple(range(ndim))
    if letter == "F":
        return tuple(range(ndim))[::-1]
    raise Unsupported("this memory order")


def miniature(context: Context, array: Value) -> Any:
    """A real array with at most two elements along each axis, whose strides rank like these."""
    layout, depths = array.array, _depths(context, array)
    for origin in _doubtful_axes(context, array).values() if len(depths) > 1 else ():
        _expect_moving(context, origin)
    steps = [layout.ndim - depths[axis] if axis in depths else 0 for axis in range(layout.ndim)]
    memory = np.zeros(sum(steps) + 1, layout.dtype)
    sizes = [1 if size == 1 else 2 for size in layout.shape]
    return np.ndarray(sizes, layout.dtype, memory, strides=[n * memory.itemsize for n in steps])
