"""Plans how the items of a native container, and the fields of a struct, are stored.

Each allocation site has a layout for its items, which is the join of all that is stored there. An
item that does not fit widens the plan, and capture starts again. A site whose items have no common
layout makes a real Python object from the start. Each field of a class of struct is such a site.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable
from dataclasses import replace
from types import CellType, FunctionType

from pijit.abi import MOST_STRUCT_WORDS
from pijit.capture.guards.class_lookup import is_known_by_identity
from pijit.capture.prelude.libraries.support import Proxy
from pijit.capture.restart_plans import RestartCapture
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, has_own_ops
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.layouts import (
    Identified,
    Layout,
    Nested,
    Slot,
    all_laid_out,
    layout_of,
    link,
    record_of,
    slot_of,
    slots_in,
)
from pijit.capture.values.mixed_numbers import is_mixed
from pijit.capture.values.nodes import (
    NO_STRUCT,
    Compound,
    Constant,
    NativeNode,
    ObjectNode,
    Ref,
    StructClass,
    StructNode,
    ValueNode,
    as_number,
    parts_of,
    reachable,
    tuple_node,
)
from pijit.deopt.kinds import (
    CELL,
    DICT,
    EMPTY,
    INSTANCE,
    LIST,
    MIXED,
    TUPLE,
    ContainerClass,
    FunctionData,
    Same,
)
from pijit.ir.matching import made_by
from pijit.ir.ops.structs import Field
from pijit.ir.types import INT, Dict, List, Scalar, width_of
from pijit.library.operand_types import ScalarClass

CONTAINERS = (LIST, DICT, EMPTY)
SEQUENCES = (list, collections.deque)
_DEEPEST_NEST = 4
# Naming NumPy's classes would import them.
_HARMLESS = {"builtins:str", "builtins:bytes"}
_HARMLESS |= {"numpy.random._generator:Generator", "numpy.random.mtrand:RandomState"}
FUNCTION_FIELDS = {"defaults": "__defaults__", "closure": "__closure__"}
CELL_FIELD = "cell_contents"
# Stands for the items of a container to which none has been added yet.
_NUMBER = Slot(INT, ScalarClass.PYTHON)


class FieldSite(Nested):
    """A field is planned as a list of one item would be."""

    def __init__(self, struct_class: StructClass, name: str) -> None:
        super().__init__(ContainerClass(list), (struct_class, name))


def container_class_of(contents: ValueNode) -> ContainerClass | None:
    if isinstance(contents, NativeNode):
        return contents.container_class
    if not (isinstance(contents, Compound) and contents.kind in CONTAINERS):
        return None
    if isinstance(contents.data, ContainerClass):
        return contents.data
    return ContainerClass(list if contents.kind is LIST else dict)


def entries_of(contents: Compound) -> list[ValueNode]:
    """A container's items as they are stored: a dict's are pairs, and a set's are (key, ())."""
    if contents.kind is not DICT:
        return list(contents.parts)
    return [tuple_node((Constant(key), value)) for key, value in contents.named.items()]


def _resolved(t: Tracer, layout: Layout, depth: int) -> Layout | None:
    """The layout with a slot for each container. None if one of them must be real."""
    if isinstance(layout, Nested):
        if (inner := planned_container(t, layout, depth + 1)) is None:
            return None
        return Slot(inner[1], container_class=layout.container_class, site=layout.site)
    if isinstance(layout, Slot):
        return layout
    parts = all_laid_out([_resolved(t, part, depth) for part in layout])
    return None if parts is None else type(layout)(parts)


def planned_container(
    t: Tracer, container: Nested, depth: int = 0
) -> tuple[Layout, List | Dict] | None:
    """How a native container's items are stored, and its type. None if it must be real."""
    if container.site in t.plans.real or depth > _DEEPEST_NEST:
        return None
    unfilled = _NUMBER if container.container_class.cls in SEQUENCES else (_NUMBER, ())
    layout = _resolved(t, t.plans.layouts.get(container.site, unfilled), depth)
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
        if not (is_integer or slot.choices) or slot.scalar_class is ScalarClass.EITHER:
            return None
    return Dict(record_of(key), record_of(value)) if slots_in(key) else None


def _label(field: ValueNode) -> Slot | None:
    """A string may be a tuple's field. A list of bare strings is quicker as a real one."""
    slot = slot_of(field)
    return slot if slot and slot.cls is str else None


def _real_slot(t: Tracer, field: Nested, value: ValueNode) -> Slot | None:
    """A field may also hold an argument, or a real object whose death nobody could see."""
    real = t.state.view(value)
    if not (isinstance(real, ObjectNode) and real.cls):
        return _label(real)
    outlives_call = not t.retention.is_mortal(real.value)
    is_copy = made_by(real.value, "struct_get") is not None
    if not (outlives_call or is_copy or f"{real.cls.__module__}:{real.cls.__name__}" in _HARMLESS):
        return None
    if (example := t.inputs.example_of(real)) is not UNKNOWN:
        t.inputs.examples.setdefault(field.site, example)
    return slot_of(real)


def admit_item(t: Tracer, container: Nested, item: ValueNode, depth: int = 0) -> None:
    """An identified site keeps its items' origins. A native dict's keys have no room for any."""
    layout = (isinstance(container, FieldSite) and _real_slot(t, container, item)) or _layout_for(
        t, item, depth
    )
    item = as_stored(t, container, item)
    group = t.plans.group(container.site)
    is_identified = not t.plans.identified.isdisjoint(group)
    if layout is not None and container.container_class.cls in SEQUENCES:
        layout = _with_origins(t, layout, item) if is_identified else layout
    elif layout is not None:
        assert isinstance(item, Compound) and isinstance(layout, tuple)
        if is_identified:
            layout = layout[0], _with_origins(t, layout[1], item.parts[1])
        if loses_key(t, container, item) and not t.plans.identified_keys.isdisjoint(group):
            layout = None
    if t.plans.has_structs and not t.plans.structs and is_none(value_of(container, item)):
        t.plans.blank |= group
    t.plans.admit(container.site, layout)


def loses_key(t: Tracer, container: Nested, item: ValueNode) -> bool:
    """Whether it is an entry whose key has an origin that could be told from a copy."""
    if container.container_class.cls in SEQUENCES or not isinstance(item, Compound):
        return False
    is_literal = item.parts[0].info.value is not UNKNOWN and not t.plans.compares_values
    return has_origins(t, item.parts[0]) and not is_literal


def value_of(container: Nested, item: ValueNode) -> ValueNode:
    """A list's item, or the value in a dict's entry."""
    is_table = container.container_class.cls not in SEQUENCES
    return item.parts[1] if is_table and isinstance(item, Compound) else item


def is_tuple_of_numbers(node: ValueNode) -> bool:
    parts = parts_of(node, TUPLE)
    return bool(parts) and all(
        as_number(p) or is_mixed(p) or is_tuple_of_numbers(p) for p in parts or ()
    )


def as_stored(t: Tracer, container: Nested, item: ValueNode) -> ValueNode:
    """A tuple that Python may be shown in two places has its real object before it is copied."""
    value = value_of(container, item)
    if t.plans.shared.isdisjoint(t.plans.group(container.site)) or not is_tuple_of_numbers(value):
        return item
    assert isinstance(value, Compound) and isinstance(item, Compound)
    if not t.can_exit or t.is_differentiating:
        return item
    real = replace(value, origin=None, maybe_origin=box(t, value))
    return real if value is item else replace(item, parts=(item.parts[0], real))


def has_origins(t: Tracer, item: ValueNode) -> bool:
    parts = parts_of(item, TUPLE, MIXED) or ()
    return t.origins.is_followed(item, t.state.boxes) or any(has_origins(t, p) for p in parts)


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
    if isinstance(contents, StructNode):
        return link(*contents.choices)
    if isinstance(contents, Constant) and t.plans.structs and _is_lasting(contents.value):
        return link(Same(contents.value))
    if struct_class := admit_struct(t, item, is_held=bool(t.plans.structs)):
        return link(struct_class)
    return layout_of(item)


def _is_lasting(value: object) -> bool:
    return type(value) is CellType or is_known_by_identity(value)


def admit(t: Tracer, ref: Ref, contents: ValueNode, depth: int = 0) -> None:
    """Plan for the ref's site to hold such contents."""
    if isinstance(contents, Compound) and (container_class := container_class_of(contents)):
        for item in entries_of(contents):
            admit_item(t, Nested(container_class, ref.site), item, depth)


def fields_in(contents: Compound) -> dict[str, ValueNode]:
    """The parts of a virtual object that could be a struct, by the names of its fields."""
    if isinstance(contents.data, FunctionData):
        names = (FUNCTION_FIELDS[name] for name in contents.data.parts)
        return dict(zip(names, contents.parts, strict=True))
    return contents.named if contents.kind is INSTANCE else {CELL_FIELD: contents.parts[0]}


def _struct_class_of(ref: Ref, contents: Compound) -> StructClass | None:
    cls, data = contents.info.type, contents.data
    if contents.kind is INSTANCE and cls and not issubclass(cls, Proxy):
        return StructClass(Same(cls))
    if contents.kind is CELL and contents.parts and isinstance(ref.site, tuple):
        return StructClass(Same(CellType), ref.site[-1])
    if isinstance(data, FunctionData) and FUNCTION_FIELDS.keys() >= set(data.parts):
        return StructClass(Same(FunctionType), data)
    return None


def admit_struct(t: Tracer, node: ValueNode, is_held: bool = False) -> StructClass | None:
    """Plan for a virtual object to be a struct, if it can be. A cell or a function becomes one
    only if it `is_held` where structs are."""
    plans, contents = t.plans, t.state.view(node)
    if not (plans.has_structs and isinstance(node, Ref) and isinstance(contents, Compound)):
        return None
    if not has_own_ops(t) or (struct_class := _struct_class_of(node, contents)) is None:
        return None
    if node in t.admitting:
        return struct_class
    if is_first := struct_class not in plans.structs:
        has_real_ones = struct_class in plans.real or id(struct_class.cls) in t.inputs.instances
        if has_real_ones or not (is_held or contents.kind is INSTANCE):
            return None
    fields = fields_in(contents)
    plans.structs.setdefault(struct_class, tuple(fields))
    if not _admit_names(t, struct_class, tuple(fields)):
        return None
    t.admitting.add(node)
    try:
        for name, part in fields.items():
            admit_field(t, FieldSite(struct_class, name), part)
    finally:
        t.admitting.remove(node)
    if planned_fields(t, struct_class) is not None:
        return struct_class
    if is_first:
        del plans.structs[struct_class]
        plans.real.add(struct_class)
    return None


def _admit_names(t: Tracer, struct_class: StructClass, names: tuple[str, ...]) -> bool:
    """The fields that every instance starts with come first, in one order. The rest are late."""
    known = t.plans.structs[struct_class]
    early = [name for name in known if (struct_class, name) not in t.plans.late]
    common = next((n for n, name in enumerate(early) if names[n : n + 1] != (name,)), len(early))
    return all(admit_late(t, struct_class, name) for name in (*early[common:], *names[common:]))


def admit_late(t: Tracer, struct_class: StructClass, name: str) -> bool:
    plans = t.plans
    if struct_class.variety:  # a cell or a function
        return False
    if (struct_class, name) not in plans.late:
        plans.late.add((struct_class, name))
        plans.structs[struct_class] = tuple(dict.fromkeys((*plans.structs[struct_class], name)))
        plans.changes += 1
    return True


def revive_blank(t: Tracer, items: Iterable[ValueNode]) -> None:
    """These go into a real container, which may be real only for having started as `[None] * n`."""
    plans = t.plans
    if plans.blank and any(admit_struct(t, item) for item in reachable(items, {})):
        plans.real -= {each for site in plans.blank for each in plans.group(site)}
        plans.blank.clear()
        raise RestartCapture


def is_none(node: ValueNode) -> bool:
    choices = node.choices if isinstance(node, StructNode) else ()
    return choices == (NO_STRUCT,) or node.info.value is None


def admit_field(t: Tracer, field: FieldSite, value: ValueNode) -> None:
    if is_none(value):
        t.plans.changes += field.site not in t.plans.optional
        t.plans.optional.add(field.site)
    else:
        admit_item(t, field, value)


def field_layout(t: Tracer, site: Hashable) -> tuple[Layout, bool] | None:
    """Also whether it has a flag for None, which a link does not need."""
    plans = t.plans
    layout = _resolved(t, plans.layouts.get(site, link(NO_STRUCT)), 0)
    if layout is None or site in plans.real:
        return None
    if site in plans.optional and isinstance(layout, Slot) and layout.choices:
        return link(NO_STRUCT, *layout.choices), False
    return layout, site in plans.optional


def planned_fields(t: Tracer, struct_class: StructClass) -> tuple[Field, ...] | None:
    """None if the class can have no structs."""
    names, fields = t.plans.structs.get(struct_class), []
    for name in names or ():
        if (planned := field_layout(t, site := (struct_class, name))) is None:
            return None
        fields.append(Field(name, record_of(planned[0]), planned[1], site in t.plans.late))
    width = sum(width_of(type) for field in fields for type in field.types)
    return tuple(fields) if names is not None and width <= MOST_STRUCT_WORDS else None
