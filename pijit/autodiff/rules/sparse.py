"""Products with a constant sparse matrix, and solutions for one, as linear maps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pijit.autodiff.rules.linear_map import LinearMap, Shape
from pijit.ir.types import DType

_FLAT_FORMATS = ("csr", "csc", "coo", "bsr", "dia")


class Held:
    """A matrix for the backward run. A copy for each product would take too much memory, so it is
    the caller's own, with a check that its values are still the same."""

    def __init__(self, matrix: Any) -> None:
        if not sys.modules["scipy.sparse"].issparse(matrix):
            raise NotImplementedError
        self._matrix = matrix if matrix.format in _FLAT_FORMATS else matrix.tocsr()
        self._digest = self._digested()

    def _digested(self) -> bytes:
        values = self._matrix.data.ravel()
        return np.array([values.size, values.sum(), values @ values]).tobytes()

    @property
    def matrix(self) -> Any:
        if self._digested() != self._digest:
            raise NotImplementedError
        return self._matrix


class Use(NamedTuple):
    """A function of a matrix and an array, and its transpose in the array."""

    apply: Callable[[Any, Any], Any]
    transpose: Callable[[Any, Any], Any]

    def as_map(self, dtype: DType, source_dtype: DType) -> LinearMap:
        def apply(array: Any, shape: Shape, held: Held) -> Any:
            return np.reshape(self.apply(held.matrix, array), shape)

        def adjoint(g: Any, shape: Shape, held: Held) -> Any:
            return np.reshape(self.transpose(held.matrix, g.conj()), shape).conj()

        why = "the sparse matrix was changed before its derivative was taken"
        return LinearMap(apply, adjoint, dtype, source_dtype, given=1, failure=why)


def _solve(matrix: Any, right: Any) -> Any:
    return sys.modules["scipy.sparse.linalg"].spsolve(matrix.tocsc(), right)


_PRODUCT = Use(lambda matrix, x: matrix @ x, lambda matrix, g: matrix.T @ g)

# By the function's name and the position of the array among its two arguments.
USES = {
    ("_operator.matmul", 0): Use(lambda matrix, x: x @ matrix, lambda matrix, g: g @ matrix.T),
    ("_operator.matmul", 1): _PRODUCT,
    ("scipy.sparse.dot", 1): _PRODUCT,
    ("scipy.sparse.spsolve", 1): Use(_solve, lambda matrix, g: _solve(matrix.T, g)),
}
