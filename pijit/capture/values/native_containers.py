"""Lowers a virtual container to a native one, or materialises it, once its length is not known.

Each allocation site has a planned layout for its items, which is the join of all that is stored
there. An item that does not fit widens the plan, and capture starts again. A site whose items have
no common layout, or whose container escapes, makes a real Python object from the start.

    out = []                     %1 = list_new
    for v in x:                  b1():  %2 = load %x, %i
        out.append(2 * v)               list_append %1, (multiply %2, 2.0)
"""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import replace

from pijit.capture.observable.origins import numbers_in, sort_of, with_known_origin
from pijit.capture.observable.view_identity import as_item
from pijit.capture.restart_plans import RestartCapture
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, replace_container
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.layouts import (
    Identified,
    Layout,
    Mixed,
    Nested,
    Slot,
    all_laid_out,
    fields_of,
    item_of,
    layout_of,
    record_of,
    slot_of,
    slots_in,
)
from pijit.capture.values.mixed_numbers import is_mixed, mix
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    Ref,
    ValueNode,
    as_number,
    parts_of,
    tuple_node,
)
from pijit.deopt.kinds import DICT, EMPTY, LIST, MIXED, TUPLE, ContainerClass
from pijit.errors import Reason
from pijit.ir.graph import Value
from pijit.ir.types import INT, Dict, List, Scalar
from pijit.library.operand_types import ScalarClass

CONTAINERS = (LIST, DICT, EMPTY)
SEQUENCES = (list, collections.deque)
_DEEPEST_NEST = 4
# Stands for the items of a container to which none has been added yet.
_NUMBER = Slot(INT, ScalarClass.PYTHON)


def container_class_of(contents: ValueNode) -> ContainerClass | None:
    if isinstance(contents, NativeNode):
        return contents.container_class
    if not (isinstance(contents, Compound) and contents.kind in CONTAINERS):
        return None
    if isinstance(contents.data, ContainerClass):
        return contents.data
    return ContainerClass(list if contents.kind is LIST else dict)


def _entries_of(contents: Compound) -> list[ValueNode]:
    """A container's items as they are stored: a dict's are pairs, and a set's are (key, ())."""
    if contents.kind is not DICT:
        return list(contents.parts)
    return [tuple_node((Constant(key), value)) for key, value in contents.named.items()]


def _planned(t: Tracer, container: Nested, depth: int = 0) -> tuple[Layout, List | Dict] | None:
    """How a native container's items are stored, and its type. None if it must be real."""

    def resolve(layout: Layout) -> Layout | None:
        if isinstance(layout, Nested):
            if (inner := _planned(t, layout, depth + 1)) is None:
                return None
            return Slot(inner[1], container_class=layout.container_class, site=layout.site)
        if isinstance(layout, Slot):
            return layout
        parts = all_laid_out([resolve(part) for part in layout])
        return None if parts is None else type(layout)(parts)

    if container.site in t.plans.real or depth > _DEEPEST_NEST:
        return None
    unfilled = _NUMBER if container.container_class.cls in SEQUENCES else (_NUMBER, ())
    layout = resolve(t.plans.layouts.get(container.site, unfilled))
    if layout is None or (held := _type_for(container.container_class, layout)) is None:
        return None
    return layout, held


def _type_for(container_class: ContainerClass, layout: Layout) -> List | Dict | None:
    if container_class.cls in SEQUENCES:
        return List(record_of(layout)) if slots_in(layout) else None
    assert isinstance(layout, tuple)
    key, value = layout
    for slot in slots_in(key):
        is_integer = isinstance(slot.type, Scalar) and slot.type.dtype.kind in "biu"
        if not is_integer or slot.scalar_class is ScalarClass.EITHER:
            return None
    return Dict(record_of(key), record_of(value)) if slots_in(key) else None


def _label(field: ValueNode) -> Slot | None:
    """A string may be a tuple's field. A list of bare strings is quicker as a real one."""
    slot = slot_of(field)
    return slot if slot and slot.cls is str else None


def _admit_item(t: Tracer, container: Nested, item: ValueNode, depth: int = 0) -> None:
    """An identified site keeps its items' origins. A native dict's keys have no room for any."""
    layout = _layout_for(t, item, depth)
    item = _as_stored(t, container, item)
    group = t.plans.group(container.site)
    is_identified = not t.plans.identified.isdisjoint(group)
    if layout is not None and container.container_class.cls in SEQUENCES:
        layout = _with_origins(t, layout, item) if is_identified else layout
    elif layout is not None:
        assert isinstance(item, Compound) and isinstance(layout, tuple)
        if is_identified:
            layout = layout[0], _with_origins(t, layout[1], item.parts[1])
        if _loses_key(t, container, item) and not t.plans.identified_keys.isdisjoint(group):
            layout = None
    t.plans.admit(container.site, layout)


def _loses_key(t: Tracer, container: Nested, item: ValueNode) -> bool:
    """Whether it is an entry whose key has an origin that could be told from a copy."""
    if container.container_class.cls in SEQUENCES or not isinstance(item, Compound):
        return False
    is_literal = item.parts[0].info.value is not UNKNOWN and not t.plans.compares_values
    return _has_origins(t, item.parts[0]) and not is_literal


def _value_of(container: Nested, item: ValueNode) -> ValueNode:
    """A list's item, or the value in a dict's entry."""
    is_table = container.container_class.cls not in SEQUENCES
    return item.parts[1] if is_table and isinstance(item, Compound) else item


def _nested(container: NativeNode) -> Nested:
    return Nested(container.container_class, container.site)


def _is_plain_tuple(node: ValueNode) -> bool:
    parts = parts_of(node, TUPLE)
    return bool(parts) and all(
        as_number(p) or is_mixed(p) or _is_plain_tuple(p) for p in parts or ()
    )


def _as_stored(t: Tracer, container: Nested, item: ValueNode) -> ValueNode:
    """A tuple that Python may be shown in two places has its real object before it is copied."""
    value = _value_of(container, item)
    if t.plans.shared.isdisjoint(t.plans.group(container.site)) or not _is_plain_tuple(value):
        return item
    assert isinstance(value, Compound) and isinstance(item, Compound)
    if not t.can_exit or t.is_differentiating:
        return item
    real = replace(value, origin=None, maybe_origin=box(t, value))
    return real if value is item else replace(item, parts=(item.parts[0], real))


def _held(t: Tracer) -> list[ValueNode]:
    """What the variables that are still needed hold, and the parts of the mutable objects."""
    live = (f.locals.get(name) for f in t.state.frames for name in sorted(f.live()))
    return [*filter(None, live), *t.state.parts()]


def keep_shared_tuples(t: Tracer) -> None:
    """A merge would part two places that hold one tuple, so it gets its real object first."""
    for node, count in collections.Counter(_held(t)).items():
        if count > 1 and _is_plain_tuple(node) and t.can_exit:
            box(t, node)


def _has_origins(t: Tracer, item: ValueNode) -> bool:
    parts = parts_of(item, TUPLE, MIXED) or ()
    return t.origins.is_followed(item, t.state.boxes) or any(_has_origins(t, p) for p in parts)


def _with_origins(t: Tracer, layout: Layout, item: ValueNode) -> Layout:
    is_followed = t.origins.is_followed(item, t.state.boxes)
    if isinstance(layout, tuple) and isinstance(item, Compound):
        parts = tuple(_with_origins(t, *pair) for pair in zip(layout, item.parts, strict=True))
        return Identified(parts) if is_followed else type(layout)(parts)
    return replace(layout, has_origin=True) if is_followed and isinstance(layout, Slot) else layout


def _layout_for(t: Tracer, item: ValueNode, depth: int) -> Layout | None:
    contents = t.state.view(item)
    if (container_class := container_class_of(contents)) and depth < _DEEPEST_NEST:
        if container_class not in (ContainerClass(list), ContainerClass(dict)):
            return None
        if isinstance(contents, NativeNode):
            return Nested(container_class, contents.site)
        assert isinstance(item, Ref)
        admit(t, item, contents, depth + 1)
        return Nested(container_class, item.site)
    if isinstance(item, Compound) and item.data is tuple:
        return all_laid_out([_label(part) or _layout_for(t, part, depth) for part in item.parts])
    return layout_of(item)


def admit(t: Tracer, ref: Ref, contents: ValueNode, depth: int = 0) -> None:
    """Plan for the ref's site to hold such contents."""
    if isinstance(contents, Compound) and (container_class := container_class_of(contents)):
        for item in _entries_of(contents):
            _admit_item(t, Nested(container_class, ref.site), item, depth)


def keep_out_nan(t: Tracer, nodes: Iterable[ValueNode]) -> None:
    """Numbers are about to be copied. If NaNs are sought, one with no origin is left to CPython."""
    for node in (number for each in nodes for number in numbers_in(each)):
        if isinstance(node, NumberNode) and sort_of(node) is float and node.origin is None:
            t.origins.copies_floats = True
            if t.plans.seeks_floats and t.can_exit:
                is_number = t.value("equal", node.value, node.value)
                t.emit("check", is_number, exit=t.exit(Reason.DOMAIN))


def lower(t: Tracer, node: ValueNode, *coming: ValueNode) -> ValueNode:
    """The container as a native or real one, able to take the items that are coming."""
    contents = t.state.view(node)
    if isinstance(contents, NativeNode):
        for item in coming:
            _admit_item(t, _nested(contents), item)
        if _current_layout(t, contents) is None:
            t.restart_soon()
            empty = t.state.allocate(contents.site, Compound(EMPTY, (), contents.container_class))
            replace_container(t, contents, replacement := lower(t, empty))
            return replacement
        keep_out_nan(t, coming)
    if not (isinstance(node, Ref) and isinstance(contents, Compound)):
        return contents
    if container_class := container_class_of(contents):
        container = Nested(container_class, node.site)
        for item in (*_entries_of(contents), *coming):
            _admit_item(t, container, item)
    if container_class is None or (planned := _planned(t, container)) is None:
        t.plans.admit(node.site, None)
        box(t, node)
        return t.state.view(node)
    keep_out_nan(t, (*contents.parts, *coming))
    is_list = isinstance(planned[1], List)
    made = t.value("list_new" if is_list else "dict_new", type=planned[1])
    t.state.update(node, native := NativeNode(made, container_class, node.site))
    t.escaped.add(node)
    if len(set(contents.parts)) < len(contents.parts) and _is_plain_tuple(contents.parts[0]):
        t.origins.note_tuple(node.site, is_copy=True)
    for item in _entries_of(contents):
        t.emit("list_append" if is_list else "dict_put", made, *stored_fields(t, native, item))
    return native


def _current_layout(t: Tracer, container: NativeNode) -> Layout | None:
    """None if the plan has changed since the container was made."""
    layout, type = _planned(t, _nested(container)) or (None, None)
    return layout if type == container.value.type else None


def is_outdated(t: Tracer, container: NativeNode) -> bool:
    return _current_layout(t, container) is None


def layout_in(t: Tracer, container: NativeNode) -> Layout:
    if (layout := _current_layout(t, container)) is None:
        raise RestartCapture
    return layout


def likely_item(t: Tracer, container: NativeNode) -> ValueNode:
    """A node of the form that its items have, to take hints from."""
    layout = layout_in(t, container)
    return item_of(layout, map(Value, record_of(layout).fields))


def _mixed_as(t: Tracer, container: NativeNode, layout: Layout, item: ValueNode) -> ValueNode:
    """The item, with each number mixed where the layout has a mixed one."""
    if isinstance(layout, Mixed):
        if (number := mix(t, item)) is None:
            raise t.plans.restart_as_real(container.site)
        return number
    if not (isinstance(layout, tuple) and isinstance(item, Compound)):
        return item
    pairs = zip(layout, item.parts, strict=True)
    return replace(item, parts=tuple(_mixed_as(t, container, *pair) for pair in pairs))


def stored_fields(t: Tracer, container: NativeNode, item: ValueNode) -> list[Value]:
    def stored(part: ValueNode) -> ValueNode:
        part = with_known_origin(part, t.state.boxes)
        if isinstance(part, Compound):
            return replace(part, parts=tuple(map(stored, part.parts)))
        if isinstance(part, ArrayNode):
            t.retention.note_item(container.site, part.value)
        return as_item(t, lower(t, part))

    value = _value_of(_nested(container), item)
    if _is_plain_tuple(value):
        t.origins.note_tuple(container.site, is_copy=value in _held(t))
    item = _as_stored(t, _nested(container), item)
    layout = layout_in(t, container)
    fields = fields_of(layout, _mixed_as(t, container, layout, stored(item)))
    if _loses_key(t, _nested(container), item):
        t.origins.note_key(container.site)
    t.origins.note_stored(
        container.site, fields, _has_origins(t, _value_of(_nested(container), item))
    )
    return fields


def read_item(t: Tracer, container: NativeNode, name: str, *operands: Value) -> ValueNode:
    """The item that an op on the container gives."""
    layout = layout_in(t, container)
    fields = t.emit(name, container.value, *operands)
    t.origins.note_read(container.site, fields)
    return item_of(layout, iter(fields))
