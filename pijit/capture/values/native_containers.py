"""Lowers a virtual object to a native one, or materialises it, once it cannot stay virtual.

That is when a container's length is not known, or when an instance goes into such a container.
`item_plans.py` decides how the items and fields are stored.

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
from pijit.capture.values.escape import box, has_own_ops, replace_container
from pijit.capture.values.item_plans import (
    FieldSite,
    admit_item,
    admit_struct,
    as_stored,
    container_class_of,
    entries_of,
    field_layout,
    fields_in,
    has_origins,
    is_none,
    is_tuple_of_numbers,
    loses_key,
    planned_container,
    revive_blank,
    value_of,
)
from pijit.capture.values.layouts import (
    Layout,
    Mixed,
    Nested,
    fields_of,
    item_of,
    record_of,
)
from pijit.capture.values.mixed_numbers import mix
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    NativeNode,
    NumberNode,
    ObjectNode,
    Ref,
    StructClass,
    StructEscapes,
    StructNode,
    ValueNode,
)
from pijit.capture.values.struct_layouts import note_read, struct_of
from pijit.deopt.kinds import EMPTY
from pijit.errors import Reason
from pijit.ir.analysis.aliases import viewed
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Value
from pijit.ir.matching import made_by
from pijit.ir.types import List
from pijit.library.protocol import WillRaise


def _nested(container: NativeNode) -> Nested:
    return Nested(container.container_class, container.site)


def _held(t: Tracer) -> list[ValueNode]:
    """What the variables that are still needed hold, and the parts of the mutable objects."""
    live = (f.locals.get(name) for f in t.state.frames for name in sorted(f.live()))
    return [*filter(None, live), *t.state.parts()]


def keep_shared_tuples(t: Tracer) -> None:
    """A merge would part two places that hold one tuple, so it gets its real object first."""
    for node, count in collections.Counter(_held(t)).items():
        if count > 1 and is_tuple_of_numbers(node) and t.can_exit:
            box(t, node)


def keep_out_nan(t: Tracer, nodes: Iterable[ValueNode]) -> None:
    """Numbers are about to be copied. If NaNs are sought, one with no origin is left to CPython."""
    for node in (number for each in nodes for number in numbers_in(each)):
        if isinstance(node, NumberNode) and sort_of(node) is float and node.origin is None:
            t.origins.copies_floats = True
            if t.plans.seeks_floats and t.can_exit:
                is_number = t.value("equal", node.value, node.value)
                t.emit("check", is_number, exit=t.exit(Reason.DOMAIN))


def lower(t: Tracer, node: ValueNode, *coming: ValueNode) -> ValueNode:
    """The object as a native or real one. A container can take the items that are coming."""
    contents = t.state.view(node)
    if isinstance(contents, NativeNode):
        for item in coming:
            admit_item(t, _nested(contents), item)
        if _current_layout(t, contents) is None:
            t.restart_soon()
            empty = t.state.allocate(contents.site, Compound(EMPTY, (), contents.container_class))
            replace_container(t, contents, replacement := lower(t, empty))
            return replacement
        keep_out_nan(t, coming)
    if isinstance(contents, ObjectNode):
        revive_blank(t, coming)
    if not (isinstance(node, Ref) and isinstance(contents, Compound)):
        return contents
    if struct_class := admit_struct(t, node):
        return _as_struct(t, node, contents, struct_class)
    if container_class := container_class_of(contents):
        container = Nested(container_class, node.site)
        for item in (*entries_of(contents), *coming):
            admit_item(t, container, item)
    if container_class is None or (planned := planned_container(t, container)) is None:
        t.plans.admit(node.site, None)
        box(t, node)
        return t.state.view(node)
    keep_out_nan(t, (*contents.parts, *coming))
    is_list = isinstance(planned[1], List)
    made = t.value("list_new" if is_list else "dict_new", type=planned[1])
    t.state.update(node, native := NativeNode(made, container_class, node.site))
    t.escaped.add(node)
    if len(set(contents.parts)) < len(contents.parts) and is_tuple_of_numbers(contents.parts[0]):
        t.origins.note_tuple(node.site, is_copy=True)
    for item in entries_of(contents):
        t.emit("list_append" if is_list else "dict_put", made, *stored_fields(t, native, item))
    return native


def _as_struct(t: Tracer, ref: Ref, contents: Compound, struct_class: StructClass) -> StructNode:
    """It is made before its fields, which may lead back to it."""
    made = t.value("struct_new", struct=struct_of(t, struct_class))
    t.state.update(ref, struct := StructNode(made, (struct_class,)))
    t.escaped.add(ref)
    fields, layout = fields_in(contents), struct_of(t, struct_class)
    late = [name for name in fields if (struct_class, name) in t.plans.late]
    for name, member in layout.stamps.items():
        stamp = constant(late.index(name) + 1 if name in late else 0)
        t.emit("struct_init", made, stamp, member=member)
    for name, part in fields.items():
        store_field(t, made, struct_class, name, part, is_first=True)
    return struct


def store_field(
    t: Tracer, owner: Value, cls: StructClass, name: str, value: ValueNode, is_first: bool = False
) -> None:
    """The value has been admitted."""
    site, members = FieldSite(cls, name), struct_of(t, cls).value_members(name)
    if (planned := field_layout(t, site.site)) is None:
        raise StructEscapes
    layout, has_flag = planned
    values: list[Value]
    if is_none(value):
        values = [constant(True) if has_flag else constant_object(None)]
        members = members[-1:]
    else:
        keep_out_nan(t, [value])
        values = _fields(t, site, layout, value) + [constant(False)] * has_flag
    for member, held in zip(members, values, strict=True):
        t.emit("struct_init" if is_first else "struct_set", owner, held, member=member)


def _current_layout(t: Tracer, container: NativeNode) -> Layout | None:
    """None if the plan has changed since the container was made."""
    layout, type = planned_container(t, _nested(container)) or (None, None)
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


def _mixed_as(t: Tracer, container: Nested, layout: Layout, item: ValueNode) -> ValueNode:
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
    return _fields(t, _nested(container), layout_in(t, container), item)


def _require_unwatched(t: Tracer, container: Nested, array: Value) -> None:
    """A native container drops its arrays untested, which a weak reference to one would notice."""
    if (unboxing := made_by(viewed(array), "unbox")) and has_own_ops(t) and t.can_exit:
        if t.has_failed(Reason.DOMAIN):
            raise t.plans.restart_as_real(container.site)
        t.check(t.value("is_unwatched", unboxing.operands[0]), Reason.DOMAIN)


def _fields(t: Tracer, container: Nested, layout: Layout, item: ValueNode) -> list[Value]:
    def stored(part: ValueNode) -> ValueNode:
        part = with_known_origin(part, t.state.boxes)
        if isinstance(part, Compound):
            return replace(part, parts=tuple(map(stored, part.parts)))
        if isinstance(part, ArrayNode):
            t.retention.note_item(container.site, part.value)
            _require_unwatched(t, container, part.value)
        return as_item(t, lower(t, part))

    value = value_of(container, item)
    if is_tuple_of_numbers(value):
        t.origins.note_tuple(container.site, is_copy=value in _held(t))
    item = as_stored(t, container, item)
    fields = fields_of(layout, _mixed_as(t, container, layout, stored(item)))
    if loses_key(t, container, item):
        t.origins.note_key(container.site)
    t.origins.note_stored(container.site, fields, has_origins(t, value_of(container, item)))
    return fields


def read_item(t: Tracer, container: NativeNode, name: str, *operands: Value) -> ValueNode:
    """The item that an op on the container gives."""
    layout = layout_in(t, container)
    note_read(t, container.site)
    if t.plans.structs and container.site not in t.plans.layouts and t.can_exit:
        raise WillRaise  # it is always empty, and a guess at its items would lead capture astray
    fields = t.emit(name, container.value, *operands)
    t.origins.note_read(container.site, fields)
    return item_of(layout, iter(fields))
