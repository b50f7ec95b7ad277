"""Probe inputs: small values like a call's operands, to try the call on and see what it gives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Any

from pijit.ir.graph import Const
from pijit.ir.ops.containers import read_record
from pijit.ir.types import Array, DType, Scalar, Type, type_of_array
from pijit.library.external.catalogue import is_distribution, random_classes
from pijit.library.operand_types import Boxed, Items, Number, Tensor
from pijit.library.unpatched_numpy import np
from pijit.records import dataclass

NDArray = np.ndarray[Any, Any]


class NoProbe(Exception):  # noqa: N818
    """Too little is known about an operand to make a probe input for it."""


@dataclass
class Trial:
    """One choice of everything that is known only at run time.

    `sizes` replaces large sizes, and None. Run-time integers count from `first` by `step`.
    The two values of `variant` give different data, so that a dependence on data shows.
    """

    sizes: Mapping[int | None, int]
    first: int
    step: int
    variant: int
    _position: Iterator[int] = field(default_factory=itertools.count)

    def probe(self, operand: Any) -> Any:
        if isinstance(operand, Tensor):
            return self._array(operand.value.array)
        if isinstance(operand, Number):
            return self._number(operand)
        if isinstance(operand, Items):
            rows = (tuple(map(self._field, operand.item.fields)) for _ in range(self.sizes[None]))
            return [read_record(operand.item, row) for row in rows]
        if isinstance(operand, Boxed):
            return self._boxed(operand)
        if type(operand) in (tuple, list):
            return type(operand)(map(self.probe, operand))
        if type(operand) is slice:
            return slice(*map(self.probe, (operand.start, operand.stop, operand.step)))
        if type(operand) in random_classes():
            return private_stream(type(operand))
        if type(operand) is int and operand in self.sizes:
            return self.sizes[operand]
        return operand

    def _number(self, number: Number) -> Any:
        value = number.value
        scalar = value.value if isinstance(value, Const) else self._scalar(value.dtype)
        if isinstance(value, Const) and value.dtype.kind in "iu":
            scalar = value.dtype.type(self.probe(int(scalar)))
        python = number.is_python
        return scalar.item() if python or (number.tag is not None and self.variant) else scalar

    def _scalar(self, dtype: DType) -> Any:
        if dtype.kind == "b":
            return np.bool_(not self.variant)
        position = next(self._position)
        if dtype.kind in "iu":
            return dtype.type(max(self.first + self.step * position, 0))
        # Rising values below one serve as probabilities and as the ends of a range.
        return dtype.type(1 - 1 / (2 + position + 3 * self.variant))

    def _field(self, type: Type) -> Any:
        if isinstance(type, Array):
            return self._array(type)
        if isinstance(type, Scalar):
            return self._scalar(type.dtype)
        raise NoProbe

    def _boxed(self, boxed: Boxed) -> Any:
        example = boxed.example
        if boxed.cls in random_classes():
            return private_stream(boxed.cls)
        if boxed.cls is np.ndarray and example is not None and example.dtype.kind in "biufcmM":
            layout = type_of_array(example)
            return self._array(Array(example.dtype, (None,) * example.ndim, layout.order, 0))
        if boxed.cls in (list, tuple) and example and isinstance(example[0], float | int):
            return boxed.cls([self.probe(example[0])] * self.sizes[None])
        if boxed.cls and is_distribution(boxed.cls) and example is not None:
            return example
        if isinstance(example, np.number):
            return self._scalar(example.dtype)
        raise NoProbe

    def _array(self, type: Array) -> NDArray:
        shape = [self.sizes[None] if n is None else self.sizes.get(n, n) for n in type.shape]
        # An axis that is not known to be packed gets a gap, so no result claims too much.
        gap = type.ndim - type.dense
        memory = np.empty([shape[axis] for axis in type.order], type.dtype)
        if gap:
            memory = np.empty((*memory.shape[:gap], 2, *memory.shape[gap:]), type.dtype)
            memory = memory[(slice(None),) * gap + (0,)]
        array = memory.transpose(np.argsort(type.order)) if type.ndim else memory
        array[...] = _contents(type.dtype, shape, self.variant)
        array.flags.writeable = type.writeable
        return array


def private_stream(cls: Any) -> Any:
    return np.random.default_rng(0) if cls is np.random.Generator else np.random.RandomState(0)


def _contents(dtype: DType, shape: list[int], variant: int) -> NDArray:
    """What most functions accept: indices in range, sorted probabilities, definite matrices."""
    count = np.arange(math.prod(shape)).reshape(shape)
    if dtype.kind == "b":
        return np.asarray(count % (4 - variant) != 2)
    square = len(shape) > 1 and shape[-1] == shape[-2]
    if dtype.kind not in "fc":
        return np.eye(shape[-1], dtype=int) if square else np.minimum(count, 1 + variant)
    if square:
        return (np.eye(shape[-1]) + 0.5 / max(shape[-1], 1)) / 2
    weights = np.sqrt(count + 1.0 + variant)
    return np.asarray(weights / weights.sum(axis=-1 if shape else None, keepdims=True))


def leaves(operand: Any) -> Iterator[Any]:
    """The operands inside tuples, lists and slices."""
    if type(operand) in (tuple, list):
        for item in operand:
            yield from leaves(item)
    elif type(operand) is slice:
        yield from leaves((operand.start, operand.stop, operand.step))
    else:
        yield operand
