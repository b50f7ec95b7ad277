"""Functions that move, repeat or pick elements without computing on them."""

from __future__ import annotations

from typing import Any

from pijit.errors import Reason
from pijit.library.coercion import (
    ABSENT,
    as_axes,
    as_axis,
    as_number,
    as_tuple,
    emit,
    expect,
    is_number,
    is_one_of,
    is_sequence,
    only_if,
    specialised,
    static_int,
    value_of,
)
from pijit.library.composite.shared import (
    at_axis,
    at_least,
    copied,
    cut,
    full_width,
    indices_in,
    integer,
    is_known_as,
    laid_out,
    owned,
    placed,
    replaced,
    reshaped,
    reversed_along,
    spread,
    with_axes,
)
from pijit.library.numpy.layouts import kept_order
from pijit.library.numpy.reshaping import copy_in_shape, f_or_c
from pijit.library.numpy.views import along, flat
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np


@rule(np.flip)
def flip(context: Context, m: Any, axis: Any = None) -> Any:
    array = with_axes(context, m)
    axes = as_axes(context, axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in axes else None) for k in range(array.ndim))]


@rule(np.flipud)
def flipud(context: Context, m: Any) -> Any:
    return flip(context, m, 0)


@rule(np.fliplr)
def fliplr(context: Context, m: Any) -> Any:
    return flip(context, m, 1)


@rule(np.rot90)
def rot90(context: Context, m: Any, k: Any = 1) -> Any:
    array, turns = with_axes(context, m), static_int(context, k) % 4
    only_if(array.ndim > 1, "a vector")
    turned = flip(context, array, [(), (1,), (0, 1), (0,)][turns])
    return turned.swapaxes(0, 1) if turns % 2 else turned


@rule(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(context: Context, x: Any, /) -> Any:
    return with_axes(context, x).mT


@rule(np.roll)
def roll(context: Context, a: Any, shift: Any, axis: Any = None) -> Any:
    array = with_axes(context, a)
    if axis is None:
        rolled = roll(context, flat(context, array), shift, 0)
        return rolled if array.ndim == 1 else reshaped(rolled, array.shape)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    shifts *= len(axes) if len(shifts) == 1 else 1
    axes *= len(shifts) if len(axes) == 1 else 1
    only_if(len(shifts) == len(axes) > 0, "shifts that do not match the axes")
    order = kept_order(context, array.value)
    for amount, given in zip(shifts, axes, strict=True):
        axis = as_axis(context, given, array.ndim)
        size = array.shape[axis]
        offset = integer(context, amount) % apply(context, max, size, 1)
        pieces = cut(array, axis, size - offset, offset), cut(array, axis, 0, size - offset)
        array = emit(context, "concatenate", size, *pieces, axis=axis, order=order)
    return array


def _repeated(context: Context, array: Tensor, counts: list[Any], *, whole: bool) -> Any:
    """A view that repeats each axis, as a whole or element by element, and the sizes to give it."""
    counts = [integer(context, specialised(context, count)) for count in counts]
    sizes: list[Any] = []
    axes, totals = [], []
    for size, count in zip(array.shape, counts, strict=True):
        expect(context, count >= 0)
        pair = [size] if is_known_as(count, 1) else [count, size]
        axes.append(len(sizes) + (len(pair) - 1 if whole else 0))
        sizes += pair if whole else pair[::-1]
        totals.append(size * count)
    return spread(array, sizes, axes), totals


@rule(np.tile)
def tile(context: Context, A: Any, reps: Any) -> Any:
    counts = [full_width(context, count) for count in as_tuple(reps)]
    array = at_least(apply(context, np.asarray, A), max(len(counts), 1))
    only_if(counts, "no counts")
    # With nothing to repeat NumPy makes a plain copy, which keeps the layout.
    known = [count for count in counts if type(count) is int]
    if known == [1] * len(counts):
        return np.copy(array)
    if set(known) <= {1}:
        order = kept_order(context, array.value)
        only_if(list(order) == sorted(order), "a tiling that may be a plain copy")
    view, sizes = _repeated(context, array, [1] * (array.ndim - len(counts)) + counts, whole=True)
    return reshaped(copied(view), sizes)


@rule(np.repeat, np.ndarray.repeat)
def repeat(context: Context, a: Any, repeats: Any, axis: Any = None) -> Any:
    array, axis = along(context, a, axis)
    view, sizes = _repeated(context, array, replaced([1] * array.ndim, axis, repeats), whole=False)
    shape = [value_of(context, size) for size in sizes]
    return Tensor(context, copy_in_shape(context, view.value, shape))


@rule(np.take, np.ndarray.take)
def take(context: Context, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    array, axis = along(context, a, axis)
    only_if(is_one_of(mode, "raise", "wrap", "clip"), "this mode")
    chosen = integer(context, indices) if is_number(indices) else indices_in(context, indices)
    if mode != "raise":
        size = array.shape[axis]
        expect(context, size > 0, Reason.BOUNDS)
        chosen = chosen % size if mode == "wrap" else apply(context, np.clip, chosen, 0, size - 1)
    return owned(at_axis(array, axis, chosen))


def key_along_axis(context: Context, array: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    """The key that picks the given positions along one axis, and every position along the rest."""
    only_if(isinstance(array, Tensor) and isinstance(indices, Tensor), "a sequence")
    axis = as_axis(context, axis, array.ndim)
    only_if(indices.ndim == array.ndim, "indices of another rank")
    others = [placed(emit(context, "iota", n), array.ndim, [k]) for k, n in enumerate(array.shape)]
    return tuple(replaced(others, axis, indices_in(context, indices)))


@rule(np.take_along_axis)
def take_along_axis(context: Context, arr: Any, indices: Any, axis: Any) -> Any:
    key = key_along_axis(context, arr, indices, axis)
    return arr[key]


@rule(np.choose, np.ndarray.choose)
def choose(context: Context, a: Any, choices: Any) -> Any:
    only_if(is_sequence(choices) and 1 < len(choices) <= 8, "these choices")
    only_if(all(isinstance(choice, Tensor) for choice in choices), "choices that are not arrays")
    chosen = indices_in(context, with_axes(context, a))
    expect(context, (chosen >= 0) & (chosen < len(choices)), Reason.BOUNDS)
    dtype = np.result_type(*(choice.dtype for choice in choices))
    result = choices[0].astype(dtype)
    for number, choice in enumerate(choices[1:], 1):
        result = np.where(chosen == number, choice, result)
    return laid_out(result)


def _pairs(given: Any, ndim: int) -> list[tuple[Any, ...]]:
    """A number, a pair or a pair for each axis, as a pair for each axis."""
    rows = as_tuple(given)
    rows = rows if rows and all(map(is_sequence, rows)) else (rows,)
    pairs = [tuple(row) * (2 if len(row) == 1 else 1) for row in rows]
    pairs *= ndim if len(pairs) == 1 else 1
    regular = len(pairs) == ndim and len({len(row) for row in rows}) == 1 and len(pairs[0]) == 2
    only_if(regular and all(is_number(n) for pair in pairs for n in pair), "these widths or values")
    return pairs


# For each mode that copies a run of elements: how far from the edge the run starts, and whether it
# comes from the near edge, reversed, or from the far one.
_MIRRORS = {"reflect": (1, True), "symmetric": (0, True), "wrap": (0, False)}


def _border(context: Context, inner: Tensor, axis: int, width: Any, mode: str, end: int) -> Any:
    """What fills the border at one end of an axis."""
    size = inner.shape[axis]
    expect(context, size > 0, Reason.SHAPE)
    if mode == "edge":
        edge = cut(inner, axis, size - 1 if end else 0, 1)
        return spread(edge, replaced(inner.shape, axis, width), range(inner.ndim))
    gap, mirrored = _MIRRORS[mode]
    expect(context, width + gap <= size, Reason.SHAPE)
    run = cut(inner, axis, size - gap - width if bool(end) == mirrored else gap, width)
    return reversed_along(run, axis) if mirrored else run


@rule(np.pad)
def pad(
    context: Context,
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = ABSENT,
) -> Any:
    source = with_axes(context, array)
    only_if(type(mode) is str, "a mode that is a function")
    is_bare = constant_values is ABSENT
    only_if(mode == "constant" or (is_bare and mode in ("edge", *_MIRRORS)), "this mode")
    widths = [[_width(context, n) for n in pair] for pair in _pairs(pad_width, source.ndim)]
    for before, after in widths:
        expect(context, (before >= 0) & (after >= 0))
    values = _pairs(0 if is_bare else constant_values, source.ndim)
    fills = [[_fill(context, x, source) for x in pair] for pair in values]
    order, result = f_or_c(context, source.value), source
    # Only constants make the corners depend on which axis comes last. Otherwise the innermost does,
    # which lets a kernel that reads the result choose among rows without masks.
    for axis in sorted(order) if mode == "constant" else order:
        pieces = [result]
        for end, width in enumerate(widths[axis]):
            if is_known_as(width, 0):
                continue
            if mode == "constant":
                sizes = replaced(result.shape, axis, width)
                border = emit(context, "full", fills[axis][end], *sizes, order=order)
            else:
                border = _border(context, result, axis, width, mode, end)
            pieces = [*pieces, border] if end else [border, *pieces]
        size = widths[axis][0] + result.shape[axis] + widths[axis][1]
        result = emit(context, "concatenate", size, *pieces, axis=axis, order=order)
    return result


def _width(context: Context, width: Any) -> Any:
    only_if(as_number(context, width).dtype.kind == "i", "a width that is not a signed integer")
    return integer(context, specialised(context, width))


def _fill(context: Context, value: Any, source: Tensor) -> Any:
    is_exact = source.dtype.kind in "fc" or (type(value) in (int, bool) and 0 <= value < 128)
    is_checked = type(value) is int and source.dtype.kind == "i"
    only_if(is_exact or is_checked, "a value that may not fit")
    return apply(context, source.dtype.type, value)
