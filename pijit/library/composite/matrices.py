"""Diagonals, triangles, and the products of vectors."""

from __future__ import annotations

import functools
from typing import Any

from pijit.library.coercion import (
    as_array,
    as_axis,
    as_dtype,
    as_shape,
    emit,
    is_number,
    only_if,
    static_int,
)
from pijit.library.composite.shared import (
    at_least,
    cast,
    common_size,
    cut,
    full_width,
    laid_out,
    of_rank,
    placed,
    promoted,
    reshaped,
    with_axes,
)
from pijit.library.numpy.views import flat
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np
from pijit.library.versions import NUMPY_RELEASE


def diagonal_view(context: Context, matrix: Tensor, offset: int = 0) -> Any:
    """A diagonal that can be written through."""
    if offset:
        matrix = matrix[:, offset:] if offset > 0 else matrix[-offset:]
    return emit(context, "diagonal", matrix, apply(context, min, *matrix.shape))


@rule(np.diagonal, np.ndarray.diagonal)
def diagonal(context: Context, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    matrix = of_rank(context, a, 2)
    first, second = as_axis(context, axis1, 2), as_axis(context, axis2, 2)
    only_if(first != second, "one axis twice")
    offset = static_int(context, offset)
    return emit(context, "read_only", diagonal_view(context, matrix, -offset if first else offset))


@rule(np.trace, np.ndarray.trace)
def trace(context: Context, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return diagonal(context, a, offset, axis1, axis2).sum()


def _steps_right(context: Context, rows: Any, columns: Any) -> Any:
    """For each element of a matrix, how far it lies to the right of the main diagonal."""
    row, column = emit(context, "iota", rows), emit(context, "iota", columns)
    return placed(column, 2, [1]) - placed(row, 2, [0])


@rule(np.diag)
def diag(context: Context, v: Any, k: Any = 0) -> Any:
    array, offset = with_axes(context, v), static_int(context, full_width(context, k))
    if array.ndim != 1:
        return diagonal(context, array, offset)
    size = array.shape[0] + abs(offset)
    result = emit(context, "full", array.dtype.type(0), size, size)
    corner = cut(result, 1 if offset > 0 else 0, abs(offset), array.shape[0])
    emit(context, "assign", emit(context, "diagonal", corner, array.shape[0]), array)
    return result


@rule(np.tri)
def tri(context: Context, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    *sizes, offset = (full_width(context, n) for n in (N, N if M is None else M, k))
    steps = _steps_right(context, *as_shape(context, sizes))
    return cast(steps <= static_int(context, offset), as_dtype(dtype))


def _triangle(keep: np.ufunc, context: Context, m: Any, k: Any = 0) -> Any:
    array = as_array(context, m)
    only_if(array.ndim > 1, "a vector")
    offset = static_int(context, full_width(context, k))
    kept = keep(_steps_right(context, *array.shape[-2:]), offset)
    return np.where(kept, array, array.dtype.type(0))


rule(np.tril)(functools.partial(_triangle, np.less_equal))
rule(np.triu)(functools.partial(_triangle, np.greater_equal))


@rule(np.diag_indices)
def diag_indices(context: Context, n: Any, ndim: Any = 2) -> Any:
    return (apply(context, np.arange, n),) * static_int(context, ndim)


@rule(np.diag_indices_from)
def diag_indices_from(context: Context, arr: Any) -> Any:
    only_if(isinstance(arr, Tensor) and arr.ndim > 1, "fewer than two axes")
    return (emit(context, "iota", common_size(context, *arr.shape)),) * arr.ndim


@rule(np.outer)
def outer(context: Context, a: Any, b: Any) -> Any:
    return laid_out(placed(flat(context, a), 2, [0]) * placed(flat(context, b), 2, [1]))


@rule(np.ufunc.outer)
def ufunc_outer(context: Context, ufunc: np.ufunc, A: Any, B: Any, /) -> Any:
    only_if(ufunc.nin == 2 and ufunc.signature is None, "a ufunc that is not binary")
    if NUMPY_RELEASE >= (2, 6) and (is_number(A) or is_number(B)):
        return apply(context, ufunc, A, B)
    left, right = as_array(context, A), as_array(context, B)
    return apply(context, ufunc, placed(left, left.ndim + right.ndim, range(left.ndim)), right)


@rule(np.kron)
def kron(context: Context, a: Any, b: Any) -> Any:
    left, right = with_axes(context, a), with_axes(context, b)
    ndim = max(left.ndim, right.ndim)
    only_if(ndim <= 2, "more than two axes")
    left, right = at_least(left, ndim), at_least(right, ndim)
    pairs = placed(left, 2 * ndim, range(0, 2 * ndim, 2))
    pairs = pairs * placed(right, 2 * ndim, range(1, 2 * ndim, 2))
    in_c_order = all(x.value.array.is_packed_as(range(ndim)) for x in (left, right))
    only_if(ndim == 1 or in_c_order, "this layout")
    return reshaped(pairs, [m * n for m, n in zip(left.shape, right.shape, strict=True)])


@rule(np.inner)
def inner(context: Context, a: Any, b: Any, /) -> Any:
    left, right = with_axes(context, a), with_axes(context, b)
    only_if(max(left.ndim, right.ndim) <= 2, "more than two axes")
    return apply(context, np.dot, left, right.T)


@rule(np.cross)
def cross(context: Context, a: Any, b: Any) -> Any:
    left, right = with_axes(context, a), with_axes(context, b)
    common_size(context, 3, left.shape[-1], right.shape[-1])
    dtype = promoted(context, left, right)
    only_if(dtype.kind != "b", "booleans")
    # A vector's components are taken as scalars, which ufuncs wrap silently, as arrays do.
    u, v = (
        [x[k] if x.ndim == 1 else x[..., k] for k in range(3)]
        for x in (cast(left, dtype), cast(right, dtype))
    )
    parts = [
        apply(context, np.subtract, *(apply(context, np.multiply, u[m], v[n]) for m, n in ends))
        for ends in (((1, 2), (2, 1)), ((2, 0), (0, 2)), ((0, 1), (1, 0)))
    ]
    if isinstance(parts[0], Tensor):
        return laid_out(apply(context, np.stack, parts, -1))
    return emit(context, "pack", *parts, shape=(3,))
