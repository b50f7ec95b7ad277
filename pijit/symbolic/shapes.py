"""The shapes that NumPy's operations give, for sizes that may be symbols.

A rule's answer holds for every call that NumPy accepts. It raises `ValueError` only where NumPy
would raise whatever the symbols' values.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from pijit.symbolic import arithmetic as ints
from pijit.symbolic.integers import Int, IntSymbol

Shape = tuple[Int, ...]


def normalise_axis(axis: int, ndim: int) -> int:
    """The axis counted from the front, or NumPy's `AxisError`."""
    return int(normalize_axis_index(axis, ndim))


def normalise_axes(axes: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, where None stands for all of them."""
    return tuple(range(ndim) if axes is None else normalize_axis_tuple(axes, ndim))


def _agreed(a: Int, b: Int) -> Int:
    """The value of two sizes that must be equal."""
    if ints.equal(a, b) is False:
        raise ValueError(f"the sizes {a} and {b} differ")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return a if a.divisor >= b.divisor else b


def _stretched(a: Int, b: Int) -> Int:
    a_stretches, b_stretches = (ints.equal(size, 1) is not False for size in (a, b))
    if not (a_stretches or b_stretches):
        return _agreed(a, b)
    if a == 1 or not b_stretches:
        return b
    return a if b == 1 or not a_stretches else ints.join(a, b)


def broadcast(*shapes: Shape) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(functools.reduce(_stretched, column) for column in columns)[::-1]


def reshape(shape: Shape, wanted: Shape) -> Shape:
    """One of the wanted sizes may be -1."""
    given = [size for size in wanted if size != -1]
    if len(given) == len(wanted):
        _agreed(ints.product(*shape), ints.product(*wanted))
        return wanted
    if len(given) < len(wanted) - 1 or 0 in given:
        raise ValueError("the missing size of a reshape is ambiguous")
    left = list(shape)
    for size in [size for size in given if isinstance(size, IntSymbol)]:
        if size in left:
            left.remove(size)
            given.remove(size)
    total, part = ints.product(*left), ints.product(*given)
    _agreed(ints.remainder(total, part), 0)
    return tuple(ints.floor_divide(total, part) if size == -1 else size for size in wanted)


def _clamped(index: Int, size: Int, least: int) -> Int:
    """A slice's end as a position from `least` to `size + least`."""
    from_start = ints.minimum(index, ints.add(size, least))
    from_end = ints.maximum(ints.add(index, size), least)
    is_negative = ints.less(index, 0)
    if isinstance(is_negative, bool):
        return from_end if is_negative else from_start
    return ints.maximum(ints.join(from_start, ints.minimum(from_end, size)), least)


def slice_length(size: Int, start: Int | None, stop: Int | None, step: int = 1) -> Int:
    if step == 0:
        raise ValueError("slice step cannot be zero")
    least = 0 if step > 0 else -1
    low, high = (start, stop) if step > 0 else (stop, start)
    low = least if low is None else _clamped(low, size, least)
    high = ints.add(size, least) if high is None else _clamped(high, size, least)
    span = ints.maximum(ints.subtract(high, low), 0)
    return ints.floor_divide(ints.add(span, abs(step) - 1), abs(step))


def _columns(shapes: Sequence[Shape]) -> list[tuple[Int, ...]]:
    if len(set(map(len, shapes))) != 1:
        raise ValueError("the arrays must have one number of dimensions")
    return list(zip(*shapes, strict=True))


def concatenate(shapes: Sequence[Shape], axis: int = 0) -> Shape:
    columns = _columns(shapes)
    axis = normalise_axis(axis, len(columns))
    return tuple(
        functools.reduce(ints.add if n == axis else _agreed, column)
        for n, column in enumerate(columns)
    )


def stack(shapes: Sequence[Shape], axis: int = 0) -> Shape:
    sizes = [functools.reduce(_agreed, column) for column in _columns(shapes)]
    sizes.insert(normalise_axis(axis, len(sizes) + 1), len(shapes))
    return tuple(sizes)


def tile(shape: Shape, repeats: Shape) -> Shape:
    pairs = itertools.zip_longest(reversed(shape), reversed(repeats), fillvalue=1)
    return tuple(itertools.starmap(ints.multiply, pairs))[::-1]


def pad(shape: Shape, widths: Sequence[tuple[Int, Int]]) -> Shape:
    return tuple(ints.add(n, ints.add(*width)) for n, width in zip(shape, widths, strict=True))


def reduce(shape: Shape, axes: int | Sequence[int] | None, *, keepdims: bool = False) -> Shape:
    gone = normalise_axes(axes, len(shape))
    if keepdims:
        return tuple(1 if axis in gone else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in gone)


def matmul(left: Shape, right: Shape) -> Shape:
    if not (left and right):
        raise ValueError("matmul takes no scalar")
    _agreed(left[-1], right[-2:][0])
    return broadcast(left[:-2], right[:-2]) + left[-2:-1] + (right[-1:] if len(right) > 1 else ())


def gather(shape: Shape, *indices: Shape) -> Shape:
    """Index arrays of these shapes pick along the leading axes."""
    if len(indices) > len(shape):
        raise ValueError("too many indices for the array")
    return broadcast(*indices) + shape[len(indices) :]


def count_true(shape: Shape) -> Int:
    """How many elements of a bool array are true: a fresh symbol, no larger than the array."""
    return ints.between(0, ints.limits(ints.product(*shape))[1] if shape else 1)


def mask(shape: Shape, mask_shape: Shape) -> Shape:
    """A bool array picks along the leading axes."""
    if len(mask_shape) > len(shape):
        raise ValueError("too many indices for the array")
    return (count_true(tuple(map(_agreed, shape, mask_shape))), *shape[len(mask_shape) :])
