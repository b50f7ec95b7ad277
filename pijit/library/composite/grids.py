"""Coordinate grids, and NumPy's objects that are indexed in place of being called."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.library.coercion import (
    as_array,
    as_dtype,
    as_shape,
    as_tuple,
    emit,
    expect,
    is_number,
    is_one_of,
    is_sequence,
    number_or_array,
    only_if,
    python_number,
    specialised,
    static_bool,
)
from pijit.library.composite.joining import hstack
from pijit.library.composite.shared import cast, copied, integer, placed, promoted, spread
from pijit.library.numpy.views import flat
from pijit.library.operand_types import Tensor, class_of
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np


def _dense(vectors: list[Any], axes: Sequence[int]) -> list[Any]:
    """Views in which each vector runs along its axis and repeats along the others."""
    sizes = [vectors[axes.index(axis)].shape[0] for axis in range(len(axes))]
    return [spread(vector, sizes, [axis]) for vector, axis in zip(vectors, axes, strict=True)]


def _sparse(vectors: list[Any], axes: Sequence[int]) -> list[Any]:
    return [placed(vector, len(axes), [axis]) for vector, axis in zip(vectors, axes, strict=True)]


def _grid(context: Context, vectors: list[Any], is_sparse: bool) -> Any:
    """Open vectors, or else one array that stacks the coordinates along each axis."""
    if is_sparse:
        return tuple(_sparse(vectors, range(len(vectors))))
    views = _dense(vectors, range(len(vectors)))
    layers = [placed(view, view.ndim + 1, range(1, view.ndim + 1)) for view in views]
    return emit(context, "concatenate", len(layers), *layers, axis=0)


@rule(np.meshgrid)
def meshgrid(context: Context, *xi: Any, sparse: Any = False, indexing: Any = "xy") -> Any:
    only_if(is_one_of(indexing, "xy", "ij"), "this indexing")
    vectors, axes = [flat(context, x) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    return tuple(map(copied, (_sparse if static_bool(context, sparse) else _dense)(vectors, axes)))


@rule(np.indices)
def indices(context: Context, dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    dtype = as_dtype(dtype)
    only_if(is_sequence(dimensions) and dimensions and dtype.itemsize >= 4, "these indices")
    vectors = [cast(emit(context, "iota", size), dtype) for size in as_shape(context, dimensions)]
    return _grid(context, vectors, static_bool(context, sparse))


@rule(np.ix_)
def ix_(context: Context, *args: Any) -> Any:
    only_if(all(isinstance(x, Tensor) and x.ndim == 1 and x.dtype != bool for x in args), "a mask")
    return _grid(context, list(args), is_sparse=True)


def _is_first_of(indexed: Any, first: Any, second: Any) -> bool:
    """Which of two of NumPy's objects is being indexed. Each is the only one of its class."""
    only_if(class_of(indexed) in (type(first), type(second)), "an object of another class")
    return class_of(indexed) is type(first)


def _bounds(context: Context, key: Any) -> tuple[Any, Any, Any]:
    only_if(type(key) is slice, "a key that is not a slice")
    start = 0 if key.start is None else key.start
    step = 1 if key.step is None else specialised(context, key.step)
    only_if(all(map(is_number, (start, key.stop, step))), "bounds that are not numbers")
    only_if(promoted(context, start, key.stop).kind in "if", "these bounds")
    only_if(type(step) is complex or promoted(context, step).kind in "if", "this step")
    return start, key.stop, step


def _axis(context: Context, start: Any, stop: Any, step: Any, dtype: Any) -> Any:
    """The points along one axis of a grid. An imaginary step gives their number."""
    if type(step) is complex:
        count = int(abs(step))
        step = 1 if count == 1 else (stop - start) / float(count - 1)
    else:
        expect(context, step != 0)
        count = integer(context, apply(context, math.ceil, (stop - start) / step))
        expect(context, count >= 0)
    return cast(cast(emit(context, "iota", count), dtype) * step + start, dtype)


@rule(type(np.mgrid).__getitem__)
def grid(context: Context, indexed: Any, key: Any) -> Any:
    is_sparse = _is_first_of(indexed, np.ogrid, np.mgrid)
    bounds = [_bounds(context, part) for part in as_tuple(key)]
    only_if(bounds, "no slices")
    reals = [abs(x) if type(x) is complex else x for axis in bounds for x in axis]
    dtype = promoted(context, *reals)
    only_if(dtype.itemsize == 8, "a narrow grid")
    if not is_sequence(key) and type(bounds[0][2]) is not complex:
        return apply(context, np.arange, *bounds[0])
    vectors = [_axis(context, *axis, dtype) for axis in bounds]
    return _grid(context, vectors, is_sparse) if is_sequence(key) else vectors[0]


@rule(type(np.r_).__getitem__)
def concatenator(context: Context, indexed: Any, key: Any) -> Any:
    by_rows = _is_first_of(indexed, np.r_, np.c_)
    parts = key if type(key) is tuple else (key,)
    only_if(parts and not any(type(x) in (str, slice) for x in parts), "a directive or a range")
    parts = tuple(number_or_array(context, part) for part in parts)
    dtype = promoted(context, *parts)
    arrays = [as_array(context, part, dtype) for part in parts]
    only_if(all(array.ndim <= (1 if by_rows else 2) for array in arrays), "this many axes")
    return hstack(context, arrays) if by_rows else apply(context, np.column_stack, arrays)


@rule(np.ndarray)
def ndarray(context: Context, shape: Any, dtype: Any = None) -> Any:
    return apply(context, np.empty, shape, dtype)


@rule(np.unravel_index)
def unravel_index(context: Context, indices: Any, shape: Any) -> Any:
    sizes = [python_number(context, size) for size in as_shape(context, shape)]
    only_if(sizes and is_number(indices), "an array of indices")
    rest, inner = integer(context, indices), list[Any]()
    expect(context, (rest >= 0) & (rest < math.prod(sizes)), Reason.BOUNDS)
    for size in sizes[:0:-1]:
        inner.append(rest % size)
        rest = rest // size
    return tuple(apply(context, np.int64, position) for position in (rest, *inner[::-1]))


@rule(type(np.s_).__getitem__)
def index_expression(context: Context, indexed: Any, key: Any) -> Any:
    only_if(indexed is np.s_ or indexed is np.index_exp, "an object that is not known at capture")
    # A list would come back as a copy of itself.
    parts = key if type(key) is tuple else (key,)
    only_if(list not in map(type, parts), "a list")
    return key if indexed is np.s_ else parts
