"""Virtual iterators: making them, advancing them, and knowing how long they are."""

from __future__ import annotations

import array
import collections
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pijit.capture.calls.dispatch import call_special
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.containers import mappings
from pijit.capture.containers.sequences import (
    is_sequence,
    item_at,
    known_items,
    length,
    range_bounds,
)
from pijit.capture.guards.class_lookup import class_lookup
from pijit.capture.guards.inputs import LONGEST_GUARDED
from pijit.capture.state import ITEMS
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import Pending, box, box_copy, is_object
from pijit.capture.values.layouts import layout_of
from pijit.capture.values.mixed_numbers import is_mixed
from pijit.capture.values.native_containers import likely_item
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    ObjectNode,
    Ref,
    StructNode,
    ValueNode,
    as_number,
    number_node,
    parts_of,
    tuple_node,
)
from pijit.capture.values.type_hints import place_of, remember
from pijit.deopt.kinds import (
    BACKWARD,
    DICT_ITERATOR,
    ELEMENTS,
    ENTRY_ITERATOR,
    ENUMERATE,
    EXHAUSTED,
    FORWARD,
    GAPPED_ITERATOR,
    GENERATOR,
    INDICES,
    INSTANCE,
    ITERATORS,
    LIST,
    RANGE,
    RANGE_ITERATOR,
    ROWS,
    SET_ITERATOR,
    STACKED,
    TUPLE,
    VIEW,
    ZIP,
    Emptied,
    End,
    Kind,
)
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.library.protocol import Unsupported, WillRaise
from pijit.profiling.samples import is_users

_TABLES: tuple[Any, ...] = (
    *({}, collections.defaultdict(), collections.Counter(), set(), frozenset()),
    *(collections.deque(), {}.keys(), {}.values(), {}.items(), array.array("d"), bytearray()),
)
_SEQUENCES: tuple[Any, ...] = ([], (), "", "\N{EM DASH}", b"", range(0), reversed([]))
# The class of the real iterator of each container that has no other.
_REAL_ITERATORS: dict[type | None, type] = {type(each): type(iter(each)) for each in _TABLES}
# Advancing one of these runs no Python.
_HARMLESS = frozenset({np.flatiter, *(type(iter(each)) for each in (*_TABLES, *_SEQUENCES))})
LONGEST_UNROLLED = 32
_LONGEST_UNROLLED_NUMBERS = 8
# The data of a range, and of its iterator, that `prange` has made.
INDEPENDENT = "independent"
_LONGEST_UNROLLED_RANGE = 4
_DEEPEST_ITEM = 3


def is_generator(t: Tracer, node: ValueNode) -> bool:
    return parts_of(t.state.view(node), GENERATOR, STACKED) is not None


def is_iterator(t: Tracer, node: ValueNode) -> bool:
    """Whether `advance` can step it without a frame or a call."""
    return parts_of(t.state.view(node), *ITERATORS) is not None


def is_virtual(t: Tracer, node: ValueNode) -> bool:
    return is_iterator(t, node) or is_generator(t, node)


def is_iterable(t: Tracer, node: ValueNode) -> bool:
    """Whether a loop over it is compiled without opaque Python."""
    cls = t.state.class_of(node)
    if cls in _HARMLESS or cls in _REAL_ITERATORS or is_virtual(t, node) or is_sequence(t, node):
        return True
    if t.inputs.has_wrappers and _wrappers().is_wrapper(t, node):
        return True
    return cls is not None and _iterates_by_generator(cls)


def _wrappers() -> Any:
    from pijit.capture.wrappers import routing

    return routing


def _iterates_by_generator(cls: type) -> bool:
    return inspect.isgeneratorfunction(class_lookup(cls, "__iter__"))


def new(t: Tracer, contents: Compound) -> Ref:
    return t.state.allocate(t.next_site(), contents)


def iterate(t: Tracer, node: ValueNode, /) -> ValueNode:
    contents, cls = t.state.view(node), t.state.class_of(node)
    if is_virtual(t, node) or cls in _HARMLESS:
        return node
    if isinstance(contents, Constant) and cls is range:
        bounds = contents.value.start, contents.value.stop, contents.value.step
        contents = Compound(RANGE, tuple(map(Constant, bounds)))
    if (parts := parts_of(contents, RANGE)) is not None:
        assert isinstance(contents, Compound)
        counting = tuple(map(number_node, _counting(t, parts)))
        return new(t, Compound(RANGE_ITERATOR, counting, contents.data))
    if is_sequence(t, node):
        return new(t, Compound(FORWARD, (node, Constant(0))))
    if t.inputs.has_wrappers and _wrappers().is_wrapper(t, node):
        iterator: ValueNode = _wrappers().iterate(t, node)
        return iterator
    table, view = node, "keys"
    if isinstance(contents, Compound) and contents.kind is VIEW:
        table, view = contents.parts[0], str(contents.data)
    if t.state.class_of(table) in mappings.DICTS:
        is_native = isinstance(t.state.view(table), NativeNode)
        if mappings.may_have_gaps(t, table):
            size = number_node(mappings.size(t, table))
            return new(t, Compound(GAPPED_ITERATOR, (table, Constant(0), size, Constant(0)), view))
        keys = None if is_native else mappings.known_keys(t, table)
        if is_native or keys is not None:
            count = mappings.size(t, table) if keys is None else constant(len(keys))
            return new(t, Compound(DICT_ITERATOR, (table, Constant(0), number_node(count)), view))
    is_real_set = cls is set and isinstance(contents, ObjectNode)
    is_table = is_real_set or t.state.class_of(table) in mappings.DICTS
    if is_table and not t.is_differentiating:  # a derivative follows items through real iterators
        size = number_node(mappings.size(t, table))
        return new(t, Compound(ENTRY_ITERATOR, (table, Constant(0), size, size), view))
    if cls and _iterates_by_generator(cls):
        generator = call_special(t, cls, "__iter__", node)
        assert isinstance(generator, Ref)
        return generator
    if cls not in _REAL_ITERATORS:
        raise Unsupported
    real = ObjectNode(box_copy(t, node), cls)
    if cls is set and isinstance(contents, NativeNode):
        # Only a real set knows the order in which CPython would give its items.
        order = ObjectNode(call_function(t, tuple, real, trust=Trust.PURE).value, tuple)
        entry = likely_item(t, contents)
        assert isinstance(entry, Compound)
        remember(t, place_of(t, order), entry.parts[0])
        return new(t, Compound(SET_ITERATOR, (node, Constant(0), order)))
    result = call_function(t, iter, real, trust=Trust.PURE)
    return ObjectNode(result.value, _REAL_ITERATORS[cls])


def _counting(t: Tracer, parts: Any) -> tuple[Value, Value, Value]:
    """A range's bounds, far enough from the ends of int64 that its counter cannot overflow."""
    start, stop, step = range_bounds(t, parts)
    if not (isinstance(step, Const) and abs(step.value) == 1):
        for bound in (stop, step):
            t.check(t.value("less", bound, constant(2**62)), Reason.OVERFLOW)
            t.check(t.value("greater", bound, constant(-(2**62))), Reason.OVERFLOW)
    return start, stop, step


def _next_in_range(t: Tracer, iterator: Compound) -> tuple[ValueNode, ValueNode] | None:
    counter, stop, step = map(t.integer, iterator.parts)
    if iterator.data == INDEPENDENT and not t.is_differentiating:
        t.emit("independent", counter)
    if isinstance(step, Const):
        goes_on = t.value("less" if step.value > 0 else "greater", counter, stop)
    else:
        sides = (t.value(name, counter, stop) for name in ("less", "greater"))
        goes_on = t.value("where", t.value("greater", step, constant(0)), *sides)
    if not t.decide(goes_on):
        return None
    return iterator.parts[0], number_node(t.value("add", counter, step))


def _next_in_sequence(t: Tracer, iterator: Compound) -> tuple[ValueNode, ValueNode] | None:
    sequence, position = iterator.parts[0], t.integer(iterator.parts[1])
    if not is_sequence(t, sequence):
        raise Unsupported("a deque that escaped while it was iterated")
    if iterator.kind is BACKWARD and not t.decide(t.value("greater_equal", position, constant(0))):
        return None
    can_shrink = iterator.kind is FORWARD or t.state.class_of(sequence) is list
    if can_shrink and not t.decide(t.value("less", position, length(t, sequence))):
        return None
    following = t.offset(position, 1 if iterator.kind is FORWARD else -1)
    return item_at(t, sequence, position), number_node(following)


def _next_in_dict(t: Tracer, iterator: Compound) -> tuple[ValueNode, ...] | None:
    table = iterator.parts[0]
    position, count, *cursor = map(t.integer, iterator.parts[1:])
    t.check(t.value("equal", mappings.size(t, table), count), Reason.RAISE)
    if not t.decide(t.value("less", position, count)):
        return None
    places = [position, *(mappings.next_entry(t, table, each) for each in cursor)]
    entry = mappings.entry_at(t, table, places[-1], str(iterator.data))
    return entry, *(number_node(t.offset(each, 1)) for each in places)


def _next_entry(t: Tracer, iterator: Compound) -> tuple[ValueNode, ...] | None:
    if t.is_differentiating:
        raise Unsupported("a table's iterator from outside the derivative")
    table = iterator.parts[0]
    cursor, left, size = map(t.integer, iterator.parts[1:])
    t.check(t.value("equal", mappings.size(t, table), size), Reason.RAISE)
    following, *found = t.emit("object_entry", box(t, table), cursor)
    if not t.decide(t.value("greater_equal", following, constant(0))):
        return None
    t.check(t.value("greater", left, constant(0)), Reason.RAISE)
    item = mappings.expect_entry(t, table, found, str(iterator.data))
    return item, number_node(following), number_node(t.offset(left, -1))


def _next_in_set(t: Tracer, iterator: Compound) -> tuple[ValueNode, ValueNode] | None:
    table, at, order = iterator.parts
    position, count = t.integer(at), length(t, order)
    t.check(t.value("equal", mappings.size(t, table), count), Reason.RAISE)
    if not t.decide(t.value("less", position, count)):
        return None
    return item_at(t, order, position), number_node(t.offset(position, 1))


def _next_index(t: Tracer, iterator: Compound) -> tuple[ValueNode, ValueNode] | None:
    position, size = map(t.integer, iterator.parts)
    if not t.decide(t.value("less", position, size)):
        return None
    return tuple_node(iterator.parts[:1]), number_node(t.offset(position, 1))


def _next_numbered(t: Tracer, iterator: Compound) -> tuple[ValueNode, ValueNode] | None:
    inner, count = iterator.parts
    if (item := advance(t, inner)) is None:
        return None
    return tuple_node((count, item)), number_node(t.offset(t.integer(count), 1))


def _next_zipped(t: Tracer, iterator: Compound) -> ValueNode | None:
    items = []
    for number, inner in enumerate(iterator.parts):
        if (item := advance(t, inner)) is None:
            if iterator.data and (number or any(advance(t, i) for i in iterator.parts[1:])):
                raise WillRaise
            return None
        items.append(item)
    return tuple_node(items)


def _next_in_wrapper(t: Tracer, iterator: Compound) -> tuple[ValueNode, ValueNode] | None:
    step: tuple[ValueNode, ValueNode] | None = _wrappers().step(t, iterator)
    return step


# Each gives the item and then the new values of the parts that move, or None at the end.
_STEPS: dict[Kind, Callable[[Tracer, Compound], tuple[ValueNode, ...] | None]] = {
    RANGE_ITERATOR: _next_in_range,
    FORWARD: _next_in_sequence,
    BACKWARD: _next_in_sequence,
    DICT_ITERATOR: _next_in_dict,
    GAPPED_ITERATOR: _next_in_dict,
    ENTRY_ITERATOR: _next_entry,
    SET_ITERATOR: _next_in_set,
    INDICES: _next_index,
    ENUMERATE: _next_numbered,
    ELEMENTS: _next_in_wrapper,
    ROWS: _next_in_wrapper,
}


def _exhausted(t: Tracer, iterator: Compound) -> Compound:
    """An iterator lets go of a container that it has finished, and does not see it grow."""
    cls = t.state.class_of(iterator.parts[0])
    keeps_its_parts = iterator.kind in (RANGE_ITERATOR, ENUMERATE, INDICES, ELEMENTS, ROWS)
    if keeps_its_parts or cls in (str, bytes, range):
        return iterator
    make = reversed if iterator.kind is BACKWARD else iter
    if iterator.kind in (DICT_ITERATOR, GAPPED_ITERATOR, ENTRY_ITERATOR) and cls is not set:
        return Compound(EXHAUSTED, (), Emptied(getattr(dict, str(iterator.data)), dict))
    cls = tuple if not cls or issubclass(cls, tuple) else cls
    return Compound(EXHAUSTED, (), Emptied(make, cls))


def advance(t: Tracer, ref: ValueNode) -> ValueNode | None:
    """The next item, or None on the path where there is none."""
    iterator = t.state.view(ref)
    if not (isinstance(iterator, Compound) and iterator.kind in ITERATORS):
        raise Deoptimise(
            Reason.UNSUPPORTED, "an iterator that escaped while another was reading it"
        )
    if iterator.kind is ZIP:
        return _next_zipped(t, iterator)
    if iterator.kind is EXHAUSTED:
        return None
    if (step := _STEPS[iterator.kind](t, iterator)) is None:
        t.state.update(ref, _exhausted(t, iterator))
        return None
    parts, (item, *moved) = list(iterator.parts), step
    for position, part in zip(iterator.kind.moving, moved, strict=True):
        parts[position] = part
    t.state.update(ref, replace(iterator, parts=tuple(parts)))
    return item


def advance_real(t: Tracer, iterator: ValueNode) -> Pending | None:
    trust = Trust.WRITES if t.state.class_of(iterator) in _HARMLESS else Trust.OPAQUE
    item = call_function(t, next, iterator, Constant(End), trust=trust)
    return None if t.decide(is_object(t, box(t, item), End)) else item


def _skeleton(t: Tracer, node: ValueNode, depth: int = 0) -> Any:
    """Its nest of tuples, lists and instances, if it holds only numbers and instances."""
    contents = t.state.view(node)
    if isinstance(contents, StructNode):
        return StructNode
    if isinstance(contents, ObjectNode):
        return object if contents.cls and is_users(contents.cls) else None
    if as_number(contents) or is_mixed(contents):
        return float
    kinds = (TUPLE, LIST, INSTANCE) if t.plans.has_structs else (TUPLE, LIST)
    if not isinstance(contents, Compound) or contents.kind not in kinds or depth > _DEEPEST_ITEM:
        return None
    if contents.kind is LIST and len({part.info.type for part in contents.parts}) > 1:
        return None  # as a native list it would forget which of its numbers are ints
    inner = tuple(_skeleton(t, part, depth + 1) for part in contents.parts)
    return None if None in inner else (contents.kind, contents.data, inner)


def count_like_items(t: Tracer, node: ValueNode) -> int:
    """How many items an iterator has left, if one version of a loop's body could take them all.

    Unrolling makes constants of them, which a derivative or a whole graph may not do without.
    """
    if inner := parts_of(t.state.view(node), ENUMERATE, ZIP):
        return min((count_like_items(t, p) for p in inner if isinstance(p, Ref)), default=0)
    parts = parts_of(t.state.view(node), FORWARD)
    if parts is None or t.is_differentiating or t.fullgraph:
        return 0
    items, position = known_items(t, parts[0]) or (), parts[1].info.value
    skeletons = {_skeleton(t, item) for item in items}
    are_alike = len(skeletons) == 1 and None not in skeletons
    return len(items) - position if are_alike and type(position) is int else 0


def is_worth_unrolling(t: Tracer, node: ValueNode, builds: bool) -> bool:
    """Whether a loop over this is short and its items are better known one by one.

    A short range is unrolled only by a loop that `builds` a container, which then stays virtual.
    """
    iterator = t.state.view(node)
    if not isinstance(iterator, Compound):
        return False
    if iterator.kind in (ZIP, ENUMERATE, GENERATOR):
        inner = (part for part in iterator.parts if isinstance(part, Ref))
        builds = builds or iterator.kind is GENERATOR
        return any(is_worth_unrolling(t, part, builds) for part in inner)
    known = [part.info.value for part in iterator.parts]
    if iterator.kind is RANGE_ITERATOR:
        is_known = all(type(bound) is int for bound in known)
        return builds and is_known and len(range(*known)[:99]) <= _LONGEST_UNROLLED_RANGE
    if iterator.kind not in (FORWARD, BACKWARD, DICT_ITERATOR) or type(known[1]) is not int:
        return iterator.kind is EXHAUSTED
    container = t.state.view(iterator.parts[0])
    if iterator.kind is DICT_ITERATOR:
        return not isinstance(container, NativeNode)
    if isinstance(container, ArrayNode):
        count = t.state.info(container).len
        return t.frame.in_prelude and count is not None and count <= _LONGEST_UNROLLED_NUMBERS
    if (items := parts_of(container, TUPLE, LIST)) is not None:
        layouts = {layout_of(item) for item in items}
        is_uniform = len(layouts) == 1 and None not in layouts
        return len(items) <= (_LONGEST_UNROLLED_NUMBERS if is_uniform else LONGEST_UNROLLED)
    source = t.inputs.source_of(container) if t.state.class_of(container) is list else None
    if source is None or not t.is_unwritten(ITEMS):
        return False
    are_numbers = all(type(item) in (int, float) for item in source.example)
    most = _LONGEST_UNROLLED_NUMBERS if are_numbers else LONGEST_GUARDED
    return len(source.example) <= most and t.inputs.fix_length(source)
