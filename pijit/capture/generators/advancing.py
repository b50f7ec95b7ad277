"""Advances a virtual generator by inlining its frame, from where it stands to its next `yield`.

A suspended generator is a virtual object whose parts are its variables and its stack. `FOR_ITER`
or `SEND` turns those into a frame, and a `yield` turns the frame back. So a generator and its
consumer become one loop, with a version of its header for each place at which the generator waits.

    def squares(n):                      b1(%i, %total):
        for i in range(n):                 branch (%i < %n), b2(), done(%total)
            yield i * i                  b2():
    for x in squares(n): total += x        jump b1(%i + 1, %total + %i * %i)

It is sound because an exit rebuilds a real generator at the same place (`deopt/stretches.py`). If
the generator was running, its consumer advances it again, and it goes on from the middle of its
step. One that escapes once it has begun is made real from the start instead.

The outermost frame may itself be a real generator's. Its graph is then one stretch.
"""

from __future__ import annotations

from dataclasses import replace

from pijit.bytecode.decode import decode
from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.inlining import Invoke
from pijit.capture.prelude.generators import REAL
from pijit.capture.state import CLOSING, NULL, Frame, State, suspend
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import (
    NONE,
    Compound,
    Constant,
    Ref,
    ValueNode,
    parts_of,
    tuple_node,
)
from pijit.deopt.kinds import EXHAUSTED, REMAINS, RUNNING, Same, Spent, Suspended
from pijit.library.protocol import WillRaise


def standing(generator: ValueNode) -> Suspended:
    assert isinstance(generator, Compound) and isinstance(generator.data, Suspended)
    return generator.data


def frame_of(generator: Compound) -> Frame:
    data = standing(generator)
    variables = dict(zip(data.names, generator.parts, strict=False))
    stack = list(generator.parts[len(data.names) :])
    return Frame(decode(data.code.target), data.globals.target, variables, stack, data.index)


def running(frame: Frame) -> Compound:
    """What a generator's ref holds while this is its frame."""
    return Compound(RUNNING, (), Suspended(Same(frame.code), Same(frame.globals)))


def sending(t: Tracer, ref: ValueNode, sent: ValueNode) -> Compound:
    """The suspended generator, about to go on with this as the result of its `yield`."""
    generator = t.state.view(ref)
    assert isinstance(generator, Compound)
    if sent.info.value is None:
        return generator
    if not standing(generator).index or frame_of(generator).in_prelude:
        raise WillRaise
    return replace(generator, parts=(*generator.parts[:-1], sent))


def awaken(t: Tracer, ref: ValueNode, sent: ValueNode = NONE) -> Invoke:
    frame = frame_of(sending(t, ref, sent))
    t.state.update(ref, running(frame))
    return Invoke(frame, advances=True)


def suspended_at_yield(t: Tracer, frame: Frame) -> Compound:
    """The frame's generator after this `yield`. It keeps the dead variables that still matter."""
    after = frame.holding(frame.locals, [*frame.stack[:-1], NONE])
    after.index += 1
    kept = () if frame.in_prelude else t.retention.variables([after], t.state.heap)[0]
    return suspend(after, kept)


def _spent(generator: Frame) -> Compound:
    """A finished generator. `zip` and its kin keep no state, and ask their arguments again."""
    if generator.code in REAL:
        arguments = {name: generator.locals[name] for name in generator.decoded.parameters}
        return suspend(Frame(generator.decoded, generator.globals, arguments))
    spent = Spent.PRELUDE_ITERATOR if generator.in_prelude else Spent.GENERATOR
    return Compound(EXHAUSTED, (), spent)


def after_step(t: Tracer, state: State, yields: bool) -> State:
    """The consumer's state, once the last frame has yielded or returned its top value."""
    t.state, after = state, state.fork()
    generator = after.frames.pop()
    contents = suspended_at_yield(t, generator) if yields else _spent(generator)
    if yields and standing(contents).is_open:
        t.retention.watches_generators, after.written = True, after.written | {CLOSING}
    return deliver(after, contents, generator.stack[-1], yields)


def deliver(state: State, generator: ValueNode, value: ValueNode, is_item: bool) -> State:
    """Finish the last frame's `FOR_ITER` or `SEND`, given its item or else its result."""
    state.frames = [*state.frames[:-1], consumer := state.frame.copy()]
    step, stack = consumer.instruction, consumer.stack
    state.update(consumer.iterator, generator)
    consumer.advances, is_send = False, step.opcode is Opcode.SEND
    if is_item:
        stack[len(stack) - 1 if is_send else len(stack) :] = [value]
        consumer.index += 1
    else:
        assert step.target is not None
        stack[len(stack) - step.arg[1] :] = [value] if is_send else []
        consumer.index = step.target
    return state


def holds_itself(state: State) -> bool:
    """Whether a generator that is running has just been loaded. It could not be suspended."""
    top = state.frame.stack[-1] if state.frame.stack else None
    return type(top) is Ref and any(f.advances and f.iterator is top for f in state.frames[:-1])


def _very_value(node: ValueNode) -> ValueNode:
    """That of a dead variable, which needs no call unless it may be an unboxed number."""
    parts = parts_of(node, REMAINS)
    return parts[0] if parts and all(part.info.value == 0 for part in parts[1:2]) else node


def end_of_stretch(frame: Frame, yields: bool) -> ValueNode:
    """What the graph of a real generator's frame returns."""
    if not yields:
        return tuple_node((NONE, frame.stack[-1]))
    variables = (_very_value(frame.locals.get(name, NULL)) for name in frame.decoded.slots)
    values = (node for node in frame.stack if node is not NULL)
    return tuple_node((Constant(frame.index), *variables, *values))
