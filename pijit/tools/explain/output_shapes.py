"""The symbolic shapes of the arrays that a graph computes and returns."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pijit.errors import Location
from pijit.ir.graph import Graph, Value
from pijit.ir.types import Array
from pijit.passes.range_analysis.symbolic_shapes import Shapes
from pijit.symbolic import arithmetic as ints
from pijit.symbolic.integers import Int

Shape = tuple[Int, ...]

_CONTAINERS = ("make_tuple", "make_list", "make_instance", "call_pure")
_DEEPEST = 8


def _arrays_in(value: Value, unboxed: dict[Value, Value]) -> Iterator[Value]:
    if value in unboxed:
        value = unboxed[value]
    elif value.op and value.op.name == "box":
        value = value.op.operands[0]
    if isinstance(value.type, Array):
        yield value
    elif value.op and value.op.name in _CONTAINERS:
        for operand in value.op.operands:
            yield from _arrays_in(operand, unboxed)


def returned_shapes(graph: Graph, shapes: Shapes) -> list[list[Shape]]:
    """For each `return`, the shapes of the arrays in it."""
    unboxed = {op.operands[0]: op.result for op in graph.ops() if op.name == "unbox"}
    return [
        [shapes.shape_of(array) for value in op.operands for array in _arrays_in(value, unboxed)]
        for op in graph.ops()
        if op.name == "return"
    ]


def shapes_by_line(graph: Graph, shapes: Shapes) -> dict[Location, str]:
    """The last array that each line makes."""
    arrays = {
        op.where: value
        for op in graph.ops()
        for value in op.results
        if op.where and isinstance(value.type, Array)
    }
    return {where: f"{array.dtype} {shapes.shape_of(array)}" for where, array in arrays.items()}


def actual_shapes(result: Any, depth: int = 0) -> list[tuple[int, ...]]:
    if isinstance(result, np.ndarray) or type(result).__module__.startswith("dask.array"):
        return [result.shape]
    parts = result.values() if type(result) is dict else result
    if depth == _DEEPEST or not (type(result) is dict or isinstance(result, tuple | list)):
        return []
    return [shape for part in parts for shape in actual_shapes(part, depth + 1)]


def _admits(shape: Shape, actual: tuple[int, ...]) -> bool:
    return all(
        n == size if isinstance(size, int) else n in size
        for size, n in zip(shape, actual, strict=True)
    )


def _joined(first: Shape, second: Shape) -> Shape:
    return tuple(a if a is b else ints.join(a, b) for a, b in zip(first, second, strict=True))


def output_shapes(returns: Sequence[list[Shape]], actual: list[tuple[int, ...]]) -> list[Shape]:
    """What holds for every `return` that gives arrays of the ranks that the call gave.

    An array that CPython made has the shape that it had in this call.
    """
    alike = [shapes for shapes in returns if [*map(len, shapes)] == [*map(len, actual)]]
    joined = [functools.reduce(_joined, shapes) for shapes in zip(*alike, strict=True)] or actual
    return [s if _admits(s, seen) else seen for s, seen in zip(joined, actual, strict=True)]
