"""Moves a container made during the call from parts to native memory, or to a real object."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from dataclasses import replace

from pijit.capture.boxing import box, stand_in
from pijit.capture.kinds import DICT, EMPTY, LIST
from pijit.capture.nodes import (
    TUPLE,
    Compound,
    Constant,
    NativeNode,
    Ref,
    Species,
    ValueNode,
    as_number,
    parts_of,
    tuple_node,
)
from pijit.capture.plans import RestartCapture
from pijit.capture.slots import (
    Layout,
    Nested,
    Slot,
    fields_of,
    layout_of,
    record_of,
    slot_of,
    slots_in,
)
from pijit.capture.tracer import Tracer
from pijit.capture.views import as_item
from pijit.errors import NAN_IS_SOUGHT, Reason
from pijit.ir.graph import Value
from pijit.ir.types import INT, Dict, List, Scalar
from pijit.library.values import Flavour

CONTAINERS = (LIST, DICT, EMPTY)
SEQUENCES = (list, collections.deque)
REAL_LISTS = "the site of every real list"
_DEEPEST_NEST = 4
# Stands for the items of a container to which none has been added yet.
_NUMBER = Slot(INT, Flavour.PYTHON)


def species_of(contents: ValueNode) -> Species | None:
    if isinstance(contents, NativeNode):
        return contents.species
    if not (isinstance(contents, Compound) and contents.kind in CONTAINERS):
        return None
    if isinstance(contents.data, Species):
        return contents.data
    return Species(list if contents.kind is LIST else dict)


def _entries_of(contents: Compound) -> list[ValueNode]:
    """A container's items as they are stored: a dict's are pairs, and a set's are (key, ())."""
    if contents.kind is not DICT:
        return list(contents.parts)
    assert isinstance(contents.data, tuple)
    pairs = zip(contents.data, contents.parts, strict=True)
    return [tuple_node((Constant(key), value)) for key, value in pairs]


def _planned(t: Tracer, site: Hashable, species: Species, depth: int = 0) -> Layout | None:
    """How the site's items are stored, with each inner container as a slot of its own type."""

    def resolve(layout: Layout) -> Layout | None:
        if isinstance(layout, Nested):
            inner = _planned(t, layout.site, layout.species, depth + 1)
            type = None if inner is None else _type_for(layout.species, inner)
            return Slot(type, species=layout.species, site=layout.site) if type else None
        if isinstance(layout, Slot):
            return layout
        parts = tuple(part for part in map(resolve, layout) if part is not None)
        return parts if len(parts) == len(layout) else None

    if site in t.plans.real or depth > _DEEPEST_NEST:
        return None
    unfilled = _NUMBER if species.cls in SEQUENCES else (_NUMBER, ())
    return resolve(t.plans.layouts.get(site, unfilled))


def _type_for(species: Species, layout: Layout) -> List | Dict | None:
    if species.cls in SEQUENCES:
        return List(record_of(layout)) if slots_in(layout) else None
    assert isinstance(layout, tuple)
    key, value = layout
    for slot in slots_in(key):
        is_integer = isinstance(slot.type, Scalar) and slot.type.dtype.kind in "biu"
        if not is_integer or slot.flavour is Flavour.EITHER:
            return None
    return Dict(record_of(key), record_of(value)) if slots_in(key) else None


def _label(field: ValueNode) -> Slot | None:
    """A string may be a tuple's field. A list of bare strings is quicker as a real one."""
    slot = slot_of(field)
    return slot if slot and slot.cls is str else None


def _layout_for(t: Tracer, item: ValueNode, depth: int) -> Layout | None:
    contents = t.state.view(item)
    if (species := species_of(contents)) and depth < _DEEPEST_NEST:
        if species not in (Species(list), Species(dict)):
            return None
        if isinstance(contents, NativeNode):
            return Nested(species, contents.site)
        assert isinstance(item, Ref)
        admit(t, item, contents, depth + 1)
        return Nested(species, item.site)
    if isinstance(item, Compound) and item.data is tuple:
        parts = [_label(part) or _layout_for(t, part, depth) for part in item.parts]
        return None if None in parts else tuple(part for part in parts if part is not None)
    return layout_of(item)


def admit(t: Tracer, ref: Ref, contents: ValueNode, depth: int = 0) -> None:
    """Plan for the ref's site to hold such contents."""
    if isinstance(contents, Compound) and contents.kind in CONTAINERS:
        for item in _entries_of(contents):
            t.plans.admit(ref.site, _layout_for(t, item, depth))


def floats_in(item: ValueNode) -> list[Value]:
    if (parts := parts_of(item, TUPLE)) is not None:
        return [value for part in parts for value in floats_in(part)]
    number = as_number(item)
    return [number.value] if number and number.value.dtype.kind in "fc" else []


def _keep_out_nan(t: Tracer, site: Hashable, items: Sequence[ValueNode]) -> None:
    if t.plans.is_searched(site) and t.can_exit:
        for value in (value for item in items for value in floats_in(item)):
            exit = t.exit(Reason.DOMAIN, NAN_IS_SOUGHT)
            t.emit("check", t.value("equal", value, value), exit=exit)


def lower(t: Tracer, node: ValueNode, *coming: ValueNode) -> ValueNode:
    """The container as a native or real one, able to take the items that are coming."""
    contents = t.state.view(node)
    if isinstance(contents, NativeNode):
        for item in coming:
            t.plans.admit(contents.site, _layout_for(t, item, 0))
        if _current_layout(t, contents) is None:
            t.plans.restart_soon()
            empty = t.state.allocate(contents.site, Compound(EMPTY, (), contents.species))
            stand_in(t, contents, replacement := lower(t, empty))
            return replacement
        _keep_out_nan(t, contents.site, coming)
    elif not isinstance(contents, Compound):
        _keep_out_nan(t, REAL_LISTS, coming)
    if not (isinstance(node, Ref) and isinstance(contents, Compound)):
        return contents
    if species := species_of(contents):
        admit(t, node, contents)
        for item in coming:
            t.plans.admit(node.site, _layout_for(t, item, 0))
    planned = _planned(t, node.site, species) if species else None
    if species is None or planned is None or (type := _type_for(species, planned)) is None:
        t.plans.admit(node.site, None)
        box(t, node)
        return t.state.view(node)
    _keep_out_nan(t, node.site, (*contents.parts, *coming))
    is_list = isinstance(type, List)
    made = t.value("list_new" if is_list else "dict_new", type=type)
    t.state.update(node, native := NativeNode(made, species, node.site))
    t.escaped.add(node)
    for item in _entries_of(contents):
        t.emit("list_append" if is_list else "dict_put", made, *stored_fields(t, native, item))
    return native


def _current_layout(t: Tracer, container: NativeNode) -> Layout | None:
    """None if the plan has changed since the container was made."""
    layout = _planned(t, container.site, container.species)
    is_current = layout is not None and _type_for(container.species, layout) == container.value.type
    return layout if is_current else None


def layout_in(t: Tracer, container: NativeNode) -> Layout:
    if (layout := _current_layout(t, container)) is None:
        raise RestartCapture
    return layout


def stored_fields(t: Tracer, container: NativeNode, item: ValueNode) -> list[Value]:
    def stored(part: ValueNode) -> ValueNode:
        if isinstance(part, Compound):
            return replace(part, parts=tuple(map(stored, part.parts)))
        return as_item(t, lower(t, part))

    return fields_of(layout_in(t, container), stored(item))
