"""Tuples, lists and deques: making, subscripting, joining and searching them."""

from __future__ import annotations

import operator
import types
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.capture.calls.dispatch import apply, intrinsic
from pijit.capture.calls.inlining import Result, invoke_prelude
from pijit.capture.calls.pure_builtins import holds_containers, is_plain, is_uniform
from pijit.capture.calls.python_calls import Trust, call_function, call_python
from pijit.capture.containers.mappings import new_container
from pijit.capture.containers.sequences import (
    FAR,
    holds_instances,
    is_real,
    is_sequence,
    item_at,
    known_items,
    length,
    position_in,
    real_slice,
    splice,
)
from pijit.capture.control.conditions import compares_by_identity, condition_of, require_comparable
from pijit.capture.grad.fallbacks import call_decomposition
from pijit.capture.guards.variable_reads import class_member, require_inherited
from pijit.capture.intrinsics.iteration import iterable
from pijit.capture.intrinsics.overloads import users_class
from pijit.capture.observable.lifetimes import overwrite
from pijit.capture.prelude import containers
from pijit.capture.state import ITEMS
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, box_copy, has_own_ops
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.native_containers import likely_item, lower, stored_fields
from pijit.capture.values.nodes import (
    EMPTY_TUPLE,
    LONGEST_TUPLE,
    NONE,
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    ObjectNode,
    ValueNode,
    as_number,
    number_node,
    parts_of,
    tuple_node,
)
from pijit.capture.values.type_hints import place_of, remember
from pijit.deopt.kinds import LIST, RANGE, SLICE, TUPLE
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const
from pijit.library.protocol import Unsupported, WillRaise
from pijit.library.registry import look_up

_LONGEST_REPEAT = 8
_POINTER = 8
# What a slice's start and stop are taken to be if they are None: going forward, and backward.
_FAR_ENDS = ((0, FAR), (FAR, -FAR))


def new_list(t: Tracer, items: Sequence[ValueNode]) -> ValueNode:
    return t.allocate(Compound(LIST, tuple(items)))


def _known_integer(t: Tracer, node: ValueNode) -> Any:
    value = node.info.value
    if value is UNKNOWN and (fixed := t.specialise(t.integer(node))) is not None:
        return fixed
    return value if value is None or isinstance(value, int | np.integer) else UNKNOWN


def _with_real_items(t: Tracer, items: ValueNode) -> ValueNode:
    """A real sequence of the same items, which is a copy if the original can then stay native."""
    contents = t.state.view(items)
    if (parts := parts_of(contents, LIST)) is not None:
        return tuple_node(parts)
    if not isinstance(contents, NativeNode) or holds_containers(contents):
        return items
    t.origins.show_items(contents.site)
    remember(t, copied := box_copy(t, contents), likely_item(t, contents), is_item=True)
    return ObjectNode(copied, list)


@intrinsic(list, list.copy)
def _list(t: Tracer, items: ValueNode = EMPTY_TUPLE, /) -> Result:
    if (known := known_items(t, items)) is not None:
        return new_list(t, known)
    if holds_instances(t, items):
        return real_slice(t, items)
    if parts_of(items, RANGE):
        t.check_allocation(_POINTER, [length(t, items)])
    return invoke_prelude(t, containers.to_list, iterable(t, items))


@intrinsic(tuple)
def _tuple(t: Tracer, items: ValueNode = EMPTY_TUPLE, /) -> Result:
    if t.state.class_of(items) is tuple:
        return items
    if (known := known_items(t, items)) is not None:
        return tuple_node(known)
    if t.state.class_of(items) is list and has_own_ops(t):
        return real_slice(t, _with_real_items(t, items), cls=tuple)
    if t.state.class_of(items) is list:
        return call_function(t, tuple, items, trust=Trust.PURE, cls=tuple)
    count = t.state.info(items).len
    if isinstance(items, ArrayNode) and count is not None and count <= _LONGEST_REPEAT:
        return tuple_node([item_at(t, items, constant(index)) for index in range(count)])
    return invoke_prelude(t, containers.to_tuple, iterable(t, items))


@intrinsic(tuple.__new__)
def _named_tuple(t: Tracer, cls: ValueNode, items: ValueNode, /) -> Result:
    kind, known = cls.info.value, known_items(t, items)
    if known is None or not (isinstance(kind, type) and t.inputs.is_plain_tuple(kind)):
        raise Unsupported
    return tuple_node(known, kind)


@intrinsic(deque)
def _deque(t: Tracer, items: ValueNode = EMPTY_TUPLE, /, maxlen: ValueNode = NONE) -> Result:
    most = _known_integer(t, maxlen)
    if most is UNKNOWN or (most is not None and most < 1):
        raise Unsupported
    empty = new_container(t, deque, most and int(most))
    return invoke_prelude(t, containers.extended, empty, iterable(t, items))


def _plain_slice(bounds: Sequence[ValueNode]) -> Compound:
    """A slice for a real list, whose bounds run no Python."""
    if not all(as_number(bound) or bound.info.value is None for bound in bounds):
        raise Unsupported
    return Compound(SLICE, tuple(bounds))


def _integer_bounds(t: Tracer, bounds: Sequence[ValueNode]) -> list[ValueNode]:
    """A slice's bounds, with a far end in place of each that is left out."""
    step = t.integer(t.integer_or(bounds[2], 1))
    t.check(t.value("not_equal", step, constant(0)), Reason.RAISE)
    is_forward = t.value("greater", step, constant(0))
    far = [t.value("where", is_forward, constant(end), constant(other)) for end, other in _FAR_ENDS]
    ends = [
        far[n] if end.info.value is None else t.integer(end) for n, end in enumerate(bounds[:2])
    ]
    return [number_node(value) for value in (*ends, step)]


def _slice_of(t: Tracer, sequence: ValueNode, bounds: Sequence[ValueNode]) -> Result:
    cls = t.state.class_of(sequence)
    if (items := known_items(t, sequence)) is not None:
        known = [_known_integer(t, bound) for bound in bounds]
        if all(bound is not UNKNOWN for bound in known) and known[2] != 0:
            cut = items[slice(*known)]
            if cls is tuple and len(cut) == len(items) and known[2] in (None, 1):
                return sequence
            return new_list(t, cut) if cls is list else tuple_node(cut)
    if cls is not list:
        raise Unsupported
    if isinstance(t.state.view(sequence), NativeNode):
        return invoke_prelude(t, containers.sliced, sequence, *_integer_bounds(t, bounds))
    if is_real(t, sequence, list):
        return real_slice(t, sequence, [*map(t.integer, _integer_bounds(t, bounds))])
    key = _plain_slice(bounds)
    return call_function(t, operator.getitem, sequence, key, trust=Trust.PURE, cls=list)


@intrinsic(operator.getitem)
def _get(t: Tracer, sequence: ValueNode, key: ValueNode, /) -> Result:
    if isinstance(sequence, ArrayNode) or not is_sequence(t, sequence):
        raise Unsupported
    if (bounds := parts_of(key, SLICE)) is not None:
        return _slice_of(t, sequence, bounds)
    return item_at(t, sequence, position_in(t, sequence, key))


def _replace_slice(
    t: Tracer, target: ValueNode, bounds: Sequence[ValueNode], items: ValueNode
) -> Result:
    t.require(target, list)
    t.require(items, list, tuple, range)
    if is_real(t, target, list) and t.state.class_of(items) is not range:
        splice(t, target, [*map(t.integer, _integer_bounds(t, bounds))], _with_real_items(t, items))
        return NONE
    if isinstance(t.state.view(target), ObjectNode):
        key = _plain_slice(bounds)
        if is_plain(t, items, containers=True):  # a copy, so that the original may stay native
            items = ObjectNode(call_function(t, list, items, trust=Trust.PURE).value, list)
        call_function(t, operator.setitem, target, key, items, trust=Trust.DISCARDS)
        return NONE
    # What is put in place of a slice is most often made from slices, and is as long.
    given = *_integer_bounds(t, bounds), items, Constant(t.state.info(items).len is None)
    return invoke_prelude(t, containers.assign_slice, target, *given)


@intrinsic(containers.is_as_usual)
def _is_as_usual(t: Tracer, condition: ValueNode, /) -> Result:
    if t.fullgraph or not has_own_ops(t) or not t.can_exit or t.has_failed(Reason.DOMAIN):
        return condition
    t.check(condition_of(t, condition), Reason.DOMAIN)
    return Constant(True)


@intrinsic(operator.setitem, on=[list, deque])
def _set(t: Tracer, target: ValueNode, key: ValueNode, value: ValueNode, /) -> Result:
    if not is_sequence(t, target):
        raise Unsupported
    if (bounds := parts_of(key, SLICE)) is not None:
        return _replace_slice(t, target, bounds, value)
    position = position_in(t, target, key)
    items = parts_of(t.state.view(target), LIST)
    if items is not None and isinstance(position, Const):
        changed = (*items[: position.value], value, *items[position.value + 1 :])
        t.state.update(target, Compound(LIST, changed))
    elif isinstance(stored := lower(t, target, value), NativeNode):
        t.emit("list_set", stored.value, position, *stored_fields(t, stored, value))
    else:
        t.require(stored, list)
        overwrite(t, "object_set_item", box(t, stored), position, box(t, value))
        remember(t, place_of(t, stored), value)
        t.mark_written(ITEMS)
    return NONE


@intrinsic(operator.add)
@intrinsic(operator.iadd, on=[tuple])
def _add(t: Tracer, left: ValueNode, right: ValueNode, /) -> Result:
    first, second = parts_of(left, TUPLE), parts_of(right, TUPLE)
    if first is not None and second is not None:
        require_inherited(t, left, "__add__")
        require_inherited(t, right, "__radd__")
        # CPython gives back an exact tuple to which nothing is added.
        if not (first and second) and t.state.class_of(kept := left if first else right) is tuple:
            return kept
        return tuple_node((*first, *second))
    t.require(left, list)
    t.require(right, list)
    first, second = known_items(t, left), known_items(t, right)
    if first is not None and second is not None and len(first) + len(second) <= LONGEST_TUPLE:
        return new_list(t, (*first, *second))
    return invoke_prelude(t, containers.concatenated, left, right)


@intrinsic(operator.mul)
def _repeat(t: Tracer, left: ValueNode, right: ValueNode, /) -> Result:
    sequence, times = (right, left) if as_number(left) else (left, right)
    t.require(sequence, list, tuple)
    t.require(times, int)
    if (items := known_items(t, sequence)) is None:
        raise Unsupported
    is_list = t.state.class_of(sequence) is list
    count = times.info.value if is_list and len(items) == 1 else _known_integer(t, times)
    if count == 1 and not is_list:
        return sequence
    if count is not UNKNOWN and count * len(items) <= _LONGEST_REPEAT:
        return new_list(t, [*items] * count) if is_list else tuple_node([*items] * count)
    if not (is_list and len(items) == 1):
        raise Unsupported
    t.check_allocation(_POINTER, [t.integer(times)])
    return invoke_prelude(t, containers.repeated, items[0], times)


@intrinsic(np.array, np.asarray)
def _array_of_lists(t: Tracer, rows: ValueNode, /, **options: ValueNode) -> Result:
    """Outside a derivative, NumPy is given a copy of nested lists, or of ints and floats."""
    contents = t.state.view(rows)
    if not (isinstance(contents, NativeNode) and not is_uniform(contents)):
        raise Unsupported
    with t.attempt():
        return call_decomposition(t, look_up(np.array), [rows], options)
    if contents.cls is not list or not all(is_plain(t, value) for value in options.values()):
        raise Unsupported
    return call_python(t, Constant(np.array), [rows], options, Trust.WARNS)


def _has_own_equality(t: Tracer, node: ValueNode) -> bool:
    cls = users_class(t, node)
    return cls is not None and type(class_member(t, cls, "__eq__")) is types.FunctionType


@intrinsic(containers.matches)
def _matches(t: Tracer, item: ValueNode, wanted: ValueNode, /) -> Result:
    if _has_own_equality(t, wanted):
        return invoke_prelude(t, containers.matches, item, wanted)
    return apply(t, operator.eq, item, wanted)


def _search(
    body: Any, t: Tracer, items: ValueNode, wanted: ValueNode, /, *more: ValueNode
) -> Result:
    if t.state.class_of(items) not in (list, tuple, deque) or not is_sequence(t, items):
        raise Unsupported
    if not (compares_by_identity(t, wanted) or _has_own_equality(t, wanted)):
        require_comparable(t, wanted)
    return invoke_prelude(t, body, items, wanted, *more)


@intrinsic(operator.contains)
def _contains(t: Tracer, items: ValueNode, wanted: ValueNode, /) -> Result:
    if items.info.value is not UNKNOWN and wanted.info.value is not UNKNOWN:
        with t.attempt():
            require_comparable(t, items)
            return Constant(wanted.info.value in items.info.value)
    return _search(containers.contains, t, items, wanted)


def _search_or_raise(
    body: Any, t: Tracer, items: ValueNode, wanted: ValueNode, /, *more: ValueNode
) -> Result:
    if known_items(t, items) in ((), []):
        raise WillRaise
    return _search(body, t, items, wanted, *more)


@intrinsic(list.index, tuple.index)
def _index(t: Tracer, items: ValueNode, wanted: ValueNode, /, *bounds: ValueNode) -> Result:
    if not bounds:
        return _search_or_raise(containers.index_of, t, items, wanted)
    if len(bounds) > 2:
        raise WillRaise
    start, stop, *_ = *map(t.integer, bounds), constant(FAR)
    given = number_node(start), number_node(stop)
    return _search_or_raise(containers.index_between, t, items, wanted, *given)


@intrinsic(list.remove)
def _remove(t: Tracer, items: ValueNode, wanted: ValueNode, /) -> Result:
    return _search_or_raise(containers.remove, t, items, wanted)


@intrinsic(list.count, tuple.count)
def _count(t: Tracer, items: ValueNode, wanted: ValueNode, /) -> Result:
    return _search(containers.count_of, t, items, wanted)
