"""Takes the storage out of objects that wrap an array, and makes such objects from their storage.

Native code calls the first group through the `project` op. Each checks all that capture assumed,
starting with the class, and raises if it is not so, which is a side exit. The second group are the
`make` functions of the virtual kinds. pandas and xarray are used only if the program has imported
them. `runtime/c/storage.c` takes the storage out of NumPy's own arrays and scalars.
"""

from __future__ import annotations

import collections
import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.ir.types import DType, NDArray

_LABEL_CLASSES = (str, int, type(None))


def _require(condition: object) -> None:
    if not condition:
        raise TypeError("the object is not as it was at capture")


def _pandas() -> Any:
    return sys.modules["pandas"]


def _xarray() -> Any:
    return sys.modules["xarray"]


def mapped(array: Any) -> None:
    """A copy of a memmap has that class too, but its views do not."""
    _require(type(array) is np.memmap and vars(array)["_mmap"] is not None)


def with_dtype(array: Any, dtype: DType) -> None:
    _require(isinstance(array, np.ndarray) and array.dtype == dtype)


def _plain(table: Any, name: str) -> Any:
    """A DataFrame or a Series that has nothing for its results to inherit."""
    _require(type(table) is getattr(_pandas(), name))
    _require(not table.attrs and table.flags.allows_duplicate_labels)
    return table


def copy_mode() -> bool | str:
    """Whether pandas copies on write. Before version 3 that is an option, which may be "warn"."""
    pandas = _pandas()
    return pandas.get_option("mode.copy_on_write") if pandas.__version__.startswith("2.") else True


def in_copy_mode(mode: bool) -> None:
    _require(copy_mode() is mode)


def column(frame: Any, label: str | int, is_attribute: bool) -> Any:
    _require(not (is_attribute and label in vars(_plain(frame, "DataFrame"))))
    _require(type(_plain(frame, "DataFrame").columns) in (_pandas().Index, _pandas().RangeIndex))
    return _plain(frame[label], "Series")


def with_labels(frame: Any, labels: tuple[str | int, ...]) -> Any:
    found = _plain(frame, "DataFrame").columns.tolist()
    _require([*map(type, found)] == [*map(type, labels)] and tuple(found) == labels)
    return frame


def values_of(series: Any) -> NDArray:
    """A read-only view if pandas copies on write, and else the array itself."""
    _require(isinstance(_plain(series, "Series").dtype, np.dtype))
    values: NDArray = series.to_numpy()
    return values


def stored_values(series: Any) -> NDArray:
    """The array itself, which may be written only while the Series `is_alone`."""
    values: NDArray = _plain(series, "Series")._values
    return values


def is_alone(series: Any) -> bool:
    """Whether pandas would write to its values in place, and do nothing else."""
    if copy_mode() is True:
        return not _plain(series, "Series")._mgr._block.refs.has_reference()
    return not (hasattr(_plain(series, "Series"), "_cacher") or series._is_copy or copy_mode())


class Lines:
    """What `iterrows` goes through. A frame whose memory that shares is told to copy on write."""

    def __init__(self, frame: Any, dtype: DType) -> None:
        self.values, self.columns = _plain(frame, "DataFrame").values, frame.columns
        self.sharer = frame.copy(deep=False) if frame._mgr.is_single_block else None
        _require(self.values.dtype == dtype)

    def series(self, values: NDArray, name: Any) -> Any:
        return _pandas().Series(values, index=self.columns, name=name)


def values_in(lines: Lines) -> NDArray:
    values: NDArray = lines.values
    return values


def line_item(lines: Lines, row: int, column: int) -> Any:
    return lines.values[row, column]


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


def column_items(table: Any) -> Any:
    """What a Series or an index iterates over, if that is of one of pandas' or NumPy's classes."""
    values = table._values
    _require(type(values).__module__.partition(".")[0] in ("numpy", "pandas"))
    if type(table) is not _pandas().Series:
        return table
    return values._ndarray if type(values) is _pandas().arrays.StringArray else values


def iterate(items: Any, start: int = 0) -> Iterator[Any]:
    """Over an array of NumPy's or of pandas', or an index, as a Series does it."""
    if type(items) is np.ndarray:
        return map(items.item, range(start, len(items)))
    return itertools.islice(items, start, None)


def grid_variable(dataset: Any, name: str) -> Any:
    _require(type(dataset) is _xarray().Dataset and name in dataset.variables)
    return dataset[name]


def grid_values(grid: Any) -> Any:
    _require(type(grid) is _xarray().DataArray)
    return grid.variable._data


def _have_one_frame(first: Any, second: Any) -> bool:
    """Whether two DataArrays have the same dimensions and coordinates."""
    ours, theirs = first.coords.variables, second.coords.variables
    if (first.dims, first.shape, [*ours]) != (second.dims, second.shape, [*theirs]):
        return False
    kinds = ({name: type(index) for name, index in x.xindexes.items()} for x in (first, second))
    pairs = zip(ours.values(), theirs.values(), strict=True)
    return next(kinds) == next(kinds) and all(a is b or _is_same_coordinate(a, b) for a, b in pairs)


def _is_same_coordinate(a: Any, b: Any) -> bool:
    is_loaded = a._in_memory and b._in_memory and a.dtype == b.dtype
    return bool(is_loaded and a.identical(b) and a.encoding == b.encoding)


def _labelled(values: NDArray, model: Any) -> Any:
    variable = _xarray().Variable(model.dims, values, model.attrs)
    return model._replace(variable, dict(model._coords), indexes=dict(model._indexes))


def grid_labels(function: Any, *operands: Any) -> Any:
    """A DataArray with the labels of the function's result. None is an operand that has none."""
    xarray, grids = _xarray(), [each for each in operands if each is not None]
    _require(all(type(each) is xarray.DataArray for each in grids))
    _require(xarray.get_options()["keep_attrs"] in ("default", True))
    _require(all(type(each.variable._data) is np.ndarray for each in grids))
    _require(all(_have_one_frame(grids[0], each) for each in grids[1:]))
    # A result shares the coordinates of a lone operand, and has copies of those that are aligned.
    first = grids[0] if len(grids) == 1 else grids[0].copy(deep=False)
    labels = _labelled(first.variable._data, first)
    if any(each.attrs or each.name is not labels.name for each in grids):
        one = np.ones(1, np.int8)
        small = (
            1 if each is None else xarray.DataArray(one, name=each.name, attrs=each.attrs)
            for each in operands
        )
        with np.errstate(all="ignore"):
            result = function(*small)
        labels.name, labels.attrs = result.name, result.attrs
    return labels


def make_grid(_: type, values: NDArray, labels: Any) -> Any:
    return _labelled(values, labels)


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


def make_line(_: Any, lines: Lines, name: Any, values: Any) -> Any:
    """`values` are the row's own numbers, or else its position."""
    return lines.series(values if type(values) is np.ndarray else lines.values[values], name)


def _lines_from(position: int, keys: Any, lines: Lines) -> Iterator[Any]:
    labels = keys if isinstance(keys, Iterator) else iterate(keys, position)
    for label, values in zip(labels, lines.values[position:], strict=True):
        yield label, lines.series(values, label)


def make_unread(_: Any, items: Any, position: int | None = None) -> Any:
    return items if position is None else next(iterate(items[position : position + 1]))


def make_rows(data: Any, position: int, _: int, *columns: Any) -> Iterator[Any]:
    """A column that is an iterator stands at the position already."""
    if type(columns[-1]) is Lines:
        return _lines_from(position, *columns)
    items = [each if isinstance(each, Iterator) else iterate(each, position) for each in columns]
    if data is None:
        return items[0]
    rows = zip(*items, strict=True)
    return rows if data[0] is None else map(row_class(*data)._make, rows)
