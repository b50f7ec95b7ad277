"""Ops of linear algebra, each with its derivative."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.ir.graph import Op
from pijit.ir.ops.arrays import maker
from pijit.ir.ops.table import Attrs, Operands, Rule, Size, define, require, sizes_of
from pijit.ir.types import Array, NDArray

if TYPE_CHECKING:
    from pijit.ir.terms import Tangents, Term


_MOST_STEPS = 260


def is_small(name: str, matrix: Array, right: Array) -> bool:
    """Whether a `linalg` op on these operands is worth writing out as expressions."""
    side, columns = matrix.shape[-1], right.shape[-1] if right.ndim > 1 else 1
    extra = {"solve": columns, "inv": side}.get(name, 0)
    if not side or extra is None or None in right.shape[-2:] or 0 in matrix.shape + right.shape:
        return False
    return matrix.dtype.kind == "f" and side * side * (side + extra) <= _MOST_STEPS


def _product_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    left, right = map(sizes_of, operands)
    return left[:-1] + right[-1:] if len(right) > 1 else left[:-1]


def _product_tangent(f: Tangents, op: Op) -> Term | None:
    left, right = map(f.wrap, op.operands)
    of_left, of_right = map(f.tangent, op.operands)
    return f.total([of_left and of_left @ right, of_right and left @ of_right])


def _linalg(*arrays: NDArray, name: str) -> Any:
    try:
        return np.asarray(getattr(np.linalg, name)(*arrays), order="C")[()]
    except np.linalg.LinAlgError:
        return require(False)


def _linalg_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    return sizes_of(operands[-1])[: -2 if attrs["name"] == "det" else None]


def _solve(f: Tangents, op: Op) -> Term | None:
    of_matrix, of_right = map(f.tangent, op.operands)
    change = f.total([of_right, of_matrix and of_matrix @ -f.wrap(op.result)])
    return change and f.solve(f.wrap(op.operands[0]), change)


def _inv(f: Tangents, op: Op) -> Term:
    inverse = f.wrap(op.result)
    return -(inverse @ f.tangent_or_zero(op.operands[0]) @ inverse)


def _det(f: Tangents, op: Op) -> Term:
    (matrix,), rank = op.operands, op.operands[0].array.ndim
    terms = f.tangent_or_zero(matrix) * f.inverse(f.wrap(matrix)).T
    return terms.sum([rank - 2, rank - 1]) * f.wrap(op.result)


def _cholesky(f: Tangents, op: Op) -> Term:
    """NumPy reads only the lower triangle, so only that has a derivative."""
    lower, given = f.wrap(op.result), f.tangent_or_zero(op.operands[0])
    offset, inverse = f.above_diagonal(lower.sizes[-1]), f.inverse(lower)
    halved = f.select(
        offset.equals(0), f.number(0.5, lower.dtype), (offset < 0).astype(lower.dtype)
    )
    if lower.ndim > 2:
        halved = halved.spread(lower.sizes, [lower.ndim - 2, lower.ndim - 1])
    triangle = given * halved
    inner = inverse @ (triangle + triangle.T.conj()) @ inverse.T.conj()
    return lower @ (inner * halved)


_TANGENTS: dict[str, Rule] = {"solve": _solve, "inv": _inv, "det": _det, "cholesky": _cholesky}

define(
    # Operands of one dtype: vectors, matrices, or stacks of matrices with equal leading sizes.
    maker(
        "matmul",
        _product_sizes,
        np.matmul,
        _product_tangent,
        collapses=True,
    ),
    # `name` is solve, inv, det or cholesky, of a square matrix, or of stacks with equal leading
    # sizes. It exits where NumPy would raise.
    maker(
        "linalg",
        _linalg_sizes,
        _linalg,
        lambda f, op: _TANGENTS[op.attrs["name"]](f, op),
        collapses=True,
        attrs=("name",),
        needs_exit=True,
    ),
)
