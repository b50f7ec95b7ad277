"""Activity analysis: a value needs a derivative if it is both varied and useful.

It is varied if it may depend on an input of the region, and useful if an output may depend on it.
Each is reachability in one dependence graph, forwards from the inputs or back from the outputs.

    %x = watch %x0, %r                      active
    %c = exp %k                             useful, but not varied
    %y = multiply %x, %c                    active
    %z = sin %x                             varied, but not useful
    %e = derived %r, %y

The graph ignores the order of ops, and has one node for a whole alias class that is written, so it
can only find too much. That costs a tangent of zero or a refusal, never a wrong derivative. Objects
take part, so that a value which passes through Python is traced to the op that lost it. What opaque
Python can reach by itself is not seen here, and is checked at run time.

Integers, bools and the results of step functions are never active.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

from pijit.autodiff.analysis.calls import (
    callee_of,
    fills,
    is_bookkeeping,
    is_opaque,
    may_keep,
    may_remember,
    moves,
    number_boxed_by,
    prefix_of,
)
from pijit.autodiff.analysis.external_calls import external_call
from pijit.autodiff.regions import Region, Wrapped, may_follow
from pijit.ir.analysis.aliases import AliasClasses, field_types, is_container, item_of, root_of
from pijit.ir.analysis.control_flow import reach
from pijit.ir.graph import Const, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import subroutines
from pijit.ir.ops.derivatives import custom_parts, moved_by
from pijit.ir.ops.partials import STEPS, name_of
from pijit.ir.ops.subroutines import Subroutine
from pijit.ir.ops.table import Place
from pijit.ir.terms import is_array, is_inexact
from pijit.ir.traits import loads_record, slot_loaded, slot_stored, stores_record, writes_elements
from pijit.ir.types import OBJECT, Dict, List, Type

Node = Hashable

_ANYWHERE = "whatever opaque Python can reach"
_REMEMBERED = "the globals of opaque Python"
_HEAP_ARRAYS = "the arrays in Python objects"
_WEIGHTS = "the captured weights"


def _carries(value: Value) -> bool:
    return not isinstance(value, Const) and (is_inexact(value.type) or value.type == OBJECT)


def is_step(op: Op) -> bool:
    """Whether the op's derivative is zero, whatever its operands'."""
    return op.name == "stop_gradient" or name_of(op) in STEPS


def heap_place(op: Op) -> Hashable:
    """The kind of place that a heap op reads or writes."""
    slot = slot_stored(op) or slot_loaded(op)
    name = op.operands[1] if slot is Place.ATTRIBUTES else None
    return slot, name.value if isinstance(name, Const) else None


class Activity:
    """An alias class that is written is one node, and so is a field of a container."""

    def __init__(self, region: Region, inputs: Sequence[Value]) -> None:
        self.classes = AliasClasses(region.blocks)
        self._region, self._inputs = region, set(inputs)
        self._homes = region.homes()
        self._after_opaque = may_follow(region.blocks, lambda op: is_opaque(op) and not moves(op))
        self._after_remembering = may_follow(region.blocks, may_remember)
        onward: dict[Node, list[Node]] = defaultdict(list)
        backward: dict[Node, list[Node]] = defaultdict(list)
        for source, target in self._links():
            onward[source].append(target)
            backward[target].append(source)
        starts = [*map(self._node, inputs)]
        if any(watch.op and "key" in watch.op.attrs for watch in inputs):
            starts.append(_WEIGHTS)
        self._onward, self._backward = onward, backward
        self._varied = reach(starts, onward.__getitem__)
        self._useful = reach(map(self._node, region.outputs), backward.__getitem__)
        self._active = self._varied & self._useful
        flows = (self._flow(op) for op in region.ops() if _computes_objects(op))
        made = [n for sources, targets in flows if self._varied & {*sources} for n in targets]
        self._computed = reach(made, onward.__getitem__)

    def __contains__(self, value: Value) -> bool:
        if is_container(value):
            return bool(self.fields(value))
        return _carries(value) and self._node(value) in self._active

    def is_varied(self, value: Value) -> bool:
        return _carries(value) and self._node(value) in self._varied

    def is_useful(self, value: Value) -> bool:
        """Whether an output may depend on the value."""
        return _carries(value) and self._node(value) in self._useful

    def is_result_used(self, call: Op) -> bool:
        """As `is_useful`, and also for a call whose rule takes its arguments for the sources."""
        return self.is_useful(call.result) or call in self._with_rules

    @functools.cached_property
    def _with_rules(self) -> set[Op]:
        unboxes = (op for op in self._region.ops() if op.name == "unbox")
        calls = (external_call(op) for op in unboxes if self.is_useful(op.result))
        return {call.op for call in calls if call}

    @property
    def reads_heap_after_calls(self) -> bool:
        """Whether an output may depend on what opaque Python has left in an object."""
        return _ANYWHERE in self._useful

    def before(self, values: Iterable[Value]) -> Callable[[Value], bool]:
        """Tells whether a value is one of these, or one that they may depend on."""
        found = reach(self._nodes(values), self._backward.__getitem__)
        return lambda value: self._node(value) in found

    def after(self, values: Iterable[Value]) -> Callable[[Value], bool]:
        """Tells whether a value is one of these, or may depend on one."""
        found = reach(self._nodes(values), self._onward.__getitem__)
        return lambda value: self._node(value) in found

    def is_computed(self, value: Value) -> bool:
        """Whether the object may hold a number that Python made from a differentiated one."""
        return self._node(value) in self._computed

    def fields(self, container: Value) -> list[int]:
        """The positions of the container's active fields, and of those that hold such a one."""
        return self.fields_of(self.classes.of(container), container.type)

    def fields_of(self, alias_class: Hashable, type: Type) -> list[int]:
        return [
            n
            for n, field in enumerate(field_types(type))
            if not self._active.isdisjoint(self._in_field(alias_class, n, field))
        ]

    def _in_field(self, alias_class: Hashable, position: int, type: Type) -> Iterator[Node]:
        if not isinstance(type, List | Dict):
            yield "field", alias_class, position
            return
        for n, field in enumerate(field_types(type)):
            yield from self._in_field(self.classes.field_of(alias_class, position), n, field)

    def _node(self, value: Value) -> Node:
        if isinstance(value, Const):
            return "constant", id(value.value)
        is_one = value.type == OBJECT or self.classes.is_written(value)
        return self.classes.of(value) if is_one else value

    def _field(self, container: Value, position: int) -> Node:
        return "field", self.classes.of(container), position

    def _nodes(self, values: Iterable[Value], is_owner: bool = False) -> Iterator[Node]:
        for value in values:
            if is_container(value):
                for n, field in enumerate(field_types(value)):
                    yield from self._in_field(self.classes.of(value), n, field)
            elif _carries(value) or (value.type == OBJECT and is_owner):
                yield self._node(value)

    def _links(self) -> Iterator[tuple[Node, Node]]:
        for block in self._region.blocks:
            for edge in self._region.edges(block):
                pairs = [(a, p) for a, p in edge.bindings() if _carries(a)]
                yield from ((self._node(a), self._node(p)) for a, p in pairs)
            for op in block.ops:
                if stores_record(op) or loads_record(op):
                    yield from self._item_links(op)
                elif op.name == "invoke":
                    read = sources_of_results(op, self._region.level)
                    for result, positions in zip(op.results, read, strict=True):
                        given = self._nodes(op.operands[n] for n in positions)
                        yield from ((node, self._node(result)) for node in given)
                else:
                    sources, targets = self._flow(op)
                    yield from ((source, target) for source in sources for target in targets)
                    yield from self._links_back(op)

    def _links_back(self, op: Op) -> Iterator[tuple[Node, Node]]:
        """What is put in a part of an object is in that object too."""
        if slot_loaded(op) and op not in self._region.followed:
            yield from ((self._node(op.result), node) for node in self._owners(op.operands[:1]))
        elif moves(op):
            yield from ((self._node(op.result), node) for node in self._owners(callee_of(op)[1]))

    def _owners(self, values: Iterable[Value]) -> Iterator[Node]:
        return self._nodes(v for v in values if v.type == OBJECT and not made_by(v, "box"))

    def _item_links(self, op: Op) -> Iterator[tuple[Node, Node]]:
        for position, value in enumerate(item_of(op)):
            if _carries(value):
                field, node = self._field(op.operands[0], position), self._node(value)
                yield (node, field) if stores_record(op) else (field, node)

    def _flow(self, op: Op) -> tuple[list[Node], list[Node]]:
        """What the op reads, and what it gives or changes."""
        if is_step(op) or is_bookkeeping(op) or self._inputs.intersection(op.results):
            return [], []
        if op.name == "unbox" and op in self._region.followed:
            return [], []
        sources = list(self._nodes(_read_by(op, self._region.opening)))
        if op.name == "watch" and op.result.type == OBJECT:
            sources.append(_WEIGHTS)
        targets = list(self._nodes(value for value in op.results if not is_container(value)))
        if writes_elements(op):
            targets += self._nodes(op.operands[:1])
            if is_from_heap(op.operands[0]):
                targets.append(_HEAP_ARRAYS)
        elif op.name == "unbox" and is_array(op.result) and is_from_heap(op.result):
            sources.append(_HEAP_ARRAYS)
        elif slot_stored(op):
            sources = list(self._nodes(op.operands[1:]))
            targets += self._nodes(op.operands[:1], is_owner=True)
            # An older object is told apart from the others at run time.
            if op.operands[0] in self._homes:
                targets.append(heap_place(op))
        elif slot_loaded(op):
            owner = list(self._nodes(op.operands[:1], is_owner=True))
            sources = [heap_place(op)] + ([] if op in self._region.followed else owner)
            if self._after_opaque(op):
                sources.append(_ANYWHERE)
        elif is_opaque(op) and not moves(op):
            sources.append(_WEIGHTS)
            targets.append(_ANYWHERE)
        if may_remember(op):
            if self._after_remembering(op):
                sources.append(_REMEMBERED)
            targets.append(_REMEMBERED)
        if fills(op):
            targets += self._owners(op.operands[1:2])
        elif may_keep(op) and not moves(op):
            targets += self._owners(op.operands[prefix_of(op) :])
        return sources, targets


_SOURCES: WeakKeyDictionary[Subroutine, dict[int | None, list[list[int]]]] = WeakKeyDictionary()


def sources_of_results(call: Op, level: int | None) -> list[list[int]]:
    """For each result of an `invoke`, the positions of the operands that may move it."""
    callee = subroutines.callee_of(call)
    if level not in (known := _SOURCES.setdefault(callee, {})):
        inputs = [n for n, value in enumerate(callee.graph.inputs) if is_inexact(value.type)]
        wrapped = Wrapped(callee, level, inputs, ())
        activity = Activity(wrapped.region(), list(wrapped.watches.values()))
        befores = (activity.before([result]) for result in wrapped.ending.operands)
        known[level] = [[n for n in inputs if test(wrapped.watches[n])] for test in befores]
    return known[level]


def _computes_objects(op: Op) -> bool:
    """Whether the op may make objects for numbers or arrays, other than by a `box` of each."""
    if op.name in ("call", "call_pure"):
        return not (moves(op) or number_boxed_by(op))
    if op.name == "watch":
        return op.result.type == OBJECT
    return op.name == "box" and is_container(op.operands[0])


def container_of_item(value: Value) -> Value:
    """The outermost list or tuple from which an object was taken, or else the object."""
    while item := made_by(value, "object_item"):
        value = item.operands[0]
    return value


def is_from_heap(array: Value) -> bool:
    """Whether the array was found in a Python object, where it may be found again."""
    op = root_of(array).op
    if op is None or op.name != "unbox":
        return False
    call = made_by(container_of_item(op.operands[0]), "call", "call_pure")
    return not call or bool(moves(call))


def _read_by(op: Op, opening: Op) -> Sequence[Value]:
    if op.name == "custom":
        return custom_parts(op)[1]
    if op.name == "derived_as":
        return (moved_by(op, opening),)
    if call := external_call(op):
        return call.array, *call.others
    return op.operands
