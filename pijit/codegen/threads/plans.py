"""Chooses the loops of a scheduled graph that threads will share: the outermost that they can."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator

from pijit.codegen.threads.estimates import may_be_long
from pijit.codegen.threads.independence import (
    Access,
    Declined,
    may_overlap,
    prove_apart,
    shared_accesses,
)
from pijit.codegen.threads.unlocked import is_plain
from pijit.codegen.writer import rule_for
from pijit.ir.analysis.aliases import Aliases, sources_of
from pijit.ir.analysis.carried import Accumulator, Carried
from pijit.ir.analysis.control_flow import ControlFlow, Loop, depth_first
from pijit.ir.analysis.extremes import extreme_of
from pijit.ir.analysis.induction import Induction, induction_of
from pijit.ir.graph import Graph, Op, Value, arguments_in
from pijit.ir.types import Array, Scalar
from pijit.records import dataclass

# The loop is compiled twice.
_MOST_OPS, _MOST_KERNELS = 500, 8


class Traits(enum.IntFlag):
    """`loops.c` has the same numbers."""

    HAS_SAFEPOINT = 1
    IS_BOUNDED = 2  # an iteration's work is known beforehand, so it need not be stopped midway
    MAY_NOT_END = 4


@dataclass(frozen=True)
class Plan:
    """`variables` are the header's other parameters, with None for one that is only overwritten.

    At run time the loops that are to be `entered` must not be empty, and arrays must be `apart`.
    """

    loop: Loop
    induction: Induction
    is_invariant: Callable[[Value], bool]
    variables: dict[Value, Accumulator | None]
    writes: list[Access]
    unwrapped: set[Op]
    entered: list[Induction]
    apart: list[tuple[Value, Value]]
    traits: Traits


def plan_loops(graph: Graph, flow: ControlFlow) -> Iterator[tuple[Loop, Plan | str]]:
    """Each loop that is considered, with its plan, or with why it has none."""
    pending = [loop for loop in flow.loops if not loop.parent and flow.is_reducible]
    while pending:
        loop = pending.pop()
        is_promised = not graph.independent.isdisjoint(loop.header.parameters)
        try:
            if not may_be_long(flow, loop, is_promised):
                raise Declined("it has too little work")
            yield loop, _plan(graph, flow, loop, is_promised)
        except Declined as why:
            yield loop, str(why)
            pending += loop.children


def known_trips(loop: Loop, is_invariant: Callable[[Value], bool]) -> Induction | None:
    induction = induction_of(loop)
    is_known = induction and is_invariant(induction.start) and is_invariant(induction.limit)
    return induction if is_known else None


def _plan(graph: Graph, flow: ControlFlow, loop: Loop, is_promised: bool) -> Plan:
    made = {value for block in loop.blocks for value in block.definitions()}

    def is_invariant(value: Value) -> bool:
        return value not in made

    if not (induction := known_trips(loop, is_invariant)):
        raise Declined("its number of iterations is not known beforehand")
    if not (loop.has_one_exit or is_promised):
        raise Declined("it may end early")
    # What a test of the next index proves, later iterations take for granted.
    tests = (at.terminator.operands[0].op for at, _ in loop.exits if at is not loop.header)
    if any(test and {*test.operands} & {*loop.next_of(induction.index)} for test in tests):
        raise Declined("it may end early")
    if graph.error_mode:
        raise Declined("floating-point errors must be reported where they happen")
    _require_plain_body(loop, is_invariant)
    carried = Carried(flow, loop, is_invariant)
    variables = {
        p: _role(loop, carried, p) for p in loop.header.parameters if p is not induction.index
    }
    accesses = shared_accesses(loop, is_invariant)
    writes = [access for access in accesses if access.writes]
    unwrapped = set() if is_promised else prove_apart(accesses, induction.index, is_invariant)
    _require_undoable(writes)
    apart = may_overlap(accesses, Aliases(graph, flow.blocks))
    traits, entered = _traits(loop, is_invariant), carried.entered
    return Plan(loop, induction, is_invariant, variables, writes, unwrapped, entered, apart, traits)


def _require_plain_body(loop: Loop, is_invariant: Callable[[Value], bool]) -> None:
    ops = [op for block in loop.blocks for op in block.ops]
    for op in ops:
        if not is_plain(op, rule_for(op)):
            line = f"line {op.where.line}" if op.where else "it"
            raise Declined(f"{line} needs a Python object, a container or a library")
    kernels = [op for op in ops if op.name == "kernel"]
    for op in kernels:
        kernel, schedule = op.attrs["kernel"], op.attrs["schedule"]
        is_static = all(n.number is not None for nest in kernel.nests for n in nest.extents)
        if kernel.repeat:
            raise Declined("its kernels are tiled across iterations")
        if (schedule.is_large and is_static) or schedule.lag:
            raise Declined("its kernels are large enough to be threaded themselves")
    if len(ops) > _MOST_OPS or len(kernels) > _MOST_KERNELS:
        raise Declined("its body is too long")
    # Counts of references are not atomic, so only an iteration's own arrays may be passed about.
    arguments = arguments_in(loop.blocks)
    for block in loop.blocks:
        for value in (p for p in block.parameters if not isinstance(p.type, Scalar)):
            is_inner = isinstance(value.type, Array) and block is not loop.header
            if not is_inner or any(map(is_invariant, sources_of(value, arguments))):
                raise Declined("a variable holds an object, or an array from outside its iteration")


def _role(loop: Loop, carried: Carried, variable: Value) -> Accumulator | None:
    assumed = len(carried.entered)
    if variable.dtype.itemsize <= 8 and carried.is_unseen([variable]):
        return None
    del carried.entered[assumed:]
    if not (accumulator := carried.accumulator(variable) or extreme_of(loop, variable)):
        raise Declined("an iteration needs a variable from the one before")
    if not accumulator.is_exact:
        raise Declined("a sum or product must keep its order; see prange and reassociate=True")
    return accumulator


def _require_undoable(writes: list[Access]) -> None:
    for access in writes:
        if access.array.array.mapped:
            raise Declined("it writes memory that another process may see")
        nests = access.op.attrs["kernel"].nests if access.op.name == "kernel" else ()
        for sink in (sink for nest in nests for sink in nest.sinks):
            if sink.target is access.operand and (sink.guard or sink.scattered):
                raise Declined("it writes through a mask or an array of indices")


def _traits(loop: Loop, is_invariant: Callable[[Value], bool]) -> Traits:
    def polls(each: Loop) -> bool:
        return any(op.name == "poll" for op in each.header.ops)

    inner = depth_first(loop.children, lambda each: each.children)
    traits = Traits.HAS_SAFEPOINT if polls(loop) else Traits(0)
    if all(known_trips(each, is_invariant) for each in inner):
        return traits | Traits.IS_BOUNDED
    return traits if all(map(induction_of, inner)) else traits | Traits.MAY_NOT_END
