"""Loop-invariant code motion (LICM), from the innermost loops outwards.

    anchor else s0                          anchor else s0
    loop:                                   %j = bound %k, %n else HOISTED s0
      %j = bound %k, %n else s1     ->      %x = load %a, %j
      %x = load %a, %j                      loop:
      ... %x ...                              ... %x ...

An op moves to the preheader if its operands are invariant and the loop writes nothing that it
reads. The difficulty is that an op may rely on the checks before it: a `load` on its `bound`. So an
op moves only if it is sure to run in the first iteration and no check before it stays behind, or if
range analysis proves its operands valid in the preheader.

A check that moves takes the snapshot of the `anchor` before the loop. If it fails, CPython runs the
whole loop and raises at the right iteration, if at all, so it is always safe to fail early. After
such failures the function is compiled again without this speculation.

Work on whole arrays and ops that may warn move only if they are sure to run. Cheap elementwise ops
stay where they can be fused, unless something that moves needs them.
"""

from __future__ import annotations

import functools

from pijit.errors import Reason
from pijit.ir.analysis.control_flow import control_flow
from pijit.ir.edit import remove
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import Needs
from pijit.ir.traits import can_warn
from pijit.ir.types import Array, Scalar
from pijit.passes.loops.predication import predicate_loop
from pijit.passes.loops.preheader import Preheader
from pijit.passes.memory_dependence import Memory, is_fresh_array, is_repeatable
from pijit.passes.range_analysis.analysis import Ranges
from pijit.passes.range_analysis.speculation_safety import is_safe
from pijit.settings import Optimisation

_MOST_WRITERS = 32

# Fused into the kernel that reads them, these and the cheap elementwise ops cost less than an array
# of their results would.
_FUSIBLE = ("full", "iota", "concatenate")

# Whether the loop is entered has no bearing on whether such a check fails.
_UNRELATED_TO_ENTRY = (Reason.TYPE, Reason.OVERFLOW, Reason.MISSING)


def hoist_invariants(graph: Graph) -> bool:
    """Says whether there is anything to clean up, which there is not if ops have only moved."""
    flow = control_flow(graph)
    if not flow.loops:
        return False
    ranges, memory, homes = Ranges(graph, flow), Memory(graph, flow), flow.homes()
    replaced: dict[Value, Value] = {}
    changed = False
    for loop in flow.loops:
        if loop.preheader and not any(edge.target in loop for _, edge in flow.irreducible_edges):
            preheader = Preheader(graph, loop, ranges, homes)
            (motion := _Motion(preheader, memory)).run()
            if Optimisation.LOOP_PREDICATION.is_on:
                predicate_loop(preheader, replaced)
            if motion.is_warning_left:  # The checks that held it back may now be gone.
                _Motion(preheader, memory).run()
            changed = changed or preheader.has_new_ops
    if replaced:
        graph.replace(replaced)
    return changed or bool(replaced)


class _Motion:
    def __init__(self, preheader: Preheader, memory: Memory) -> None:
        self.preheader, self.memory = preheader, memory
        self.loop, self.flow = preheader.loop, preheader.ranges.flow
        self.written = memory.written_in(self.loop.blocks)
        # Invariant arrays that move only if something worth moving needs them.
        self.deferred: dict[Value, Op] = {}
        self.moved: set[Op] = set()
        # What has been passed so far and stays in the loop: a check, on which later ops may rely,
        # one whose operands are invariant, and an op that may warn and was held back by a check.
        self.is_check_left = self.is_invariant_check_left = self.is_warning_left = False

    def run(self) -> None:
        for block in self.loop.blocks:
            if self.flow.loop_of[block] is not self.loop:
                self.is_check_left = True
                continue
            is_likely, is_sure = self._runs_first_iteration(block)
            for op in block.ops:
                is_invariant = all(map(self._is_available, op.operands))
                if is_invariant and self._may_move(op, is_likely, is_sure):
                    self._move_or_defer(op)
                elif op.exit and op.name not in ("poll", "anchor", "trap"):
                    self.is_check_left = True
                    self.is_invariant_check_left |= is_invariant
        remove(self.loop.blocks, self.moved.__contains__)

    def _is_available(self, value: Value) -> bool:
        return value in self.deferred or self.preheader.is_invariant(value)

    def _runs_first_iteration(self, block: Block) -> tuple[bool, bool]:
        """Whether the block is likely to run if the loop is entered, and whether it is sure to."""
        if block is self.loop.header:
            return True, True
        if not self.flow.runs_every_iteration(self.loop, block):
            return False, False
        is_counted = self.preheader.induction is not None
        earlier = [
            edge.target.terminator.name
            for source, edge in self.loop.exits
            if not (
                self.flow.dominates(block, source) or (is_counted and source is self.loop.header)
            )
        ]
        is_likely = all(name == "leave" for name in earlier) or self._only_header_precedes(block)
        return is_likely, not earlier and self.preheader.is_entered

    def _only_header_precedes(self, block: Block) -> bool:
        return self.flow.dominator[block] is self.loop.header

    def _may_move(self, op: Op, is_likely: bool, is_sure: bool) -> bool:
        if not is_repeatable(op):
            return False
        if self.written and not self._is_undisturbed(op):
            return False
        if op.exit:
            is_telling = is_sure or (is_likely and op.exit.reason in _UNRELATED_TO_ENTRY)
            if not ((is_telling or _takes_storage(op)) and self.preheader.anchor):
                return False
        if not all(self.memory.is_constant(v) for v in op.results if is_fresh_array(v)):
            return False
        if (can_warn(op) or _computes_on_arrays(op)) and not is_sure:
            return False
        if is_sure and not self.is_check_left:
            return True
        if can_warn(op):  # If that check fails in the first iteration, CPython may never get here.
            self.is_warning_left = True
            return False
        if OPS[op.name].needs is Needs.CLASS:  # which only an invariant check can have shown
            return is_likely and not self.is_invariant_check_left and self._is_guarded_outside()
        return is_safe(self.preheader.ranges.after(self.preheader.block), op)

    def _is_undisturbed(self, op: Op) -> bool:
        if self.written.isdisjoint(self.memory.reads(op)):
            return True
        # The ages of arrays tell them apart only while each is still where it was defined.
        if not all(map(self.preheader.is_invariant, op.operands)):
            return False
        writers = self._writers
        return len(writers) <= _MOST_WRITERS and all(self.memory.misses(w, op) for w in writers)

    @functools.cached_property
    def _writers(self) -> list[Op]:
        return [op for block in self.loop.blocks for op in block.ops if self.memory.writes(op)]

    def _is_guarded_outside(self) -> bool:
        """Whether no test of a class in the header can be what makes a later heap read safe."""
        return not any(op.name == "has_class" for op in self.loop.header.ops)

    def _move_or_defer(self, op: Op) -> None:
        is_cheap = OPS[op.name].is_cheap or op.name in _FUSIBLE
        if not _computes_on_arrays(op):
            is_cheap |= any(value in self.deferred for value in op.operands)
        if is_cheap and len(op.results) == 1 and isinstance(op.result.type, Array):
            self.deferred[op.result] = op
            return
        pending = [op]
        while pending:
            waiting = [self.deferred[v] for v in pending[-1].operands if v in self.deferred]
            if waiting:
                pending.append(waiting[0])
            else:
                self.moved.add(ready := pending.pop())
                for result in ready.results:
                    self.deferred.pop(result, None)
                self.preheader.adopt(ready)


def _takes_storage(op: Op) -> bool:
    """Such an op is slow, and seldom fails, so it is worth moving from any path."""
    is_result = op.name == "unbox" and made_by(op.operands[0], "project") is not None
    return is_result or op.name == "project"


def _computes_on_arrays(op: Op) -> bool:
    if all(isinstance(value.type, Scalar) for value in op.results + op.operands):
        return False
    row = OPS[op.name]
    return row.sizes is not None and bool(row.effect & Effect.READS)
