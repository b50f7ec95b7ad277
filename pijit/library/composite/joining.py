"""Joining arrays and splitting them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from pijit.errors import Reason
from pijit.ir.types import Array
from pijit.library.coercion import as_array, expect, is_number, is_sequence, only_if, static_int
from pijit.library.composite.shared import at_axis, at_least, laid_out, placed, promoted, with_axes
from pijit.library.numpy.views import along, flat
from pijit.library.operand_types import Items, Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np
from pijit.library.versions import NUMPY_RELEASE

_MOST_PIECES = 32


def _as_column(array: Tensor) -> Any:
    return placed(array, 2, range(array.ndim)) if array.ndim < 2 else array


def _as_volume(array: Tensor) -> Any:
    return placed(array, 3, [(), (1,), (0, 1)][array.ndim]) if array.ndim < 3 else array


def _widened(widen: Callable[[Tensor], Any], context: Context, *arrays: Any) -> Any:
    results = tuple(widen(as_array(context, array)) for array in arrays)
    return results[0] if len(results) == 1 else results


rule(np.atleast_1d)(functools.partial(_widened, lambda array: at_least(array, 1)))
rule(np.atleast_2d)(functools.partial(_widened, lambda array: at_least(array, 2)))
rule(np.atleast_3d)(functools.partial(_widened, _as_volume))


def _join(context: Context, arrays: Any, widen: Callable[[Tensor], Any], axis: int) -> Any:
    only_if(is_sequence(arrays) and arrays, "arrays that are not in a list or tuple")
    pieces = [widen(as_array(context, array)) for array in arrays]
    return apply(context, np.concatenate, pieces, min(axis, pieces[0].ndim - 1))


def _item_rank(arrays: Any) -> int | None:
    """How many dimensions the items of a native list have, if they are arrays."""
    item = arrays.item.fields[0] if isinstance(arrays, Items) and arrays.item.form == "a" else None
    return item.ndim if isinstance(item, Array) else None


@rule(np.hstack)
def hstack(context: Context, tup: Any) -> Any:
    if rank := _item_rank(tup):
        return apply(context, np.concatenate, tup, min(1, rank - 1))
    return _join(context, tup, lambda array: at_least(array, 1), 1)


@rule(np.vstack)
def vstack(context: Context, tup: Any) -> Any:
    if rank := _item_rank(tup):
        return apply(context, np.stack if rank == 1 else np.concatenate, tup, 0)
    return _join(context, tup, lambda array: at_least(array, 2), 0)


@rule(np.column_stack)
def column_stack(context: Context, tup: Any) -> Any:
    if rank := _item_rank(tup):
        return apply(context, np.stack if rank == 1 else np.concatenate, tup, 1)
    return _join(context, tup, _as_column, 1)


@rule(np.dstack)
def dstack(context: Context, tup: Any) -> Any:
    return _join(context, tup, _as_volume, 2)


@rule(np.block)
def block(context: Context, arrays: Any) -> Any:
    is_nested = type(arrays) is list and all(type(row) is list and row for row in arrays)
    only_if(is_nested and arrays, "blocks that are not a list of rows")
    only_if(not any(is_sequence(part) for row in arrays for part in row), "deeper blocks")
    rows = [[at_least(as_array(context, part), 2) for part in row] for row in arrays]
    parts = [part for row in rows for part in row]
    # NumPy has one way for small results and another for large ones, which agree only on these.
    only_if(all(part.value.array.order == (0, 1) for part in parts), "blocks not in C order")
    only_if(len({part.dtype for part in parts}) <= 2, "blocks of many dtypes")
    return laid_out(np.concatenate([np.concatenate(row, 1) for row in rows], 0))


@rule(np.append)
def append(context: Context, arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is not None:
        return apply(context, np.concatenate, [arr, values], axis)
    vectors = [flat(context, arr), flat(context, values)]
    result = apply(context, np.concatenate, vectors)
    if NUMPY_RELEASE >= (2, 6) and not context.is_differentiating:
        given = [x if is_number(x) else v for x, v in zip((arr, values), vectors, strict=True)]
        only_if(promoted(context, *given) == result.dtype, "a dtype that NumPy warns will change")
    return result


@rule(np.array_split)
def array_split(context: Context, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    only_if(isinstance(ary, Tensor) and axis is not None, "a split of something else than an axis")
    array, axis = along(context, ary, axis)
    if is_sequence(indices_or_sections):
        bounds = [0, *indices_or_sections, None]
    else:
        count = static_int(context, indices_or_sections)
        only_if(0 < count <= _MOST_PIECES, "this number of pieces")
        each, extra = array.shape[axis] // count, array.shape[axis] % count
        bounds = list(accumulate((each + (extra > k) for k in range(count)), initial=0))
    return [at_axis(array, axis, slice(*ends)) for ends in pairwise(bounds)]


@rule(np.split)
def split(context: Context, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    pieces = array_split(context, ary, indices_or_sections, axis)
    if not is_sequence(indices_or_sections):
        array, axis = along(context, ary, axis)
        expect(context, array.shape[axis] % len(pieces) == 0, Reason.SHAPE)
    return pieces


@rule(np.hsplit)
def hsplit(context: Context, ary: Any, indices_or_sections: Any) -> Any:
    return split(context, ary, indices_or_sections, min(1, with_axes(context, ary).ndim - 1))


@rule(np.vsplit)
def vsplit(context: Context, ary: Any, indices_or_sections: Any) -> Any:
    only_if(with_axes(context, ary).ndim > 1, "a vector")
    return split(context, ary, indices_or_sections)


@rule(np.dsplit)
def dsplit(context: Context, ary: Any, indices_or_sections: Any) -> Any:
    only_if(with_axes(context, ary).ndim > 2, "fewer than three axes")
    return split(context, ary, indices_or_sections, 2)
