"""Moves a container made during the call from parts to native memory, or to a real object."""

from __future__ import annotations

import collections

from pijit.capture.boxing import box
from pijit.capture.kinds import DICT, EMPTY, LIST
from pijit.capture.nodes import Compound, Constant, NativeNode, Ref, ValueNode, tuple_node
from pijit.capture.plans import RestartCapture
from pijit.capture.slots import Layout, fields_of, join_layouts, layout_of, record_of, slots_in
from pijit.capture.tracer import Tracer
from pijit.ir.graph import Value
from pijit.ir.types import Dict, List, Scalar
from pijit.library.values import Flavour

CONTAINERS = (LIST, DICT, EMPTY)
SEQUENCES = (list, collections.deque)


def entries_of(contents: Compound) -> list[ValueNode]:
    """A container's items as they are stored: a dict's are pairs, and a set's are (key, ())."""
    if contents.kind is not DICT:
        return list(contents.parts)
    assert isinstance(contents.data, tuple)
    pairs = zip(contents.data, contents.parts, strict=True)
    return [tuple_node((Constant(key), value)) for key, value in pairs]


def _type_for(cls: type | None, layout: Layout) -> List | Dict | None:
    if cls in SEQUENCES:
        return List(record_of(layout)) if slots_in(layout) else None
    assert isinstance(layout, tuple)
    key, value = layout
    for slot in slots_in(key):
        is_integer = isinstance(slot.type, Scalar) and slot.type.dtype.kind in "biu"
        if not is_integer or slot.flavour is Flavour.EITHER:
            return None
    return Dict(record_of(key), record_of(value)) if slots_in(key) else None


def admit(t: Tracer, ref: Ref, contents: ValueNode) -> None:
    """Plan for the ref's site to hold such contents."""
    if isinstance(contents, Compound) and contents.kind in CONTAINERS:
        for item in entries_of(contents):
            t.plans.admit(ref.site, layout_of(item))


def lower(t: Tracer, node: ValueNode, *coming: ValueNode) -> ValueNode:
    """The container as a native or real one, able to take the items that are coming."""
    contents = t.state.view(node)
    if isinstance(contents, NativeNode):
        for item in coming:
            if join_layouts(layout := layout_in(t, contents), layout_of(item)) != layout:
                t.plans.admit(contents.site, layout_of(item))
                raise RestartCapture
    if not (isinstance(node, Ref) and isinstance(contents, Compound)):
        return contents
    cls = t.state.class_of(node)
    if contents.kind in CONTAINERS:
        admit(t, node, contents)
        for item in coming:
            t.plans.admit(node.site, layout_of(item))
    planned = None if node.site in t.plans.real else t.plans.layouts.get(node.site)
    type = None if planned is None else _type_for(cls, planned)
    if planned is None or type is None or cls is None:
        box(t, node)
        return t.state.view(node)
    is_list = isinstance(type, List)
    native = NativeNode(t.value("list_new" if is_list else "dict_new", type=type), cls, node.site)
    for item in entries_of(contents):
        t.emit("list_append" if is_list else "dict_put", native.value, *fields_of(planned, item))
    t.state.update(node, native)
    t.escaped.add(node)
    return native


def layout_in(t: Tracer, container: NativeNode) -> Layout:
    layout = t.plans.layouts[container.site]
    if container.site in t.plans.real or _type_for(container.cls, layout) != container.value.type:
        raise RestartCapture
    return layout


def stored_fields(t: Tracer, container: NativeNode, item: ValueNode) -> list[Value]:
    return fields_of(layout_in(t, container), item)
