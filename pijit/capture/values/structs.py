"""Structs: the instances that are born in native code, once they can no longer be virtual.

An instance that goes into a native container, another struct or a recursion gets memory of its own,
in which its attributes lie unboxed. So do the closures in its fields, and their cells. The classes
that a variable, item or field may hold are all known, so a read tests nothing but None.

    cells = [Cell(x) for x in xs]      %c = struct_new;  struct_init %c, %x;  list_append %l, %c
    cells[i].low.x += 1.0              %c = list_get %l, %i;  %d = struct_get %c {Cell.low}
                                       check (not (same %d, None));  %x = struct_get %d {Cell.x} ...

It is sound because Python never sees a struct while native code runs. An exit or the final return
gives each struct that it reaches a real object. If Python would need one sooner, or a struct would
have to hold an object whose death could be seen, capture starts again with real instances only.
"""

from __future__ import annotations

import functools

from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import is_object
from pijit.capture.values.item_plans import (
    FUNCTION_FIELDS,
    FieldSite,
    admit_field,
    admit_late,
    field_layout,
)
from pijit.capture.values.layouts import item_of
from pijit.capture.values.native_containers import store_field
from pijit.capture.values.nodes import (
    NO_STRUCT,
    NONE,
    Compound,
    Constant,
    ObjectNode,
    StructClass,
    StructEscapes,
    StructNode,
    ValueNode,
)
from pijit.capture.values.struct_layouts import note_read, struct_of
from pijit.deopt.kinds import FUNCTION, INSTANCE, FunctionData, Same
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.library.protocol import WillRaise


def narrow_struct(t: Tracer, node: StructNode, may_be_none: bool = True) -> ValueNode:
    """The constant, or the struct with its class known, on a path for each."""
    choices = node.choices
    if not may_be_none and NO_STRUCT in choices and t.can_exit:
        if not (choices := tuple(each for each in choices if each != NO_STRUCT)):
            raise WillRaise
        t.check(t.value("logical_not", is_object(t, node.value, None)), Reason.RAISE)
    *others, last = sorted(choices, key=lambda each: isinstance(each, StructClass))

    def is_it(choice: StructClass | Same) -> bool:
        if isinstance(choice, Same):
            return t.decide(is_object(t, node.value, choice.target))
        return t.decide(t.value("struct_is", node.value, struct=struct_of(t, choice)))

    found = next(filter(is_it, others), last)
    return Constant(found.target) if isinstance(found, Same) else StructNode(node.value, (found,))


def _class_of(owner: StructNode) -> StructClass:
    if owner.struct_class is None:
        raise StructEscapes
    return owner.struct_class


def _has_field(t: Tracer, owner: StructNode, name: str, is_expected: bool) -> bool:
    struct = struct_of(t, _class_of(owner))
    if (stamp := struct.stamps.get(name)) is None:
        return name in struct.members_of
    is_present = t.value("greater", t.value("struct_get", owner.value, member=stamp), constant(0))
    if not (is_expected and t.can_exit) or t.has_failed(Reason.MISSING):
        return t.decide(is_present)
    t.check(is_present, Reason.MISSING)
    return True


def read_field(
    t: Tracer, owner: StructNode, name: str, is_expected: bool = False
) -> ValueNode | None:
    """None if it has no such field. If one `is_expected`, its absence is left to CPython."""
    if not _has_field(t, owner, name, is_expected):
        return None
    members = struct_of(t, cls := _class_of(owner)).value_members(name)
    note_read(t, site := (cls, name))
    if (planned := field_layout(t, site)) is None:
        raise StructEscapes
    layout, has_flag = planned
    if has_flag and t.decide(t.value("struct_get", owner.value, member=members[-1])):
        return NONE
    held = members[: len(members) - has_flag]
    values = [t.value("struct_get", owner.value, member=member) for member in held]
    t.origins.note_read(site, values)
    found = item_of(layout, iter(values))
    if isinstance(found, ObjectNode) and site in t.inputs.examples:
        t.inputs.examples[found.value] = t.inputs.examples[site]
    is_certain = isinstance(found, StructNode) and len(found.choices) == 1
    return narrow_struct(t, found) if isinstance(found, StructNode) and is_certain else found


def write_field(t: Tracer, owner: StructNode, name: str, value: ValueNode) -> None:
    if name not in t.plans.structs.get(cls := _class_of(owner), ()) and not admit_late(
        t, cls, name
    ):
        raise StructEscapes
    admit_field(t, FieldSite(cls, name), value)
    store_field(t, owner.value, cls, name, value)
    if name in (stamps := struct_of(t, cls).stamps):
        now = {each: t.value("struct_get", owner.value, member=stamps[each]) for each in stamps}
        last = functools.reduce(functools.partial(t.value, "maximum"), now.values())
        is_new = t.value("equal", now[name], constant(0))
        stamp = t.value("where", is_new, t.offset(last, 1), now[name])
        t.emit("struct_set", owner.value, stamp, member=stamps[name])


def contents_of(t: Tracer, owner: StructNode) -> Compound:
    """A virtual instance or function that is like this one as it is now."""
    cls = _class_of(owner)
    if isinstance(data := cls.variety, FunctionData):
        names = tuple(FUNCTION_FIELDS[name] for name in data.parts)
    elif struct_of(t, cls).stamps:
        raise StructEscapes
    else:
        names = t.plans.structs[cls]
    parts = tuple(read_field(t, owner, name) or NONE for name in names)
    return Compound(FUNCTION, parts, data) if data else Compound(INSTANCE, parts, (cls.cls, names))
