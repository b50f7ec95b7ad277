"""Dicts and sets: making them, subscripts, and their methods."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from typing import Any

from pijit.capture.calls.dispatch import apply_now, intrinsic
from pijit.capture.calls.inlining import Result, giving, invoke_prelude
from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.containers import mappings
from pijit.capture.containers.mappings import DICTS, constant_key, find, new_container, put
from pijit.capture.guards.variable_reads import class_member, require_inherited
from pijit.capture.intrinsics.iteration import iterable
from pijit.capture.prelude import containers
from pijit.capture.state import ENTRIES
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import box, has_own_ops, is_object
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.item_plans import container_class_of
from pijit.capture.values.native_containers import lower
from pijit.capture.values.nodes import (
    EMPTY_TUPLE,
    NONE,
    Compound,
    Constant,
    NativeNode,
    ValueNode,
    dict_node,
    parts_of,
    tuple_node,
)
from pijit.deopt.kinds import DICT_ITERATOR, VIEW
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.library.protocol import Unsupported

_FACTORIES = (int, float, list, dict, set)


def _pairs(t: Tracer, source: ValueNode) -> ValueNode:
    if t.state.class_of(source) in DICTS:
        return Compound(VIEW, (source,), "items")
    if (cls := t.state.class_of(source)) and class_member(t, cls, "keys") is not UNKNOWN:
        raise Unsupported
    return iterable(t, source)


def known_entries(t: Tracer, table: ValueNode, may_guess: bool = False) -> dict[Any, ValueNode]:
    t.require(table, dict)
    if (keys := mappings.known_keys(t, table, may_guess)) is None:
        raise Unsupported
    return {key: find(t, table, Constant(key)) or NONE for key in keys}


@intrinsic(dict)
def _dict(t: Tracer, source: ValueNode | None = None, /, **named: ValueNode) -> Result:
    with t.attempt():
        return t.allocate(dict_node((known_entries(t, source) if source else {}) | named))
    if named or source is None:
        raise Unsupported
    return invoke_prelude(t, containers.updated, new_container(t, dict), _pairs(t, source))


@intrinsic(dict.copy)
def _copy(t: Tracer, table: ValueNode, /) -> Result:
    return _dict(t, table)


@intrinsic(dict.update, on=DICTS)
def _update(t: Tracer, table: ValueNode, source: Any = None, /, **named: ValueNode) -> Result:
    if source and named:
        raise Unsupported
    source = source or tuple_node(tuple_node((Constant(k), value)) for k, value in named.items())
    return giving(NONE, invoke_prelude(t, containers.updated, table, _pairs(t, source)))


@intrinsic(set)
def _set(t: Tracer, items: ValueNode = EMPTY_TUPLE, /) -> Result:
    # A set made from a set or dict is sized for it first, which changes the order of its items.
    if mappings.is_table(t, items) or t.state.class_of(items) is frozenset:
        raise Unsupported
    return invoke_prelude(t, containers.added, new_container(t, set), iterable(t, items))


@intrinsic(set.add)
def _add(t: Tracer, table: ValueNode, key: ValueNode, /) -> Result:
    put(t, table, key, EMPTY_TUPLE)
    return NONE


@intrinsic(operator.getitem, on=DICTS)
def _get_item(t: Tracer, table: ValueNode, key: ValueNode, /) -> Result:
    require_inherited(t, table, "__getitem__")
    cls = t.state.class_of(table)
    if (value := find(t, table, key, is_likely=cls is dict)) is not None:
        return value
    if cls is Counter:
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
    factory = t.plans.last_factory if example is UNKNOWN else example.default_factory
    if not any(factory is known for known in _FACTORIES) or t.has_failed(Reason.TYPE):
        raise Unsupported
    operands = box(t, table), constant_object("default_factory")
    found = t.value("object_attribute", *operands, or_none=True)
    t.check(is_object(t, found, factory), Reason.TYPE)
    return factory


@intrinsic(defaultdict)
def _default_dict(t: Tracer, factory: ValueNode, source: ValueNode | None = None, /) -> Result:
    if not any(factory.info.value is known for known in _FACTORIES):
        raise Unsupported
    t.plans.last_factory = factory.info.value
    made = new_container(t, defaultdict, factory.info.value)
    return invoke_prelude(t, containers.updated, made, _pairs(t, source)) if source else made


@intrinsic(Counter)
def _counter(t: Tracer, items: ValueNode = EMPTY_TUPLE, /) -> Result:
    if mappings.is_table(t, items):
        raise Unsupported
    return invoke_prelude(t, containers.counted, new_container(t, Counter), iterable(t, items))


@intrinsic(dict.get, on=DICTS)
def _get(t: Tracer, table: ValueNode, key: ValueNode, default: ValueNode = NONE, /) -> Result:
    return find(t, table, key) or default


@intrinsic(operator.setitem, dict.__setitem__, on=DICTS)
def _set_item(t: Tracer, table: ValueNode, key: ValueNode, value: ValueNode, /) -> Result:
    require_inherited(t, table, "__setitem__")
    put(t, table, key, value)
    return NONE


@intrinsic(dict.setdefault, on=DICTS)
def _set_default(t: Tracer, table: ValueNode, key: ValueNode, default: Any = NONE, /) -> Result:
    if (value := find(t, table, key)) is None:
        put(t, table, key, default)
    return value or default


@intrinsic(operator.contains, on=[*DICTS, set, type({}.keys())])
def _contains(t: Tracer, table: ValueNode, key: ValueNode, /) -> Result:
    if isinstance(table, Compound) and (table.kind, table.data) == (VIEW, "keys"):
        table = table.parts[0]
    t.require(table, *DICTS, set)
    require_inherited(t, table, "__contains__")
    return Constant(find(t, table, key, wants_value=False) is not None)


def _as_real(t: Tracer, table: ValueNode, key: ValueNode) -> ValueNode:
    if not (has_own_ops(t) and t.can_exit):
        raise Unsupported
    if isinstance(contents := t.state.view(table), NativeNode):
        raise t.plans.restart_as_real(contents.site)
    mappings.require_key(t, key)
    box(t, table)
    return t.state.view(table)


def _native_dict(t: Tracer, table: ValueNode) -> NativeNode | None:
    may_lower = has_own_ops(t) and t.state.class_of(table) in DICTS
    return stored if may_lower and isinstance(stored := lower(t, table), NativeNode) else None


def _pop_entry(t: Tracer, table: ValueNode, key: ValueNode, default: ValueNode | None) -> ValueNode:
    if native := _native_dict(t, table):
        value = mappings.take_out(t, native, key)
    else:
        real = _as_real(t, table, key)
        t.mark_written(ENTRIES)  # first, since a value that the guards read would outlive its pop
        if (value := find(t, real, key, is_likely=default is None)) is not None:
            mappings.discard(t, real, key, is_kept=True)
    if (result := value or default) is None:
        raise Deoptimise(Reason.MISSING)
    return result


@intrinsic(set.discard)
def _discard(t: Tracer, table: ValueNode, key: ValueNode, /) -> Result:
    mappings.discard(t, _as_real(t, table, key), key)
    return NONE


@intrinsic(set.remove)
@intrinsic(operator.delitem, on=[dict, defaultdict])
def _remove(t: Tracer, table: ValueNode, key: ValueNode, /) -> Result:
    if _native_dict(t, table):
        return giving(NONE, _pop_entry(t, table, key, None))
    if find(t, real := _as_real(t, table, key), key, wants_value=False) is None:
        raise Deoptimise(Reason.MISSING)
    mappings.discard(t, real, key)
    return NONE


@intrinsic(dict.pop, on=DICTS)
def _pop(t: Tracer, table: ValueNode, key: ValueNode, default: Any = None, /) -> Result:
    if not isinstance(t.state.view(table), Compound) or constant_key(t, key) is UNKNOWN:
        return _pop_entry(t, table, key, default)
    if any(table in (parts_of(node, DICT_ITERATOR) or ()) for node in t.state.reachable()):
        raise Deoptimise(Reason.RAISE)  # only a real iterator knows where the removal leaves it
    held = known_entries(t, table)
    if (value := held.pop(constant_key(t, key), default)) is None:
        raise Deoptimise(Reason.MISSING)
    t.state.update(table, dict_node(held))
    return value


def _view(name: str, t: Tracer, table: ValueNode, /) -> Result:
    return Compound(VIEW, (table,), name)


def _on_real_table(function: Any, t: Tracer, table: ValueNode, /, *args: ValueNode) -> Result:
    if not all(is_plain(t, key) for key in args[:1]):
        raise Unsupported
    if isinstance(contents := t.state.view(table), NativeNode):
        raise t.plans.restart_as_real(contents.site)
    if args and mappings.is_table(t, table):
        mappings.key_to_write(t, contents, args[0])
    discards = function in (dict.clear, dict.popitem, set.clear, operator.delitem)
    trust = Trust.DISCARDS if discards else Trust.WRITES
    return call_function(t, function, table, *args, trust=trust)


for _name in ("keys", "values", "items"):
    intrinsic(getattr(dict, _name), on=DICTS)(functools.partial(_view, _name))
_ON_REAL_TABLES: dict[Any, tuple[type, ...]] = {
    **dict.fromkeys((dict.pop, dict.popitem, dict.clear), DICTS),
    **dict.fromkeys((set.add, set.remove, set.discard, set.pop, set.clear), (set,)),
    operator.delitem: (*DICTS, list),
}
for _method, _classes in _ON_REAL_TABLES.items():
    intrinsic(_method, on=_classes, is_fallback=True)(functools.partial(_on_real_table, _method))
