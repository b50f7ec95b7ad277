"""Builds the function that goes on with a frame from the middle of the user's code.

It is the user's code whole, behind a prologue that fills the locals and the stack from one list
and jumps in. After the code come the stubs: one for a call that was under way, and one for each
edge on which the frame goes back to native code (OSR). A stand-in is the same from the very start,
and is called as the user's function is.
"""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import CellType, CodeType, FunctionType
from typing import Any

from pijit.bytecode import versions
from pijit.bytecode.assemble import ARGUMENT, assemble
from pijit.bytecode.cfg import flow, shares_a_copy_of_locals, successors
from pijit.bytecode.decode import Decoded, Handler, Step
from pijit.bytecode.definite_assignment import Edge, Presence, Slot, propagate
from pijit.bytecode.instructions import NULL, Opcode
from pijit.bytecode.versions import Real
from pijit.deopt.counters import Counters
from pijit.errors import CompilerError
from pijit.records import dataclass
from pijit.runtime import _native

# (code, globals, index, names of the locals passed, whether each stack slot is NULL) -> entry
Reenter = Callable[
    [CodeType, dict[str, Any], int, tuple[str, ...], tuple[bool, ...]], Callable[..., Any]
]

_JUMP = Real("JUMP_FORWARD")
# This kind of RESUME does not look for signals, which would skip the handlers of inner frames.
_RESUME = Real("RESUME", 2)
_WORKING_SLOTS = 6
_LONGEST_STAND_IN = 10_000


@dataclass(frozen=True)
class Pending:
    """A call of `arguments` arguments that the frame makes first, as if from its instruction."""

    arguments: int
    returns: bool = True
    discards: bool = False


@dataclass(frozen=True)
class Point:
    """Where a frame goes on, and the form of its state.

    The state is a list of the locals in the order of `names`, the pending call's arguments from
    last to first, its callee, and the stack from the top down, with anything in place of a NULL.
    """

    decoded: Decoded
    index: int
    names: tuple[str, ...]
    nulls: tuple[bool, ...]
    pending: Pending | None = None
    reenter_at: int | None = None
    stays: bool = False
    copies_locals: bool = False

    @property
    def start(self) -> int | None:
        """The first of the user's instructions to run, unless an exception comes first."""
        if self.pending is None:
            return self.index
        return self.index + 1 if self.pending.returns else None

    @property
    def start_depth(self) -> int:
        return len(self.nulls) + (self.pending is not None and not self.pending.discards)


_DEPTHS: weakref.WeakKeyDictionary[Decoded, dict[int, int]] = weakref.WeakKeyDictionary()


def _depths(decoded: Decoded) -> dict[int, int]:
    if decoded not in _DEPTHS:
        states, _ = propagate(decoded, {0: Presence((), frozenset(), frozenset())})
        _DEPTHS[decoded] = {index: len(state.stack) for index, state in states.items()}
    return _DEPTHS[decoded]


def _handler(point: Point) -> Handler | None:
    """The handler for the pending call. CPython trusts depths, so a wrong one must stop here."""
    where = f"instruction {point.index} of {point.decoded.code.co_qualname}"
    if point.start is not None and point.start_depth != _depths(point.decoded).get(point.start):
        raise CompilerError(f"a stack of {len(point.nulls)} slots does not fit {where}")
    if point.pending is None:
        return None
    for index in (point.index, point.start):
        if index is not None:
            handler = point.decoded.steps[index].handler
            if handler is None or handler.depth <= len(point.nulls):
                return handler
    raise CompilerError(f"a stack of {len(point.nulls)} slots is too short for {where}")


def _empty_cells(point: Point) -> list[str]:
    """Cells that were dropped as dead. CPython assumes that a cell, once made, is there."""
    earlier = point.decoded.instructions[: point.index]
    made = (each.arg for each in earlier if each.opcode is Opcode.MAKE_CELL)
    return [name for name in dict.fromkeys((*made, *point.decoded.free)) if name not in point.names]


def _prologue(point: Point) -> list[Real]:
    slots = point.decoded.slots
    call_slots = point.pending.arguments + 1 if point.pending else 0
    depth = len(point.nulls) + call_slots
    state, none = Real("LOAD_FAST", ARGUMENT), versions.constant(None)
    real = [state, Real("UNPACK_SEQUENCE", len(point.names) + depth)]
    # Emptying the list lets each object die when it would have in the original frame.
    real += [state, none, none, Real("BUILD_SLICE", 2), Real("DELETE_SUBSCR")]
    real += [Real("DELETE_FAST", ARGUMENT)]
    real += [Real("STORE_FAST", slots.index(name)) for name in point.names]
    real += [Real("MAKE_CELL", slots.index(name)) for name in _empty_cells(point)]
    for position, is_null in enumerate(point.nulls):
        if is_null:
            real += [versions.PUSH_NULL, Real("SWAP", depth - position + 1), Real("POP_TOP")]
    if point.decoded.suspends:
        real += [Real("RETURN_GENERATOR"), Real("POP_TOP")]
    real.append(_RESUME)
    if point.copies_locals:
        real += [versions.constant(locals), *versions.call_on_top(operator.call), Real("POP_TOP")]
    return [*real, _JUMP]


def _pending_call(pending: Pending) -> tuple[Real, ...]:
    # The first argument stands where a method's `self` would.
    call = versions.call(pending.arguments - 1)
    if not pending.returns:
        return (*call, Real("RAISE_VARARGS", 1))
    return (*call, *(Real("POP_TOP"),) * pending.discards, _JUMP)


def _osr_edges(point: Point) -> set[Edge]:
    """The back edges, a handler's too, and the edges into `reenter_at`."""
    instructions, graph = point.decoded.instructions, flow(point.decoded)
    loops = {loop.header: loop.blocks for loop in graph.body.loops()}
    if point.stays:
        del loops[point.index]
    edges = set()
    for index, instruction in enumerate(instructions):
        target = instruction.target
        if target in loops and instruction.opcode in (Opcode.JUMP, Opcode.BRANCH):
            is_inside = index not in graph.block_of or graph.block_of[index] in loops[target]
            edges.update([(index, target)] if is_inside else [])
        if point.reenter_at in graph.block_of and point.reenter_at != point.start:
            edges.update(
                (index, s) for s in successors(instructions, index) if s == point.reenter_at
            )
    return edges


def _departures(point: Point, handler: Handler | None) -> dict[Edge, Presence]:
    """The edges on which the whole state is known, and so can be passed to native code."""
    bound = frozenset((*point.names, *_empty_cells(point)))
    stack = tuple(Slot.NULL if is_null else Slot.VALUE for is_null in point.nulls)
    state, starts = Presence(stack, bound, bound), {}
    if point.start is not None:
        result = (Slot.VALUE,) * (point.start_depth - len(stack))
        starts[point.start] = state.with_stack(stack + result)
    if handler is not None:
        starts[handler.target] = state.caught_by(handler)
    cut = _osr_edges(point)
    while True:
        _, states = propagate(point.decoded, starts, cut)
        # Every edge into `reenter_at` shares one stub.
        shared = [state for (_, target), state in states.items() if target == point.reenter_at]
        for edge in states:
            if edge[1] == point.reenter_at:
                states[edge] = functools.reduce(Presence.join, shared)
        stuck = {edge for edge, at in states.items() if Slot.UNKNOWN in at.stack}
        if not stuck:
            return states
        cut -= {edge for edge in cut if edge in stuck or _shares_stub(point, edge, stuck)}


def _shares_stub(point: Point, edge: Edge, others: set[Edge]) -> bool:
    return edge[1] == point.reenter_at and any(target == edge[1] for _, target in others)


def _departure(
    slots: list[int], stack: tuple[Slot, ...], tail_call: Callable[..., Any]
) -> tuple[Real, ...]:
    """Returns `tail_call(values)`. The stack stays whole for the handler until the calls end."""
    # The collector cannot see through a code object, so a strong reference here would leak.
    real = [versions.constant(weakref.ref(tail_call)), *versions.call_on_top(operator.call)]
    real += map(versions.load_local, slots)
    count = len(slots)
    for position, slot in enumerate(stack):
        if slot is Slot.VALUE:
            real.append(Real("COPY", len(stack) - position + 1 + count))
            count += 1
    real += [Real("BUILD_TUPLE", count), *versions.call(0)]
    for slot in reversed(stack):
        # Not every CPython can pop a NULL, but all can store one.
        drop = Real("POP_TOP") if slot is Slot.VALUE else Real("STORE_FAST", ARGUMENT)
        real += [Real("SWAP", 2), drop]
    return (*real, Real("RETURN_VALUE"))


def _tail_call(entry: Callable[..., Any], doubtful: tuple[str, ...]) -> Callable[..., Any]:
    """No instruction can load a local that may be unbound, so those are read from the frame."""

    def with_doubtful(values: tuple[Any, ...]) -> _native.Continue:
        variables = sys._getframe(1).f_locals
        return _native.Continue(entry, (*(variables.get(name, NULL) for name in doubtful), *values))

    return with_doubtful if doubtful else functools.partial(_native.Continue, entry)


def _probing(load: Real, probe: object) -> tuple[Real, ...]:
    return load, versions.constant(probe), Real("CONTAINS_OP", 0), Real("POP_TOP")


def _add_probes(decoded: Decoded, steps: list[Step], counters: Counters) -> None:
    instructions, slots = decoded.instructions, decoded.slots
    for (index, depth), probe in counters.results.items():
        load, following = Real("COPY", depth + 1), instructions[index + 1]
        # CPython grows a string in place only if the store comes straight after.
        if instructions[index].opcode is Opcode.APPLY and following.opcode is Opcode.STORE_LOCAL:
            if not any(step.jump == index + 1 for step in decoded.steps):
                index, load = index + 1, versions.load_local(slots.index(following.arg))
        steps[index] = replace(steps[index], real=(*steps[index].real, *_probing(load, probe)))
    first = next(n for n, step in enumerate(steps) if step.real and step.real[0].name == "RESUME")
    for name, probe in counters.arguments.items():
        added = _probing(versions.load_local(slots.index(name)), probe)
        steps[first] = replace(steps[first], real=(*steps[first].real, *added))


def _add_departures(
    point: Point,
    steps: list[Step],
    entry_at: Callable[..., Callable[..., Any]],
    loops: Mapping[int, object],
) -> list[Callable[..., Any]]:
    """Send the edges that may leave to stubs. Gives the tail calls, which the stubs hold weakly."""
    decoded, slots = point.decoded, point.decoded.slots
    if decoded.suspends or shares_a_copy_of_locals(decoded):
        return []
    tail_calls = []
    stubs: dict[tuple[int, Presence], int] = {}
    for (source, target), state in _departures(point, _handler(point)).items():
        is_after_break = target == point.reenter_at and target != point.start
        if (target, state) not in stubs:
            names = tuple(name for name in slots if name in state.surely_bound)
            doubtful = tuple(sorted(state.possibly_bound - state.surely_bound))
            nulls = tuple(slot is Slot.NULL for slot in state.stack)
            tail_calls.append(_tail_call(entry_at(target, (*doubtful, *names), nulls), doubtful))
            real = _departure(list(map(slots.index, names)), state.stack, tail_calls[-1])
            stubs[target, state], header = len(steps), decoded.steps[target]
            if target in loops and not is_after_break:
                test = versions.constant(loops[target]), *versions.TO_BOOL
                leave = Real(versions.branch(True))
                steps.append(replace(header, real=(*test, leave), jump=len(steps) + 2))
                steps.append(replace(header, real=(_JUMP,), jump=target))
            steps.append(replace(header, real=real, jump=None))
        if is_after_break:
            steps[target] = Step((_JUMP,), steps[target].position, jump=stubs[target, state])
        else:
            steps[source] = replace(steps[source], jump=stubs[target, state])
    return tail_calls


def _build(
    point: Point,
    globals: dict[str, Any],
    reenter: Reenter | None,
    counters: Counters | None,
    is_stand_in: bool,
) -> FunctionType:
    decoded, handler = point.decoded, _handler(point)
    steps, position = list(decoded.steps), decoded.steps[point.index].position
    if counters:
        _add_probes(decoded, steps, counters if is_stand_in else counters._replace(arguments={}))
    tail_calls = []
    if reenter is not None:
        entry_at = functools.partial(reenter, decoded.code, globals)
        tail_calls = _add_departures(point, steps, entry_at, counters.loops if counters else {})
    if point.pending is not None:
        steps.append(Step(_pending_call(point.pending), position, handler, point.start))
    if is_stand_in:
        steps.append(Step((Real("COPY_FREE_VARS", len(decoded.free)),) if decoded.free else ()))
    else:
        first = point.index if point.pending is None else len(steps) - 1
        steps.append(Step(tuple(_prologue(point)), position, jump=first))

    extra_stack = len(decoded.slots) + decoded.code.co_stacksize + _WORKING_SLOTS
    # The real cells come later, so the closure only has to be of the right length.
    closure = tuple(CellType() for _ in decoded.free)
    code = assemble(decoded.code, steps, extra_stack, keeps_signature=is_stand_in)
    function = FunctionType(code, globals, closure=closure)
    vars(function)["tail_calls"] = tail_calls
    return function


def continuation(
    point: Point, globals: dict[str, Any], reenter: Reenter | None, counters: Counters | None = None
) -> FunctionType:
    return _build(point, globals, reenter, counters, is_stand_in=False)


def stand_in(
    decoded: Decoded, globals: dict[str, Any], reenter: Reenter, counters: Counters
) -> FunctionType | None:
    """None if the function might notice that its frame has other code."""
    graph = flow(decoded)
    if (
        graph.looks_at_frame
        or graph.irreducible
        or decoded.suspends
        or len(decoded.steps) > _LONGEST_STAND_IN
    ):
        return None
    point = Point(decoded, 0, (*decoded.parameters, *decoded.free), ())
    return _build(point, globals, reenter, counters, is_stand_in=True)
