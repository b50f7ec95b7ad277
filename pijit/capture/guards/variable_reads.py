"""Reads of globals, cells and classes: by the guards on entry, or at run time once written."""

from __future__ import annotations

import builtins
import types
from collections.abc import Callable, Hashable
from typing import Any

from pijit.capture.guards.class_lookup import class_lookup, is_known_by_identity, is_mutable_class
from pijit.capture.guards.inputs import Source
from pijit.capture.observable.lifetimes import overwrite
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, expect
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.item_plans import CELL_FIELD
from pijit.capture.values.nodes import (
    NONE,
    Compound,
    Constant,
    ObjectNode,
    StructNode,
    ValueNode,
    node_of,
)
from pijit.capture.values.structs import narrow_struct, read_field, write_field
from pijit.capture.values.type_hints import place_of, remember
from pijit.deopt.kinds import CELL
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.graph import Value
from pijit.library.protocol import Unsupported, WillRaise
from pijit.profiling.profile import Speculation


def holds(t: Tracer, source: Source, *locations: Hashable) -> bool:
    """Whether the guards' reading stands. Functions, classes and modules are seldom rebound."""
    if source.path in t.plans.unheld:
        return False
    are_names = all(type(each) is str and each.isidentifier() for each in locations)
    if are_names and not t.profile.holds(Speculation.STABLE_GUARDS):
        settled = source.example is not None and is_known_by_identity(source.example)
        if settled and t.state.written.isdisjoint(locations):
            return True
    return t.is_unwritten(*locations)


def read(
    t: Tracer,
    source: Source | None,
    locations: tuple[Hashable, ...],
    load: Callable[[], Value],
    example: Any = UNKNOWN,
    place: Hashable = None,
) -> ValueNode:
    """What a location holds now. CPython raises the error for one that holds nothing."""
    if source and holds(t, source, *locations):
        if source.example is UNKNOWN:
            t.inputs.guards.missing(source.register, t.stable)
            raise WillRaise
        return t.inputs.wrap(source, t.stable)
    example = source.example if source else example
    return expect(t, load(), () if example is UNKNOWN else (example,), t.hints.get(place, ()))


def _builtins_of(table: dict[str, Any]) -> dict[str, Any]:
    found = table.get("__builtins__", builtins)
    return vars(found) if isinstance(found, types.ModuleType) else found


def load_global(t: Tracer, name: str) -> ValueNode:
    table = t.frame.globals
    if type(table) is not dict or type(found := _builtins_of(table)) is not dict:
        raise Unsupported("globals or builtins that are not a plain dict")
    source = t.inputs.global_(table, found, name)
    if t.frame.in_prelude:
        return node_of(source.example)
    is_builtin = name in found and name not in table
    return read_global(t, source, table, name, found if is_builtin else None)


def read_global(
    t: Tracer, source: Source, table: dict[str, Any], name: str, fallback: Any = None
) -> ValueNode:
    """`fallback` is the dict of builtins, if that is where the name has been found."""

    def load() -> Value:
        holder, key = constant_object(table), constant_object(name)
        if fallback is not None and not t.decide(t.value("object_contains", holder, key)):
            holder = constant_object(fallback)
        return t.value("object_lookup", holder, key, exit=t.exit(Reason.MISSING))

    return read(t, source, (name,), load)


def store_global(t: Tracer, name: str, value: ValueNode) -> None:
    table = constant_object(t.frame.globals)
    overwrite(t, "object_put", table, constant_object(name), box(t, value))
    t.mark_written(name)


def cell_contents(cell: Any) -> Any:
    try:
        return UNKNOWN if cell is UNKNOWN else cell.cell_contents
    except ValueError:
        return UNKNOWN


def load_cell(t: Tracer, cell: ValueNode, name: str) -> ValueNode:
    cell = t.state.view(cell)
    if isinstance(cell, Compound):
        if not cell.parts:
            raise WillRaise
        return cell.parts[0]
    if isinstance(cell, StructNode):
        if isinstance(cell := narrow_struct(t, cell), StructNode):
            return read_field(t, cell, CELL_FIELD) or NONE
    example, source = cell_contents(t.inputs.example_of(cell)), None
    if owner := t.inputs.source_of(cell):
        register, path = t.inputs.guards.cell(owner.register, name), f"{owner.path}.{name}"
        source = Source(register, example, path, is_variable=isinstance(cell, Constant))

    def load() -> Value:
        return t.value("object_cell", box(t, cell), exit=t.exit(Reason.MISSING))

    return read(t, source, (name,), load, example, place_of(t, cell))


def store_cell(t: Tracer, cell: ValueNode, name: str, value: ValueNode) -> None:
    if isinstance(contents := t.state.view(cell), StructNode):
        cell = contents = narrow_struct(t, contents)
    if isinstance(contents, Compound):
        t.state.update(cell, Compound(CELL, (value,)))
    elif isinstance(contents, StructNode):
        write_field(t, contents, CELL_FIELD, value)
    else:
        overwrite(t, "object_set_cell", box(t, cell), box(t, value))
        remember(t, place_of(t, cell), value)
        t.mark_written(name)


def class_member(t: Tracer, cls: type, name: str) -> Any:
    """The very object that the class holds under this name, or UNKNOWN, behind a guard.

    The prelude's classes need none, and the cache could not find their methods again.
    """
    if is_mutable_class(cls) and not str(cls.__module__).startswith("pijit.capture.prelude."):
        t.inputs.fix_identity(t.inputs.class_attribute(cls, name), t.stable)
    return class_lookup(cls, name)


def guard_bases(t: Tracer, *classes: type) -> None:
    """What is asked of these classes' ancestry stays true."""
    for cls in filter(is_mutable_class, classes):
        t.inputs.guards.same_bases(cls, t.stable)


def require_inherited(t: Tracer, node: ValueNode, name: str) -> None:
    """Decline an object whose class, such as a named tuple's, overrides this builtin method."""
    cls = t.state.class_of(node) or object
    builtin = next(base for base in cls.__mro__ if not is_mutable_class(base))
    if class_member(t, cls, name) is not class_lookup(builtin, name):
        raise Unsupported


def as_constant(t: Tracer, node: ValueNode) -> ValueNode:
    """A string input as a constant, if it has kept to a few values; any other node as it is."""
    is_text = isinstance(node, ObjectNode) and node.cls is str
    source = t.inputs.source_of(node) if is_text else None
    return Constant(source.example) if source and t.inputs.fix_value(source) else node
