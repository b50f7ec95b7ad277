"""Turns written loops whose turns are independent into ops on views, which become kernels.

The loops must be counted and hold no check. No sum of floats is reordered, and a loop that calls
`exp` or the like stays as it is, since a scalar's routine may round differently from an array's.
"""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from functools import cached_property

from pijit.errors import Reason
from pijit.ir.dominance import ControlFlow, control_flow
from pijit.ir.graph import Block, Edge, Exit, Graph, Op, Value
from pijit.ir.traits import can_warn, uses_in
from pijit.ir.types import Scalar
from pijit.passes.counters import anchor_of, runs_every_turn
from pijit.passes.editing import append, made_by, make, set_jump
from pijit.passes.memory import Memory
from pijit.passes.ranges import Ranges
from pijit.passes.safety import is_safe
from pijit.passes.vectorise import totals
from pijit.passes.vectorise.accesses import Access, Slopes, arrays_to_keep_apart
from pijit.passes.vectorise.nests import Declined, Nest, nests_around
from pijit.passes.vectorise.space import Space
from pijit.passes.vectorise.widening import EXACT_OPS, Wide, Widener

# With fewer turns than these, a kernel's set-up costs more than its vectors save.
_FEWEST_INNER_TURNS = 8
_FEWEST_TURNS = 32


def vectorise_loops(graph: Graph) -> bool:
    flow = control_flow(graph)
    if not (flow.loops and flow.is_reducible):
        return False
    vectoriser, homes = _Vectoriser(graph, flow), flow.homes()
    plans = []
    for loop in (loop for loop in flow.loops if not loop.children):
        for nest in filter(_has_only_exact_ops, nests_around(loop, homes)):
            with contextlib.suppress(Declined):
                plans.append((nest, *vectoriser.plan(nest)))
                break
    for nest, ops, results in plans:
        _install(nest, ops, results)
    return bool(plans)


def _has_only_exact_ops(nest: Nest) -> bool:
    for block in nest.outer.blocks:
        is_body = block in nest.inner and block is not nest.inner.header
        for op in block.ops[:-1]:
            if op.name in ("load", "store"):
                if not nest.is_invariant(op.operands[0]) or (op.name == "store" and not is_body):
                    return False
            elif op.name not in ("poll", "anchor") and not _is_exact(op, may_warn=is_body):
                return False
    return True


def _is_exact(op: Op, *, may_warn: bool) -> bool:
    if op.name not in EXACT_OPS or op.exit:
        return False
    if not all(
        isinstance(v.type, Scalar) and v.dtype.kind != "c" for v in op.operands + op.results
    ):
        return False
    if op.name in ("minimum", "maximum") and op.result.dtype.kind == "f":
        return not can_warn(op)
    # NumPy warns when an integer scalar overflows, but not when an array does.
    return not can_warn(op) or (may_warn and op.operands[0].dtype.kind == "f")


class _Vectoriser:
    def __init__(self, graph: Graph, flow: ControlFlow) -> None:
        self.graph, self.flow = graph, flow

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.graph, self.flow)

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.graph, self.flow)

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter(value for block in self.flow.blocks for value in uses_in(block))

    def plan(self, nest: Nest) -> tuple[list[Op], list[Value]]:
        """The ops that do all the turns, and what the outer header's parameters hold after them."""
        memory = {op: b for b in nest.outer.blocks for op in b.ops if op.name in ("load", "store")}
        slopes = Slopes(nest)
        if not any(any(slopes.strides(Access.of(op)) or ()) for op in memory):
            raise Declined
        self._require_many_turns(nest)
        self._require_index_unused_after(nest)
        # Here a turn is sure to have begun, and no branch has narrowed the counters.
        ranges = self.ranges.before(nest.counters[-1].inside.target.ops[0])
        pairs = arrays_to_keep_apart(nest, slopes, list(memory), ranges, self.memory)
        safe = {
            Access.of(op)
            for op, block in memory.items()
            if block not in nest.inner
            or runs_every_turn(self.flow, nest.inner, block)
            or is_safe(ranges, Op("load", (op.operands[0], *Access.of(op).indices)))
        }
        space = Space(nest, slopes, _levels_by_stride(nest, slopes, list(memory)))
        for pair in pairs:
            apart = space.emit("logical_not", space.emit("overlaps", *pair))
            space.ops.append(make("check", apart, exit=self._exit(nest), where=space.where))
        widener = Widener(space, ranges, safe)
        stored, carried = widener.run()
        results = _results(nest, space, carried)
        widener.store(stored)
        return space.ops, results

    def _exit(self, nest: Nest) -> Exit:
        anchor = anchor_of(nest.outer)
        if not (self.graph.speculative and anchor and anchor.exit):
            raise Declined
        return Exit(anchor.exit.snapshot, Reason.HOISTED, anchor.where, anchor.exit.site)

    def _require_many_turns(self, nest: Nest) -> None:
        assert nest.outer.preheader is not None
        ranges, most = self.ranges.after(nest.outer.preheader), []
        for counter in nest.counters:
            margin = ranges.margin(counter.test, counter.start, counter.limit)
            most.append(ranges.facts.limits(margin)[1] // abs(counter.step) + 1)
            # Ends that come from an array, like those of a sparse row, are seldom far apart.
            if nest.outer.parent and made_by(counter.limit, "load"):
                raise Declined
        if max(most) < _FEWEST_INNER_TURNS or math.prod(most) < _FEWEST_TURNS or min(most) < 1:
            raise Declined

    def _require_index_unused_after(self, nest: Nest) -> None:
        inside = Counter(value for block in nest.outer.blocks for value in uses_in(block))
        inside.subtract(nest.counters[0].outside.arguments)
        computed = [value for op in nest.outer.header.ops for value in op.results]
        if any(self.uses[value] > inside[value] for value in (nest.counters[0].index, *computed)):
            raise Declined


def _levels_by_stride(nest: Nest, slopes: Slopes, memory: list[Op]) -> list[int]:
    """The levels in the order in which they move through the first array stored, or else loaded."""
    for op in sorted(memory, key=lambda op: op.name == "load"):
        moves = slopes.strides(Access.of(op)) or []
        levels = [move[0] for axis in op.operands[0].array.order if moves and (move := moves[axis])]
        if len(levels) == len(nest.loops):
            return levels
    return list(range(len(nest.loops)))


def _results(nest: Nest, space: Space, carried: list[Wide]) -> list[Value]:
    """Follow each outer parameter in to the innermost loop, and see what becomes of it there."""
    results = []
    starts = nest.outer.entries[0].edge.arguments
    for parameter, start in zip(nest.outer.header.parameters, starts, strict=True):
        if parameter is nest.counters[0].index:
            results.append(start)
            continue
        for outer, inner in zip(nest.loops, nest.loops[1:], strict=False):
            back = outer.back_edges[0].edge.arguments[outer.header.parameters.index(parameter)]
            passed = dict(
                zip(inner.header.parameters, inner.entries[0].edge.arguments, strict=True)
            )
            if passed.get(back) is not parameter:
                raise Declined
            parameter = back
        last = carried[nest.inner.header.parameters.index(parameter)]
        if isinstance(last, totals.Total) and last.parameter is parameter:
            results.append(totals.finish(space, last, start))
        elif isinstance(last, Value) and isinstance(last.type, Scalar):
            results.append(last)
        else:
            raise Declined
    if any(len(loop.header.parameters) != len(results) for loop in nest.loops):
        raise Declined
    return results


def _install(nest: Nest, ops: list[Op], results: list[Value]) -> None:
    """Put the ops in the nest's place. Its header stays, as the merge with the way round them."""
    header, (preheader, entry) = nest.outer.header, nest.outer.entries[0]
    body = Block([], [*ops, Op("jump", ())], [Edge(header, tuple(results))])
    entered, *others = (append(preheader, c.test, c.start, c.limit) for c in nest.counters)
    for other in others:
        entered = append(preheader, "logical_and", entered, other)
    preheader.ops[-1] = Op("branch", (entered,), where=preheader.terminator.where)
    preheader.edges = [Edge(body), entry]
    del header.ops[:-1]
    set_jump(header, nest.counters[0].outside)
