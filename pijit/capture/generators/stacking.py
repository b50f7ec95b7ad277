"""Compiles a generator that iterates over its own calls, by keeping the suspended ones on a stack.

Such generators nest as deep as their data, so they cannot be the parts of one another. Each is
instead a record of its variables in a native list, with the number of the *place* at which it
waits. Advancing one is a call of `advance_last`, which pops the last record, runs that frame to its
next `yield`, and pushes it again. That is an ordinary recursion (`capture/control/recursion.py`).

    def leaves(tree):                      advance_last():
        for kid in tree.kids:                place, record = pop()
            for leaf in leaves(kid):         place 0:  from the start
                yield leaf                   place 1:  from after `yield leaf`
                                               leaves(kid):  push(0, kid)
                                               for leaf in:  advance_last()
                                               yield:        push(1, tree, ...);  return leaf,

For `yield from` a child, the parent is pushed beneath it, and `advance_last` goes round again. The
child's items then go straight to the consumer, at any depth, and the parent runs when it returns.

It is sound because the generator that is advanced is always the last. A frame's children lie just
beneath it, the oldest first, and capture checks that it advances only the youngest, finishes each,
and shows them to nobody. Otherwise the outermost generator is made real, and so are all the rest.

A record holds a generator's own virtual objects by value. An object that anything else can reach
is lowered first, unless every one of the generators has it in the same variable.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

from pijit.bytecode.cfg import flow
from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Invoke, call_context, invoke_prelude
from pijit.capture.control.join import (
    Flat,
    Leaf,
    flatten,
    keep_shared_values,
    with_parameters,
)
from pijit.capture.exit_descriptors import Describer
from pijit.capture.generators.advancing import (
    deliver,
    frame_of,
    running,
    standing,
    suspended_at_yield,
)
from pijit.capture.observable.view_identity import keep_views
from pijit.capture.prelude.generators import advance_last, resume_last
from pijit.capture.restart_plans import RecursionPlan, RestartCapture, StackPlan
from pijit.capture.state import CLOSING, NULL, Frame, State, is_open, nodes_in
from pijit.capture.tracer import Tracer
from pijit.capture.values import unions
from pijit.capture.values.escape import box
from pijit.capture.values.layouts import Slot, is_same_leaf, record_of_values
from pijit.capture.values.native_containers import CONTAINERS, is_outdated, lower
from pijit.capture.values.nodes import (
    FALSE,
    NONE,
    Compound,
    Constant,
    NativeNode,
    Ref,
    ValueNode,
    number_node,
    parts_of,
    reachable,
    tuple_node,
)
from pijit.deopt.generator_stacks import PARENT, Place, Places
from pijit.deopt.kinds import (
    EXHAUSTED,
    GENERATOR,
    OUTSIDE,
    RUNNING,
    STACK,
    STACKED,
    TUPLE,
    ContainerClass,
    Same,
    Spent,
    Stacked,
    Suspended,
)
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.types import INT, List, Record
from pijit.records import dataclass

_NUMBERS = Record((INT,), "p")
_MOST_PLACES = 10
_NO_PARENT = Constant(-1)
# Frames kept in hand, so that CPython takes over well before it would raise RecursionError.
_SPARE_FRAMES = 60


@dataclass(frozen=True, eq=False)
class _Place:
    """A `model` of the generators that wait in one form. A leaf with no slot is a constant."""

    model: Flat
    slots: list[Slot | None]

    @property
    def record(self) -> Record | None:
        values = [Value(type) for slot in self.slots if slot for type in slot.types]
        return record_of_values(values) if values else None


class _Stack:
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
        template, values = with_parameters(t, place.model, place.slots), ()
        if record := place.record:
            saved = self.records[List(record)]
            values = t.emit("list_pop", saved, t.offset(t.value("list_length", saved), -1))
        frame = frame_of(self._restored(template, values))
        frame.locals |= self.shared
        t.frame.locals["parent"] = frame.locals.pop(PARENT, _NO_PARENT)
        return frame

    def _restored(self, template: State, values: Sequence[Value]) -> Compound:
        """The template's generator, with these values for its parameters, and new objects."""
        state, made = self.t.state, dict[Ref, ValueNode]()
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
            changes = {name: given.get(v, v) for name, v in held if isinstance(v, Value)}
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


def _may_delegate(frame: Frame) -> bool:
    """Whether its children can run in its place, having no result to give it."""
    steps = frame.decoded.instructions
    return any(step.opcode is Opcode.SEND for step in steps) and frame.returns_only_none()


def _with_parent(generator: Compound, parent: ValueNode) -> Compound:
    frame, data = frame_of(generator), standing(generator)
    if not _may_delegate(frame):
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
        slots = [None if _is_constant(leaf) else leaf.slot for leaf in flat.leaves]
        plan.places[flat.structure] = _Place(flat, slots)
        return True
    slots = []
    for first, slot, leaf in zip(place.model.leaves, place.slots, flat.leaves, strict=True):
        is_constant = slot is None and is_same_leaf(first.node, leaf.node)
        slots.append(None if is_constant else (slot or first.slot).join(leaf.slot))
    if slots != place.slots:
        plan.places[flat.structure] = _Place(place.model, slots)
    return slots != place.slots


def _described(t: Tracer, place: _Place, records: list[Record]) -> Place:
    template = with_parameters(t, place.model, place.slots)
    generator, state, mutables = Describer().record(template)
    marks = ((template.heap[ref], each) for ref, each in mutables.items())
    outside = {c.data: each for c, each in marks if isinstance(c, Compound) and c.kind is OUTSIDE}
    return Place(generator, state, records.index(place.record) if place.record else None, outside)


def _forget(t: Tracer, plan: StackPlan) -> None:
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


def _new_stack(t: Tracer, ref: Ref, generator: Compound) -> _Stack:
    frame, code = frame_of(generator), standing(generator).code
    plan = t.plans.stacks.setdefault((ref.site, code), StackPlan())
    changing = flow(frame.decoded).body.stored | t.plans.unshared[code]
    shared = {name: node for name, node in frame.locals.items() if name not in changing}
    is_first, plan.graph = plan.graph is not t.graph, t.graph
    if is_first and plan.data and (plan.data.shared != tuple(shared) or _is_outdated(t, plan)):
        _forget(t, plan)
    others = [node for node in nodes_in(t.state.frames) if node is not ref]
    first = _as_record(
        t, _with_parent(_without(generator, shared), _NO_PARENT), others, (NONE, *shared.values())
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
    return _Stack(t, t.state.allocate(ref.site, contents))


def is_advancing(frame: Frame) -> bool:
    return frame.code is advance_last.__code__


def _innermost(t: Tracer) -> tuple[_Stack | None, list[Frame]]:
    """The stack whose generator is running, and the frames from that generator's on."""
    frames = t.state.frames
    for depth in reversed(range(len(frames) - 1)):
        if is_advancing(frames[depth]):
            return _Stack(t, frames[depth].locals["stack"]), frames[depth + 1 :]
    return None, []


def _children(t: Tracer, stack: _Stack, roots: Iterable[ValueNode]) -> list[Ref]:
    """The stack's suspended generators that these nodes hold."""
    refs = (node for node in reachable(roots, t.state.heap) if isinstance(node, Ref))
    return [ref for ref in refs if (parts_of(t.state.view(ref), STACKED) or [None])[0] is stack.ref]


def is_stacked(t: Tracer, node: ValueNode) -> bool:
    return parts_of(t.state.view(node), STACKED) is not None


def _enter(t: Tracer, state: State) -> None:
    """Get ready to copy the state's values into a record."""
    keep_shared_values(t, state)
    t.enter(state)
    keep_views(t)


def delegates(t: Tracer, state: State) -> bool:
    """Whether a stacked generator is about to `yield from` a new child, which is on its stack."""
    frame = state.frame
    if not (is_stacked_frame(state) and _may_delegate(frame) and not frame.instruction.handled):
        return False
    ref, send = frame.stack[-1], _send_after(frame)
    child = state.view(ref)
    if send is None or parts_of(child, GENERATOR) is None or standing(child).index:
        return False
    assert isinstance(child, Compound)
    others = reachable(nodes_in(state.frames)[:-1], state.heap)
    return running(frame).data == running(frame_of(child)).data and ref not in others


def _send_after(frame: Frame) -> int | None:
    """The `SEND` of the `yield from` whose iterator has just been made, if it is one's."""
    steps, index = frame.decoded.instructions, frame.index
    index += steps[index].opcode is Opcode.PUSH_NULL
    is_sent = [step.opcode for step in steps[index : index + 2]] == [Opcode.LOAD_CONST, Opcode.SEND]
    return index + 1 if is_sent else None


def _delegate(t: Tracer, stack: _Stack, parent: ValueNode) -> None:
    """Push the running generator, as if its delegate had finished, and then that delegate."""
    state, frame = t.state, t.frame.copy()
    ref, send = frame.stack[-1], _send_after(frame)
    child = state.view(ref)
    assert send and isinstance(child, Compound)
    if _children(t, stack, child.parts):
        raise stack.give_up()
    depth = t.offset(t.value("multiply", stack.last(), constant(2)), _SPARE_FRAMES)
    t.check(t.value("less", depth, t.value("frames_left")), Reason.DEPTH)
    outer = nodes_in(state.frames[:-1])
    stack.record(child, _NO_PARENT, [*outer, *frame.nodes[:-1]])  # while CPython can take over
    frame.stack += [NULL] * (frame.decoded.instructions[send].arg[0] - 2) + [NONE]
    frame.index = send + 1
    state.update(ref, Compound(EXHAUSTED, (), Spent.GENERATOR))
    stack.push(suspended_at_yield(t, frame), parent, [*outer, *child.parts])
    stack.push(child, number_node(stack.last()), outer)


def stack_if_planned(t: Tracer, state: State) -> None:
    """A loop is about to begin over the top of the stack."""
    t.state, ref = state, state.frame.stack[-1]
    generator = state.view(ref)
    if not isinstance(generator, Compound) or generator.kind is not GENERATOR:
        return
    assert isinstance(ref, Ref)
    data, (stack, frames) = standing(generator), _innermost(t)
    is_child = bool(frames) and running(frames[0]).data == running(frame_of(generator)).data
    if not (is_child or (data.code in t.plans.unshared and not data.index)):
        return
    _enter(t, state)
    generator = state.view(ref)
    assert isinstance(generator, Compound)
    stack = stack if stack and is_child else _new_stack(t, ref, generator)
    if data.index or _children(t, stack, generator.parts):
        raise stack.give_up()
    state.update(ref, NONE)
    stack.push(generator, _NO_PARENT, nodes_in(state.frames))
    state.update(ref, _last_of(t, stack, data))
    t.retention.watches_generators, state.written = True, state.written | {CLOSING}


def _last_of(t: Tracer, stack: _Stack, data: Suspended) -> Compound:
    """The generator that has just been pushed."""
    age = Stacked(data.code, data.globals, _count_children(t, stack))
    return Compound(STACKED, (stack.ref, number_node(stack.last())), age)


def _count_children(t: Tracer, stack: _Stack) -> int:
    """Those of its generator that is running, if one is."""
    own, frames = _innermost(t)
    return len(_children(t, stack, nodes_in(frames))) if own and own.ref is stack.ref else 0


def plan_if_recursive(t: Tracer, generator: ValueNode) -> None:
    """A generator is about to be inlined. Start again if one like it is running already."""
    frames, code = t.state.frames, standing(generator).code.target
    alike = [
        n for n, frame in enumerate(frames) if n and frame.code is code and not frame.in_prelude
    ]
    functions = [f.code for f in frames if not (f.in_prelude or f.decoded.suspends)]
    if not alike or len(set(map(id, functions))) < len(functions):  # a function's recursion ends
        return
    if Same(code) in t.plans.unshared:
        raise t.outside_generators()
    t.plans.unshared[Same(code)] = set()
    raise RestartCapture


def advance_stacked(t: Tracer, ref: ValueNode) -> Invoke:
    generator, frames = t.state.view(ref), t.state.frames
    assert isinstance(generator, Compound) and isinstance(generator.data, Stacked)
    data = generator.data
    stack = _Stack(t, generator.parts[0])
    call = invoke_prelude(t, advance_last, stack.ref)
    assert isinstance(call, Invoke)
    outer = next((f for f in frames if is_advancing(f) and f.locals["stack"] is stack.ref), None)
    if outer is None:
        stack.plan.calls.add(context := call_context([*frames, call.frame]))
        t.plans.recursions.setdefault(context, RecursionPlan())
    elif (
        outer is not [f for f in frames if f.calls or is_advancing(f)][-1]
        or data.age != _count_children(t, stack) - 1
    ):
        raise stack.give_up()
    t.state.update(ref, Compound(RUNNING, (stack.ref,), Suspended(data.code, data.globals)))
    return replace(call, advances=True, recurs=outer is not None)


def is_stacked_frame(state: State) -> bool:
    return len(state.frames) > 1 and is_advancing(state.frames[-2])


def result_of_step(t: Tracer, state: State, yields: bool) -> ValueNode:
    """What `resume_last` gives for the last frame: an item alone, or None and the result. With it
    comes whether the next generator on the stack is to run in this one's place."""
    _enter(t, state)
    advancing, value = state.frames[-2], state.frame.stack[-1]
    stack, parent = _Stack(t, advancing.locals["stack"]), advancing.locals["parent"]
    if not yields and state.frame.instruction.opcode is not Opcode.RETURN:
        _delegate(t, stack, parent)
        result = tuple_node((NONE, Constant(True)))
    else:
        value = unions.widen(t, value) if yields and stack.plan.widens_items else value
        for node in reachable([value], {}):
            if isinstance(node, Ref):
                lower(t, node)
        if yields:
            others = [*nodes_in(state.frames[:-1]), value]
            stack.push(suspended_at_yield(t, state.frame), parent, others)
            result = tuple_node((tuple_node((value,)), FALSE))
        else:
            has_parent = t.value("greater_equal", t.integer(parent), constant(0))
            result = tuple_node((tuple_node((NONE, value)), number_node(has_parent)))
    advancing = advancing.holding(advancing.locals | {"parent": _NO_PARENT}, advancing.stack)
    state.frames, state.checkpoint = [*state.frames[:-2], advancing, state.frame], None
    return result


def after_stacked_step(t: Tracer, state: State, result: ValueNode) -> State:
    """The consumer's state, given what `advance_last` has returned to it."""
    generator = state.view(state.frame.iterator)
    assert isinstance(generator, Compound)
    state.checkpoint = None
    t.enter(state)
    state.checkpoint, stack = None, _Stack(t, generator.parts[0])
    if (parts := parts_of(result, TUPLE)) is None:  # the results were too varied
        if stack.plan.widens_items:
            raise stack.give_up()
        stack.plan.widens_items = True
        _forget(t, stack.plan)
        raise RestartCapture
    if len(parts) == 1:
        return deliver(state, _last_of(t, stack, standing(generator)), parts[0], is_item=True)
    return deliver(state, Compound(EXHAUSTED, (), Spent.GENERATOR), parts[1], is_item=False)


@intrinsic(resume_last)
def _resume_last(t: Tracer, ref: ValueNode, /) -> Invoke:
    stack = _Stack(t, ref)
    if not t.frame.calls:
        raise stack.give_up()
    return Invoke(stack.pop())
