"""Lengths and items of tuples, lists, strings, ranges and arrays, however each is stored."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pijit.capture.guards.inputs import LONGEST_GUARDED
from pijit.capture.state import ITEMS, OWNERS
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, expect, has_own_ops
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.item_plans import SEQUENCES, container_class_of
from pijit.capture.values.layouts import layout_of
from pijit.capture.values.native_containers import lower, read_item
from pijit.capture.values.nodes import (
    LONGEST_TUPLE,
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    ValueNode,
    node_of,
    number_node,
    parts_of,
)
from pijit.capture.values.type_hints import copy_hints, place_of
from pijit.deopt.kinds import CHARACTER, LIST, RANGE, TUPLE
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.library.operand_types import ScalarClass
from pijit.library.protocol import WillRaise
from pijit.profiling.patterns import including
from pijit.profiling.samples import is_users, odd_positions

LARGEST_UNBUILT = 32
# A slice's bound that is beyond the end of any sequence, and the bounds of the whole.
FAR = 2**62
WHOLE = constant(0), constant(FAR), constant(1)
_SAMPLED_ITEMS = 4


def is_sequence(t: Tracer, node: ValueNode) -> bool:
    """Whether `length` and `item_at` take this value."""
    contents, cls = t.state.view(node), t.state.class_of(node)
    if isinstance(contents, ArrayNode):
        return contents.value.array.ndim > 0
    if isinstance(contents, NativeNode | Compound):
        return cls in (*SEQUENCES, str, range) or parts_of(contents, TUPLE) is not None
    return cls is not None and (cls in (list, str, bytes) or t.inputs.is_plain_tuple(cls))


def range_bounds(t: Tracer, parts: Sequence[ValueNode]) -> tuple[Value, Value, Value]:
    start, stop, step = map(t.integer, parts)
    if not isinstance(step, Const) and (fixed := t.specialise(step)) is not None:
        step = constant(fixed)
    return start, stop, step


def _range_length(t: Tracer, parts: Sequence[ValueNode]) -> Value:
    start, stop, step = range_bounds(t, parts)
    behind = t.value("subtract", start, stop, errors="exit", exit=t.exit(Reason.OVERFLOW))
    steps = t.value("floor_divide", behind, step)
    length = t.value("negative", steps, errors="exit", exit=t.exit(Reason.OVERFLOW))
    return t.value("maximum", length, constant(0))


def length(t: Tracer, node: ValueNode) -> Value:
    node = t.state.view(node)
    if (known := t.state.info(node).len) is not None:
        return constant(known)
    if isinstance(node, ArrayNode):
        return t.builder.size(node.value, 0)
    if isinstance(node, NativeNode):
        return t.value("list_length", node.value)
    if bounds := parts_of(node, RANGE):
        return _range_length(t, bounds)
    source = t.inputs.source_of(node) if t.state.class_of(node) is list else None
    if source and t.is_unwritten(ITEMS) and t.inputs.fix_length(source):
        return constant(len(source.example))
    return t.value("object_length", box(t, node))


def known_items(t: Tracer, node: ValueNode) -> Sequence[ValueNode] | None:
    """The items of a tuple or list whose length is known."""
    node = t.state.view(node)
    if (parts := parts_of(node, TUPLE, LIST)) is not None:
        return parts
    source = t.inputs.source_of(node) if t.state.class_of(node) is list else None
    if source and isinstance(count := length(t, node), Const):
        return [t.inputs.wrap(t.inputs.item(source, index)) for index in range(count.value)]
    return None


def position_in(t: Tracer, node: ValueNode, index: ValueNode) -> Value:
    """The index counted from the start, once it is checked."""
    position, count = t.integer(index), length(t, node)
    if isinstance(count, Const) and not count.value:
        raise WillRaise
    return t.value("bound", position, count, exit=t.exit(Reason.BOUNDS))


def _array_item(t: Tracer, array: Value, position: Value) -> ValueNode:
    if array.array.ndim == 1:
        return NumberNode(t.value("load", array, position), ScalarClass.NUMPY)
    return ArrayNode(t.value("index", array, position, axis=0))


def choose(t: Tracer, items: Sequence[ValueNode], position: Value) -> ValueNode:
    """One of a few known items, on a path of its own. Like items merge again at once."""
    if isinstance(position, Const):
        return items[int(position.value)]
    for index, item in enumerate(items[:-1]):
        if t.decide(t.value("equal", position, constant(index))):
            return item
    return items[-1]


def _examples(sequence: Any, position: Value) -> list[Any]:
    if sequence is UNKNOWN or not sequence:
        return []
    if isinstance(position, Const) and position.value < len(sequence):
        return [sequence[position.value]]
    others = [sequence[n] for n in odd_positions(sequence) if n >= _SAMPLED_ITEMS]
    return [*sequence[:_SAMPLED_ITEMS], sequence[-1], *others]


def _can_be_stored(item: ValueNode) -> bool:
    return layout_of(item) is not None or container_class_of(item) is not None


def item_at(t: Tracer, node: ValueNode, position: Value) -> ValueNode:
    """The item at a position that is in range."""
    contents, cls = t.state.view(node), t.state.class_of(node)
    if isinstance(contents, ArrayNode):
        return _array_item(t, contents.value, position)
    if isinstance(contents, Compound):
        if contents.kind is RANGE:
            start, _, step = range_bounds(t, contents.parts)
            return number_node(t.value("add", start, t.value("multiply", position, step)))
        if contents.kind is CHARACTER:
            return contents
        if not contents.parts:
            raise WillRaise
        parts = map(t.state.view, contents.parts)
        is_native = contents.kind is LIST and all(map(_can_be_stored, parts))
        is_short = len(contents.parts) <= LONGEST_GUARDED
        if isinstance(position, Const) or (is_short and not is_native):
            return choose(t, contents.parts, position)
        contents = lower(t, node)
    if isinstance(contents, NativeNode):
        return read_item(t, contents, "list_get", position)
    if isinstance(contents, Constant) and isinstance(position, Const):
        return node_of(contents.value[position.value])
    if cls in (str, bytes):
        code = number_node(t.value("character", box(t, contents), position))
        return Compound(CHARACTER, (code,)) if cls is str else code
    source = t.inputs.source_of(contents) if cls is list else None
    if source and isinstance(position, Const) and isinstance(length(t, contents), Const):
        return t.inputs.wrap(t.inputs.item(source, int(position.value)))
    example = t.inputs.example_of(contents)
    item = t.value("object_item", box(t, contents), position)
    return expect(t, item, _examples(example, position), t.hints.get(place_of(t, contents), ()))


def real_slice(
    t: Tracer, sequence: ValueNode, bounds: Sequence[Value] = WHOLE, cls: type = list
) -> ValueNode:
    """A new list or tuple of the items in a slice of a real one."""
    made = t.value("object_slice", box(t, sequence), *bounds, as_tuple=cls is tuple)
    copy_hints(t, sequence, made)
    return ObjectNode(made, cls)


def splice(t: Tracer, target: ValueNode, bounds: Sequence[Value], items: ValueNode) -> None:
    """Put the items of a list or tuple in place of a slice of a real list."""
    operands = box(t, target), *bounds, box(t, items)
    t.emit("object_splice", *operands, exit=t.exit(Reason.LIFETIME))
    if (place := place_of(t, target)) is not None:
        added = t.hints.get(operands[-1], ())
        t.hints[place] = functools.reduce(including, added, t.hints.get(place, ()))
    t.mark_written(ITEMS, OWNERS)


def is_real(t: Tracer, node: ValueNode, *classes: type) -> bool:
    """Whether it is a real object of one of these classes, for which there are ops."""
    contents = t.state.view(node)
    is_known = isinstance(contents, ObjectNode) and contents.cls in classes
    return is_known and has_own_ops(t) and t.can_exit


def holds_instances(t: Tracer, node: ValueNode) -> bool:
    """Whether it is a real list that is likely to hold what no native one could."""
    if not is_real(t, node, list):
        return False
    example = t.inputs.example_of(t.state.view(node))
    classes = [each.cls for each in t.hints.get(place_of(t, node), ())]
    classes += map(type, example[:1]) if type(example) is list else ()
    return any(cls and is_users(cls) for cls in classes)


def unpack(t: Tracer, node: ValueNode, count: int) -> list[ValueNode]:
    t.check(t.value("equal", length(t, node), constant(count)), Reason.RAISE)
    return [item_at(t, node, constant(index)) for index in range(count)]


def spread_items(
    t: Tracer, node: ValueNode, likely: int | None = None
) -> Sequence[ValueNode] | None:
    """What `*node` gives, if the sequence is short, and its length is known or is `likely`."""
    items, count = known_items(t, node), t.state.info(node).len
    if items is not None or not is_sequence(t, node):
        return items
    source = t.inputs.source_of(node) if t.state.class_of(node) is tuple else None
    if source and t.inputs.fix_length(source, longest=LONGEST_TUPLE):
        return [t.inputs.wrap(t.inputs.item(source, n)) for n in range(len(source.example))]
    if count is None and likely is not None and not t.has_failed(Reason.TYPE):
        t.check(t.value("equal", length(t, node), constant(likely)), Reason.TYPE)
        count = likely
    if count is None or count > LONGEST_TUPLE:
        return None
    return [item_at(t, node, constant(index)) for index in range(count)]


def code_point(node: ValueNode) -> ValueNode | None:
    """The code of a string that is known to hold one character."""
    if isinstance(node, Constant) and type(node.value) is str and len(node.value) == 1:
        return Constant(ord(node.value))
    return parts[0] if (parts := parts_of(node, CHARACTER)) else None
