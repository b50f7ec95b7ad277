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
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Invoke, call_context, invoke_prelude
from pijit.capture.control.join import (
    keep_shared_values,
)
from pijit.capture.generators.advancing import (
    deliver,
    frame_of,
    running,
    standing,
    suspended_at_yield,
)
from pijit.capture.generators.records import (
    NO_PARENT,
    Stack,
    forget_places,
    may_delegate,
    new_stack,
)
from pijit.capture.observable.view_identity import keep_views
from pijit.capture.prelude.generators import advance_last, resume_last
from pijit.capture.restart_plans import RecursionPlan, RestartCapture
from pijit.capture.state import CLOSING, NULL, Frame, State, nodes_in
from pijit.capture.tracer import Tracer
from pijit.capture.values import unions
from pijit.capture.values.native_containers import lower
from pijit.capture.values.nodes import (
    FALSE,
    NONE,
    Compound,
    Constant,
    Ref,
    ValueNode,
    number_node,
    parts_of,
    reachable,
    tuple_node,
)
from pijit.deopt.kinds import (
    EXHAUSTED,
    GENERATOR,
    RUNNING,
    STACKED,
    TUPLE,
    Same,
    Spent,
    Stacked,
    Suspended,
)
from pijit.errors import Reason
from pijit.ir.builder import constant

# Frames kept in hand, so that CPython takes over well before it would raise RecursionError.
_SPARE_FRAMES = 60


def is_advancing(frame: Frame) -> bool:
    return frame.code is advance_last.__code__


def _innermost(t: Tracer) -> tuple[Stack | None, list[Frame]]:
    """The stack whose generator is running, and the frames from that generator's on."""
    frames = t.state.frames
    for depth in reversed(range(len(frames) - 1)):
        if is_advancing(frames[depth]):
            return Stack(t, frames[depth].locals["stack"]), frames[depth + 1 :]
    return None, []


def _children(t: Tracer, stack: Stack, roots: Iterable[ValueNode]) -> list[Ref]:
    """The stack's suspended generators that these nodes hold."""
    refs = (node for node in reachable(roots, t.state.heap) if isinstance(node, Ref))
    return [ref for ref in refs if (parts_of(t.state.view(ref), STACKED) or [NONE])[0] is stack.ref]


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
    if not (is_stacked_frame(state) and may_delegate(frame) and not frame.instruction.handled):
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


def _delegate(t: Tracer, stack: Stack, parent: ValueNode) -> None:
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
    stack.record(child, NO_PARENT, [*outer, *frame.nodes[:-1]])  # while CPython can take over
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
    stack = stack if stack and is_child else new_stack(t, ref, generator)
    if data.index or _children(t, stack, generator.parts):
        raise stack.give_up()
    state.update(ref, NONE)
    stack.push(generator, NO_PARENT, nodes_in(state.frames))
    state.update(ref, _last_of(t, stack, data))
    t.retention.watches_generators, state.written = True, state.written | {CLOSING}


def _last_of(t: Tracer, stack: Stack, data: Suspended) -> Compound:
    """The generator that has just been pushed."""
    age = Stacked(data.code, data.globals, _count_children(t, stack))
    return Compound(STACKED, (stack.ref, number_node(stack.last())), age)


def _count_children(t: Tracer, stack: Stack) -> int:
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
    stack = Stack(t, generator.parts[0])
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
    stack, parent = Stack(t, advancing.locals["stack"]), advancing.locals["parent"]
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
    advancing = advancing.holding(advancing.locals | {"parent": NO_PARENT}, advancing.stack)
    state.frames, state.checkpoint = [*state.frames[:-2], advancing, state.frame], None
    return result


def after_stacked_step(t: Tracer, state: State, result: ValueNode) -> State:
    """The consumer's state, given what `advance_last` has returned to it."""
    generator = state.view(state.frame.iterator)
    assert isinstance(generator, Compound)
    state.checkpoint = None
    t.enter(state)
    state.checkpoint, stack = None, Stack(t, generator.parts[0])
    if (parts := parts_of(result, TUPLE)) is None:  # the results were too varied
        if stack.plan.widens_items:
            raise stack.give_up()
        stack.plan.widens_items = True
        forget_places(t, stack.plan)
        raise RestartCapture
    if len(parts) == 1:
        return deliver(state, _last_of(t, stack, standing(generator)), parts[0], is_item=True)
    return deliver(state, Compound(EXHAUSTED, (), Spent.GENERATOR), parts[1], is_item=False)


@intrinsic(resume_last)
def _resume_last(t: Tracer, ref: ValueNode, /) -> Invoke:
    stack = Stack(t, ref)
    if not t.frame.calls:
        raise stack.give_up()
    return Invoke(stack.pop())
