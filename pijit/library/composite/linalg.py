"""Norms, and the factorisations and solvers of `numpy.linalg` that have ops."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from pijit.errors import Reason
from pijit.ir.ops.linalg import is_small
from pijit.library.coercion import (
    as_axes,
    as_tuple,
    emit,
    expect,
    only_if,
    specialised,
    speculate,
    static_bool,
    static_int,
)
from pijit.library.composite.shared import (
    cast,
    common_size,
    floating,
    is_real,
    of_rank,
    owned,
    placed,
    promoted,
    transposed,
    with_axes,
)
from pijit.library.numpy.broadcasting import stacked_alike
from pijit.library.numpy.views import flat
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np
from pijit.library.versions import NUMPY_RELEASE


def squared_magnitude(array: Any) -> Any:
    if array.dtype.kind != "c":
        return array * array
    return array.real * array.real + array.imag * array.imag


@rule(np.linalg.norm)
def norm(context: Context, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array, power = floating(with_axes(context, x)), specialised(context, ord)
    only_if(power is None or type(power) in (int, float, str), "an order that varies")
    only_if(axis is None or type(axis) is not list, "a list of axes")
    axes = as_axes(context, None if axis is None else as_tuple(axis), array.ndim)
    over = {"axis": axes, "keepdims": static_bool(context, keepdims)}
    of_any_rank = (None,) if axis is None else ()
    euclidean = {1: (None, 2), 2: (None, "fro", "f")}.get(len(axes), of_any_rank)
    if power in euclidean and axis is None and is_real(array) and not over["keepdims"]:
        # As in NumPy this is a dot product, so that BLAS takes it when that is best.
        vector = flat(context, transposed(array, array.value.array.order))
        return np.sqrt(vector.dot(vector))
    if power in euclidean:
        return np.sqrt(squared_magnitude(array).sum(**over))
    only_if(len(axes) == 1 and type(power) is not str, "this norm of a matrix")
    if power == 0:
        return (array != 0).astype(np.finfo(array.dtype).dtype).sum(**over)
    magnitude = abs(array)
    if math.isinf(power):
        expect(context, array.shape[axes[0]] > 0, Reason.SHAPE)
        return magnitude.max(**over) if power > 0 else magnitude.min(**over)
    if power == 1:
        return magnitude.sum(**over)
    if power < 0 and NUMPY_RELEASE >= (2, 6):
        # NumPy hides the division by zero, but no other error.
        expect(context, magnitude != 0)
    return (magnitude**power).sum(**over) ** np.reciprocal(power, dtype=magnitude.dtype)


def _factorise(context: Context, name: str, a: Any, *others: Tensor) -> Any:
    """LAPACK works in double precision whatever the operands, and so does the op."""
    arrays = [floating(array) for array in (with_axes(context, a), *others)]
    only_if(arrays[0].ndim > 1, "a vector where a matrix was expected")
    rows = (other.shape[-min(other.ndim, 2)] for other in others)
    size = common_size(context, *arrays[0].shape[-2:], *rows)
    expect(context, size > 0, Reason.SHAPE)
    if max(array.ndim for array in arrays) > 2:
        # NumPy is as quick with a stack of larger matrices.
        values = [array.value for array in arrays]
        fits = is_real(*arrays) and is_small(name, values[0].array, values[-1].array)
        only_if(fits, "this stack")
        arrays = [Tensor(context, value) for value in stacked_alike(context, values)]
    dtype = promoted(context, *arrays)
    doubles = [cast(array, np.promote_types(dtype, np.float64)) for array in arrays]
    speculate(context, Reason.DOMAIN)
    # NumPy hides the floating-point errors of all but the determinant.
    errors = {"errors": "warn"} if name == "det" else {}
    exit = context.exit(Reason.DOMAIN)
    return cast(emit(context, "linalg", *doubles, name=name, exit=exit, **errors), dtype)


@rule(np.linalg.solve)
def solve(context: Context, a: Any, b: Any) -> Any:
    matrix, right = with_axes(context, a), with_axes(context, b)
    if matrix.ndim > 2 and right.ndim == 1:
        columns = _factorise(context, "solve", matrix, placed(right, 2, [0]))
        return owned(emit(context, "index", columns, 0, axis=columns.ndim - 1))
    return _factorise(context, "solve", matrix, right)


def _of_matrix(name: str, context: Context, a: Any) -> Any:
    return _factorise(context, name, a)


rule(np.linalg.inv)(functools.partial(_of_matrix, "inv"))
rule(np.linalg.det)(functools.partial(_of_matrix, "det"))


@rule(np.linalg.cholesky)
def cholesky(context: Context, a: Any, /) -> Any:
    return _factorise(context, "cholesky", a)


@rule(np.linalg.matmul)
def matmul(context: Context, x1: Any, x2: Any, /) -> Any:
    return apply(context, np.matmul, x1, x2)


@rule(np.linalg.matrix_power)
def matrix_power(context: Context, a: Any, n: Any) -> Any:
    base, exponent = of_rank(context, a, 2), static_int(context, n)
    only_if(1 < exponent < 1 << 10, "this exponent")
    common_size(context, *base.shape)
    if exponent == 3:
        return base @ base @ base
    squares = [base]
    for _ in range(exponent.bit_length() - 1):
        squares.append(squares[-1] @ squares[-1])
    factors = (square for bit, square in enumerate(squares) if exponent >> bit & 1)
    return functools.reduce(operator.matmul, factors)
