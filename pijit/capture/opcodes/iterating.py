"""Instructions that make an iterator and advance it."""

from __future__ import annotations

import types

from pijit.bytecode.callees import iterated_callee
from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import apply
from pijit.capture.containers.iterators import (
    INDEPENDENT,
    advance,
    advance_real,
    is_generator,
    is_iterable,
    is_iterator,
)
from pijit.capture.generators.advancing import awaken
from pijit.capture.generators.stacking import advance_stacked, is_stacked, plan_if_recursive
from pijit.capture.guards.variable_reads import load_global
from pijit.capture.opcodes.table import Jump, Outcome, handles, pop, push
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.nodes import NONE, Compound, Constant, ValueNode
from pijit.deopt.kinds import RANGE_ITERATOR
from pijit.errors import Reason
from pijit.library.protocol import WillRaise
from pijit.runtime.prange import prange


@handles(Opcode.GET_ITER)
def _get_iterator(t: Tracer, _: None) -> Outcome:
    if t.state.class_of(t.frame.stack[-1]) is types.CoroutineType:
        raise WillRaise
    return push(t, apply(t, iter, t.frame.stack.pop()))


def _resume(t: Tracer, generator: ValueNode, sent: ValueNode) -> Outcome:
    if not is_stacked(t, generator):
        plan_if_recursive(t, t.state.view(generator))
        return awaken(t, generator, sent)
    if sent.info.value is not None:
        raise t.outside_generators()
    return advance_stacked(t, generator)


def _next_item(t: Tracer, iterator: ValueNode) -> ValueNode | None:
    return advance(t, iterator) if is_iterator(t, iterator) else advance_real(t, iterator)


def _recover_promise(t: Tracer, iterator: ValueNode) -> None:
    """In CPython `prange` gives a plain range, so only the bytecode says where one came from."""
    contents = t.state.view(iterator)
    if not (isinstance(contents, Compound) and contents.kind is RANGE_ITERATOR):
        return
    names = iterated_callee(t.frame.decoded, t.frame.index)
    if names[-1:] != [prange.__name__] or contents.data == INDEPENDENT:
        return
    callee: ValueNode | Outcome = load_global(t, names[0])
    for name in names[1:]:
        if not (isinstance(callee, Constant) and type(callee.value) is types.ModuleType):
            return
        if name not in vars(callee.value):
            return
        callee = apply(t, getattr, callee, Constant(name))
    if isinstance(callee, Constant) and callee.value is prange:
        t.emit("independent", t.integer(contents.parts[0]))


@handles(Opcode.FOR_ITER)
def _for_iter(t: Tracer, arg: tuple[int, int]) -> Outcome:
    iterator = t.frame.iterator
    if is_generator(t, iterator):
        return _resume(t, iterator, NONE)
    if t.frame.resumed:
        _recover_promise(t, iterator)
    if (item := _next_item(t, iterator)) is None:
        pop(t, arg[1])
        return Jump()
    return push(t, item)


def _is_result_unused(t: Tracer) -> bool:
    """Whether the `yield from` is a statement. What ends it leaves just its result on the stack."""
    step = t.frame.instruction
    assert step.target is not None
    left = step.arg[0] - step.arg[1]
    following = t.frame.decoded.instructions[step.target + (left + 1 if left else 0)]
    return following.opcode is Opcode.POP


@handles(Opcode.SEND)
def _send(t: Tracer, arg: tuple[int, int]) -> Outcome:
    iterator, sent = t.frame.iterator, t.frame.stack[-1]
    if is_generator(t, iterator):
        t.frame.stack[-1] = NONE  # for an exit, after which this instruction is run again
        return _resume(t, iterator, sent)
    if sent.info.value is not None or not (is_iterable(t, iterator) or _is_result_unused(t)):
        if any(frame.advances for frame in t.state.frames):
            raise t.outside_generators()
        raise Deoptimise(Reason.UNSUPPORTED, "the result of a real iterator's `yield from`")
    if (item := _next_item(t, iterator)) is None:
        t.frame.stack[-arg[1] :] = [NONE]
        return Jump()
    t.frame.stack[-1] = item
    return None
