"""Emits blocks: each op by its rule, the releases after it, and then the block's edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pijit.codegen.edges import Edges
from pijit.codegen.emitter import Emitter, owner_of
from pijit.codegen.llvm.module import Module
from pijit.codegen.ops.fallback import FALLBACK
from pijit.codegen.rules import RULES, Gives, Rule
from pijit.ir.analysis.control_flow import ControlFlow, Loop
from pijit.ir.graph import Block, Op, Snapshot
from pijit.ir.ops import OPS
from pijit.ir.traits import can_warn, uses_in

# Shown the module after each op has been written, and with no op once it is complete.
OpWatcher = Callable[[Module, Op | None], None]


def rule_for(op: Op) -> Rule:
    found = RULES.get("elementwise" if OPS[op.name].elementwise else op.name)
    return found if found and (found.accepts is None or found.accepts(op)) else FALLBACK


class Writer:
    def __init__(
        self,
        flow: ControlFlow,
        rules: dict[Op, Rule],
        emitter: Emitter,
        edges: Edges,
        watch: OpWatcher = lambda module, op: None,
    ) -> None:
        self.flow, self.rules, self.emitter, self.edges = flow, rules, emitter, edges
        self.function, self.watch = emitter.function, watch
        # An exit to one of these goes back to before every op whose errors are still untested.
        self.older: set[Snapshot] = set()
        self.untested = False
        self.positions: dict[Op, int] = {}

    def length_of(self, loop: Loop) -> int:
        return sum(len(block.ops) for block in loop.blocks if self.flow.loop_of[block] is loop)

    def emit(self, op: Op, operands: Sequence[Any]) -> Any:
        return self.rules[op].emit(self.emitter, op, *operands)

    def write_block(self, block: Block) -> None:
        emitter = self.emitter
        loop = self.flow.loop_of.get(block)
        emitter.in_loop = bool(block.edges) and (bool(loop) or not self.flow.is_reducible)
        emitter.kept.loop = loop
        # Work is counted even in a loop with no safepoint, since an outer loop may have one.
        if loop and block is loop.header:
            emitter.spend(self.length_of(loop))
        elif not self.flow.is_reducible:
            emitter.spend(len(block.ops))
        # What dies after the last op that could notice is left to the epilogue, unless capture has
        # said where it must die.
        noticing = (n for n, op in enumerate(block.ops) if self._notices(op))
        last = len(block.ops) if block.edges else max(noticing, default=0)
        for position, op in enumerate(block.ops):
            emitter.kept.note_block()
            if op in self.positions:
                self.function.note_position(self.positions[op])
            self._op(block, op)
            emitter.kept.note_block()
            self.watch(self.function.module, op)
            if (position < last or op.name == "keep_alive") and op is not block.terminator:
                for root in emitter.ownership.dying.get(op, ()):
                    emitter.drop(root)
        if block.edges:
            self.edges.leave(block)
        emitter.forget_spills()

    def _notices(self, op: Op) -> bool:
        return self.rules[op].yields or self.rules[op].gives is Gives.ALLOCATED

    def _op(self, block: Block, op: Op) -> None:
        emitter, rule = self.emitter, self.rules[op]
        is_newer = op.exit and op.exit.snapshot not in self.older
        if self.untested and (is_newer or rule.yields or op is block.terminator):
            emitter.watch.flush()
            self.untested = False
        if op.exit and not self.untested:
            self.older.add(op.exit.snapshot)
        self.untested |= can_warn(op)
        if op.where and (can_warn(op) or op.name == "kernel"):
            self.function.places.move_to(op.where)
        for root in map(emitter.ownership.root, op.operands if rule.keeps else ()):
            if root and root in emitter.placement.local:
                emitter.spill(root, set(uses_in(block)))
        self.function.is_hot = emitter.in_loop
        given = self.emit(op, [emitter.get(value) for value in op.operands])
        results = given if isinstance(given, list) else [given]
        for value, result in zip(op.results, results if op.results else (), strict=True):
            emitter.define(value, result)
            if emitter.ownership.owns(value) and rule.gives is not Gives.ALLOCATED:
                owner = owner_of(result)
                emitter.hold(value, emitter.retain(owner) if rule.gives is Gives.LENT else owner)
