"""Sorting, heaps and bisection. A native list holds numbers and strings, or tuples of them."""

from __future__ import annotations

import bisect
import functools
import heapq
import types
from typing import Any

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Result, invoke_prelude
from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.containers.sequences import is_sequence, length, position_in
from pijit.capture.control.conditions import require_comparable
from pijit.capture.guards.class_lookup import class_lookup
from pijit.capture.intrinsics.iteration import iterable
from pijit.capture.prelude import ordering
from pijit.capture.state import ITEMS
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.layouts import ORIGIN, slots_in
from pijit.capture.values.native_containers import layout_in, lower, read_item, stored_fields
from pijit.capture.values.nodes import (
    FALSE,
    NONE,
    ZERO,
    Compound,
    Constant,
    NativeNode,
    ValueNode,
    number_node,
)
from pijit.capture.values.type_hints import place_of
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.types import FLOAT, Scalar
from pijit.library.protocol import Unsupported
from pijit.profiling.patterns import Pattern

_ORDERED_IN_C = set(map(id, (int, float, str, tuple)))


def _ordered(t: Tracer, target: ValueNode, *coming: ValueNode) -> NativeNode:
    """The list as a native one whose items are real numbers or strings, or tuples of them."""
    t.require(target, list)
    stored = lower(t, target, *coming)
    if not isinstance(stored, NativeNode):
        raise Unsupported
    for slot in slots_in(layout_in(t, stored)):
        is_real = isinstance(slot.type, Scalar) and slot.type.dtype.kind != "c"
        if not (is_real or slot.cls is str or slot is ORIGIN):
            raise Unsupported
    return stored


def _is_heap_of_objects(t: Tracer, heap: ValueNode, *coming: ValueNode) -> bool:
    """Whether it is a real list, or holds structs, so that the prelude must order it."""
    t.require(heap, list)
    if isinstance(stored := lower(t, heap, *coming), NativeNode):
        return any(slot.choices for slot in slots_in(layout_in(t, stored)))
    return not t.is_differentiating


def _deciding_class(pattern: Pattern) -> type:
    """In `(cost, node)`, a tie goes to the node's `__lt__`."""
    second = pattern.items[1].cls if pattern.items and len(pattern.items) > 1 else None
    if second and type(class_lookup(second, "__lt__")) is types.FunctionType:
        return second
    return pattern.cls or object


@intrinsic(ordering.precedes)
def _precedes(t: Tracer, heap: ValueNode, first: ValueNode, second: ValueNode, /) -> Result:
    """Numbers, strings and tuples are compared as they lie. An instance's `__lt__` is inlined."""
    example = t.inputs.example_of(t.state.view(heap))
    classes = [type(item) for item in example[:1]] if type(example) is list else []
    classes += map(_deciding_class, t.hints.get(place_of(t, heap), ()))
    is_native = isinstance(t.state.view(heap), NativeNode)
    if is_native or t.has_failed(Reason.DOMAIN) or not set(map(id, classes)) <= _ORDERED_IN_C:
        return invoke_prelude(t, ordering.is_before, heap, first, second)
    places = [position_in(t, heap, each) for each in (first, second)]
    items = [t.value("object_item", box(t, heap), place) for place in places]
    return number_node(t.value("object_less", *items, exit=t.exit(Reason.DOMAIN)))


@intrinsic(ordering.swap)
def _swap(t: Tracer, heap: ValueNode, first: ValueNode, second: ValueNode, /) -> Result:
    if isinstance(t.state.view(heap), NativeNode):
        return invoke_prelude(t, ordering.swap, heap, first, second)
    places = [position_in(t, heap, each) for each in (first, second)]
    t.emit("object_swap", box(t, heap), *places)
    t.mark_written(ITEMS)
    return NONE


@intrinsic(heapq.heappush)
def _push(t: Tracer, heap: ValueNode, item: ValueNode, /) -> Result:
    if _is_heap_of_objects(t, heap, item):
        return invoke_prelude(t, ordering.push_object, heap, item)
    stored = _ordered(t, heap, item)
    require_comparable(t, item, is_sought=False)
    t.emit("heap_push", stored.value, *stored_fields(t, stored, item))
    return NONE


@intrinsic(heapq.heappop)
def _pop_least(t: Tracer, heap: ValueNode, /) -> Result:
    if _is_heap_of_objects(t, heap):
        return invoke_prelude(t, ordering.pop_object, heap)
    stored = _ordered(t, heap)
    t.check(t.value("greater", length(t, stored), constant(0)), Reason.RAISE)
    return read_item(t, stored, "heap_pop")


@intrinsic(heapq.heapify)
def _heapify(t: Tracer, heap: ValueNode, /) -> Result:
    if _is_heap_of_objects(t, heap):
        return invoke_prelude(t, ordering.heapify_objects, heap)
    stored = _ordered(t, heap)
    layout = layout_in(t, stored)
    if isinstance(layout, tuple) and any(slot.type == FLOAT for slot in slots_in(layout)):
        t.origins.seeks_floats = True  # tuples take one NaN object as equal to itself
    t.emit("heapify", stored.value)
    return NONE


@intrinsic(ordering.sort_natively)
def _sort_natively(t: Tracer, target: ValueNode, reverse: ValueNode, /) -> Result:
    t.emit("list_sort", _ordered(t, target).value, reverse=reverse.info.value)
    return NONE


@intrinsic(ordering.check_order)
def _check_order(t: Tracer, item: ValueNode, /) -> Result:
    require_comparable(t, item, is_sought=isinstance(item, Compound))
    return NONE


@intrinsic(ordering.order_of)
def _order_of(t: Tracer, keys: ValueNode, reverse: ValueNode, /) -> Result:
    with t.attempt():
        _ordered(t, keys)
        return invoke_prelude(t, ordering.native_order, keys, reverse)
    trust = Trust.PURE if is_plain(t, keys, containers=True) else Trust.OPAQUE
    return call_function(t, ordering.order_of, keys, reverse, trust=trust, cls=list)


@intrinsic(list.sort)
def _sort(
    t: Tracer, target: ValueNode, /, *, key: ValueNode = NONE, reverse: ValueNode = FALSE
) -> Result:
    if type(reverse.info.value) is not bool:
        raise Unsupported
    if key.info.value is not None:
        return invoke_prelude(t, ordering.sort_by, target, key, reverse)
    if t.state.info(target).len in (0, 1):
        return NONE
    _ordered(t, target)
    return invoke_prelude(t, ordering.sort, target, reverse)


@intrinsic(sorted)
def _sorted(
    t: Tracer, items: ValueNode, /, *, key: ValueNode = NONE, reverse: ValueNode = FALSE
) -> Result:
    is_keyed = key.info.value is not None and type(reverse.info.value) is bool
    body = ordering.sorted_by if is_keyed else ordering.sorted_
    return invoke_prelude(t, body, iterable(t, items), key, reverse)


def _bounds(t: Tracer, items: ValueNode, lo: ValueNode, hi: ValueNode) -> list[ValueNode]:
    if not is_sequence(t, items):
        raise Unsupported
    bounds = t.integer(lo), length(t, items) if hi.info.value is None else t.integer(hi)
    for bound in bounds:
        t.check(t.value("greater_equal", bound, constant(0)), Reason.RAISE)
    return [number_node(bound) for bound in bounds]


def _bisect(
    search: Any, t: Tracer, a: ValueNode, x: ValueNode, lo: ValueNode = ZERO, hi: ValueNode = NONE
) -> Result:
    return invoke_prelude(t, search, a, x, *_bounds(t, a, lo, hi))


def _insort(
    search: Any, t: Tracer, a: ValueNode, x: ValueNode, lo: ValueNode = ZERO, hi: ValueNode = NONE
) -> Result:
    t.require(a, list)
    return invoke_prelude(t, ordering.insort, Constant(search), a, x, *_bounds(t, a, lo, hi))


@intrinsic(heapq.heapreplace)
def _replace_least(t: Tracer, heap: ValueNode, item: ValueNode, /) -> Result:
    if _is_heap_of_objects(t, heap, item):
        return invoke_prelude(t, ordering.replace_object, heap, item)
    _ordered(t, heap, item)
    return invoke_prelude(t, ordering.heap_replace, heap, item)


@intrinsic(heapq.heappushpop)
def _push_and_pop(t: Tracer, heap: ValueNode, item: ValueNode, /) -> Result:
    if not _is_heap_of_objects(t, heap, item):
        _ordered(t, heap, item)
    return invoke_prelude(t, ordering.heap_push_pop, heap, item)


intrinsic(bisect.bisect_left)(functools.partial(_bisect, ordering.bisect_left))
intrinsic(bisect.bisect_right)(functools.partial(_bisect, ordering.bisect_right))
intrinsic(bisect.insort_left)(functools.partial(_insort, ordering.bisect_left))
intrinsic(bisect.insort_right)(functools.partial(_insort, ordering.bisect_right))
