"""Emits a whole graph: its blocks in order, each op by its rule, and the edges between them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pijit import abi
from pijit.codegen import words
from pijit.codegen.edges import Edges
from pijit.codegen.emitter import Emitter, owner_of
from pijit.codegen.function import Function, i64
from pijit.codegen.llvm import PTR
from pijit.codegen.llvm.module import Module
from pijit.codegen.ops.fallback import FALLBACK
from pijit.codegen.rules import RULES, Gives, Rule
from pijit.ir.analysis.aliases import viewed
from pijit.ir.analysis.control_flow import ControlFlow, Loop
from pijit.ir.graph import Block, Exit, Graph, Op, Snapshot
from pijit.ir.ops import OPS
from pijit.ir.traits import can_warn, uses_in
from pijit.ir.types import Array
from pijit.records import dataclass
from pijit.settings import Optimisation
from pijit.target import Target

_ACCESSES = ("load", "store")
_PLAIN = (*_ACCESSES, "jump", "branch", "size", "index", "slice")
_FEW_KERNELS = 6
# In LLVM instructions. The passes take half as long as code generation.
_IN_PLACE = ("character", "buffer_item", "buffer_set_item")
_SHORT_KERNEL, _SHORT_ENTRY, _MODEST_ENTRY = 250, 600, 2500

# Shown the module after each op has been written, and with no op once it is complete.
OpWatcher = Callable[[Module, Op | None], None]


@dataclass(frozen=True)
class Program:
    """LLVM text, the objects that it refers to by position, and the exits that it may take."""

    llvm: str
    objects: tuple[Any, ...]
    exits: tuple[Exit, ...]


def generate(graph: Graph, target: Target, watch: OpWatcher = lambda module, op: None) -> Program:
    module = Module()
    module.preamble.append(f"@{abi.INPUT_COUNT} = constant {i64(len(graph.inputs))}")
    function = Function(module, target, abi.ENTRY, PTR, [PTR])
    function.sees_underflow = abi.ErrorMode.UNDERFLOW in graph.error_mode
    writer = _Writer(function, graph, watch)
    module.has_many_kernels = sum(op.name == "kernel" for op in writer.rules) > _FEW_KERNELS
    exits = writer.write()
    _ask_for_scalar_passes(module, function, writer.flow)
    watch(module, None)
    has_loop_work = any(map(_suits_llvm_loop_passes, writer.flow.loops))
    wants_passes = has_loop_work and not _may_have_mirrors(graph)
    request = abi.LOOP_PASSES if wants_passes and Optimisation.LLVM_LOOP_PASSES.is_on else ""
    return Program(request + str(module), tuple(function.objects), tuple(exits))


def _may_have_mirrors(graph: Graph) -> bool:
    """LLVM's loop passes take arrays at different addresses for different memory."""
    arrays = {viewed(v) for op in graph.ops() for v in op.operands if isinstance(v.type, Array)}
    mapped = [value.array for value in arrays if value.array.mapped]
    return len(mapped) > 1 and any(array.writeable for array in mapped)


def _ask_for_scalar_passes(module: Module, entry: Function, flow: ControlFlow) -> None:
    """For the functions that are short, or have a tight loop that may gain much from them."""
    tight = [loop for loop in flow.loops if _is_tight(loop)]
    ops = (op for loop in tight for block in loop.blocks for op in block.ops)
    # These read through a header, which only LLVM can hoist out of the loop.
    reads_containers = any(OPS[op.name].loads or op.name in _IN_PLACE for op in ops)
    longest = math.inf if reads_containers else _MODEST_ENTRY if tight else _SHORT_ENTRY
    for function in module.functions.values():
        length = sum(len(block.instructions) for block in function.blocks)
        if function.blocks and length < (longest if function is entry.llvm else _SHORT_KERNEL):
            function.attributes.add(abi.SCALAR_PASSES)


def _is_tight(loop: Loop) -> bool:
    """Whether it is an innermost loop that spends its time in its own instructions."""

    def is_long(op: Op) -> bool:
        if op.name == "kernel":
            return bool(op.attrs["schedule"].is_large)
        return rule_for(op).yields and op.name != "poll"

    return not (loop.children or any(is_long(op) for block in loop.blocks for op in block.ops))


def _suits_llvm_loop_passes(loop: Loop) -> bool:
    """Whether LLVM may vectorise a loop, or forward a store to the next iteration's load."""
    ops = [op for block in loop.blocks for op in block.ops]
    if loop.children or len(loop.exits) > 1:
        return False
    if any(op.exit or not (op.name in _PLAIN or OPS[op.name].elementwise) for op in ops):
        return False
    accesses = {op.name for op in ops}.intersection(_ACCESSES)
    return len(accesses) == 2 if any(map(can_warn, ops)) else bool(accesses)


def rule_for(op: Op) -> Rule:
    found = RULES.get("elementwise" if OPS[op.name].elementwise else op.name)
    return found if found and (found.accepts is None or found.accepts(op)) else FALLBACK


class _Writer:
    def __init__(self, function: Function, graph: Graph, watch: OpWatcher) -> None:
        self.function, self.graph, self.watch = function, graph, watch
        self.flow = ControlFlow(graph)
        self.rules = {op: rule_for(op) for block in self.flow.blocks for op in block.ops}
        self.emitter = Emitter(function, self.flow, self.rules, graph.counts_work)
        self.edges = Edges(self.emitter)
        # An exit to one of these goes back to before every op whose errors are still untested.
        self.older: set[Snapshot] = set()
        self.untested = False

    def write(self) -> list[Exit]:
        function, emitter = self.function, self.emitter
        for position, value in enumerate(self.graph.inputs):
            given = function.field(PTR, function.arguments[0], abi.WORD * position)
            emitter.define(value, words.read_object(function, value.type, given, "data.input"))
        for block in self.flow.blocks:
            if block is not self.graph.entry:
                self.edges.enter(block)
            self._block(block)
        emitter.close()
        return emitter.exits

    def _block(self, block: Block) -> None:
        emitter = self.emitter
        loop = self.flow.loop_of.get(block)
        emitter.in_loop = bool(loop) or not self.flow.is_reducible
        emitter.kept.loop = loop
        # Work is counted even in a loop with no safepoint, since an outer loop may have one.
        if loop and block is loop.header:
            emitter.spend(sum(len(b.ops) for b in loop.blocks if self.flow.loop_of[b] is loop))
        elif not self.flow.is_reducible:
            emitter.spend(len(block.ops))
        # What dies after the last op that could notice is left to the epilogue, unless capture has
        # said where it must die.
        noticing = (n for n, op in enumerate(block.ops) if self._notices(op))
        last = len(block.ops) if block.edges else max(noticing, default=0)
        for position, op in enumerate(block.ops):
            emitter.kept.note_block()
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
        given = rule.emit(emitter, op, *map(emitter.get, op.operands))
        results = given if isinstance(given, list) else [given]
        for value, result in zip(op.results, results if op.results else (), strict=True):
            emitter.define(value, result)
            if emitter.ownership.owns(value) and rule.gives is not Gives.ALLOCATED:
                owner = owner_of(result)
                emitter.hold(value, emitter.retain(owner) if rule.gives is Gives.LENT else owner)
