"""Keeps the identity of numbers and tuples, which native code holds by value.

The *origin* of such a value is the real object that it was unboxed from, or was first boxed as.
Boxing it again gives that object. At a merge the origin becomes one more parameter of the block,
which holds None on an edge where there is none, and an item of a native container may have one in
a field of its own.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pijit.capture.values.nodes import Compound, Constant, NumberNode, ValueNode, as_number
from pijit.deopt.kinds import MIXED, TUPLE
from pijit.ir.builder import constant_object
from pijit.ir.graph import Value

NO_ORIGIN = constant_object(None)
USUAL_SORTS: frozenset[Hashable] = frozenset({int, float, TUPLE})


def sort_of(node: ValueNode) -> Hashable | None:
    """What sort of unboxed value the node is: `int`, `float`, or a compound's kind."""
    if isinstance(node, Compound):
        return node.kind
    number = as_number(node)
    return number and {"b": None, "i": int, "u": int}.get(number.value.dtype.kind, float)


def origin_of(node: ValueNode, boxes: Mapping[Any, Value]) -> Value | None:
    """The real object, if there may be one. It is None at run time where there is not."""
    if isinstance(node, (NumberNode, Compound)):
        return node.origin or boxes.get(node) or node.maybe_origin
    return constant_object(node.value) if isinstance(node, Constant) else None


def with_known_origin(node: ValueNode, boxes: Mapping[Any, Value]) -> ValueNode:
    """The node with the origin that it has got by being boxed, if it has."""
    if isinstance(node, NumberNode | Compound) and node in boxes:
        return replace(node, origin=boxes[node], maybe_origin=None)
    return node


def numbers_in(node: ValueNode) -> Iterator[ValueNode]:
    """The node if it is a number, or the numbers in a nest of tuples."""
    if isinstance(node, Compound) and node.kind in (TUPLE, MIXED):
        for part in node.parts:
            yield from numbers_in(part)
    elif as_number(node):
        yield node


def has_floats(node: ValueNode) -> bool:
    return any(sort_of(number) is float for number in numbers_in(node))
