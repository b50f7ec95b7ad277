"""Recursion as a loop with an explicit stack: a call saves its live values, and jumps to the start.

A return pops the number of the waiting call and goes on after it. The function's entry is widened
to a fixed point as a loop's header is, and so are the forms of its result.

    def fact(n):                  b1(%n):  branch (%n < 2), b3(1), b2()
        if n < 2:                 b2():    list_append %saved, %n;  list_append %calls, 0
            return 1                       jump b1(%n - 1)
        return n * fact(n - 1)    b3(%r):  branch (no call is waiting), done(%r), b4()
                                  b4():    list_pop %calls;  jump b3(list_pop(%saved) * %r)

No C stack is used. A deoptimisation rebuilds one Python frame for each waiting call, and native
code deoptimises well before Python's recursion limit, so RecursionError is CPython's own.

An argument or a result may have another structure from call to call, as the subtrees of a tree do.
It is then widened to a union (`capture/values/unions.py`), so the function is compiled once,
whatever the data. Where that would box numbers or arrays, as for `f(n, memo=None)`, the first call
or two are inlined in the hope that the rest are alike.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from pijit.capture.calls.inlining import MOST_PEELED_CALLS
from pijit.capture.control.join import (
    Flat,
    box_variables,
    connect,
    flatten,
    keep_shared_values,
    planned_slot,
    widen,
    with_parameters,
)
from pijit.capture.observable.view_identity import keep_views
from pijit.capture.opcodes.table import Finish
from pijit.capture.restart_plans import RecursionPlan, RestartCapture
from pijit.capture.state import CallStack, Frame, State, Waiting
from pijit.capture.tracer import Tracer
from pijit.capture.values.item_plans import admit
from pijit.capture.values.layouts import Slot, is_same_leaf, record_of_values
from pijit.capture.values.native_containers import lower
from pijit.capture.values.nodes import (
    NONE,
    Compound,
    ObjectNode,
    Ref,
    StructNode,
    ValueNode,
    reachable,
)
from pijit.deopt.kinds import INSTANCE, TUPLE
from pijit.errors import Reason
from pijit.ir import edit
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Block, Const, Edge, Op, Value
from pijit.ir.types import INT, List, Record
from pijit.records import dataclass

Finished = tuple[State, Finish]

_NUMBERS = Record((INT,), "p")
# Frames kept in hand, so that CPython takes over well before it would raise RecursionError.
_SPARE_FRAMES = 60
_CALLS = 1000
_MOST_RESULT_FORMS = 3


@dataclass
class _Call:
    """A recursive call, and the block after it for each form of result."""

    saved: Value | None
    blocks: list[Block]


class Recursion:
    """One recursive function, from its outermost call.

    A try `is_stale` once the plan has been widened. It goes on, to learn all that it can, and is
    thrown away at its end.
    """

    def __init__(self, t: Tracer, plan: RecursionPlan, context: Hashable) -> None:
        self.t, self.plan, self.context = t, plan, context
        self.calls: list[_Call] = []
        self.is_stale = False
        self._dispatches: dict[Hashable, Block] = {}

    def run(self, state: State, run_frame: Callable[[State], list[Finished]]) -> list[Finished]:
        t, plan = self.t, self.plan
        self.depth = len(state.frames) - 1
        plan.written |= t.fuel.stored
        self._widen_arguments(state)
        for ref in flatten(t, state).refs:
            if ref.site in plan.lowered:
                lower(t, ref)
        keep_views(t)
        frames_left = t.value("frames_left")
        lists = {_NUMBERS: t.value("list_new", type=List(_NUMBERS))}
        self.entry = flatten(t, state)
        self.slots = [planned_slot(plan.slots, leaf) for leaf in self.entry.leaves]
        fixed = [leaf for leaf, slot in zip(self.entry.leaves, self.slots, strict=True) if not slot]
        self.fixed = {value: None for leaf in fixed for value in leaf.slot.values(leaf.node)}
        passed = tuple(value for value in self.fixed if not isinstance(value, Const))
        t.origins.use(*passed)
        self.stack = CallStack(lists, passed, tuple(self.entry.refs), [])
        if not (plan.results or plan.widens_results) and _gives_none(state.frame):
            none = self._result_of(replace(state, frames=[state.frame.holding({}, [NONE])]))
            plan.results[none.structure] = none
        inside = self._open(frames_left)
        self.header, self.outer = inside.block, replace(inside, frames=inside.frames[:-1])
        t.recursions.append(self)
        try:
            finished = run_frame(inside)
        finally:
            t.recursions.pop()
        results = [(state, self._plan_for_return(state)) for state, _ in finished]
        if plan.is_a_guess and not self.calls:
            del t.plans.recursions[self.context]
            t.plans.flat_calls.add(self.context)
            raise RestartCapture(self.context)
        self._restart_unless(not self.is_stale)
        return [(self._return(*each), Finish()) for each in results]

    def give_up(self) -> RestartCapture:
        """Plan to make the recursive calls opaque, so that each waiting call has a frame."""
        self.plan.is_uniform, self.plan.is_opaque = False, True
        return RestartCapture(self.context)

    def _widen_arguments(self, state: State) -> None:
        box_variables(
            self.t, [state], {(len(state.frames) - 1, name) for name in self.plan.widened}
        )

    def _may_widen(self, nodes: Iterable[ValueNode]) -> bool:
        """Whether to make these real objects. If not, the first call is inlined."""
        *callers, frame = self.entry.state.frames
        is_last = sum(caller.code is frame.code for caller in callers) >= MOST_PEELED_CALLS
        return not self.t.is_differentiating and (is_last or all(map(_is_link, nodes)))

    def _plan_for_other_arguments(self, going: Flat) -> None:
        flats, differing = (self.entry, going), {}
        for name in going.state.frame.locals.keys() - self.plan.widened:
            nodes = [flat.state.frame.locals[name] for flat in flats]
            structures = {flat.variables.get((self.depth, name)) for flat in flats}
            if len(structures) > 1 or len({_refs_in(node) for node in nodes}) > 1:
                differing[name] = [f.state.view(n) for f, n in zip(flats, nodes, strict=True)]
        if differing and self._may_widen(node for nodes in differing.values() for node in nodes):
            self.plan.widened |= differing.keys()
        else:
            self.plan.is_uniform = False

    def _open(self, frames_left: Value) -> State:
        t = self.t
        inside = with_parameters(t, self.entry, self.slots)
        connect(t, self.entry, self.entry, self.slots, inside.block)
        inside.frame.calls, inside.checkpoint = self.stack, None
        inside.written |= self.plan.written
        inside.weight *= _CALLS
        t.enter(inside)
        t.emit("poll", exit=t.exit(Reason.INTERRUPT))
        t.note_safepoint(inside.written)
        frames = t.value("multiply", self._waiting_count(), constant(self.plan.frames_per_call))
        t.check(t.value("less", t.offset(frames, _SPARE_FRAMES), frames_left), Reason.DEPTH)
        return inside

    def _waiting_count(self) -> Value:
        return self.t.value("list_length", self.stack.lists[_NUMBERS])

    def _restart_unless(self, condition: bool) -> None:
        if not condition:
            raise RestartCapture(self.context)

    def _share_outside(self, state: State, nodes: Sequence[ValueNode]) -> None:
        """What the calls share must be alike at every depth, and what they pass must exist."""
        t, plan, known = self.t, self.plan, len(self.plan.lowered)
        t.enter(state)
        for ref in self.entry.refs:
            now = state.heap.get(ref, before := self.outer.heap[ref])
            if ref in t.escaped or not _is_unchanged(before, now):
                if ref in state.heap:
                    admit(t, ref, now)
                plan.lowered.add(ref.site)
        self.is_stale |= not state.written <= self.outer.written
        plan.written |= state.written
        self._restart_unless(len(plan.lowered) == known)
        for node in reachable(nodes, {}):
            if isinstance(node, Ref) and node not in self.outer.heap:
                lower(t, node)
        if any(ref in t.escaped for ref in self.entry.refs):
            self._share_outside(state, ())

    def call(self, state: State, callee: Frame) -> list[tuple[State, ValueNode]]:
        """Make a recursive call from this state. Gives the state after it, with each result."""
        t, plan = self.t, self.plan
        # The call's operands are already popped, so only the new frame's start is a checkpoint.
        state.frames, state.checkpoint = [*state.frames, callee], None
        plan.is_a_guess = False
        self._widen_arguments(state)
        self._share_outside(state, list(state.frame.locals.values()))
        keep_shared_values(t, state)
        keep_views(t)
        t.retention.note_waiting(state.frames[self.depth : -1])
        state.frames, callee = state.frames[:-1], state.frame
        going = flatten(t, replace(state, frames=[*self.outer.frames, callee]))
        if (going.structure, going.refs) != (self.entry.structure, self.entry.refs):
            self._plan_for_other_arguments(going)
            raise RestartCapture(self.context)
        is_wider = widen(plan.slots, self.entry, self.slots, going)
        is_deeper = len(state.frames) - self.depth > plan.frames_per_call
        plan.frames_per_call = max(plan.frames_per_call, len(state.frames) - self.depth)
        self.is_stale |= is_wider or is_deeper
        here = flatten(t, state)
        slots = [None if self._is_fixed(f.slot, f.node) else f.slot for f in here.leaves]
        pairs = zip(here.leaves, slots, strict=True)
        values = [value for leaf, slot in pairs if slot for value in slot.values(leaf.node)]
        t.origins.use(*values)
        record = record_of_values(values) if values else None
        saved = self._list_of(record) if record else None
        if saved:
            t.emit("list_append", saved, *values)
        t.emit("list_append", self.stack.lists[_NUMBERS], constant(len(self.calls)))
        if not self.is_stale:
            connect(t, going, self.entry, self.slots, self.header)
        template = self._restored(here, slots)
        frames = tuple(template.frames[self.depth :])
        waiting = Waiting(frames, template.heap, record, tuple(template.block.parameters))
        self.stack.waiting[len(self.calls) :] = [waiting]
        outcomes = [self._after(here, slots, saved, result) for result in plan.results.values()]
        self.calls.append(_Call(saved, [after.block for after, _ in outcomes]))
        return outcomes

    def _list_of(self, record: Record) -> Value:
        """Each is made before the first call, though only a later one shows the need."""
        if record not in self.stack.lists:
            builder = Builder(self.t.graph, Block())
            self.stack.lists[record] = builder.value("list_new", type=List(record))
            edit.append(self.entry.state.block, *builder.block.ops)
        return self.stack.lists[record]

    def _is_fixed(self, slot: Slot, node: ValueNode) -> bool:
        return all(isinstance(v, Const) or v in self.fixed for v in slot.values(node))

    def _restored(self, here: Flat, slots: list[Slot | None]) -> State:
        after = with_parameters(self.t, here, slots)
        after.decided, after.boxes, after.checkpoint = {}, {}, None
        after.written = self.outer.written
        return after

    def _after(
        self, here: Flat, slots: list[Slot | None], saved: Value | None, result: Flat
    ) -> tuple[State, ValueNode]:
        """A block whose parameters are the result, and which begins by popping the saved values."""
        after = self._restored(here, slots)
        given = with_parameters(self.t, result, [leaf.slot for leaf in result.leaves])
        block, restored = after.block, tuple(after.block.parameters)
        block.parameters = given.block.parameters
        if saved:
            builder = self.t.builder
            builder.block, self.t.state = block, after
            last = self.t.offset(builder.value("list_length", saved), -1)
            block.ops.append(popping := Op("list_pop", (saved, last), results=restored))
            for value in restored:
                value.op = popping
        return after, given.frame.stack[0]

    def _result_of(self, state: State) -> Flat:
        """The returned value alone, as a state to flatten, with its slots as planned."""
        bare = Frame(state.frame.decoded, {}, {}, state.frame.stack[-1:])
        return flatten(self.t, replace(state, frames=[bare]))

    def _plan_for_result(self, result: Flat) -> None:
        """The try is stale unless the calls are ready for a result of this form."""
        plan = self.plan
        planned = plan.results.get(result.structure)
        forms = [flat.state.frame.stack[0] for flat in (*plan.results.values(), result)]
        is_too_varied = result.refs or (planned is None and len(forms) > _MOST_RESULT_FORMS)
        are_links = len(forms) > 1 and all(map(_is_real, forms)) and not self.t.is_differentiating
        if is_too_varied or (planned is None and are_links):
            plan.is_uniform = plan.widens_results = not self.t.is_differentiating
            plan.results.clear()
            raise RestartCapture(self.context)
        firsts = (planned or result).leaves
        pairs = zip(firsts, result.leaves, strict=True)
        leaves = [replace(a, slot=a.slot.join(b.slot)) for a, b in pairs]
        if planned is None or [a.slot for a in leaves] != [a.slot for a in firsts]:
            plan.results[result.structure] = replace(planned or result, leaves=leaves)
            self.is_stale = True

    def _plan_for_return(self, state: State) -> Flat:
        state.checkpoint = None
        if self.plan.widens_results:
            box_variables(self.t, [state], {(self.depth, len(state.frame.stack) - 1)})
        self._share_outside(state, state.frame.stack[-1:])
        self._plan_for_result(result := self._result_of(state))
        return result

    def _return(self, state: State, result: Flat) -> State:
        """Send the result to the waiting call. Gives the state in which none is waiting."""
        t, plan = self.t, self.plan
        t.enter(state)
        last = state.fork()
        last.block, last.frame.calls, last.weight = Block(), None, state.weight / _CALLS
        if not self.calls:
            t.builder.jump(last.block)
            return last
        self._branch(t.value("equal", self._waiting_count(), constant(0)), Edge(last.block))
        state, planned = replace(state, block=t.builder.block), plan.results[result.structure]
        slots: list[Slot | None] = [leaf.slot for leaf in planned.leaves]
        if result.structure not in self._dispatches:
            self._dispatches[result.structure] = self._dispatch(result.structure)
        leaving = replace(result, state=state)
        connect(t, leaving, planned, slots, self._dispatches[result.structure])
        return last

    def _dispatch(self, structure: Hashable) -> Block:
        """A block that takes a result of this form, and goes on after the call that is waiting."""
        t, planned = self.t, self.plan.results[structure]
        t.builder.block = block = Block()
        block.parameters += (Value(type) for leaf in planned.leaves for type in leaf.slot.types)
        last = t.offset(self._waiting_count(), -1)
        number = t.value("list_pop", self.stack.lists[_NUMBERS], last)
        form = list(self.plan.results).index(structure)
        *others, final = (Edge(call.blocks[form], tuple(block.parameters)) for call in self.calls)
        for index, edge in enumerate(others):
            self._branch(t.value("equal", number, constant(index)), edge)
        t.builder.jump(final.target, *final.arguments)
        return block

    def _branch(self, condition: Value, taken: Edge) -> None:
        builder = self.t.builder
        builder.branch(condition, taken, Edge(rest := Block()))
        builder.block = rest


def _gives_none(frame: Frame) -> bool:
    return not frame.in_prelude and frame.returns_only_none()


def _refs_in(node: ValueNode) -> tuple[ValueNode, ...]:
    return tuple(each for each in reachable([node], {}) if isinstance(each, Ref))


def _is_real(node: ValueNode) -> bool:
    return isinstance(node, ObjectNode | StructNode) or node.info.value is None


def _is_link(node: ValueNode) -> bool:
    """Whether it looks like a part of a tree or a chain, which loses little by being real."""
    if isinstance(node, Compound):
        return node.kind is INSTANCE or (node.kind is TUPLE and any(map(_is_link, node.parts)))
    return _is_real(node)


def _is_unchanged(before: ValueNode, now: ValueNode) -> bool:
    if isinstance(before, Compound) and isinstance(now, Compound):
        if (before.kind, before.data, len(before.parts)) != (now.kind, now.data, len(now.parts)):
            return False
        return all(map(_is_unchanged, before.parts, now.parts))
    return is_same_leaf(before, now)
