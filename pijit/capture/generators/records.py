"""The records in which a generator that calls itself is suspended (see `stacking.py`).

Each form that such a generator can wait in is a *place*, with a number and a layout. The places are
found as the yields are captured, and capture starts again until every record fits one.

A record holds a generator's own virtual objects by value. An object that anything else can reach
is lowered first, unless every one of the generators has it in the same variable.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

from pijit.bytecode.cfg import flow
from pijit.bytecode.instructions import Opcode
from pijit.capture.control.join import (
    Flat,
    Leaf,
    flatten,
    with_parameters,
)
from pijit.capture.exit_descriptors import Describer
from pijit.capture.generators.advancing import (
    frame_of,
    standing,
)
from pijit.capture.restart_plans import RestartCapture, StackPlan
from pijit.capture.state import Frame, State, is_open, nodes_in
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.item_plans import CONTAINERS
from pijit.capture.values.layouts import Slot, is_same_leaf, record_of_values
from pijit.capture.values.native_containers import is_outdated, lower
from pijit.capture.values.nodes import (
    NONE,
    Compound,
    Constant,
    NativeNode,
    Ref,
    ValueNode,
    parts_of,
    reachable,
)
from pijit.deopt.descriptors import Mutable, Virtual
from pijit.deopt.generator_stacks import PARENT, Place, Places
from pijit.deopt.kinds import (
    GENERATOR,
    OUTSIDE,
    STACK,
    STACKED,
    TUPLE,
    ContainerClass,
)
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.types import INT, List, Record
from pijit.records import dataclass

_NUMBERS = Record((INT,), "p")
_MOST_PLACES = 10
NO_PARENT = Constant(-1)


@dataclass(frozen=True, eq=False)
class _Place:
    """A `model` of the generators that wait in one form. A leaf with no slot is a constant."""

    model: Flat
    slots: list[Slot | None]

    @property
    def record(self) -> Record | None:
        values = [Value(type) for slot in self.slots if slot for type in slot.types]
        return record_of_values(values) if values else None


class Stack:
    """A view of the virtual stack that this ref holds. Its site is the outermost generator's."""

    def __init__(self, t: Tracer, ref: ValueNode) -> None:
        contents = t.state.view(ref)
        assert isinstance(ref, Ref) and isinstance(contents, Compound)
        assert isinstance(contents.data, Places)
        self.t, self.ref, self.plan = t, ref, t.plans.stacks[ref.site, contents.data.code]
        lists = contents.parts[: 1 + contents.data.lists]
        self.numbers, *records = (node.value for node in lists if isinstance(node, NativeNode))
        self.records = {each.type: each for each in records}
        self.shared = dict(zip(contents.data.shared, contents.parts[len(lists) :], strict=True))
        self.outside = (ref, *self.shared.values())

    def give_up(self) -> RestartCapture:
        return self.t.plans.restart_as_real(self.ref.site)

    def last(self) -> Value:
        return self.t.offset(self.t.value("list_length", self.numbers), -1)

    def record(self, generator: Compound, parent: ValueNode, others: Sequence[ValueNode]) -> Flat:
        return _as_record(
            self.t, _with_parent(self._without_shared(generator), parent), others, self.outside
        )

    def push(self, generator: Compound, parent: ValueNode, others: Sequence[ValueNode]) -> None:
        """Store a generator, of which these `others` may hold parts."""
        t, plan = self.t, self.plan
        flat = self.record(generator, parent, others)
        t.state.checkpoint = None
        held = filter(is_open, flat.state.reachable())
        if not all(_only_delegates(flat.state, generator) for generator in held):
            raise self.give_up()
        for own in (ref for ref in flat.refs if ref not in self.outside):
            t.state.update(own, NONE)
        if _widen(plan, flat) or plan.places[flat.structure] not in plan.built:
            if len(plan.places) > _MOST_PLACES:
                raise self.give_up()
            t.plans.is_stale = True
            return
        place = plan.places[flat.structure]
        values: list[Value] = []
        for leaf, first, slot in zip(flat.leaves, place.model.leaves, place.slots, strict=True):
            values += slot.values(leaf.node) if slot else ()
            if isinstance(leaf.node, NativeNode) and isinstance(first.node, NativeNode):
                t.plans.unite(leaf.node.site, first.node.site)
        t.origins.use(*values)
        if record := place.record:
            t.emit("list_append", self.records[List(record)], *values)
        t.emit("list_append", self.numbers, constant(plan.built.index(place)))

    def _without_shared(self, generator: Compound) -> Compound:
        variables, view = frame_of(generator).locals, self.t.state.view
        held = {name: node for name, node in self.shared.items() if name in variables}
        if differing := {
            n for n, node in held.items() if not _is_same(view(variables[n]), view(node))
        }:
            self.t.plans.unshared[standing(generator).code] |= differing
            raise RestartCapture
        return _without(generator, self.shared)

    def pop(self) -> Frame:
        """The frame of the last generator, on a path for each place."""
        t, places = self.t, self.plan.built
        number = t.value("list_pop", self.numbers, self.last())
        tests = (
            (each, t.value("equal", number, constant(n))) for n, each in enumerate(places[:-1])
        )
        place = next((each for each, test in tests if t.decide(test)), places[-1])
        template = with_parameters(t, place.model, place.slots)
        values: Sequence[Value] = ()
        if record := place.record:
            saved = self.records[List(record)]
            values = t.emit("list_pop", saved, t.offset(t.value("list_length", saved), -1))
        frame = frame_of(self._restored(template, values))
        frame.locals |= self.shared
        t.frame.locals["parent"] = frame.locals.pop(PARENT, NO_PARENT)
        return frame

    def _restored(self, template: State, values: Sequence[Value]) -> Compound:
        """The template's generator, with these values for its parameters, and new objects."""
        state, made = self.t.state, dict[ValueNode, ValueNode]()
        given = dict(zip(template.block.parameters, values, strict=True))

        def restore(node: Any) -> Any:
            if isinstance(node, Ref) and node not in made:
                contents = template.heap[node]
                if isinstance(contents, Compound) and contents.kind is OUTSIDE:
                    assert isinstance(contents.data, int)
                    return self.outside[contents.data]
                made[node] = Ref(node.site)
                state.update(made[node], restore(contents))
            if isinstance(node, Ref | Constant):
                return made.get(node, node)
            held = ((field.name, getattr(node, field.name)) for field in fields(node))
            changes: dict[str, Any] = {
                name: given.get(v, v) for name, v in held if isinstance(v, Value)
            }
            if isinstance(node, Compound):
                return replace(node, parts=tuple(map(restore, node.parts)), **changes)
            return replace(node, **changes)

        generator: Compound = restore(template.frame.stack[0])
        return generator


def _is_same(a: ValueNode, b: ValueNode) -> bool:
    if isinstance(a, Compound) and isinstance(b, Compound) and a.kind is b.kind is TUPLE:
        return len(a.parts) == len(b.parts) and all(map(_is_same, a.parts, b.parts))
    return is_same_leaf(a, b)


def _without(generator: Compound, names: Iterable[str]) -> Compound:
    frame, data = frame_of(generator), standing(generator)
    own = {name: node for name, node in frame.locals.items() if name not in names}
    return Compound(GENERATOR, (*own.values(), *frame.stack), replace(data, names=tuple(own)))


def may_delegate(frame: Frame) -> bool:
    """Whether its children can run in its place, having no result to give it."""
    steps = frame.decoded.instructions
    return any(step.opcode is Opcode.SEND for step in steps) and frame.returns_only_none()


def _with_parent(generator: Compound, parent: ValueNode) -> Compound:
    frame, data = frame_of(generator), standing(generator)
    if not may_delegate(frame):
        return generator
    parts = *frame.locals.values(), parent, *frame.stack
    return Compound(GENERATOR, parts, replace(data, names=(*data.names, PARENT)))


def _only_delegates(state: State, generator: ValueNode) -> bool:
    """Whether an open generator has no handler, and waits for something virtual."""
    assert isinstance(generator, Compound)
    frame = frame_of(generator)
    if frame.decoded.instructions[frame.index - 1].handled:
        return False
    frame.index -= 2
    return isinstance(state.view(frame.iterator), Compound)


def _as_record(
    t: Tracer, generator: Compound, others: Sequence[ValueNode], outside: Sequence[ValueNode]
) -> Flat:
    """Lower what the generator does not own alone, and flatten the rest."""
    state = t.state

    def heap() -> dict[Ref, ValueNode]:
        refs = ((n, ref) for n, ref in enumerate(outside) if isinstance(ref, Ref))
        marks = {
            r: Compound(OUTSIDE, (), n) for n, r in refs if isinstance(state.heap[r], Compound)
        }
        return {**state.heap, **marks}

    seen = set(reachable([*others, *outside[1:]], state.heap)) - set(outside)
    for node in reachable([generator], heap()):
        contents = state.view(node)
        is_container = isinstance(contents, Compound) and contents.kind in CONTAINERS
        if isinstance(node, Ref) and (node in seen or (is_container and node not in outside)):
            contents = lower(t, node)
        if isinstance(contents, NativeNode) and not contents.container_class.is_boxed_as_it_is:
            box(t, contents)  # an exit would convert it once for each record that holds it
    bare = Frame(frame_of(generator).decoded, {}, {}, [generator])
    return flatten(t, replace(state, frames=[bare], heap=heap()))


def _is_constant(leaf: Leaf) -> bool:
    """Whether it is a constant that may well be one in every record, such as a range's step."""
    is_inside = len(leaf.path) > 3 and not leaf.is_moving
    return is_inside and all(isinstance(value, Const) for value in leaf.slot.values(leaf.node))


def _widen(plan: StackPlan, flat: Flat) -> bool:
    """Plan a place that this record fits. Gives whether there was none."""
    if (place := plan.places.get(flat.structure)) is None:
        slots: list[Slot | None] = [
            None if _is_constant(leaf) else leaf.slot for leaf in flat.leaves
        ]
        plan.places[flat.structure] = _Place(flat, slots)
        return True
    slots = []
    for first, slot, leaf in zip(place.model.leaves, place.slots, flat.leaves, strict=True):
        is_constant = slot is None and is_same_leaf(first.node, leaf.node)
        slots.append(None if is_constant else (slot or first.slot).join(leaf.slot))
    if slots != place.slots:
        plan.places[flat.structure] = _Place(place.model, slots)
    return plan.places[flat.structure] is not place


def _described(t: Tracer, place: _Place, records: list[Record]) -> Place:
    template = with_parameters(t, place.model, place.slots)
    generator, state, mutables = Describer().record(template)
    marks = ((template.heap[ref], each) for ref, each in mutables.items())
    outside: dict[Any, Mutable] = {
        c.data: each for c, each in marks if isinstance(c, Compound) and c.kind is OUTSIDE
    }
    assert isinstance(generator, Virtual)
    return Place(generator, state, records.index(place.record) if place.record else None, outside)


def forget_places(t: Tracer, plan: StackPlan) -> None:
    plan.places.clear()
    for context in plan.calls:
        t.plans.recursions.pop(context, None)


def _is_outdated(t: Tracer, plan: StackPlan) -> bool:
    """Whether a place or an item has a container or a generator in a form since ruled out."""
    calls = filter(None, map(t.plans.recursions.get, plan.calls))
    flats = [place.model for place in plan.places.values()]
    flats += (result for recursion in calls for result in recursion.results.values())
    natives = (leaf.node for flat in flats for leaf in flat.leaves if type(leaf.node) is NativeNode)
    if any(is_outdated(t, each) for each in natives if each.site is not None):
        return True
    own = (flat.state.heap[ref] for flat in flats for ref in flat.refs if ref.site in t.plans.real)
    return any(parts_of(each, GENERATOR, STACKED) is not None for each in own)


def new_stack(t: Tracer, ref: Ref, generator: Compound) -> Stack:
    frame, code = frame_of(generator), standing(generator).code
    plan = t.plans.stacks.setdefault((ref.site, code), StackPlan())
    changing = flow(frame.decoded).body.stored | t.plans.unshared[code]
    shared = {name: node for name, node in frame.locals.items() if name not in changing}
    is_first, plan.graph = plan.graph is not t.graph, t.graph
    if is_first and plan.data and (plan.data.shared != tuple(shared) or _is_outdated(t, plan)):
        forget_places(t, plan)
    others = [node for node in nodes_in(t.state.frames) if node is not ref]
    first = _as_record(
        t, _with_parent(_without(generator, shared), NO_PARENT), others, (NONE, *shared.values())
    )
    if is_first:
        _widen(plan, first)
    is_new = is_first and plan.built != list(plan.places.values())
    plan.built = list(plan.places.values()) if is_new else plan.built
    records = list(dict.fromkeys(place.record for place in plan.built if place.record))
    if is_new:
        described = tuple(_described(t, place, records) for place in plan.built)
        plan.data = Places(code, described, len(records), tuple(shared))
    lists = [
        NativeNode(t.value("list_new", type=List(record)), ContainerClass(list), None)
        for record in (_NUMBERS, *records)
    ]
    contents = Compound(STACK, (*lists, *shared.values()), plan.data)
    return Stack(t, t.state.allocate(ref.site, contents))
