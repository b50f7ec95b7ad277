"""Scalar replacement of small arrays, so that a shape that passes through one is not lost."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from pijit.ir.edit import Emit
from pijit.ir.graph import Op, Value
from pijit.ir.matching import number
from pijit.ir.ops import OPS
from pijit.ir.types import Array, Scalar

# Gives an array's elements in C order, if they are known and have not been overwritten.
Lookup = Callable[[Value], Sequence[Value] | None]

_LONGEST = 8
_EXACT = ("add", "subtract", "multiply", "minimum", "maximum", "negative", "absolute", "cast")
_DIVISIONS = ("floor_divide", "remainder")


def elements_of(op: Op, lookup: Lookup, emit: Emit) -> Sequence[Value] | None:
    """The elements of a `pack`, or of a short integer vector that is computed from known ones."""
    if op.name == "pack":
        return op.operands
    made = op.result.array
    length = made.shape[0] if made.ndim == 1 else 1
    if made.dtype.kind not in "iu" or made.ndim > 1 or length is None or length > _LONGEST:
        return None
    if op.name == "slice":
        source, (start, step) = lookup(op.operands[0]), map(number, op.operands[1::2])
        if source is None or start is None or step is None:
            return None
        return [source[start + n * step] for n in range(length)]
    if not (OPS[op.name].elementwise and _is_exact(op)):
        return None
    columns = [[v] * length if isinstance(v.type, Scalar) else lookup(v) for v in op.operands]
    known = [column for column in columns if column is not None and len(column) == length]
    if len(known) < len(columns):
        return None
    attrs = {"dtype": made.dtype} if op.name == "cast" else {}
    return [emit(op.name, *row, **attrs) for row in zip(*known, strict=True)]


def _is_exact(op: Op) -> bool:
    if op.name in _DIVISIONS:
        return (number(op.operands[1]) or 0) > 0
    return op.name in _EXACT and op.operands[0].dtype.kind in "iu"


def scalar_from_elements(op: Op, lookup: Lookup, emit: Emit) -> Value | None:
    """The result of a `load` or an integer `reduce` of known elements."""
    array = op.operands[0]
    if not (elements := lookup(array)):
        return None
    if op.name == "reduce":
        if array.dtype.kind not in "iu" or op.attrs["kind"] not in _EXACT:
            return None
        return functools.reduce(lambda a, b: emit(op.attrs["kind"], a, b), elements)
    position = _position(array.array, op.operands[1:])
    return None if position is None else elements[position]


def _position(array: Array, indices: Sequence[Value]) -> int | None:
    shape = [size or 0 for size in array.shape]
    numbers = [n for n in map(number, indices) if n is not None]
    if len(numbers) < len(shape):
        return None
    if not all(0 <= n < size for n, size in zip(numbers, shape, strict=True)):
        return None
    return sum(n * math.prod(shape[axis + 1 :]) for axis, n in enumerate(numbers))
