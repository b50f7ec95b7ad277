"""Reading and assigning through a subscript. Every check comes before the write."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from pijit.ir.graph import Value
from pijit.ir.types import Array, DType
from pijit.library.coercion import as_array, as_number, is_number, only_if, require_writeable, wrap
from pijit.library.numpy import subscripts
from pijit.library.numpy.broadcasting import (
    Extent,
    check_stretches,
    extents,
    read,
    store_where,
    stretched,
)
from pijit.library.numpy.casts import cast, converted, expect_written, ordered, stored
from pijit.library.numpy.layouts import kept_order, result_order
from pijit.library.numpy.overlaps import (
    are_same_view,
    expect_apart,
    expect_mask_apart,
    may_read_own_writes,
)
from pijit.library.numpy.views import (
    alias,
    is_c_packed,
    merged,
    permuted,
    with_new_axes,
    without_axes,
)
from pijit.library.operand_types import Items, Number, Tensor, class_of
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np
from pijit.library.versions import may_generate_functions


def _picked_first(ndim: int, count: int, place: int) -> list[int]:
    """The axes of a result in the order of `gather`, given the `count` that stand at `place`."""
    return [*range(place, place + count), *range(place), *range(place + count, ndim)]


def _gathered_order(
    context: Context, view: Value, indices: Sequence[Value], count: int, width: int
) -> list[int]:
    """Picked axes lie outermost. They follow the indices' layout only if nothing lies inside."""
    order = kept_order(context, view) if view.array.ndim > width + 1 else view.array.order
    rest = [axis for axis in order if axis >= width]
    is_elements = all(view.array.shape[axis] == 1 for axis in rest)
    outer = result_order(context, indices, count) if is_elements else range(count)
    return [*outer, *(axis - width + count for axis in rest)]


def _gather(context: Context, selection: subscripts.Selection) -> Value:
    view, emit = selection.view, context.builder.value
    if mask := selection.mask:
        subscripts.check_mask(context, mask, view)
        count, width = 1, mask.array.ndim
        layout = ordered(_gathered_order(context, view, (), count, width))
        flat = merged(context, mask)
        rows = merged(context, view, width)
        result = emit("compress", rows, flat, subscripts.count_true(context, flat), **layout)
    else:
        found = subscripts.positions(context, selection)
        indices, shape = subscripts.broadcast_together(context, found)
        count = len(shape)
        layout = ordered(_gathered_order(context, view, found, count, len(found)))
        result = emit("gather", view, *indices, **layout)
    if not selection.place:
        return result
    axes = _picked_first(result.array.ndim, count, selection.place)
    return permuted(context, result, [axes.index(axis) for axis in range(len(axes))])


@rule(operator.getitem)
def getitem(context: Context, a: Any, key: Any, /) -> Any:
    if not isinstance(a, Tensor):
        only_if(not isinstance(a, Number | Items), "a subscript of something other than an array")
        only_if(may_generate_functions(context), "an index trick of an untested NumPy")
        return apply(context, getattr(class_of(a), "__getitem__", None), a, key)
    if (position := subscripts.element_position(context, a, key)) is not None:
        return wrap(context, context.builder.value("load", a.value, *position))
    selection = subscripts.select(context, a.value, key)
    if selection.pickers:
        return Tensor(context, _gather(context, selection))
    return Tensor(context, alias(context, a.value) if selection.view is a.value else selection.view)


def _source(context: Context, value: Any, dtype: DType, ndim: int) -> Value:
    """What is assigned to `ndim` axes: a scalar, or an array of no more axes, not yet cast."""
    if is_number(value):
        return stored(context, value, dtype)
    if isinstance(value, Tensor):
        array = value.value
    else:
        array = as_array(context, value, dtype).value
        only_if(array.array.ndim <= ndim, "a sequence that is deeper than its target")
    extra = range(array.array.ndim - ndim)
    only_if(all(array.array.shape[k] == 1 for k in extra), "a value with more axes than its target")
    array = without_axes(context, array, extra)
    return array if array.array.ndim else context.builder.value("load", array)


def _fitted(context: Context, source: Value, dtype: DType, shape: Sequence[Extent]) -> Value:
    if isinstance(source.type, Array):
        check_stretches(context, extents(source), shape)
    own = source.type.shape if isinstance(source.type, Array) else ()
    if len(own) < len(shape) or 1 in own:
        expect_written(context, source, dtype, (read(context, size) for size in shape))
    return stretched(context, cast(context, source, dtype), shape)


def assign(context: Context, target: Value, value: Any) -> None:
    """`target[...] = value`"""
    # This is the second half of `x[key] += y`.
    if isinstance(value, Tensor) and are_same_view(target, value.value):
        return
    source = _source(context, value, target.dtype, target.array.ndim)
    name = "assign" if target.array.ndim else "store"
    if isinstance(source.type, Array) and may_read_own_writes(context, target, source):
        name = "copy_into"
    fitted = _fitted(context, source, target.dtype, extents(target))
    context.builder.emit(name, target, fitted)


def _counts(context: Context, mask: Value, row: Sequence[Extent]) -> Iterator[Value]:
    """The sizes of what a mask picks, each computed only if it is asked for."""
    yield subscripts.count_true(context, merged(context, mask))
    yield from (read(context, size) for size in row)


def _assign_where(context: Context, view: Value, mask: Value, source: Value) -> None:
    """Write the same thing to every row that a mask picks, which needs no count of them."""
    subscripts.check_mask(context, mask, view)
    width, shape = mask.array.ndim, extents(view)
    if isinstance(source.type, Array):
        check_stretches(context, extents(source), shape[width:])
    expect_written(context, source, view.dtype, _counts(context, mask, shape[width:]))
    if width < len(shape):
        mask = with_new_axes(context, mask, range(width, len(shape)))
    store_where(context, view, mask, cast(context, source, view.dtype))


def _scatter(context: Context, selection: subscripts.Selection, value: Any) -> None:
    view, mask, place = selection.view, selection.mask, selection.place
    width = sum(picker.width for picker in selection.pickers)
    count = max(1 if picker.is_mask else picker.array.array.ndim for picker in selection.pickers)
    ndim = view.array.ndim - width + count
    if is_number(value):
        source = converted(context, as_number(context, value), view.dtype)
    elif mask and ndim == 1 and isinstance(value, Tensor) and value.ndim > 1:
        raise Unsupported("a value with more axes than its target")
    else:
        source = _source(context, value, view.dtype, ndim)
    source_ndim = source.type.ndim if isinstance(source.type, Array) else 0
    if mask and width == view.array.ndim:
        # For such a mask NumPy has a loop of its own, which buffers nothing.
        expect_mask_apart(context, view, mask)
        expect_apart(context, view, source)
    if mask and source_ndim < ndim - place:
        _assign_where(context, view, mask, source)
        return
    if mask and width > 1 and is_c_packed(view):
        # Flat positions need no division.
        subscripts.check_mask(context, mask, view)
        view, width = merged(context, view, width), 1
        selection = subscripts.Selection(view, [subscripts.Picker(merged(context, mask))], place)
    found = subscripts.positions(context, selection)
    indices, shape = subscripts.broadcast_together(context, found)
    rest = extents(view)[width:]
    source = _fitted(context, source, view.dtype, [*rest[:place], *shape, *rest[place:]])
    if source_ndim and place:
        source = permuted(context, source, _picked_first(ndim, count, place))
    context.builder.emit("scatter", view, source, *indices)


@rule(operator.setitem)
def setitem(context: Context, a: Any, key: Any, value: Any, /) -> None:
    only_if(isinstance(a, Tensor), "a subscript of something other than an array")
    require_writeable(a)
    if (position := subscripts.element_position(context, a, key)) is not None:
        if isinstance(value, Tensor) and value.ndim:
            raise WillRaise("an element is set to an array")
        element = cast(context, _source(context, value, a.dtype, 0), a.dtype)
        context.builder.emit("store", a.value, element, *position)
        return
    selection = subscripts.select(context, a.value, key)
    if selection.pickers:
        _scatter(context, selection, value)
    else:
        assign(context, selection.view, value)


@rule(np.ndarray.fill)
def fill(context: Context, a: Tensor, value: Any, /) -> None:
    require_writeable(a)
    assign(context, a.value, as_number(context, value))
