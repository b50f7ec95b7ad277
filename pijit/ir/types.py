"""The types of IR values. They describe machine data; capture knows which Python class it has."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from pijit.records import dataclass

DType = np.dtype[Any]
NDArray = np.ndarray[Any, Any]
Shape = tuple[int | None, ...]

DTYPES = {
    name: np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float32", "float64", "complex64", "complex128"),
    )
}

_base_of, _flags_of = (vars(np.ndarray)[name].__get__ for name in ("base", "flags"))


def is_native(dtype: DType) -> bool:
    """Whether IR values may have this dtype. `longlong` equals `int64` but is another class."""
    known = DTYPES.get(dtype.name)
    return known is not None and known.num == dtype.num and dtype.isnative and not dtype.metadata


@functools.cache
def limits_of(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def identity(kind: str, dtype: DType) -> Any:
    """The value that changes nothing when the ufunc combines it with another."""
    if kind == "add":
        return -np.zeros((), dtype)[()] if dtype.kind in "fc" else dtype.type(0)
    if "max" not in kind and "min" not in kind:
        return np.array(getattr(np, kind).identity).astype(dtype)[()]
    is_greatest = "max" in kind
    if dtype.kind in "biu":
        low, high = limits_of(dtype)
        return dtype.type(low if is_greatest else high)
    end = np.nan if kind.startswith("f") else -np.inf if is_greatest else np.inf
    return dtype.type(complex(end, end) if dtype.kind == "c" else end)


@dataclass(frozen=True)
class Scalar:
    dtype: DType


@dataclass(frozen=True)
class Array:
    """A view of memory: an owner, a data pointer, sizes and strides. It need not be aligned.

    A size of None is known only at run time. `order` lists the axes from the outermost in memory
    to the innermost. The last `dense` axes of `order` are packed without gaps, so their strides
    follow from their sizes; the other strides may be anything, and for those `order` only says how
    results are laid out. The stride of an axis of size 1 never matters.

    An array that may be `mapped` can share memory with another such array at other addresses.
    """

    dtype: DType
    shape: Shape
    order: tuple[int, ...]
    dense: int
    writeable: bool = True
    mapped: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def packed_axes(self) -> tuple[int, ...]:
        return self.order[self.ndim - self.dense :]

    @property
    def is_packed(self) -> bool:
        return self.dense == self.ndim

    def is_packed_as(self, order: Sequence[int]) -> bool:
        """Whether the array is contiguous with its axes in this order."""
        mine, theirs = ([a for a in axes if self.shape[a] != 1] for axes in (self.order, order))
        return self.is_packed and mine == theirs


@dataclass(frozen=True)
class Object:
    """A reference to any Python object."""


@dataclass(frozen=True)
class Record:
    """The flattened fields of a container's item, and how they read as a Python value.

    In `form`, `p` is a scalar seen as a Python number, `n` one seen as a NumPy scalar, `e` a scalar
    followed by a bool that is true for NumPy's, `a` an array and `o` an object or container.
    Brackets make a tuple: `(p(pp))` is `(cost, (row, column))`. An `i` after a number or a tuple is
    the real object that it stands for, or None if it has none. A `w` after a float is a bool that
    is true if the float stands for a whole number: an `int`, or NumPy's `int64`.
    """

    fields: tuple[Type, ...]
    form: str


@dataclass(frozen=True)
class List:
    """A reference to a mutable sequence of records, cheap to grow and shrink at both ends."""

    item: Record


@dataclass(frozen=True)
class Dict:
    """A reference to an insertion-ordered table. Keys hold bools, integers and structs."""

    key: Record
    value: Record


Type = Scalar | Array | Object | List | Dict

BOOL, INT, FLOAT, COMPLEX = (Scalar(DTYPES[n]) for n in ("bool", "int64", "float64", "complex128"))
OBJECT = Object()


def width_of(type: Type) -> int:
    """How many 8-byte words a value takes."""
    if isinstance(type, Array):
        return 3 + 2 * type.ndim
    return 2 if isinstance(type, Scalar) and type.dtype.itemsize > 8 else 1


def fresh(dtype: DType, shape: Sequence[int | None], order: Sequence[int] | None = None) -> Array:
    """The type of a newly allocated array, in C order unless another is given."""
    axes = tuple(range(len(shape)) if order is None else order)
    return Array(dtype, tuple(shape), axes, len(shape))


def count_dense(shape: Shape, order: Sequence[int], packed: Collection[int]) -> int:
    """The length of the innermost run of axes that are packed or have size 1."""
    gaps = (n for n, axis in enumerate(reversed(order)) if axis not in packed and shape[axis] != 1)
    return next(gaps, len(order))


def type_of_array(array: np.ndarray[Any, Any]) -> Array:
    """The most exact type that describes this array."""
    axes = range(array.ndim)
    if array.flags.c_contiguous or array.flags.f_contiguous:
        order = tuple(axes if array.flags.c_contiguous else reversed(axes))
        writeable = array.flags.writeable
        return Array(array.dtype, array.shape, order, array.ndim, writeable, is_mapped(array))
    # An axis that does not move through memory has no say in the order, and keeps its place.
    moving = [axis for axis in axes if array.shape[axis] != 1 and array.strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(array.strides[axis])))
    order = tuple(next(ranked) if axis in moving else axis for axis in axes)
    dense, stride = 0, array.itemsize
    for axis in reversed(order):
        if array.shape[axis] != 1 and array.strides[axis] != stride:
            break
        dense, stride = dense + 1, stride * array.shape[axis]
    return Array(array.dtype, array.shape, order, dense, may_write(array), is_mapped(array))


def root_array(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The last ndarray in an array's chain of bases. No property of a subclass is run."""
    while issubclass(type(base := _base_of(array)), np.ndarray):
        array = base
    return array


def is_mapped(array: np.ndarray[Any, Any]) -> bool:
    """Whether an array's memory comes from somewhere other than NumPy, and so may be a file's."""
    root = root_array(array)
    return not _flags_of(root).owndata and type(_base_of(root)) is not bytes


def may_write(array: np.ndarray[Any, Any]) -> bool:
    """Whether an array is `writeable`. Compiled code takes different indices for different
    elements, so it leaves to NumPy the writes to an array that may overlap itself."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if array.size and size > 1 and stride < reach:
            return False
        reach += stride * (size - 1)
    return array.flags.writeable


def join(a: Type, b: Type) -> Type | None:
    """The most exact type that holds the values of both, or None if there is none."""
    if a == b:
        return a
    if not (isinstance(a, Array) and isinstance(b, Array)):
        return None
    if (a.dtype, a.ndim) != (b.dtype, b.ndim):
        return None
    if a.order != b.order and not b.is_packed_as(a.order):
        return join(b, a) if a.is_packed_as(b.order) else None
    shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    dense, writeable = min(a.dense, b.dense), a.writeable and b.writeable
    return Array(a.dtype, shape, a.order, dense, writeable, a.mapped or b.mapped)


def fits(actual: Type, wanted: Type) -> bool:
    """Whether a value of the first type may be passed where the second is expected."""
    return join(wanted, actual) == wanted


def may_be(a: Type, b: Type) -> bool:
    """Whether two types may describe one value, leaving aside an array's layout."""
    if not (isinstance(a, Array) and isinstance(b, Array)):
        return a == b
    if (a.dtype, a.ndim) != (b.dtype, b.ndim):
        return False
    return all(None in (m, n) or m == n for m, n in zip(a.shape, b.shape, strict=True))
