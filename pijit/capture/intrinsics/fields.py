"""What picks out the fields of a record, or replaces some: getters, and `dataclasses.replace`."""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import Any

from pijit.capture.calls.dispatch import apply, call, intrinsic
from pijit.capture.calls.inlining import Invoke, Result
from pijit.capture.collector import exact_class
from pijit.capture.guards.class_lookup import class_lookup, stored_attribute
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import Compound, Constant, ValueNode, parts_of, tuple_node
from pijit.deopt.kinds import GETTER
from pijit.library.protocol import Unsupported

_READERS: dict[type, Any] = {operator.attrgetter: getattr, operator.itemgetter: operator.getitem}


def _read_now(t: Tracer, reader: Any, owner: ValueNode, key: ValueNode) -> ValueNode:
    """One of several reads in one instruction, which therefore must run no Python."""
    found = apply(t, reader, owner, key)
    if isinstance(found, Invoke) or any(op.name.startswith("call") for op in t.emitted()):
        raise Unsupported
    return found


def _make_getter(cls: type, t: Tracer, first: ValueNode, /, *others: ValueNode) -> Result:
    keys = first, *others
    names = (key.info.value for key in keys if cls is operator.attrgetter)
    if not all(type(name) is str and "." not in name for name in names):
        raise Unsupported
    return t.allocate(Compound(GETTER, keys, cls))


def _get(reader: Any, t: Tracer, getter: ValueNode, owner: ValueNode, /) -> Result:
    if (keys := parts_of(t.state.view(getter), GETTER)) is None:
        raise Unsupported
    if len(keys) == 1:
        return apply(t, reader, owner, keys[0])
    return tuple_node([_read_now(t, reader, owner, key) for key in keys])


for _cls, _reader in _READERS.items():
    intrinsic(_cls)(functools.partial(_make_getter, _cls))
    intrinsic(vars(_cls)["__call__"], on=[_cls])(functools.partial(_get, _reader))


def _initialised_fields(t: Tracer, cls: type) -> tuple[str, ...]:
    """The names of a dataclass's fields, if each is an ordinary one that `__init__` takes."""
    fields: dict[str, Any] = class_lookup(cls, "__dataclass_fields__")
    if type(fields) is not dict:
        raise Unsupported
    table, ordinary = (
        t.inputs.class_attribute(cls, "__dataclass_fields__"),
        vars(dataclasses)["_FIELD"],
    )
    if not all(
        stored_attribute(field, "init") is True
        and stored_attribute(field, "_field_type") is ordinary
        for field in fields.values()
    ):
        raise Unsupported
    t.inputs.guards.keys(table.register, tuple(fields), t.stable)
    for name in fields:
        field = t.inputs.lookup(table, name)
        for key, value in (("init", True), ("_field_type", ordinary)):
            t.inputs.fix_identity(t.inputs.attribute(field, key, value), t.stable)
    return tuple(fields)


@intrinsic(dataclasses.replace)
def _replace(t: Tracer, record: ValueNode, /, **changes: ValueNode) -> Result:
    cls = exact_class(t, record)
    if _read_now(t, getattr, record, Constant("__class__")).info.value is not cls:
        raise Unsupported
    kept = [name for name in _initialised_fields(t, cls) if name not in changes]
    values = {name: _read_now(t, getattr, record, Constant(name)) for name in kept}
    return call(t, Constant(cls), (), changes | values)
