"""Loop vectorisation: a nest of scalar loops becomes ops on whole views, ready to be fused.

    loop %i in range(0, %n):                check not overlaps %a, %b else HOISTED
      %x = load %a, %i                      %xs = slice %a, 0, %n, 1
      %y = multiply %x, 2.0         ->      %ys = multiply %xs, 2.0
      store %b, %y, %i                      assign (slice %b, 0, %n, 1), %ys

The iterations may run side by side if none touches an element that another writes. Within an array
that is proved from the slopes of its indices, and between two that may alias it is checked before
the nest. Branches are if-converted, and a store under one is masked. A value that is carried round
the loop must be a reduction whose order cannot be seen, such as a sum of integers.

No sum of floats is reordered unless the program allows it: a loop that makes one stays serial,
while the iterations of the loop around it run side by side. Loops that are not counted or still
hold a check stay as they are. So do those that call `exp` or the like, since a scalar's routine may
round differently from an array's.
"""

from __future__ import annotations

import contextlib
import math
from functools import cached_property

from pijit.errors import Reason
from pijit.ir.analysis.aliases import viewed
from pijit.ir.analysis.control_flow import ControlFlow, Loop, control_flow
from pijit.ir.analysis.induction import Induction
from pijit.ir.edit import emit_before, make, remove, set_branch, set_jump
from pijit.ir.graph import Block, Edge, Exit, Graph, Op, Value
from pijit.ir.matching import is_integer, made_by
from pijit.ir.traits import can_warn, has_effect, is_fresh, use_counts
from pijit.ir.types import Scalar
from pijit.passes.loops.preheader import anchor_of
from pijit.passes.loops.safepoint_elimination import is_short
from pijit.passes.range_analysis.analysis import Ranges
from pijit.passes.range_analysis.speculation_safety import is_safe
from pijit.passes.vectorise.dependences import Access, NestSlopes, find_dependences
from pijit.passes.vectorise.iteration_space import Space
from pijit.passes.vectorise.nests import Declined, Nest, nests_around
from pijit.passes.vectorise.overflow import OVERFLOWING_OPS
from pijit.passes.vectorise.widening import EXACT_OPS, IDLE_OPS, Widener

# With fewer trips than these, a kernel's set-up costs more than its vectors save.
_FEWEST_INNER_TRIPS = 8
_FEWEST_TRIPS = 32

# A serial loop would fetch longer arrays than this from main memory every time round.
_MOST_REVISITED_TRIPS = 1 << 18

# A serial loop that reads elements further apart than this wastes most of each cache line.
_WIDEST_GAP = 4


def vectorise_loops(graph: Graph) -> bool:
    flow = control_flow(graph)
    if not (flow.loops and flow.is_reducible):
        return False
    vectoriser, homes = _Vectoriser(graph, flow), flow.homes()
    plans: dict[Loop, tuple[Nest, Space, list[Value]]] = {}
    done: set[Loop] = set()
    for loop in flow.loops:
        if loop in done or not done.isdisjoint(loop.children):
            done.add(loop)
            continue
        for nest in filter(_has_only_exact_ops, nests_around(loop, homes)):
            with contextlib.suppress(Declined):
                plans[loop] = nest, *vectoriser.plan(nest)
                done.add(loop)
                break
    for plan in plans.values():
        _install(*plan)
    return bool(plans)


def _has_only_exact_ops(nest: Nest) -> bool:
    headers = {loop.header for loop in (nest.inner, *nest.serial)}
    for block in nest.outer.blocks:
        is_body = block in nest.inner and block not in headers
        for op in block.ops[:-1]:
            if op.name in ("load", "store"):
                if not nest.is_invariant(op.operands[0]) or (op.name == "store" and not is_body):
                    return False
            elif op.name not in IDLE_OPS and not _is_exact(nest, op, may_warn=is_body):
                return False
    return True


def _is_exact(nest: Nest, op: Op, *, may_warn: bool) -> bool:
    if op.name in ("floor_divide", "remainder"):
        is_plain = is_integer(op.result) and "errors" not in op.attrs
        return is_plain and nest.is_invariant(op.operands[1])
    if op.name not in EXACT_OPS or (op.exit and not (may_warn and op.result in nest.tags)):
        return False
    values = op.operands + op.results
    if not all(isinstance(v.type, Scalar) and v.dtype.kind != "c" for v in values):
        return False
    if op.name in ("minimum", "maximum") and op.result.dtype.kind == "f":
        return not can_warn(op)
    is_watched = op.operands[0].dtype.kind == "f" or op.name in OVERFLOWING_OPS
    return not can_warn(op) or (may_warn and is_watched)


class _Vectoriser:
    def __init__(self, graph: Graph, flow: ControlFlow) -> None:
        self.graph, self.flow = graph, flow

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.graph, self.flow)

    @cached_property
    def uses(self) -> dict[Value, int]:
        return use_counts(self.flow.blocks)

    def plan(self, nest: Nest) -> tuple[Space, list[Value]]:
        """The ops for all the iterations, and what the outer header's parameters then hold."""
        memory = {op: b for b in nest.outer.blocks for op in b.ops if op.name in ("load", "store")}
        slopes = NestSlopes(nest)
        if not any(any(slopes.strides(Access.of(op)) or ()) for op in memory):
            raise Declined
        for op, block in memory.items():
            is_repeated = self.flow.loop_of[block] in nest.serial.keys() - nest.unrolled
            if is_repeated and _gap(nest, slopes, Access.of(op)) > _WIDEST_GAP:
                raise Declined
        if not all(is_short(self.flow, *serial) for serial in nest.serial.items()):
            raise Declined
        self._require_many_trips(nest)
        self._require_index_unused_after(nest)
        ranges = self._at_body_start(nest.inductions[-1])
        dependences = find_dependences(nest, slopes, list(memory), ranges)
        safe = {Access.of(op) for op, block in memory.items() if self._is_safe(nest, op, block)}
        may_reorder = self.graph.may_reorder(nest.inductions[0].index)
        space = Space(nest, slopes, _levels_by_stride(nest, slopes, list(memory)), may_reorder)
        for pair in dependences.apart:
            apart = space.value("logical_not", space.value("overlaps", *pair))
            space.emit("check", apart, exit=self._exit(nest))
        results = Widener(space, self.flow, safe, dependences).run()
        if self.graph.error_mode and any(map(can_warn, space.graph.ops())):
            self._add_trap(nest, space)
        return space, results

    def _add_trap(self, nest: Nest, space: Space) -> None:
        """One trap, before any store, stands for all. After an error CPython runs the loops."""
        made = {op for op in space.graph.ops() if is_fresh(op)}
        stores = [op for op in space.graph.ops() if has_effect(op)]
        stores = [op for op in stores if viewed(op.operands[0]).op not in made]
        ops = space.block.ops
        if not set(stores) <= set(ops):
            raise Declined
        first = ops.index(stores[0]) if stores else len(ops)
        if any(map(can_warn, ops[first:])):
            raise Declined
        ops.insert(first, make("trap", exit=self._exit(nest)))

    def _at_body_start(self, induction: Induction) -> Ranges:
        """Here the loop's test has passed, and no branch has narrowed its index."""
        return self.ranges.before(induction.inside.target.ops[0])

    def _is_safe(self, nest: Nest, op: Op, block: Block) -> bool:
        loop = self.flow.loop_of[block]
        if block not in nest.inner or self.flow.runs_every_iteration(loop, block):
            return True
        ranges = self._at_body_start(nest.serial.get(loop, nest.inductions[-1]))
        return is_safe(ranges, Op("load", (op.operands[0], *Access.of(op).indices)))

    def _exit(self, nest: Nest) -> Exit:
        anchor = anchor_of(nest.outer)
        if not (self.graph.speculative and anchor and anchor.exit):
            raise Declined
        return Exit(anchor.exit.snapshot, Reason.HOISTED, anchor.where, anchor.exit.site)

    def _require_many_trips(self, nest: Nest) -> None:
        assert nest.outer.preheader is not None
        ranges, most = self.ranges.after(nest.outer.preheader), []
        for induction in nest.inductions:
            margin = ranges.margin(induction.test, induction.start, induction.limit)
            fewest, largest = (
                end // abs(induction.step) + 1 for end in ranges.facts.limits(margin)
            )
            most.append(largest)
            if nest.stays_a_loop and fewest > _MOST_REVISITED_TRIPS:
                raise Declined
            # Ends that come from an array, like those of a sparse row, are seldom far apart.
            if nest.outer.parent and made_by(induction.limit, "load"):
                raise Declined
        if max(most) < _FEWEST_INNER_TRIPS or math.prod(most) < _FEWEST_TRIPS or min(most) < 1:
            raise Declined

    def _require_index_unused_after(self, nest: Nest) -> None:
        inside = use_counts(nest.outer.blocks)
        inside.subtract(nest.inductions[0].outside.arguments)
        computed = [value for op in nest.outer.header.ops for value in op.results]
        if any(self.uses[value] > inside[value] for value in (nest.inductions[0].index, *computed)):
            raise Declined


def _levels_by_stride(nest: Nest, slopes: NestSlopes, memory: list[Op]) -> list[int]:
    """The levels in the order in which they move through the first array stored, or else loaded."""
    for op in sorted(memory, key=lambda op: op.name == "load"):
        moves = slopes.strides(Access.of(op)) or []
        levels = [move[0] for axis in op.operands[0].array.order if moves and (move := moves[axis])]
        if len(levels) == len(nest.loops):
            return levels
    return list(range(len(nest.loops)))


def _gap(nest: Nest, slopes: NestSlopes, access: Access) -> float:
    """How many elements lie between those of neighbouring iterations."""
    if (moves := slopes.strides(access)) is None:
        return math.inf
    array, stride, gap = access.array.array, 1.0, 0.0
    for axis in reversed(array.order):
        if move := moves[axis]:
            gap += stride * abs(move[1] * nest.inductions[move[0]].step)
        stride *= array.shape[axis] or math.inf
    return gap


def _install(nest: Nest, space: Space, results: list[Value]) -> None:
    """Put the ops in the nest's place. Its header stays, to join the edge that skips them."""
    header, (preheader, entry) = nest.outer.header, nest.outer.entries[0]
    space.jump(header, *results)
    emit = emit_before(preheader, preheader.terminator)
    entered, *others = (emit(c.test, c.start, c.limit) for c in nest.inductions)
    for other in others:
        entered = emit("logical_and", entered, other)
    set_branch(preheader, entered, Edge(space.graph.entry), entry)
    remove([header], lambda op: op is not header.terminator)
    set_jump(header, nest.inductions[0].outside)
