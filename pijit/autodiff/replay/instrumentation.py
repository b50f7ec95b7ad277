"""Instruments a derivative's graph, so that it fills an `UndoLog`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import pijit.autodiff.replay.undo_log as undo_log
from pijit.autodiff.analysis.activity import is_from_heap
from pijit.autodiff.analysis.calls import callee_of, carries, is_opaque, moves
from pijit.autodiff.replay.places import (
    Attribute,
    Elements,
    Entry,
    Items,
    Place,
    Stream,
    attribute_places,
    contents_of,
    memory_of,
    places_of,
)
from pijit.errors import Reason
from pijit.ir.analysis.aliases import AliasClasses
from pijit.ir.builder import constant_object
from pijit.ir.graph import Const, Graph, Op, Value
from pijit.ir.matching import is_immortal, made_by
from pijit.ir.ops import OPS
from pijit.ir.ops.table import HEAP
from pijit.ir.ops.table import Place as Kind
from pijit.ir.terms import Emitter, is_array
from pijit.ir.traits import holds_operands, slot_stored, writes_elements
from pijit.ir.types import OBJECT
from pijit.runtime.guards import Guards
from pijit.runtime.reachability import is_trusted, is_trusted_table

# A function that gives the places of an object, and that object.
Reading = tuple[Any, Value]


def _one(kind: type[Place]) -> Any:
    return lambda *address: [kind(*address)]


def _named(kind: Any, name: Any) -> Any:
    return lambda owner: kind(owner, name)


def _new_items(values: list[Any]) -> list[Place]:
    return [Items(values, list.__len__(values))]


def _if_view(array: Any) -> list[Place]:
    return [] if array.base is None else [Elements(array)]


_ENTRY, _STREAM, _ELEMENTS = _one(Entry), _one(Stream), _one(Elements)
# For each kind of slot: how many operands of a store say which it is, and what gives its places.
_SLOTS: dict[Kind, tuple[int, Any]] = {
    Kind.ATTRIBUTES: (2, attribute_places),
    Kind.CELLS: (1, _one(Attribute)),
    Kind.DICTS: (2, _ENTRY),
    Kind.SEQUENCES: (1, _one(Items)),
}
_CONTAINER_READS = (
    "object_entry",
    "object_item",
    "object_length",
    "buffer_length",
    "object_lookup",
    "object_contains",
)


def guarded_readings(graph: Graph, guards: Guards) -> list[Reading]:
    """What the guards read for the code. The objects that they look into become its inputs."""
    if not any(map(is_opaque, graph.ops())):
        return []

    @functools.cache
    def owner(register: int) -> Value:
        guards.input(register)
        graph.inputs.append(value := Value(OBJECT))
        return value

    readings: list[Reading] = []
    for kind, registers, objects in guards.steps():
        if kind == "global" and not is_trusted_table(objects[1]):
            readings.append((_named(_ENTRY, objects[0]), constant_object(objects[1])))
        elif kind == "class_attribute" and not is_trusted(objects[1]):
            readings.append((_named(attribute_places, objects[0]), constant_object(objects[1])))
        elif kind in ("attribute", "lookup"):
            places = attribute_places if kind == "attribute" else _ENTRY
            readings.append((_named(places, objects[0]), owner(registers[0])))
        elif kind in ("cell", "item", "length", "keys"):
            readings.append((contents_of, owner(registers[0])))
    return list(dict.fromkeys(readings))


def record_effects(graph: Graph, guarded: list[Reading], *, reports_errors: bool) -> None:
    """For an optimised graph. One that changes nothing older than its run is left as it is."""
    saves, calls = [*_saves(graph)], [op for op in graph.ops() if _is_users(op, "call")]
    if not (saves or calls or reports_errors):
        return
    instrumenter = _Instrumenter(graph)
    if any(map(is_opaque, calls)):
        instrumenter.watch([*guarded, *_readings(graph)])
        instrumenter.own(graph)
    for before, kind, address in saves:
        instrumenter.save(before, kind, address)
    for op in calls:
        assert op.exit
        prefix = len(op.operands) - 1 - len(callee_of(op)[1])
        once = undo_log.Once(op.exit.site, prefix, not is_opaque(op), bool(moves(op)), carries(op))
        op.operands = constant_object(once), *op.operands


def _is_users(op: Op, name: str) -> bool:
    return op.name == name and op.exit is not None and op.exit.reason is not Reason.DERIVATIVE


class _Instrumenter(Emitter):
    """Emits the calls that tell the undo log what native code does."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._homes = {op: block for block in graph.blocks() for op in block.ops}
        self._first, self._inputs, self._done = graph.entry.ops[0], set(graph.inputs), set[Any]()
        # The op before which each value is first at hand.
        self._starts = {v: b.ops[0] for b in graph.blocks() for v in b.parameters}
        for block in graph.blocks():
            for op, following in zip(block.ops, block.ops[1:], strict=False):
                self._starts |= dict.fromkeys(op.results, following)
        self._tell(self._first, undo_log.Begin())

    def _tell(self, op: Op, function: Any, *arguments: Any) -> None:
        with self.before(self._homes[op], op):
            self.call(function, *arguments)

    def watch(self, readings: list[Reading]) -> None:
        """An object is noted where it is had, and not in each iteration of a loop that reads it."""
        groups: dict[Op, list[Reading]] = {}
        for reading in dict.fromkeys(readings):
            groups.setdefault(self._starts.get(reading[1], self._first), []).append(reading)
        for op, group in groups.items():
            kinds, owners = zip(*group, strict=True)
            self._tell(op, undo_log.watch, kinds, *owners)

    def own(self, graph: Graph) -> None:
        ops = [*self._homes]
        keepers = [op for op in ops if is_opaque(op) or holds_operands(op)]
        keepers += [op for op in ops if op.name == "call_pure" and moves(op)]
        shown = {value for op in keepers for value in op.operands}
        shown.update(v for block in graph.blocks() for edge in block.edges for v in edge.arguments)
        for op in ops:
            if _makes_object(op) and op.result in shown:
                self._tell(self._starts[op.result], undo_log.own, op.result)
        for op in ops:
            if slot_stored(op) and not is_immortal(op.operands[-1]):
                owner, *key, value = op.operands
                unnamed = "" if slot_stored(op) is Kind.CELLS else None  # None is a list's end
                name = key[0] if key else unnamed
                self._tell(op, undo_log.share, owner, name, value)

    def save(self, before: Op | None, kind: Any, address: tuple[Value, ...]) -> None:
        # What is known on entry is saved there, and not in each iteration of a loop.
        is_known = all(isinstance(v, Const) or v in self._inputs for v in address)
        op = self._first if before is None or is_known else before
        key = op, kind, *(id(v.value) if isinstance(v, Const) else v for v in address)
        if key not in self._done:
            self._done.add(key)
            self._tell(op, undo_log.save, kind, *address)


def _makes_object(op: Op) -> bool:
    if op.name == "box":
        return not is_immortal(op.result)
    return op.name in ("make_list", "make_instance") or _is_users(op, "call_pure")


def _readings(graph: Graph) -> Iterator[Reading]:
    """What the code reads of Python's objects for itself."""
    yield from ((memory_of, value) for value in graph.inputs if is_array(value))
    for op in graph.ops():
        name = getattr(op.operands[-1], "value", None) if op.operands else None
        if op.name == "object_attribute":
            yield _named(attribute_places, name) if name else places_of, op.operands[0]
        elif op.name == "object_lookup" and type(name) is str:
            yield _named(_ENTRY, name), op.operands[0]
        elif op.name in (*_CONTAINER_READS, "object_cell"):
            yield contents_of, op.operands[0]
        elif op.name == "unbox" and is_array(op.result) and not _is_new(op.operands[0]):
            yield memory_of, op.operands[0]
        elif _is_users(op, "call_pure"):
            yield from ((places_of, v) for v in callee_of(op)[1] if not _is_new(v))


def _is_new(value: Value) -> bool:
    """Whether the object is a constant, or is made here out of what has been noted already."""
    if item := made_by(value, "object_item"):
        return _is_new(item.operands[0])
    made = made_by(value, "box", "make_list", "make_tuple", "make_instance", "call_pure")
    return isinstance(value, Const) or made is not None


def _saves(graph: Graph) -> Iterator[tuple[Op | None, Any, tuple[Value, ...]]]:
    """Each place that may be written, after the op before which it must be saved."""
    classes = AliasClasses(graph.blocks())
    yield from ((None, _ELEMENTS, (v,)) for v in graph.inputs if classes.is_written(v))
    for block in graph.blocks():
        for op, following in zip(block.ops, block.ops[1:], strict=False):
            written = HEAP.intersection(OPS[op.name].writes)
            if written == {Kind.RANDOM}:
                generator = op.operands[1 if writes_elements(op) else 0]
                yield op, _STREAM, (generator,)
            elif written:
                (kind,) = written
                count, places = (1, _new_items) if op.name == "object_append" else _SLOTS[kind]
                # A pure call may give back an older generator, but never an older container.
                if not made_by(op.operands[0], "call_pure", "make_list", "make_instance"):
                    yield op, places, op.operands[:count]
            elif op.name == "unbox" and is_array(op.result) and classes.is_written(op.result):
                is_result = not is_from_heap(op.result) and made_by(op.operands[0], "call_pure")
                yield following, _if_view if is_result else _ELEMENTS, op.operands
