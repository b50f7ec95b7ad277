"""Builds the function that goes on with a frame from the middle of the user's code.

It is the user's code whole, behind a prologue that fills the locals and the stack from one list
and jumps in. After the code come the stubs: one for a call that was under way, and one for each
edge on which the frame goes back to native code (OSR). A stand-in is the same from the very start,
and is called as the user's function is.
"""

from __future__ import annotations

import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from types import CellType, CodeType, FunctionType
from typing import Any

from pijit.bytecode import versions
from pijit.bytecode.assemble import ARGUMENT, assemble
from pijit.bytecode.cfg import after_yields, flow, shares_a_copy_of_locals, successors
from pijit.bytecode.decode import Decoded, Handler, Step
from pijit.bytecode.definite_assignment import Edge, Presence, Slot, propagate, stacks
from pijit.bytecode.instructions import Opcode
from pijit.bytecode.versions import Real
from pijit.deopt.counters import Counters
from pijit.deopt.stretches import return_at_yields
from pijit.deopt.stubs import JUMP, POP, QUIET_JUMP, QUIET_RESUME, Stub
from pijit.errors import CompilerError
from pijit.records import dataclass
from pijit.runtime import _native

# (code, globals, index, names of the locals passed, whether each stack slot is NULL) -> entry
Reenter = Callable[
    [CodeType, dict[str, Any], int, tuple[str, ...], tuple[bool, ...]], Callable[..., Any]
]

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


def _handler(point: Point) -> Handler | None:
    """The handler for the pending call. CPython trusts depths, so a wrong one must stop here."""
    where = f"instruction {point.index} of {point.decoded.code.co_qualname}"
    if point.start is not None:
        stack = stacks(point.decoded).get(point.start)
        if stack is None or len(stack) != point.start_depth:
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
    real.append(QUIET_RESUME)
    if point.copies_locals:
        real += [versions.constant(locals), *versions.call_on_top(operator.call), Real("POP_TOP")]
    return [*real, JUMP]


def _pending_call(pending: Pending) -> tuple[Real, ...]:
    # The first argument stands where a method's `self` would.
    call = versions.call(pending.arguments - 1)
    if not pending.returns:
        return (*call, Real("RAISE_VARARGS", 1))
    return (*call, *(POP,) * pending.discards, JUMP)


def _osr_edges(point: Point) -> set[Edge]:
    """The back edges, a handler's too, and the edges into `reenter_at`."""
    instructions, graph = point.decoded.instructions, flow(point.decoded)
    loops = {loop.header: loop.blocks for loop in graph.body.loops()}
    # The loop of a `yield from` only passes items on.
    loops = {n: blocks for n, blocks in loops.items() if instructions[n].opcode is not Opcode.SEND}
    if point.stays:
        loops.pop(point.index, None)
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


def _departures(point: Point, cut: set[Edge], counted: Collection[int]) -> dict[Edge, Presence]:
    """Those of the edges on which the whole state is known, and so can be passed to native code.

    The frame goes on past an edge whose target is `counted`, until that is hot.
    """
    handler = _handler(point)
    bound = frozenset((*point.names, *_empty_cells(point)))
    stack = tuple(Slot.NULL if is_null else Slot.VALUE for is_null in point.nulls)
    state, starts = Presence(stack, bound, bound), {}
    if point.start is not None:
        result = (Slot.VALUE,) * (point.start_depth - len(stack))
        starts[point.start] = state.with_stack(stack + result)
    if handler is not None:
        starts[handler.target] = state.caught_by(handler)
    while True:
        final = {edge for edge in cut if edge[1] not in counted or _is_after_break(point, edge[1])}
        reached, _ = propagate(point.decoded, starts, final)
        _, states = propagate(point.decoded, reached, cut)
        # Every edge into `reenter_at` shares one stub.
        shared = [state for (_, target), state in states.items() if target == point.reenter_at]
        for edge in states:
            if edge[1] == point.reenter_at:
                states[edge] = functools.reduce(Presence.join, shared)
        stuck = {edge for edge, at in states.items() if Slot.UNKNOWN in at.stack}
        if not stuck:
            return states
        cut -= {edge for edge in cut if edge in stuck or _shares_stub(point, edge, stuck)}


def _is_after_break(point: Point, index: int) -> bool:
    return index == point.reenter_at and index != point.start


def _shares_stub(point: Point, edge: Edge, others: set[Edge]) -> bool:
    return edge[1] == point.reenter_at and any(target == edge[1] for _, target in others)


def _add_departure(
    decoded: Decoded, stub: Stub, state: Presence, tail_call: object, landing: int | None
) -> None:
    """Returns `tail_call(values)`, or in a generator runs that as a stretch.

    The stack stays whole for the handler until the calls end.
    """
    names = _passed(decoded, state)
    slots = [(decoded.slots.index(name), state.local(name)) for name in names]
    # The collector cannot see through a code object, so a strong reference here would leak.
    stub.add(versions.constant(weakref.ref(tail_call)), *versions.call_on_top(operator.call))
    count = stub.gather(slots, state.stack, above=1)
    stub.add(Real("BUILD_TUPLE", count), *versions.call(0))
    if landing is None:
        stub.add(*stub.drop_stack(state.stack), Real("RETURN_VALUE"))
        return
    for name in (name for name in names if name not in (*decoded.code.co_cellvars, *decoded.free)):
        stub.add(versions.constant(None), Real("STORE_FAST", decoded.slots.index(name)))
    stub.add(*stub.drop_stack(state.stack), Real("BUILD_LIST", 1), QUIET_JUMP, jump=landing)


def _passed(decoded: Decoded, state: Presence) -> tuple[str, ...]:
    return tuple(name for name in decoded.slots if name in state.possibly_bound)


def _probing(load: Real, probe: object) -> tuple[Real, ...]:
    return load, versions.constant(probe), Real("CONTAINS_OP", 0), Real("POP_TOP")


def add_probes(decoded: Decoded, steps: list[Step], counters: Counters) -> None:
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


def add_departures(
    point: Point,
    steps: list[Step],
    entry_at: Callable[..., Callable[..., Any]],
    loops: Mapping[int, object],
    landing: int | None = None,
) -> list[Callable[..., Any]]:
    """Send the edges that may leave to stubs. Gives the tail calls, which the stubs hold weakly.

    A real generator has a `landing`, and may also leave after each `yield`.
    """
    decoded = point.decoded
    if shares_a_copy_of_locals(decoded):
        return []
    tail_calls: list[Callable[..., Any]] = []
    stubs: dict[tuple[int, Presence], int] = {}
    resumptions = () if landing is None else after_yields(decoded)
    cut = _osr_edges(point) | {(index - 1, index) for index in resumptions}
    for (source, target), state in _departures(point, cut, loops).items():
        is_after_break = _is_after_break(point, target)
        if (target, state) not in stubs:
            nulls = tuple(slot is Slot.NULL for slot in state.stack)
            entry = entry_at(target, _passed(decoded, state), nulls)
            tail_calls.append(functools.partial(_native.Continue, entry))
            stub = Stub(steps, decoded.steps[target])
            stubs[target, state] = stub.start
            if target in loops and not is_after_break:
                stub.skip_if(True, versions.constant(loops[target]))
                stub.add(JUMP, jump=target)
            _add_departure(decoded, stub, state, tail_calls[-1], landing)
        if is_after_break:
            steps[target] = Step((JUMP,), steps[target].position, jump=stubs[target, state])
        else:
            real = steps[source].real + ((JUMP,) if steps[source].jump is None else ())
            steps[source] = replace(steps[source], real=real, jump=stubs[target, state])
    return tail_calls


def function_of(
    decoded: Decoded,
    code: CodeType,
    globals: dict[str, Any],
    tail_calls: Sequence[Callable[..., Any]] = (),
) -> FunctionType:
    # The real cells come later, so the closure only has to be of the right length.
    function = FunctionType(code, globals, closure=tuple(CellType() for _ in decoded.free))
    vars(function)["tail_calls"] = tail_calls
    return function


def room_for_stubs(decoded: Decoded) -> int:
    """The slots that they may add to the stack."""
    return len(decoded.slots) + decoded.code.co_stacksize + _WORKING_SLOTS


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
        add_probes(decoded, steps, counters if is_stand_in else counters._replace(arguments={}))
    if decoded.suspends:
        return_at_yields(decoded, steps)
    tail_calls = []
    if reenter is not None:
        entry_at = functools.partial(reenter, decoded.code, globals)
        tail_calls = add_departures(point, steps, entry_at, counters.loops if counters else {})
    if point.pending is not None:
        steps.append(Step(_pending_call(point.pending), position, handler, point.start))
    if is_stand_in:
        steps.append(Step((Real("COPY_FREE_VARS", len(decoded.free)),) if decoded.free else ()))
    else:
        first = point.index if point.pending is None else len(steps) - 1
        steps.append(Step(tuple(_prologue(point)), position, jump=first))
    code = assemble(decoded.code, steps, room_for_stubs(decoded), keeps_signature=is_stand_in)
    if decoded.suspends:
        code = code.replace(co_flags=code.co_flags & ~inspect.CO_GENERATOR)
    return function_of(decoded, code, globals, tail_calls)


def continuation(
    point: Point, globals: dict[str, Any], reenter: Reenter | None, counters: Counters | None = None
) -> FunctionType:
    """That of a generator's frame is a stretch."""
    return _build(point, globals, reenter, counters, is_stand_in=False)


def may_stand_in(decoded: Decoded) -> bool:
    """False if the function might notice that its frame has other code."""
    graph = flow(decoded)
    return not (graph.looks_at_frame or graph.irreducible or len(decoded.steps) > _LONGEST_STAND_IN)


def at_start(decoded: Decoded) -> Point:
    return Point(decoded, 0, (*decoded.parameters, *decoded.free), ())


def stand_in(
    decoded: Decoded, globals: dict[str, Any], reenter: Reenter, counters: Counters
) -> FunctionType | None:
    if decoded.suspends or not may_stand_in(decoded):
        return None
    return _build(at_start(decoded), globals, reenter, counters, is_stand_in=True)
