"""Prints a graph as text, which `pijit.ir.parser` reads back.

    graph total
    b0(%0: float64[?], %1: int64):
      %2: int64 = size %0 {axis=0}
      %3: int64 = bound %1, %2 else BOUNDS s0(%0, %1)
      %4: float64 = load %0, %3
      return %4

A snapshot lists its values where it is first named. An array type is C-contiguous and writeable
unless it says otherwise: `float32[8, ?; order=1 0; dense=1; readonly]`.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from pijit.ir.graph import Block, Const, Edge, Exit, Graph, Op, Snapshot, Value
from pijit.ir.ops.subroutines import with_subroutines
from pijit.ir.types import Array, Dict, List, Object, Record, Scalar, Type

_BARE_DTYPES = ("bool", "int64", "float64")
_LONGEST_OBJECT = 40


def format_type(type: Type | Record) -> str:
    match type:
        case Scalar():
            return type.dtype.name
        case Array():
            parts = [", ".join("?" if size is None else str(size) for size in type.shape)]
            if type.order != tuple(range(type.ndim)):
                parts.append("order=" + " ".join(map(str, type.order)))
            if not type.is_packed:
                parts.append(f"dense={type.dense}")
            if not type.writeable:
                parts.append("readonly")
            if type.mapped:
                parts.append("mapped")
            return f"{type.dtype.name}[{'; '.join(parts)}]"
        case Record():
            return f"{type.form!r}({', '.join(map(format_type, type.fields))})"
        case List():
            return f"list[{format_type(type.item)}]"
        case Dict():
            return f"dict[{format_type(type.key)}, {format_type(type.value)}]"
        case Object():
            return "object"


def format_constant(constant: Const) -> str:
    """A constant as text. No code of the user's runs, not even a `__repr__`."""
    value = constant.value
    if isinstance(constant.type, Scalar):
        name, number = constant.type.dtype.name, value.item()
        parts = f"{number.real!r}, {number.imag!r}" if isinstance(number, complex) else repr(number)
        return parts if name in _BARE_DTYPES else f"{name}({parts})"
    if value is None or type(value) in (str, bool, float):
        text = repr(value)
        if len(text) <= _LONGEST_OBJECT:
            return f"<{text}>"
    if type(value) is int and value.bit_length() < 2 * _LONGEST_OBJECT:
        return f"<{value}>"
    is_named = issubclass(type(value), (type, type(len), type(format_type), np.ufunc))
    return f"<{value.__name__ if is_named else type(value).__name__ + ' object'}>"


def _format_attribute(value: Any) -> str:
    if isinstance(value, Type):
        return "type " + format_type(value)
    if isinstance(value, np.dtype):
        return value.name
    if hasattr(value, "_fields"):  # a record of live objects, such as the frames of a call
        return f"<{type(value).__name__} object>"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_format_attribute, value))})"
    return repr(value) if isinstance(value, str) else textwrap.indent(str(value), "    ").lstrip()


class Printer:
    """Numbers values, blocks and snapshots in the order in which it meets them."""

    def __init__(self) -> None:
        self._values: dict[Value, int] = {}
        self._blocks: dict[Block, int] = {}
        self._snapshots: dict[Snapshot, int] = {}

    def value(self, value: Value) -> str:
        if isinstance(value, Const):
            return format_constant(value)
        return f"%{self._values.setdefault(value, len(self._values))}"

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.value(value)}: {format_type(value.type)}" for value in values)

    def label(self, block: Block) -> str:
        return f"b{self._blocks.setdefault(block, len(self._blocks))}"

    def edge(self, edge: Edge) -> str:
        return f"{self.label(edge.target)}({self.values(edge.arguments)})"

    def exit(self, exit: Exit) -> str:
        snapshot, is_new = exit.snapshot, exit.snapshot not in self._snapshots
        name = f"s{self._snapshots.setdefault(snapshot, len(self._snapshots))}"
        values = f"({self.values(snapshot.values)})" if is_new else ""
        return f"{exit.reason.name} {name}{values}"

    def op(self, op: Op, edges: Iterable[Edge] = ()) -> str:
        parts = [f"{self.definitions(op.results)} =" if op.results else "", op.name]
        parts.append(", ".join([*map(self.value, op.operands), *map(self.edge, edges)]))
        if op.attrs:
            pairs = (f"{key}={_format_attribute(value)}" for key, value in sorted(op.attrs.items()))
            parts.append("{" + ", ".join(pairs) + "}")
        if op.exit:
            parts.append("else " + self.exit(op.exit))
        return " ".join(filter(None, parts))

    def graph(self, graph: Graph) -> str:
        blocks = graph.blocks()
        for block in blocks:
            self.label(block)
        text = [f"graph {graph.name}"]
        for block in blocks:
            text.append(f"{self.label(block)}({self.definitions(block.parameters)}):")
            for op in block.ops:
                text.append("  " + self.op(op, block.edges if op is block.ops[-1] else ()))
        return "\n".join(text) + "\n"


def format_graph(graph: Graph) -> str:
    """The graph, and then its subroutines."""
    return "\n".join(Printer().graph(each) for each in with_subroutines(graph))
