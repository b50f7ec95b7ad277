"""A sparse matrix that is made, inside a derivative, from entries that are differentiated.

SciPy checks the arguments, and then the matrix is held as triplets, of which a product is a gather
and a scatter. A matrix of constants stays SciPy's own.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from pijit.capture.grad.primitives import refuse
from pijit.capture.prelude.libraries.support import (
    constants,
    derivative_depth,
    may_move,
    name_in_scipy,
)
from pijit.capture.prelude.protocols import in_cpython
from pijit.library.decompositions.markers import derived_as, detached

__pijit_prelude__ = True


class Entries:
    """Entries in one place add up. `data` is the caller's own array wherever SciPy's would be."""

    __slots__ = ("_columns", "_data", "_rows", "format", "shape")

    def __init__(self, data: Any, rows: Any, columns: Any, shape: Any, format: str) -> None:
        self._data, self._rows, self._columns = data, rows, columns
        self.shape, self.format = shape, format

    def __matmul__(self, x: Any) -> Any:
        if not (type(x) is np.ndarray and x.ndim in (1, 2)):
            return self._refuse()
        if len(x) != self.shape[1]:
            raise ValueError("dimension mismatch")
        terms = x[self._columns] * (self._data if x.ndim == 1 else self._data[:, None])
        product = np.zeros((self.shape[0], *x.shape[1:]), terms.dtype)
        np.add.at(product, self._rows, terms)
        return product

    dot = __matmul__

    @property
    def T(self) -> Entries:
        format = "csr" if self.format == "csc" else "csc" if self.format == "csr" else self.format
        return Entries(self._data, self._columns, self._rows, self.shape[::-1], format)

    def toarray(self) -> Any:
        dense = np.zeros(self.shape, self._data.dtype)
        np.add.at(dense, (self._rows, self._columns), self._data)
        return dense

    def asformat(self, format: str) -> Entries:
        if format == self.format:
            return self
        return Entries(self._data.copy(), self._rows, self._columns, self.shape, format)

    def tocsr(self) -> Entries:
        return self.asformat("csr")

    def tocsc(self) -> Entries:
        return self.asformat("csc")

    def _refuse(self, *args: Any) -> Any:
        return refuse("this use of a sparse matrix has no derivative by its entries")

    __getattr__ = __getitem__ = __setitem__ = __neg__ = __rmatmul__ = __truediv__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = _refuse


def _places(cls: Any, parts: Any, options: Any) -> Any:
    """The row and the column of each entry, and the shape."""
    matrix = cls(parts, **options)
    if matrix.ndim != 2:
        return refuse("a sparse vector has no derivative by its entries")
    if len(parts) == 2:
        rows, columns = parts[1]
    else:
        outer = np.repeat(np.arange(len(parts[2]) - 1), np.diff(parts[2]))
        rows, columns = (outer, parts[1]) if matrix.format == "csr" else (parts[1], outer)
    return np.array(rows, np.int64), np.array(columns, np.int64), *map(int, matrix.shape)


def constructed(cls: Any, parts: Any, shape: Any = None) -> Entries:
    """From `(data, (rows, columns))`, or from `(data, indices, indptr)`."""
    rows, columns, height, width = in_cpython(_places, cls, constants(parts), {"shape": shape})
    data, format = np.asarray(parts[0]), name_in_scipy(cls)[:3]
    is_shared = format == "coo" or len(parts) == 3
    return Entries(data if is_shared else data.copy(), rows, columns, (height, width), format)


def _numbered(own: Any, diagonals: Any, args: Any, options: Any) -> Any:
    """SciPy shows where each value goes, on diagonals that number them."""
    own(diagonals, *args, **options)
    sizes = [np.size(each) for each in diagonals]
    numbers = np.split(np.arange(1.0, sum(sizes) + 1), np.cumsum(sizes)[:-1])
    shaped = [
        each.reshape(np.shape(like))[()] for each, like in zip(numbers, diagonals, strict=True)
    ]
    found = own(shaped, *args, **options).tocoo()
    places = (found.data - 1, found.row, found.col)
    return *(each.astype(np.int64) for each in places), *map(int, found.shape)


def diagonals(given: Any, /, *args: Any, _own: Any, **options: Any) -> Any:
    if not may_move(given) or len(args) > 2 or "dtype" in options:
        return in_cpython(functools.partial(_own, given, *args, **options))
    found = in_cpython(_numbered, _own, constants(given), args, options)
    sources, rows, columns, height, width = found
    is_array = type(given) is np.ndarray
    values = given.ravel() if is_array else np.concatenate([np.ravel(each) for each in given])
    return Entries(values[sources], rows, columns, (height, width), options.get("format", "dia"))


def _in_scipy(data: Any, rows: Any, columns: Any, shape: Any) -> Any:
    return sys.modules["scipy.sparse"].csc_array((data, (rows, columns)), shape)


def spsolve(A: Any, b: Any, *args: Any, _own: Any, **options: Any) -> Any:
    """Each step of iterative refinement makes one more order of derivative right."""
    if type(A) is not Entries:
        if args or options:
            return in_cpython(functools.partial(_own, A, b, *args, **options))
        return in_cpython(_own, A, b)
    fixed = in_cpython(_in_scipy, detached(A._data), A._rows, A._columns, A.shape)
    x = detached(in_cpython(_own, fixed, detached(b)))
    right = np.reshape(b, x.shape)
    for _ in range(derivative_depth()):
        x = derived_as(detached(x), x + in_cpython(_own, fixed, right - A @ x))
    return x
