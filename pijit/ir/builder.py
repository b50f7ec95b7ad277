"""Appends typed ops to a graph, folding those whose operands are all constants."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.errors import Location
from pijit.ir.graph import Block, Const, Edge, Exit, Graph, Op, Value
from pijit.ir.ops.table import OPS, Failed, Size, SizeOf
from pijit.ir.types import FLOAT, INT, OBJECT, DType, Scalar, Type


def constant(value: Any, dtype: DType | None = None) -> Const:
    """A scalar constant. A Python number becomes bool, int64, float64 or complex128."""
    if dtype is None and type(value) is int and -(2**63) <= value < 2**63:
        return Const(INT, np.int64(value))
    if dtype is None and type(value) is float:
        return Const(FLOAT, np.float64(value))
    scalar = np.asarray(value, dtype)[()]
    return Const(Scalar(scalar.dtype), scalar)


def constant_object(value: Any) -> Const:
    return Const(OBJECT, value)


def size_source(size: SizeOf) -> Size | None:
    """What an array's type or its op's shape rule says that a size is, if either does."""
    if (number := size.array.array.shape[size.axis]) is not None:
        return number
    op = size.array.op
    rule = op and OPS[op.name].sizes
    return rule(op.operands, op.attrs)[size.axis] if op and rule else None


def known_size(array: Value, axis: int) -> Value | SizeOf:
    """The value that gave an array this size, or else the array and axis where the trail ends."""
    size: Size = SizeOf(array, axis)
    while isinstance(size, SizeOf) and (source := size_source(size)) is not None:
        size = source
    return size if isinstance(size, Value | SizeOf) else constant(size)


def fold(name: str, operands: Sequence[Value], attrs: dict[str, Any]) -> Const | None:
    """The result of a scalar op on constants, unless it would warn or exit."""
    row = OPS[name]
    if (operands and type(operands[0]) is not Const) or not (
        row.elementwise or name in ("libm", "bound")
    ):
        return None
    values = [v.value for v in operands if type(v) is Const]
    if len(values) == len(operands):
        with contextlib.suppress(Failed, ArithmeticError, ValueError), np.errstate(all="raise"):
            return constant(row.evaluate(*values, **attrs))
    return None


class Builder:
    """Ops go to the end of `block`, marked with the source line `where`."""

    def __init__(self, graph: Graph, block: Block | None = None) -> None:
        self.graph = graph
        self.block = block or graph.entry
        self.where: Location | None = None

    def input(self, type: Type) -> Value:
        self.graph.inputs.append(value := Value(type))
        return value

    def emit(
        self, name: str, /, *operands: Value, exit: Exit | None = None, **attrs: Any
    ) -> tuple[Value, ...]:
        """Append an op, and give its results."""
        types = OPS[name].infer(operands, attrs)
        if folded := fold(name, operands, attrs):
            return (folded,)
        op = Op(name, operands, attrs, exit=exit, where=self.where)
        op.results = tuple([Value(type, op) for type in types])
        self.block.ops.append(op)
        return op.results

    def value(
        self, name: str, /, *operands: Value, exit: Exit | None = None, **attrs: Any
    ) -> Value:
        """Append an op that has one result."""
        (result,) = self.emit(name, *operands, exit=exit, **attrs)
        return result

    def size(self, array: Value, axis: int) -> Value:
        size = known_size(array, axis)
        if isinstance(size, SizeOf):
            return self.value("size", size.array, axis=size.axis)
        assert size.type == INT
        return size

    def sizes(self, array: Value) -> list[Value]:
        return [self.size(array, axis) for axis in range(array.array.ndim)]

    def jump(self, target: Block, *arguments: Value) -> None:
        self.emit("jump")
        self.block.edges = [Edge(target, arguments)]

    def branch(self, condition: Value, if_true: Edge, if_false: Edge) -> None:
        self.emit("branch", condition)
        self.block.edges = [if_true, if_false]
