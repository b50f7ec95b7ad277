"""Spares a loop the peeling of its first iteration for a variable that only its exit reads.

Such a variable is unbound or None on entry, and holds a number or an array on every back edge, so
the header would need two versions, each with a copy of the body. Instead the loop's test is made
once before it. If there will be a first iteration, the variable gets a placeholder of its type.

    for _ in range(n):              if n < 1: go on after the loop, with labels unbound
        labels = nearest(x)   =>    labels = empty(...)
    return labels                   for _ in range(n): labels = nearest(x)

It is sound because the test has no effect, so it passes again at the header, and the body assigns
the variable before anything can read it: the program, a handler, or a callee that reads the frame.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from pijit.bytecode.instructions import Opcode
from pijit.capture.state import Frame, State
from pijit.capture.tracer import Tracer
from pijit.capture.values.layouts import Slot, slot_of
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    ValueNode,
    number_node,
    parts_of,
    reachable,
)
from pijit.deopt.kinds import GENERATOR, STACKED
from pijit.ir.builder import constant
from pijit.ir.types import Array, Scalar, Type
from pijit.library.operand_types import ScalarClass

_MOST_ELEMENTS, _MOST_VIEWED = 1 << 24, 1 << 16


def _in_body(frame: Frame) -> Frame:
    body = frame.copy()
    body.index += 1
    return body


def vacant_variables(t: Tracer, state: State) -> set[str]:
    """Those that could take a placeholder, in a state at a loop's header."""
    frame, step = state.frame, state.frame.instruction
    if step.opcode is not Opcode.FOR_ITER or state.is_differentiating:
        return set()
    iterator = frame.stack[-step.arg[0]]
    parts = reachable([iterator], state.heap)
    is_virtual = isinstance(state.view(iterator), Compound)
    if not is_virtual or any(parts_of(p, GENERATOR, STACKED) is not None for p in parts):
        return set()
    body = _in_body(frame)
    unread = frame.live() - body.live() - t.retention.shown(body)
    return {name for name in unread if _is_vacant(frame.locals.get(name))}


def _is_vacant(node: ValueNode | None) -> bool:
    return node is None or (isinstance(node, Constant) and node.value is None)


def placeholders_for(t: Tracer, entry: State, back: State) -> dict[str, Slot]:
    """The form of each variable that is vacant on entry, if it is a plain one on the back edge."""
    held = {name: back.frame.locals.get(name) for name in sorted(vacant_variables(t, entry))}
    slots = {name: slot_of(node) for name, node in held.items() if node}
    return {name: s for name, s in slots.items() if s and _is_cheap(s.type)}


def _is_cheap(type: Type) -> bool:
    """A view may be far larger than the memory that it has."""
    if not isinstance(type, Array):
        return isinstance(type, Scalar)
    most = _MOST_ELEMENTS if type.is_packed and not type.mapped else _MOST_VIEWED
    return math.prod(size or 0 for size in type.shape) <= most


def give_placeholders(t: Tracer, state: State, slots: Mapping[str, Slot]) -> None:
    """For a state at the header, from which the first iteration is sure to start."""
    t.enter(state)
    made = {name: _placeholder(t, slot) for name, slot in slots.items()}
    state.frame.locals.update(made)
    for name in made:
        # Should a callee turn out to read it, capture starts again and peels the loop.
        t.retention.note_dropped(_in_body(state.frame), name)


def _placeholder(t: Tracer, slot: Slot) -> ValueNode:
    if isinstance(array := slot.type, Array):
        sizes = (constant(array.shape[axis] or 0) for axis in array.order)
        made = t.value("empty", *sizes, dtype=array.dtype)
        axes = tuple(map(array.order.index, range(array.ndim)))
        return ArrayNode(
            made if axes == tuple(sorted(axes)) else t.value("transpose", made, axes=axes)
        )
    assert isinstance(slot.type, Scalar)
    is_python = slot.scalar_class is ScalarClass.PYTHON
    return number_node(constant(0, slot.type.dtype), ScalarClass.of(not is_python))
