"""Reads a subscript: applies its slices and integers, and checks its arrays of indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.types import BOOL, INT
from pijit.library.coercion import as_array, as_index, check, is_number, is_sequence, product
from pijit.library.numpy.broadcasting import (
    Extent,
    agree,
    elementwise,
    everywhere,
    extents,
    shape_of,
    stretched,
)
from pijit.library.numpy.casts import cast
from pijit.library.numpy.slices import is_whole, slice_axis
from pijit.library.numpy.views import merged, permuted, with_new_axes
from pijit.library.operand_types import Items, Tensor
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.records import dataclass


@dataclass(frozen=True)
class Picker:
    """An array in a subscript. A mask covers several axes. A list of constants that are not
    negative is checked by its `largest`."""

    array: Value
    largest: int | None = None

    @property
    def is_mask(self) -> bool:
        return bool(self.array.dtype == BOOL.dtype)

    @property
    def width(self) -> int:
        return self.array.array.ndim if self.is_mask else 1


@dataclass(frozen=True)
class Selection:
    """A view whose leading axes the pickers index. Their axes go to `place` in the result."""

    view: Value
    pickers: Sequence[Picker] = ()
    place: int = 0

    @property
    def mask(self) -> Value | None:
        """The mask, if it is the only picker."""
        is_alone = len(self.pickers) == 1 and self.pickers[0].is_mask
        return self.pickers[0].array if is_alone else None


def bounded(context: Context, array: Value, axis: int, key: Any) -> Value:
    """An integer as a position along an axis."""
    index, size = as_index(context, key), context.builder.size(array, axis)
    is_known = isinstance(index, Const) and isinstance(size, Const)
    position = context.builder.value("bound", index, size, exit=context.exit(Reason.BOUNDS))
    if is_known and not isinstance(position, Const):
        raise WillRaise(Reason.BOUNDS.cause)
    return position


def element_position(context: Context, array: Tensor, key: Any) -> list[Value] | None:
    """The checked indices, if the key is an integer for each axis."""
    keys = key if type(key) is tuple else (key,)
    if len(keys) != array.ndim or not all(map(is_number, keys)):
        return None
    return [bounded(context, array.value, axis, each) for axis, each in enumerate(keys)]


def _read_part(context: Context, key: Any) -> Any:
    if not (is_sequence(key) or isinstance(key, Tensor | Items)):
        return key
    array = as_array(context, key)
    if array.dtype.kind not in "biu" or not array.ndim:
        raise Unsupported("an index array of this dtype or with no axes")
    is_literal = is_sequence(key) and all(type(each) is int and each >= 0 for each in key)
    return Picker(array.value, max(key) if is_literal else None)


def _expanded(parts: list[Any], ndim: int) -> list[Any]:
    """The parts, with the axes that they leave out spelled as slices after any ellipsis."""
    indexing = (part for part in parts if part is not None and part is not ...)
    used = sum(part.width if isinstance(part, Picker) else 1 for part in indexing)
    dots = [n for n, part in enumerate(parts) if part is ...]
    if used > ndim or len(dots) > 1:
        raise WillRaise("too many indices")
    at = dots[0] + 1 if dots else len(parts)
    return [*parts[:at], *[slice(None)] * (ndim - used), *parts[at:]]


def select(context: Context, array: Value, key: Any) -> Selection:
    parts = [_read_part(context, part) for part in (key if type(key) is tuple else (key,))]
    parts = _expanded(parts, array.array.ndim)
    pickers: list[Picker] = []
    picked: list[int] = []
    new: list[int] = []
    # Where arrays are present integers count as arrays, and all go first unless they are adjacent.
    advanced: list[tuple[int, int]] = []
    axis = 0
    for position, part in enumerate(parts):
        if part is None:
            new.append(axis + len(new))
        elif type(part) is slice:
            array = array if is_whole(part) else slice_axis(context, array, axis, part)
            axis += 1
        elif isinstance(part, Picker):
            advanced.append((position, axis + len(new)))
            pickers.append(part)
            picked += range(axis + len(new), axis + len(new) + part.width)
            axis += part.width
        elif part is not ...:
            advanced.append((position, axis + len(new)))
            index = bounded(context, array, axis, part)
            array = context.builder.value("index", array, index, axis=axis)
    if new:
        array = with_new_axes(context, array, new)
    if not pickers:
        return Selection(array)
    if picked != list(range(len(picked))):
        rest = [each for each in range(array.array.ndim) if each not in picked]
        array = permuted(context, array, picked + rest)
    are_adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Selection(array, pickers, advanced[0][1] if are_adjacent else 0)


def check_mask(context: Context, mask: Value, view: Value, axis: int = 0) -> None:
    for pair in zip(extents(view)[axis:], extents(mask), strict=False):
        agree(context, pair)


def count_true(context: Context, mask: Value) -> Value:
    axes = tuple(range(mask.array.ndim))
    return context.builder.value("reduce", cast(context, mask, INT.dtype), kind="add", axes=axes)


def true_positions(context: Context, mask: Value) -> list[Value]:
    """What `np.nonzero` gives."""
    emit, sizes = context.builder.value, context.builder.sizes(mask)
    flat = merged(context, mask)
    rest = emit("compress", emit("iota", product(context, sizes)), flat, count_true(context, flat))
    inner: list[Value] = []
    for size in reversed(sizes[1:]):
        inner.insert(0, emit("remainder", rest, size))
        rest = emit("floor_divide", rest, size)
    return [rest, *inner]


def in_range(context: Context, indices: Value, size: Value) -> Value:
    """An array of indices as positions along an axis.

    The check reads the indices as given, so that the positions have one use and need no memory.
    """
    emit, zero = functools.partial(elementwise, context), constant(0)
    wraps, indices = indices.dtype.kind == "i", cast(context, indices, INT.dtype)
    lowest = emit("negative", size) if wraps else zero
    tests = emit("greater_equal", indices, lowest), emit("less", indices, size)
    check(context, everywhere(context, emit("logical_and", *tests)), Reason.BOUNDS)
    if not wraps:
        return indices
    return emit("where", emit("less", indices, zero), emit("add", indices, size), indices)


def positions(context: Context, selection: Selection) -> list[Value]:
    """A checked array of positions for each picked axis, not yet broadcast."""
    found: list[Value] = []
    for picker in selection.pickers:
        if picker.is_mask:
            check_mask(context, picker.array, selection.view, len(found))
            found += true_positions(context, picker.array)
        elif picker.largest is None:
            size = context.builder.size(selection.view, len(found))
            found.append(in_range(context, picker.array, size))
        else:
            bounded(context, selection.view, len(found), picker.largest)
            found.append(picker.array)
    return found


def broadcast_together(
    context: Context, arrays: Sequence[Value]
) -> tuple[list[Value], list[Extent]]:
    shape = shape_of(context, arrays)
    return [stretched(context, array, shape) for array in arrays], shape
