"""Slots: how a leaf node is held in machine values, in a block parameter or a container's item."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any

from pijit.capture.observable.origins import NO_ORIGIN, origin_of
from pijit.capture.values.nodes import (
    ArrayNode,
    Choice,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    StructEscapes,
    StructNode,
    ValueNode,
    as_number,
    classes_among,
    number_node,
    parts_of,
    tuple_node,
)
from pijit.deopt.kinds import MIXED, ContainerClass
from pijit.ir.builder import constant_object
from pijit.ir.graph import Value
from pijit.ir.types import BOOL, FLOAT, INT, OBJECT, Array, Dict, List, Record, Scalar, Type, join
from pijit.library.operand_types import ScalarClass
from pijit.profiling.patterns import Pattern, including, pattern_of
from pijit.records import dataclass

_OF_EITHER_CLASS = (BOOL, INT, FLOAT)


@dataclass(frozen=True)
class Slot:
    type: Type
    scalar_class: ScalarClass | None = None
    cls: builtins.type | None = None
    container_class: ContainerClass | None = None
    site: Hashable = field(default=None, compare=False)
    has_origin: bool = False
    patterns: tuple[Pattern, ...] | None = None
    choices: tuple[Choice, ...] | None = None

    @property
    def types(self) -> tuple[Type, ...]:
        tag = (BOOL,) if self.scalar_class is ScalarClass.EITHER else ()
        return (self.type, *tag, OBJECT) if self.has_origin else (self.type, *tag)

    @functools.cached_property
    def family(self) -> Hashable:
        """Slots of one family always have a join."""
        if isinstance(self.type, Array):
            return self.type.dtype, self.type.order
        if self.type in _OF_EITHER_CLASS:
            return self.type
        return replace(self, has_origin=False, patterns=None, choices=None)

    def join(self, other: Slot) -> Slot:
        if self is other:
            return self
        if self.choices or other.choices:
            return _join_links(self, other)
        joined = join(self.type, other.type)
        assert joined is not None
        are_alike = self.scalar_class is other.scalar_class
        scalar_class = self.scalar_class if are_alike else ScalarClass.EITHER
        has_origin = self.has_origin or other.has_origin
        patterns = self.patterns
        if other.patterns is not None:
            patterns = functools.reduce(including, other.patterns, patterns or ())
        return replace(
            self, type=joined, scalar_class=scalar_class, has_origin=has_origin, patterns=patterns
        )

    def values(self, node: ValueNode) -> tuple[Value, ...]:
        if isinstance(self.type, Scalar):
            number = as_number(node)
            assert number
            values = [number.value]
            if self.scalar_class is ScalarClass.EITHER:
                values.append(number.is_numpy)
            if self.has_origin:
                values.append(origin_of(node, {}) or NO_ORIGIN)
            return tuple(values)
        if isinstance(node, Constant):
            return (constant_object(node.value),)
        assert isinstance(node, ArrayNode | ObjectNode | NativeNode | StructNode)
        return (node.value,)

    def node(self, values: Iterator[Value]) -> ValueNode:
        value = next(values)
        if self.scalar_class:
            tag = next(values) if self.scalar_class is ScalarClass.EITHER else None
            if self.has_origin:
                return NumberNode(value, self.scalar_class, tag, maybe_origin=next(values))
            return number_node(value, self.scalar_class, tag)
        if isinstance(self.type, Array):
            return ArrayNode(value)
        if self.choices:
            return StructNode(value, self.choices)
        if self.type == OBJECT:
            return ObjectNode(value, self.cls, patterns=self.patterns)
        assert self.container_class
        return NativeNode(value, self.container_class, self.site)


def link(*choices: Choice) -> Slot:
    """The slot of a struct, or of a constant that may stand in its place."""
    return Slot(OBJECT, choices=tuple(dict.fromkeys(choices)))


def _join_links(a: Slot, b: Slot) -> Slot:
    """Constants are real objects, and so can join a union."""
    if a.choices and b.choices:
        return link(*a.choices, *b.choices)
    constants: Any = a.choices or b.choices
    if classes_among(constants):
        raise StructEscapes
    patterns = tuple(pattern_of(each.target) for each in constants)
    return (b if a.choices else a).join(Slot(OBJECT, patterns=patterns))


# The origin of a tuple, which follows its parts.
ORIGIN = Slot(OBJECT)


@functools.cache
def _number_slot(type: Type, scalar_class: ScalarClass) -> Slot:
    return Slot(type, scalar_class)


def slot_of(node: ValueNode) -> Slot | None:
    """None for what is not a leaf: a compound, or a constant that is worth a version of its own."""
    if isinstance(node, Constant) and type(node.value) is int and abs(node.value) < 2**63:
        return _number_slot(INT, ScalarClass.PYTHON)
    if number := as_number(node):
        return _number_slot(number.value.type, number.scalar_class)
    if isinstance(node, Constant):
        return Slot(OBJECT, cls=type(node.value)) if type(node.value) in (str, int) else None
    if isinstance(node, NativeNode):
        return Slot(node.value.type, container_class=node.container_class, site=node.site)
    if isinstance(node, StructNode):
        return Slot(OBJECT, choices=node.choices)
    if isinstance(node, ObjectNode):
        return Slot(OBJECT, cls=node.cls, patterns=node.patterns)
    return Slot(node.value.type) if isinstance(node, ArrayNode) else None


def is_same_leaf(a: ValueNode, b: ValueNode) -> bool:
    if isinstance(a, Constant) and isinstance(b, Constant):
        if type(a.value) in (str, int):
            return type(b.value) is type(a.value) and bool(a.value == b.value)
        # The text tells zeros and classes apart. Two NaNs are the same only as one object.
        return a.value is b.value or (repr(a.value) == repr(b.value) and a.value == b.value)
    if isinstance(a, NumberNode) and isinstance(b, NumberNode):
        alike = (a.value, a.scalar_class, a.tag) == (b.value, b.scalar_class, b.tag)
        return alike and origin_of(a, {}) is origin_of(b, {})
    if isinstance(a, ObjectNode) and isinstance(b, ObjectNode) and a.cls is b.cls is None:
        return a.value is b.value
    if isinstance(a, StructNode) and isinstance(b, StructNode):
        return a.value is b.value and set(a.choices) <= set(b.choices) <= set(a.choices)
    return a is b or (isinstance(a, ArrayNode) and isinstance(b, ArrayNode) and a.value is b.value)


@dataclass(frozen=True)
class Nested:
    """A container by its class and allocation site. Its type follows from the site's plan."""

    container_class: ContainerClass
    site: Hashable


class _Special(tuple["Layout", ...]):
    """It is not equal to the layout of a plain tuple with the same parts."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Identified(_Special):
    """The layout of a tuple that is stored with its origin."""


class Mixed(_Special):
    """The layout of a number that may be an int or a float: a float's slot, and a bool's."""


def mixed_join(a: Layout | None, b: Layout | None) -> Mixed | None:
    """The layout that holds both, if each is that of an int, a float or a mixed number."""
    slots = []
    for layout in (a, b):
        slot = layout[0] if isinstance(layout, Mixed) else layout
        if not isinstance(slot, Slot) or not (slot.type == FLOAT or slot.type == INT):
            return None
        if slot.type == INT and slot.has_origin:
            return None
        slots.append(replace(slot, type=FLOAT))
    return Mixed((Slot.join(*slots), _number_slot(BOOL, ScalarClass.PYTHON)))


# The layout of a native container's item: numbers, arrays, containers and links, in any nest of
# tuples.
Layout = Slot | Nested | tuple["Layout", ...]


def layout_of(node: ValueNode) -> Layout | None:
    if isinstance(node, Compound) and node.data is tuple:
        return all_laid_out([layout_of(part) for part in node.parts])
    if parts := parts_of(node, MIXED):
        return mixed_join(real := slot_of(parts[0]), real)
    slot = slot_of(node)
    return slot if slot and isinstance(slot.type, Scalar | Array) else None


def all_laid_out(parts: Sequence[Layout | None]) -> tuple[Layout, ...] | None:
    """The layout of a tuple, if each of its parts has one."""
    known = tuple(part for part in parts if part is not None)
    return known if len(known) == len(parts) else None


def slots_in(layout: Layout) -> list[Slot]:
    assert not isinstance(layout, Nested)
    if isinstance(layout, Slot):
        return [layout]
    slots = [slot for part in layout for slot in slots_in(part)]
    return [*slots, ORIGIN] if isinstance(layout, Identified) else slots


def record_of(layout: Layout) -> Record:
    def form(part: Layout) -> str:
        if isinstance(part, Mixed):
            return f"{form(part[0])}w"
        if isinstance(part, tuple):
            return f"({''.join(map(form, part))}){'i' if isinstance(part, Identified) else ''}"
        assert isinstance(part, Slot)
        if part.scalar_class:
            return f"{part.scalar_class.value}{'i' if part.has_origin else ''}"
        return "a" if isinstance(part.type, Array) else "o"

    return Record(tuple(type for slot in slots_in(layout) for type in slot.types), form(layout))


def record_of_values(values: Sequence[Value]) -> Record:
    """One that an exit is handed as it is handed a snapshot's values."""
    letters = {Scalar: "n", Array: "a"}
    form = "".join(letters.get(type(value.type), "o") for value in values)
    return Record(tuple(value.type for value in values), f"({form})")


def item_record(type: Type) -> Record:
    """The form of a native list's items, or of a native dict's values."""
    assert isinstance(type, List | Dict)
    return type.item if isinstance(type, List) else type.value


def fields_of(layout: Layout, node: ValueNode) -> list[Value]:
    if isinstance(layout, Slot):
        return list(layout.values(node))
    assert isinstance(node, Compound) and isinstance(layout, tuple)
    fields = [value for pair in zip(layout, node.parts, strict=True) for value in fields_of(*pair)]
    if isinstance(layout, Identified):
        fields.append(origin_of(node, {}) or NO_ORIGIN)
    return fields


def item_of(layout: Layout, fields: Iterator[Value]) -> ValueNode:
    if isinstance(layout, Slot):
        return layout.node(fields)
    assert isinstance(layout, tuple)
    item = tuple_node([item_of(part, fields) for part in layout])
    if isinstance(layout, Mixed):
        return Compound(MIXED, item.parts)
    return replace(item, maybe_origin=next(fields)) if isinstance(layout, Identified) else item
