"""Schemas: what the objects that wrap an array look like inside.

A schema is a guess, like a pattern. Native code checks it when it takes the object's storage (see
`capture/wrappers/storage.py`). That of an array or a scalar has the form of an IR type, but with
the real dtype, which the IR may lack.
"""

from __future__ import annotations

import itertools
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from pijit.ir.types import Array, NDArray, Scalar, count_dense, is_native, join, type_of_array
from pijit.records import dataclass

_ARRAY_CLASSES = (np.ndarray, np.memmap, np.recarray)
_SCALAR_CLASSES = (np.datetime64, np.timedelta64, np.float16)
# From the first, arithmetic takes NumPy's scalars for Python's. The second is not yet tested.
_OLDEST_PANDAS, _NEXT_PANDAS = (2, 2, 3), (4,)
# From this release on, arithmetic keeps attributes.
_OLDEST_XARRAY = 2025, 11
_MOST_COLUMNS = 256


@dataclass(frozen=True)
class Table:
    """A DataFrame, or a Series as one column with no label.

    A column or an index that NumPy does not hold has no type. An index that `is_counted` is the
    default one, whose labels are the positions.
    """

    labels: tuple[str | int, ...] | None
    columns: tuple[Array | None, ...]
    index: Array | None
    is_counted: bool


@dataclass(frozen=True)
class Grid:
    """Those variables of xarray's Dataset that are plain arrays, or a DataArray with no `names`."""

    names: tuple[str, ...] | None
    arrays: tuple[Array, ...]


Schema = Array | Scalar | Table | Grid


def _is_from(package: str, cls: type, *names: str) -> bool:
    table = getattr(sys.modules.get(package), "__dict__", {})
    return any(cls is table.get(name) for name in names)


def _release(package: str) -> tuple[int, ...]:
    parts = str(sys.modules[package].__version__).split(".")[:3]
    return tuple(int(part) for part in parts if part.isdecimal())


def may_wrap(cls: type) -> bool:
    if type(cls) is type and (cls in _ARRAY_CLASSES or cls in _SCALAR_CLASSES):
        return True
    is_table = "pandas" in sys.modules and _is_from("pandas", cls, "DataFrame", "Series")
    return is_table or ("xarray" in sys.modules and _is_from("xarray", cls, "DataArray", "Dataset"))


def schema_of(value: Any) -> Schema | None:
    """None for a plain array, and for anything else that wraps none. It runs no user's code."""
    if not may_wrap(cls := type(value)):
        return None
    if cls in _SCALAR_CLASSES:
        return Scalar(value.dtype)
    if cls in _ARRAY_CLASSES:
        return _array_of(value)
    try:
        if _is_from("pandas", cls, "DataFrame", "Series"):
            return _table_of(value) if _OLDEST_PANDAS <= _release("pandas") < _NEXT_PANDAS else None
        return _grid_of(value) if _release("xarray") >= _OLDEST_XARRAY else None
    except AttributeError:
        return None  # it is only half made


def _array_of(array: Any) -> Array | None:
    cls, dtype = type(array), array.dtype
    is_plain = cls is np.ndarray and is_native(dtype)
    is_in_memory = cls is np.memmap and vars(array).get("_mmap") is None
    is_union = dtype.names is not None and dtype.kind != "V"
    if is_plain or is_in_memory or is_union or not array.ndim or dtype.hasobject:
        return None
    return _layout_of(np.asarray(array))


def _layout_of(array: NDArray) -> Array:
    exact, shape = type_of_array(array), (None,) * array.ndim
    packed = [a for a in exact.packed_axes if exact.is_packed or exact.shape[a] != 1]
    return replace(exact, shape=shape, dense=count_dense(shape, exact.order, packed))


def _column_of(values: Any) -> Array | None:
    if not isinstance(dtype := values.dtype, np.dtype) or dtype.hasobject:
        return None
    return _layout_of(np.asarray(values))


def _table_of(table: Any) -> Table | None:
    object.__getattribute__(table, "_mgr")  # without it, `__getattr__` would recurse
    pandas, index = sys.modules["pandas"], table.index
    if table.attrs or not table.flags.allows_duplicate_labels:
        return None
    if type(index) is pandas.RangeIndex:
        keys: Array | None = Array(index.dtype, (None,), (0,), 1, writeable=False)
    else:
        keys = _column_of(index) if type(index) is pandas.Index else None
    is_counted = type(index) is pandas.RangeIndex and (index.start, index.step) == (0, 1)
    if type(table) is pandas.Series:
        return Table(None, (_column_of(table._values),), keys, is_counted)
    if len(table.columns) > _MOST_COLUMNS or (labels := _labels_of(table)) is None:
        return None
    return Table(labels, tuple(map(_column_of, table._iter_column_arrays())), keys, is_counted)


def _labels_of(frame: Any) -> tuple[str | int, ...] | None:
    """The labels of the columns, if they are distinct strings or integers."""
    labels = tuple(frame.columns.tolist())
    are_plain = all(type(label) is str or type(label) is int for label in labels)
    return labels if are_plain and len(set(labels)) == len(labels) else None


def _variable_of(variable: Any) -> Array | None:
    data = variable._data
    is_plain = type(data) is np.ndarray and data.ndim and is_native(data.dtype)
    return _layout_of(data) if is_plain else None


def _grid_of(grid: Any) -> Grid | None:
    if type(grid) is sys.modules["xarray"].DataArray:
        array = _variable_of(object.__getattribute__(grid, "_variable"))
        return Grid(None, (array,)) if array else None
    named = itertools.islice(object.__getattribute__(grid, "_variables").items(), _MOST_COLUMNS)
    found = {n: array for n, each in named if type(n) is str and (array := _variable_of(each))}
    return Grid(tuple(found), tuple(found.values()))


def joined(a: Schema | None, b: Schema | None) -> Schema | None:
    if isinstance(a, Array) and isinstance(b, Array) and a.dtype.type is b.dtype.type:
        both = join(a, b)
        return both if isinstance(both, Array) else None
    return a if a == b else None
