"""Products of a compressed sparse matrix and an array, summed in SciPy's order."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.capture.prelude.libraries.support import is_doubles, is_real, scipy_class, vector_from
from pijit.capture.prelude.protocols import in_cpython

__pijit_prelude__ = HIDES_ITS_FRAMES = True

_BY_ROWS, _BY_COLUMNS = ("csr_matrix", "csr_array"), ("csc_matrix", "csc_array")
# Beyond this the call costs little, and SciPy's loop, which checks no index, is the faster.
_MOST_ENTRIES = 50_000


def _by_rows(data: Any, indices: Any, starts: Any, rows: int, x: Any) -> Any:
    result = np.empty(rows)
    for row in range(rows):
        total = 0.0
        for at in range(int(starts[row]), int(starts[row + 1])):
            total += float(data[at]) * float(x[indices[at]])
        result[row] = total
    return result


def _by_columns(data: Any, indices: Any, starts: Any, rows: int, x: Any) -> Any:
    result = np.zeros(rows)
    for column in range(len(x)):
        factor = float(x[column])
        for at in range(int(starts[column]), int(starts[column + 1])):
            row = indices[at]
            result[row] = float(result[row]) + float(data[at]) * factor
    return result


def _are_entries(data: Any) -> bool:
    """Whether a product with float64 is float64."""
    return is_real(data) and data.dtype.itemsize <= 8


def product(self: Any, other: Any, *, _own: Any) -> Any:
    kind = scipy_class(self)
    is_compressed = kind in _BY_ROWS or kind in _BY_COLUMNS
    if is_compressed and is_doubles(other) and other.ndim in (1, 2) and _are_entries(self.data):
        shape = self._shape
        # Some releases give a number for a matrix of one row.
        if len(shape) == 2 and shape[0] != 1 and shape[1] == len(other):
            multiply, parts = (
                _by_rows if kind in _BY_ROWS else _by_columns,
                (self.indices, self.indptr),
            )
            if other.ndim == 1 and len(self.data) > _MOST_ENTRIES:
                return vector_from(_own, self, other)
            if other.ndim == 1:
                return multiply(self.data, *parts, shape[0], other)
            if 0 < len(self.data) * other.shape[1] <= _MOST_ENTRIES:
                result = np.empty((shape[0], other.shape[1]))
                for column in range(other.shape[1]):
                    result[:, column] = multiply(self.data, *parts, shape[0], other[:, column])
                return result
    return in_cpython(_own, self, other)
