"""The methods that add items to a list or deque, or take them out."""

from __future__ import annotations

import functools
import operator
from collections import deque
from typing import Any

from pijit.capture.calls.dispatch import apply, intrinsic
from pijit.capture.calls.inlining import Result, giving, invoke_prelude
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.containers.sequences import (
    FAR,
    WHOLE,
    is_real,
    is_sequence,
    item_at,
    known_items,
    length,
    position_in,
    splice,
)
from pijit.capture.intrinsics.iteration import iterable
from pijit.capture.observable.lifetimes import release_popped
from pijit.capture.prelude import containers
from pijit.capture.state import ITEMS, OWNERS
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, expect
from pijit.capture.values.native_containers import lower, read_item, stored_fields
from pijit.capture.values.nodes import (
    EMPTY_TUPLE,
    LONGEST_TUPLE,
    NONE,
    Compound,
    Constant,
    NativeNode,
    ValueNode,
    as_number,
    number_node,
    parts_of,
)
from pijit.capture.values.type_hints import place_of, remember, seen_here
from pijit.deopt.kinds import FORWARD, LIST, SLICE
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.library.protocol import Unsupported

_DEQUE_METHODS = (deque.pop, deque.popleft, deque.appendleft, deque.clear)
_LAST, _FIRST = Constant(-1), Constant(0)


def _refuse_if_iterated(t: Tracer, stored: NativeNode) -> None:
    """Only a real deque's iterator notices that its deque has changed."""
    for node in t.state.reachable() if stored.cls is deque else ():
        other = t.state.view(parts[0]) if (parts := parts_of(node, FORWARD)) else None
        if isinstance(other, NativeNode) and other.value.type == stored.value.type:
            is_same = t.value("same", other.value, stored.value)
            t.check(t.value("logical_not", is_same), Reason.RAISE)


def _drop_if_full(t: Tracer, stored: NativeNode, at_start: bool) -> None:
    """A full deque drops an item at the other end."""
    _refuse_if_iterated(t, stored)
    if most := stored.container_class.parameter:
        if t.decide(t.value("equal", length(t, stored), constant(most))):
            t.emit("list_pop", stored.value, constant(most - 1 if at_start else 0))


@intrinsic(list.append, deque.append)
def _append(t: Tracer, target: ValueNode, value: ValueNode, /) -> Result:
    items = parts_of(t.state.view(target), LIST)
    if items is not None and len(items) < LONGEST_TUPLE:
        t.state.update(target, Compound(LIST, (*items, value)))
    elif isinstance(stored := lower(t, target, value), NativeNode):
        fields = stored_fields(t, stored, value)
        _drop_if_full(t, stored, at_start=False)
        t.emit("list_append", stored.value, *fields)
    elif t.state.class_of(stored) is list:
        t.emit("object_append", box(t, stored), box(t, value))
        remember(t, place_of(t, stored), value, is_item=True)
        t.mark_written(ITEMS)
    elif t.is_differentiating or t.has_failed(Reason.DOMAIN):
        call_function(t, deque.append, stored, value, trust=Trust.DISCARDS)
    else:
        t.check(t.value("deque_is_unbounded", box(t, stored)), Reason.DOMAIN)
        t.emit("deque_append", box(t, stored), box(t, value))
        remember(t, place_of(t, stored), value, is_item=True)
    return NONE


@intrinsic(list.extend, deque.extend)
def _extend(t: Tracer, target: ValueNode, items: ValueNode, /) -> Result:
    return giving(NONE, _extended(t, target, items))


def _extended(t: Tracer, target: ValueNode, items: ValueNode) -> Result:
    ours, theirs = parts_of(t.state.view(target), LIST), known_items(t, items)
    if ours is not None and theirs is not None and len(ours) + len(theirs) <= LONGEST_TUPLE:
        t.state.update(target, Compound(LIST, (*ours, *theirs)))
        return target
    if is_real(t, target, list) and is_real(t, items, list, tuple):
        splice(t, target, (constant(FAR), *WHOLE[1:]), items)
        return target
    if t.state.class_of(target) is t.state.class_of(items) is deque:
        return invoke_prelude(t, containers.extend_by_copy, target, items)
    return invoke_prelude(t, containers.extended, target, _apart(t, items))


def _apart(t: Tracer, items: ValueNode) -> ValueNode:
    """Items to add to a list. They may be that very list, so a list is given with its length."""
    if t.state.class_of(items) not in (list, deque) or not is_sequence(t, items):
        return iterable(t, items)
    return invoke_prelude(t, containers.first_items, items, number_node(length(t, items)))  # type: ignore[return-value]


@intrinsic(operator.iadd, on=[list])
def _add_in_place(t: Tracer, target: ValueNode, items: ValueNode, /) -> Result:
    t.require(items, list, tuple)
    return _extended(t, target, items)


@intrinsic(list.pop)
def _pop(t: Tracer, target: ValueNode, index: ValueNode = _LAST, /) -> Result:
    if not isinstance(t.state.view(target), Compound | NativeNode):
        return _pop_real(t, target, index)
    position = position_in(t, target, index)
    items = parts_of(t.state.view(target), LIST)
    if items is not None and isinstance(position, Const):
        kept = (*items[: position.value], *items[position.value + 1 :])
        t.state.update(target, Compound(LIST, kept))
        return items[int(position.value)]
    if not isinstance(stored := lower(t, target), NativeNode):
        return _pop_real(t, target, index)
    _refuse_if_iterated(t, stored)
    return read_item(t, stored, "list_pop", position)


def _pop_real(t: Tracer, target: ValueNode, index: ValueNode) -> ValueNode:
    """The item is read and unboxed first, while CPython can still take over."""
    if t.is_differentiating or not t.can_exit:
        raise Unsupported
    real = box(t, target)
    t.hints[real] = t.hints.get(real) or seen_here(t)
    if t.state.class_of(target) is list:
        t.mark_written(ITEMS)  # first, since an item that the guards read would outlive its pop
        item = item_at(t, target, position := position_in(t, target, index))
        release_popped(t, item)
        t.emit("object_remove", real, position)
    else:
        is_first = index is _FIRST
        found = t.value("deque_end", real, is_first=is_first, exit=t.exit(Reason.RAISE))
        item = expect(t, found, (), t.hints[real])
        release_popped(t, item)
        t.emit("deque_remove", real, is_first=is_first)
    if not as_number(item):
        t.mark_written(OWNERS)
    return item


@intrinsic(operator.delitem, on=[list])
def _delete(t: Tracer, target: ValueNode, index: ValueNode, /) -> Result:
    bounds, contents = parts_of(index, SLICE), t.state.view(target)
    if bounds and bounds[2].info.value is None and not isinstance(contents, Compound):
        return apply(t, operator.setitem, target, index, EMPTY_TUPLE)
    if is_real(t, target, list):
        position = position_in(t, target, index)
        splice(t, target, (position, t.offset(position, 1), constant(1)), EMPTY_TUPLE)
        return NONE
    if not isinstance(contents, Compound | NativeNode):
        raise Unsupported  # the item may die at once
    return giving(NONE, _pop(t, target, index))


def _pop_end(end: ValueNode, t: Tracer, target: ValueNode, /) -> Result:
    return _pop(t, target, end)


intrinsic(deque.pop)(functools.partial(_pop_end, _LAST))
intrinsic(deque.popleft)(functools.partial(_pop_end, _FIRST))


@intrinsic(list.insert)
def _insert(t: Tracer, target: ValueNode, index: ValueNode, value: ValueNode, /) -> Result:
    at, items = t.integer(index), parts_of(t.state.view(target), LIST)
    if items is not None and isinstance(at, Const):
        t.state.update(target, Compound(LIST, (*items[: at.value], value, *items[at.value :])))
        return NONE
    if isinstance(stored := lower(t, target, value), NativeNode):
        fields = stored_fields(t, stored, value)
        _drop_if_full(t, stored, at_start=True)
        t.emit("list_insert", stored.value, _place_for(t, stored, at), *fields)
    elif is_real(t, stored, list):
        t.emit("object_insert", box(t, stored), _place_for(t, stored, at), box(t, value))
        remember(t, place_of(t, stored), value, is_item=True)
        t.mark_written(ITEMS)
    else:
        raise Unsupported
    return NONE


def _place_for(t: Tracer, items: ValueNode, index: Value) -> Value:
    """Where an insertion at any index goes."""
    count, zero = length(t, items), constant(0)
    from_end = t.value("maximum", t.value("add", index, count), zero)
    return t.value(
        "where", t.value("less", index, zero), from_end, t.value("minimum", index, count)
    )


@intrinsic(deque.appendleft)
def _append_left(t: Tracer, target: ValueNode, value: ValueNode, /) -> Result:
    return _insert(t, target, _FIRST, value)


@intrinsic(list.clear)
def _clear(t: Tracer, target: ValueNode, /) -> Result:
    if parts_of(t.state.view(target), LIST) is not None:
        t.state.update(target, Compound(LIST, ()))
        return NONE
    if is_real(t, target, list):
        splice(t, target, WHOLE, EMPTY_TUPLE)
        return NONE
    if not isinstance(t.state.view(target), NativeNode):
        raise Unsupported
    return invoke_prelude(t, containers.clear, target)


@intrinsic(list.reverse)
def _reverse(t: Tracer, target: ValueNode, /) -> Result:
    if is_real(t, target, list):
        t.emit("object_reverse", box(t, target))
        t.mark_written(ITEMS)
        return NONE
    if not isinstance(t.state.view(target), NativeNode | Compound):
        raise Unsupported
    return invoke_prelude(t, containers.reverse, target)


def _on_real_container(function: Any, t: Tracer, target: ValueNode, /, *args: ValueNode) -> Result:
    counts = args[:1] if function in (list.pop, list.insert) else ()
    if not all(map(as_number, counts)):
        raise Unsupported
    discards = function in (list.clear, deque.clear, deque.appendleft)
    trust = Trust.DISCARDS if discards else Trust.WRITES
    return call_function(t, function, target, *args, trust=trust)


for _method in (list.pop, list.insert, list.clear, list.reverse, *_DEQUE_METHODS):
    intrinsic(_method, is_fallback=True)(functools.partial(_on_real_container, _method))
