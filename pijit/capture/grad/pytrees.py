"""Takes the nodes of nested tuples, lists, dicts and dataclasses apart into floats and arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from pijit.capture.grad.primitives import LEAF, STATIC, Tree
from pijit.capture.guards.class_lookup import is_plain_tuple
from pijit.capture.guards.inputs import Source
from pijit.capture.state import ENTRIES, ITEMS
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import (
    NONE,
    ArrayNode,
    Compound,
    ValueNode,
    as_number,
    number_node,
    tuple_node,
)
from pijit.deopt.kinds import DICT, INSTANCE, LIST, TUPLE, Kind
from pijit.ir.graph import Value
from pijit.ir.types import Array
from pijit.library.operand_types import ScalarClass
from pijit.library.protocol import WillRaise

Children = dict[Any, ValueNode]


def leaf_value(node: ValueNode) -> Value:
    value = numeric_value(node)
    assert value
    return value


def numeric_value(node: ValueNode) -> Value | None:
    if isinstance(node, ArrayNode):
        return node.value
    number = as_number(node)
    return number.value if number else None


def leaf_node(value: Value) -> ValueNode:
    is_array = isinstance(value.type, Array)
    return ArrayNode(value) if is_array else number_node(value, ScalarClass.NUMPY)


def _guarded_children(t: Tracer, source: Source, cls: type) -> dict[Any, Source] | None:
    """However long the object is, the guards read all its parts."""
    inputs, example, register = t.inputs, source.example, source.register
    if is_plain_tuple(cls) or (cls is list and t.is_unwritten(ITEMS)):
        inputs.guards.length(register, len(example))
        return {index: inputs.item(source, index) for index in range(len(example))}
    if cls is dict and t.is_unwritten(ENTRIES):
        inputs.guards.keys(register, tuple(example))
        return {key: inputs.lookup(source, key) for key in example}
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = [field.name for field in fields]
    if not (names and t.is_unwritten(*names)):
        return None
    return {name: inputs.attribute(source, name, getattr(example, name)) for name in names}


def children_in(t: Tracer, node: ValueNode) -> Children | None:
    contents, cls = t.state.view(node), t.state.class_of(node)
    if isinstance(contents, Compound):
        if contents.kind in (TUPLE, LIST):
            return dict(enumerate(contents.parts))
        if contents.kind is DICT or (contents.kind is INSTANCE and dataclasses.is_dataclass(cls)):
            return contents.named
    source = t.inputs.source_of(contents)
    if cls and source and (parts := _guarded_children(t, source, cls)) is not None:
        return {key: t.inputs.wrap(part, t.stable) for key, part in parts.items()}
    return None


def flatten(
    t: Tracer, node: ValueNode, kinds: str, *, lenient: bool
) -> tuple[Tree, list[ValueNode]]:
    """The leaves are the numbers and arrays whose dtypes are of these kinds.

    Anything else is static if it is None, a dataclass's field, or `lenient` is set.
    """
    if (value := numeric_value(node)) is not None and value.dtype.kind in kinds:
        return LEAF, [node]
    cls, children = t.state.class_of(node), None if value else children_in(t, node)
    if cls is None or children is None:
        # An object whose parts cannot be read here may hold floats.
        may_hold = cls is None or cls in (list, dict) or issubclass(cls, tuple)
        if (lenient and not may_hold) or cls is type(None):
            return STATIC, []
        raise WillRaise
    lenient |= dataclasses.is_dataclass(cls)
    pairs = [flatten(t, child, kinds, lenient=lenient) for child in children.values()]
    tree = Tree(cls, tuple(children), tuple(tree for tree, _ in pairs))
    return tree, [leaf for _, leaves in pairs for leaf in leaves]


def leaves_like(t: Tracer, tree: Tree, node: ValueNode) -> list[Value]:
    """The leaves of a node that must have this structure."""
    if tree.is_static:
        return []
    if tree.cls is None and (value := numeric_value(node)):
        return [value]
    children = children_in(t, node)
    if tree.cls is None or children is None or set(children) != set(tree.keys):
        raise WillRaise
    return [leaf for key, child in tree.items() for leaf in leaves_like(t, child, children[key])]


def rebuild(t: Tracer, tree: Tree, leaves: Iterator[ValueNode], like: ValueNode) -> ValueNode:
    """A node of this structure, whose static parts are those of `like`."""
    if tree.cls is None:
        return like if tree.is_static else next(leaves)
    children = children_in(t, like) or {}
    parts = tuple(rebuild(t, child, leaves, children.get(key, NONE)) for key, child in tree.items())
    if issubclass(tree.cls, tuple):
        return tuple_node(parts, tree.cls)
    forms: dict[type, tuple[Kind, Any]] = {list: (LIST, None), dict: (DICT, tree.keys)}
    kind, data = forms.get(tree.cls, (INSTANCE, (tree.cls, tree.keys)))
    return t.state.allocate((t.state.context, t.next_site()), Compound(kind, parts, data))
