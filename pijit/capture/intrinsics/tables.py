"""Dicts and sets: making them, subscripts, and their methods."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from typing import Any

from pijit.capture.calls.dispatch import apply_now, intrinsic
from pijit.capture.calls.inlining import Result, invoke_prelude
from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.containers import mappings
from pijit.capture.containers.mappings import DICTS, NO_VALUE, constant_key, find, new_table, put
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.intrinsics.iteration import iterable
from pijit.capture.prelude import containers
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import box, call_helper, is_object
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.native_containers import container_class_of
from pijit.capture.values.nodes import (
    NONE,
    Compound,
    Constant,
    NativeNode,
    ValueNode,
    constant_value,
    parts_of,
    tuple_node,
)
from pijit.deopt.kinds import DICT, DICT_ITERATOR, VIEW
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.library.protocol import Unsupported

_EMPTY = tuple_node(())
_FACTORIES = (int, float, list, dict, set)


def _pairs(t: Tracer, source: ValueNode) -> ValueNode:
    if t.state.class_of(source) in DICTS:
        return Compound(VIEW, (source,), "items")
    if (cls := t.state.class_of(source)) and class_member(t, cls, "keys") is not UNKNOWN:
        raise Unsupported
    return iterable(t, source)


def known_entries(t: Tracer, table: ValueNode) -> dict[Any, ValueNode]:
    t.require(table, dict)
    if (keys := mappings.known_keys(t, table)) is None:
        raise Unsupported
    return {key: find(t, table, Constant(key)) or NONE for key in keys}


@intrinsic(dict)
def _dict(t: Tracer, source: ValueNode | None = None, /, **named: ValueNode) -> Result:
    with t.attempt():
        held = (known_entries(t, source) if source else {}) | named
        return t.state.allocate(t.context(), Compound(DICT, tuple(held.values()), tuple(held)))
    if named or source is None:
        raise Unsupported
    return invoke_prelude(t, containers.updated, new_table(t, dict), _pairs(t, source))


@intrinsic(dict.copy)
def _copy(t: Tracer, table: ValueNode, /) -> Result:
    t.require(table, dict)
    return _dict(t, table)


@intrinsic(dict.update)
def _update(
    t: Tracer, table: ValueNode, source: ValueNode | None = None, /, **named: Any
) -> Result:
    t.require(table, *DICTS)
    if source and named:
        raise Unsupported
    pairs = [tuple_node((Constant(name), value)) for name, value in named.items()]
    return invoke_prelude(t, containers.update, table, _pairs(t, source or tuple_node(pairs)))


@intrinsic(set)
def _set(t: Tracer, items: ValueNode = _EMPTY, /) -> Result:
    # A set made from a set or dict is sized for it first, which changes the order of its items.
    if mappings.is_table(t, items) or t.state.class_of(items) is frozenset:
        raise Unsupported
    return invoke_prelude(t, containers.added, new_table(t, set), iterable(t, items))


@intrinsic(set.add)
def _add(t: Tracer, table: ValueNode, key: ValueNode, /) -> Result:
    t.require(table, set)
    put(t, table, key, NO_VALUE)
    return NONE


@intrinsic(operator.getitem)
def _get_item(t: Tracer, table: ValueNode, key: ValueNode, /) -> Result:
    t.require(table, *DICTS)
    if (value := find(t, table, key)) is not None:
        return value
    if (cls := t.state.class_of(table)) is Counter:
        return Constant(0)
    factory = _factory_of(t, table) if cls is defaultdict else None
    if factory is None:
        raise Deoptimise(Reason.MISSING)
    put(t, table, key, value := apply_now(t, factory))
    return value


def _factory_of(t: Tracer, table: ValueNode) -> Any:
    if container_class := container_class_of(t.state.view(table)):
        return container_class.parameter
    example = t.inputs.example_of(table)
    factory = t.plans.factories[-1:] if example is UNKNOWN else [example.default_factory]
    if not any(each is known for each in factory for known in _FACTORIES):
        raise Unsupported
    found = call_helper(t, getattr, box(t, table), constant_object("default_factory"))
    if t.has_failed(Reason.TYPE):
        raise Unsupported
    t.check(is_object(t, found, factory[0]), Reason.TYPE)
    return factory[0]


@intrinsic(defaultdict)
def _default_dict(t: Tracer, factory: ValueNode, /) -> Result:
    if not any(constant_value(factory) is known for known in _FACTORIES):
        raise Unsupported
    t.plans.factories.append(constant_value(factory))
    return new_table(t, defaultdict, constant_value(factory))


@intrinsic(Counter)
def _counter(t: Tracer, items: ValueNode = _EMPTY, /) -> Result:
    if mappings.is_table(t, items):
        raise Unsupported
    return invoke_prelude(t, containers.counted, new_table(t, Counter), iterable(t, items))


@intrinsic(dict.get)
def _get(t: Tracer, table: ValueNode, key: ValueNode, default: ValueNode = NONE, /) -> Result:
    t.require(table, *DICTS)
    return find(t, table, key) or default


@intrinsic(operator.setitem, dict.__setitem__)
def _set_item(t: Tracer, table: ValueNode, key: ValueNode, value: ValueNode, /) -> Result:
    t.require(table, *DICTS)
    put(t, table, key, value)
    return NONE


@intrinsic(dict.setdefault)
def _set_default(t: Tracer, table: ValueNode, key: ValueNode, default: Any = NONE, /) -> Result:
    t.require(table, *DICTS)
    if (value := find(t, table, key)) is None:
        put(t, table, key, default)
    return value or default


@intrinsic(operator.contains)
def _contains(t: Tracer, table: ValueNode, key: ValueNode, /) -> Result:
    if isinstance(table, Compound) and (table.kind, table.data) == (VIEW, "keys"):
        table = table.parts[0]
    t.require(table, *DICTS, set)
    return Constant(find(t, table, key, wants_value=False) is not None)


@intrinsic(dict.pop)
def _pop(t: Tracer, table: ValueNode, key: ValueNode, default: Any = None, /) -> Result:
    if not isinstance(t.state.view(table), Compound) or constant_key(t, key) is UNKNOWN:
        raise Unsupported
    if any(table in (parts_of(node, DICT_ITERATOR) or ()) for node in t.state.reachable()):
        raise Deoptimise(Reason.RAISE)  # only a real iterator knows where the removal leaves it
    held = known_entries(t, table)
    if (value := held.pop(constant_key(t, key), default)) is None:
        raise Deoptimise(Reason.MISSING)
    t.state.update(table, Compound(DICT, tuple(held.values()), tuple(held)))
    return value


def _view(name: str, t: Tracer, table: ValueNode, /) -> Result:
    t.require(table, *DICTS)
    return Compound(VIEW, (table,), name)


def _on_real_table(function: Any, t: Tracer, table: ValueNode, /, *args: ValueNode) -> Result:
    is_list_item = function is operator.delitem and t.state.class_of(table) is list
    if not is_list_item:
        t.require(table, *DICTS, set)
    if not all(is_plain(t, key) for key in args[:1]):
        raise Unsupported
    if isinstance(contents := t.state.view(table), NativeNode):
        raise t.plans.restart_as_real(contents.site)
    discards = function in (dict.clear, dict.popitem, set.clear, operator.delitem)
    if args and not is_list_item:
        mappings.key_to_write(t, contents, args[0])
    return call_function(
        t, function, table, *args, trust=Trust.DISCARDS if discards else Trust.WRITES
    )


for _name in ("keys", "values", "items"):
    intrinsic(getattr(dict, _name))(functools.partial(_view, _name))
for _method in (
    *(dict.pop, dict.popitem, dict.clear, operator.delitem),
    *(set.add, set.remove, set.discard, set.pop, set.clear),
):
    intrinsic(_method)(functools.partial(_on_real_table, _method))
