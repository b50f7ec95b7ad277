"""Takes the storage out of objects that wrap an array, and makes such objects from their storage.

Native code calls the first group through the `project` op. Each checks all that capture assumed,
starting with the class, and raises if it is not so, which is a side exit. The second group are the
`make` functions of the virtual kinds. pandas is used only if the program has imported it.
"""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pijit.ir.types import DType, NDArray

_LABEL_CLASSES = (str, int, type(None))


def _require(condition: object) -> None:
    if not condition:
        raise TypeError("the object is not as it was at capture")


def _pandas() -> Any:
    return sys.modules["pandas"]


def storage_dtype(dtype: DType) -> DType:
    """The IR's dtype for the same bits. A record is represented by its first byte."""
    if dtype.names is not None:
        return np.dtype(np.uint8)
    if dtype.kind in "mM" or dtype.char == "q":
        return np.dtype(np.int64)
    return dtype if dtype.isnative and dtype.char != "e" else np.dtype(f"u{dtype.itemsize}")


def array_storage(array: Any, cls: Any, item: type, path: Sequence[str], dtype: DType) -> NDArray:
    """A plain view of the field at the end of the path, which has this dtype."""
    _require(type(array) is cls)
    _require(array.dtype.type is item)
    _require(cls is not np.memmap or array._mmap is not None)
    field = np.asarray(array)
    for name in path:
        field = field[name]
    _require(field.dtype == dtype and field.dtype.char == dtype.char and not field.dtype.metadata)
    return field.getfield(storage_dtype(dtype))


def scalar_storage(scalar: Any, dtype: DType) -> Any:
    _require(type(scalar) is dtype.type and scalar.dtype == dtype)
    return scalar.view(storage_dtype(dtype))


def _plain(table: Any, name: str) -> Any:
    """A DataFrame or a Series that has nothing for its results to inherit."""
    _require(type(table) is getattr(_pandas(), name))
    _require(not table.attrs and table.flags.allows_duplicate_labels)
    return table


def column(frame: Any, label: str | int, is_attribute: bool) -> Any:
    _require(not (is_attribute and label in vars(_plain(frame, "DataFrame"))))
    _require(type(_plain(frame, "DataFrame").columns) in (_pandas().Index, _pandas().RangeIndex))
    return _plain(frame[label], "Series")


def with_labels(frame: Any, labels: tuple[str | int, ...]) -> Any:
    found = _plain(frame, "DataFrame").columns.tolist()
    _require([*map(type, found)] == [*map(type, labels)] and tuple(found) == labels)
    return frame


def values_of(series: Any) -> NDArray:
    """A read-only view."""
    _require(isinstance(_plain(series, "Series").dtype, np.dtype))
    values: NDArray = series.to_numpy()
    return values


def index_of(table: Any) -> Any:
    _require(type(table) is _pandas().Series or type(table) is _pandas().DataFrame)
    return table.index


def index_values(index: Any) -> NDArray:
    _require(type(index) in (_pandas().Index, _pandas().RangeIndex))
    _require(isinstance(index.dtype, np.dtype))
    return np.asarray(index._values)


def counted(index: Any) -> None:
    _require(type(index) is _pandas().RangeIndex and (index.start, index.step) == (0, 1))


def aligned(first: Any, second: Any) -> None:
    _require(first.is_(second) or (first.dtype != object and first.equals(second)))


def index_view(index: Any) -> Any:
    return index.view()


def name_of(series: Any) -> Any:
    return _plain(series, "Series").name


def common_name(first: Any, second: Any) -> Any:
    _require(type(first) in _LABEL_CLASSES and type(second) in _LABEL_CLASSES)
    return first if first == second else None


def items_of(table: Any) -> Iterator[Any]:
    """pandas' iterator over a Series or an index, whose values are of one of its own classes."""
    _require(type(table.array).__module__.partition(".")[0] == "pandas")
    items: Iterator[Any] = iter(table)
    return items


def make_encoded(data: tuple[type, DType], storage: Any) -> Any:
    return storage.view(data[1])


def make_part(data: Any, array: Any, *keys: Any) -> Any:
    """Each step is a field's name, or None for the next of the keys."""
    remaining = iter(keys)
    for step in data.steps:
        array = array[next(remaining) if step is None else step]
    return array


def make_column(_: Any, series: Any, index: Any) -> Any:
    """Another Series on the same values, which counts as a reference for copy-on-write."""
    made = series.copy(deep=False)
    made.index = index
    return made


def make_series(data: Any, values: NDArray, index: Any, name: Any) -> Any:
    return data.cls(values, index=index, name=name, copy=False)


@functools.lru_cache(maxsize=64)
def row_class(name: str, labels: tuple[str | int, ...]) -> Any:
    return collections.namedtuple(name, labels, rename=True, module="pandas.core.frame")  # type: ignore[arg-type]


def make_row(data: tuple[str, tuple[str | int, ...]], *items: Any) -> Any:
    return row_class(*data)._make(items)


def make_rows(data: Any, position: int, count: int, *columns: Any) -> Iterator[Any]:
    """A column is an array, or an iterator that stands at the position already."""
    rest = range(position, count)
    items = [map(each.item, rest) if type(each) is np.ndarray else each for each in columns]
    if data is None:
        return items[0]
    rows = zip(*items, strict=True)
    return rows if data[0] is None else map(row_class(*data)._make, rows)
