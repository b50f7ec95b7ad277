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
    Proxy,
    constants,
    derivative_depth,
    is_proxy,
    may_move,
    name_in_scipy,
    real_attribute,
)
from pijit.capture.prelude.protocols import in_cpython
from pijit.library.decompositions.markers import derived_as, detached

__pijit_prelude__ = True


class Entries(Proxy):
    """Entries in one place add up. `data` is the caller's own array wherever SciPy's would be.

    `make(data)` gives SciPy's matrix.
    """

    __slots__ = ("_columns", "_data", "_make", "_rows", "format", "shape")

    def __init__(
        self, make: Any, data: Any, rows: Any, columns: Any, shape: Any, format: str
    ) -> None:
        self._make, self._data, self._rows, self._columns = make, data, rows, columns
        self.shape, self.format = shape, format

    def _made_real(self) -> Any:
        return self._make(self._data)

    def __matmul__(self, x: Any) -> Any:
        if not (type(x) is np.ndarray and x.ndim in (1, 2)):
            return in_cpython(real_attribute, self, "__matmul__")(x)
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
        make = functools.partial(_then, self._make, "transpose", ())
        return Entries(make, self._data, self._columns, self._rows, self.shape[::-1], format)

    def toarray(self) -> Any:
        dense = np.zeros(self.shape, self._data.dtype)
        np.add.at(dense, (self._rows, self._columns), self._data)
        return dense

    def asformat(self, format: str) -> Entries:
        if format == self.format:
            return self
        make = functools.partial(_then, self._make, "asformat", (format,))
        return Entries(make, self._data.copy(), self._rows, self._columns, self.shape, format)

    def tocsr(self) -> Entries:
        return self.asformat("csr")

    def tocsc(self) -> Entries:
        return self.asformat("csc")


def _then(make: Any, method: str, args: Any, data: Any) -> Any:
    return getattr(make(data), method)(*args)


def _with_data(cls: Any, places: Any, shape: Any, data: Any) -> Any:
    return cls((data, *places), shape=shape)


def _on_diagonals(numbered: Any, data: Any) -> Any:
    """The numbered matrix of `_numbered`, with these entries in place of the numbers."""
    made = numbered.tocoo(copy=True)
    made.data = data
    return made.asformat(numbered.format)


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
    make = functools.partial(_with_data, cls, parts[1:] if is_shared else ((rows, columns),), shape)
    return Entries(make, data if is_shared else data.copy(), rows, columns, (height, width), format)


def _numbered(own: Any, diagonals: Any, args: Any, options: Any) -> Any:
    """SciPy shows where each value goes, on diagonals that number them."""
    own(diagonals, *args, **options)
    sizes = [np.size(each) for each in diagonals]
    numbers = np.split(np.arange(1.0, sum(sizes) + 1), np.cumsum(sizes)[:-1])
    shaped = [
        each.reshape(np.shape(like))[()] for each, like in zip(numbers, diagonals, strict=True)
    ]
    found = (numbered := own(shaped, *args, **options)).tocoo()
    places = (found.data - 1, found.row, found.col)
    return numbered, *(each.astype(np.int64) for each in places), *map(int, found.shape)


def diagonals(given: Any, /, *args: Any, _own: Any, **options: Any) -> Any:
    if not may_move(given) or len(args) > 2 or "dtype" in options:
        return in_cpython(functools.partial(_own, given, *args, **options))
    found = in_cpython(_numbered, _own, constants(given), args, options)
    numbered, sources, rows, columns, height, width = found
    is_array = type(given) is np.ndarray
    values = given.ravel() if is_array else np.concatenate([np.ravel(each) for each in given])
    make, format = functools.partial(_on_diagonals, numbered), options.get("format", "dia")
    return Entries(make, values[sources], rows, columns, (height, width), format)


def _in_scipy(data: Any, rows: Any, columns: Any, shape: Any) -> Any:
    return sys.modules["scipy.sparse"].csc_array((data, (rows, columns)), shape)


def spsolve(A: Any, b: Any, *args: Any, _own: Any, **options: Any) -> Any:
    """Each step of iterative refinement makes one more order of derivative right."""
    if not is_proxy(A):
        if args or options:
            return in_cpython(functools.partial(_own, A, b, *args, **options))
        return in_cpython(_own, A, b)
    fixed = in_cpython(_in_scipy, detached(A._data), A._rows, A._columns, A.shape)
    x = detached(in_cpython(_own, fixed, detached(b)))
    right = np.reshape(b, x.shape)
    for _ in range(derivative_depth()):
        x = derived_as(detached(x), x + in_cpython(_own, fixed, right - A @ x))
    return x
