"""The data attributes of arrays and numbers, and the functions that read them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from pijit.ir.builder import constant
from pijit.ir.types import BOOL, INT
from pijit.library.coercion import (
    as_array,
    as_axis,
    as_number,
    is_number,
    number,
    number_or_array,
    only_if,
    product,
    python_number,
    settled,
)
from pijit.library.numpy.casts import cast
from pijit.library.numpy.views import is_c_packed, swapaxes, transpose
from pijit.library.operand_types import Number, Tensor
from pijit.library.overloads import Overloads
from pijit.library.protocol import Context, Unsupported
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np


def _shape(context: Context, a: Tensor) -> tuple[Any, ...]:
    return tuple(python_number(context, size) for size in context.builder.sizes(a.value))


def _size(context: Context, a: Tensor) -> Any:
    return python_number(context, product(context, context.builder.sizes(a.value)))


def _array_part(part: str, context: Context, a: Tensor) -> Tensor:
    if a.dtype.kind == "c":
        return Tensor(context, context.builder.value("component", a.value, part=part))
    if part == "real":
        return a
    only_if(is_c_packed(a.value), "the imaginary part of a real array that is not in C order")
    zeros: Any = np.zeros_like(a)
    return Tensor(context, context.builder.value("read_only", zeros.value))


def _number_part(part: str, context: Context, x: Number) -> Any:
    x = settled(context, x) if x.value.type == BOOL else x
    value = x.value
    if value.type == BOOL and x.is_python:
        value = cast(context, value, INT.dtype)
    if value.dtype.kind == "c":
        value = context.builder.value(part, value)
    elif part == "imag":
        value = constant(0, value.dtype)
    return number(context, value, x.scalar_class, x.tag)


_OF_ARRAYS: dict[str, Callable[[Context, Tensor], Any]] = {
    "shape": _shape,
    "size": _size,
    "nbytes": lambda context, a: _size(context, a) * a.dtype.itemsize,
    "T": transpose,
    "mT": lambda context, a: swapaxes(context, a, -1, -2),
    "real": functools.partial(_array_part, "real"),
    "imag": functools.partial(_array_part, "imag"),
}


@rule(Overloads.__getattr__)
def attribute(context: Context, operand: Any, name: str) -> Any:
    """A data attribute. Capture's facts answer those that a type settles, such as `ndim`."""
    if isinstance(operand, Tensor) and name in _OF_ARRAYS:
        return _OF_ARRAYS[name](context, operand)
    if is_number(operand) and name in ("real", "imag"):
        return _number_part(name, context, as_number(context, operand))
    if is_number(operand) and name in ("T", "nbytes"):
        scalar = settled(context, as_number(context, operand))
        if scalar.is_numpy:
            return scalar if name == "T" else scalar.dtype.itemsize
    raise Unsupported(f"the attribute {name}")


def _part_function(part: str, context: Context, val: Any) -> Any:
    return attribute(context, number_or_array(context, val), part)


rule(np.real)(functools.partial(_part_function, "real"))
rule(np.imag)(functools.partial(_part_function, "imag"))


@rule(np.shape)
def shape(context: Context, a: Any) -> tuple[Any, ...]:
    return () if is_number(a) else _shape(context, as_array(context, a))


@rule(np.ndim)
def ndim(context: Context, a: Any) -> int:
    return 0 if is_number(a) else as_array(context, a).ndim


@rule(np.size)
def size(context: Context, a: Any, axis: Any = None) -> Any:
    array = as_array(context, a)
    if axis is None:
        return _size(context, array)
    along = as_axis(context, axis, array.ndim)
    return python_number(context, context.builder.size(array.value, along))
