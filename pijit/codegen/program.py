"""Emits a whole graph and its subroutines: blocks in order, each op by its rule, and edges."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pijit import abi
from pijit.codegen import words
from pijit.codegen.edges import Edges
from pijit.codegen.emitter import Emitter
from pijit.codegen.function import Function, i64
from pijit.codegen.llvm import PTR
from pijit.codegen.llvm.module import Function as LlvmFunction
from pijit.codegen.llvm.module import Module
from pijit.codegen.subroutines import SubroutineEmitter, declare
from pijit.codegen.threads.estimates import may_be_long
from pijit.codegen.threads.unlocked import unlocked_loops
from pijit.codegen.writer import OpWatcher, Writer, rule_for
from pijit.ir.analysis.aliases import viewed
from pijit.ir.analysis.control_flow import ControlFlow, Loop
from pijit.ir.graph import Block, Exit, Graph, Op
from pijit.ir.ops import OPS
from pijit.ir.ops.subroutines import Subroutine, callee_of, subroutines_of, with_subroutines
from pijit.ir.traits import can_warn
from pijit.ir.types import Array
from pijit.records import dataclass
from pijit.settings import Optimisation
from pijit.target import Target

if TYPE_CHECKING:
    from pijit.codegen.threads.offers import Offer
    from pijit.codegen.threads.plans import Plan

_ACCESSES = ("load", "store")
_PLAIN = (*_ACCESSES, "jump", "branch", "size", "index", "slice")
_FEW_KERNELS = 6
# In LLVM instructions. The passes take half as long as code generation.
_IN_PLACE = ("character", "buffer_item", "buffer_set_item")
_SHORT_KERNEL, _SHORT_ENTRY, _MODEST_ENTRY = 250, 600, 2500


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
    graphs = with_subroutines(graph)
    kernel_count = sum(op.name == "kernel" for each in graphs for op in each.ops())
    module.has_many_kernels = kernel_count > _FEW_KERNELS
    callees: dict[Subroutine, SubroutineEmitter] = {}
    flows: dict[LlvmFunction, ControlFlow] = {}
    for callee in (*subroutines_of(graph), None):
        own = declare(function, callee) if callee else function
        writer = _GraphWriter(own, callee or graph, callees, watch)
        exits, flows[own.llvm] = writer.write(), writer.flow
    _ask_for_scalar_passes(module, flows)
    watch(module, None)
    has_loop_work = any(suits_llvm_loop_passes(loop) for f in flows.values() for loop in f.loops)
    wants_passes = has_loop_work and not any(map(_may_have_mirrors, graphs))
    request = abi.LOOP_PASSES if wants_passes and Optimisation.LLVM_LOOP_PASSES.is_on else ""
    return Program(request + str(module), tuple(function.objects), tuple(exits))


def _may_have_mirrors(graph: Graph) -> bool:
    """LLVM's loop passes take arrays at different addresses for different memory."""
    arrays = {viewed(v) for op in graph.ops() for v in op.operands if isinstance(v.type, Array)}
    mapped = [value.array for value in arrays if value.array.mapped]
    return len(mapped) > 1 and any(array.writeable for array in mapped)


def _ask_for_scalar_passes(module: Module, flows: Mapping[LlvmFunction, ControlFlow]) -> None:
    """For the functions that are short, or have a tight loop that may gain much from them."""
    tight = [loop for flow in flows.values() for loop in flow.loops if _is_tight(loop)]
    ops = (op for loop in tight for block in loop.blocks for op in block.ops)
    # These read through a header, which only LLVM can hoist out of the loop.
    reads_containers = any(OPS[op.name].loads or op.name in _IN_PLACE for op in ops)
    longest = math.inf if reads_containers else _MODEST_ENTRY if tight else _SHORT_ENTRY
    for function in module.functions.values():
        length = sum(len(block.instructions) for block in function.blocks)
        has_loops = function in flows or function.name.startswith('@"loop')
        if function.blocks and length < (longest if has_loops else _SHORT_KERNEL):
            function.attributes.add(abi.SCALAR_PASSES)


def _is_tight(loop: Loop) -> bool:
    """Whether it is an innermost loop that spends its time in its own instructions."""

    def is_long(op: Op) -> bool:
        if op.name == "kernel":
            return bool(op.attrs["schedule"].is_large)
        return rule_for(op).yields and op.name != "poll"

    return not (loop.children or any(is_long(op) for block in loop.blocks for op in block.ops))


def suits_llvm_loop_passes(loop: Loop) -> bool:
    """Whether LLVM may vectorise a loop, or forward a store to the next iteration's load."""
    ops = [op for block in loop.blocks for op in block.ops]
    if loop.children or len(loop.exits) > 1:
        return False
    if any(op.exit or not (op.name in _PLAIN or OPS[op.name].elementwise) for op in ops):
        return False
    accesses = {op.name for op in ops}.intersection(_ACCESSES)
    return len(accesses) == 2 if any(map(can_warn, ops)) else bool(accesses)


def _threaded_loops(graph: Graph, flow: ControlFlow) -> dict[Block, Plan]:
    """By their headers."""
    is_wanted = graph.independent or any(may_be_long(flow, loop) for loop in flow.loops)
    if not (is_wanted and Optimisation.LOOP_THREADING.is_on):
        return {}
    from pijit.codegen.threads.plans import plan_loops

    return {loop.header: p for loop, p in plan_loops(graph, flow) if not isinstance(p, str)}


def _read_inputs(emitter: Emitter, graph: Graph) -> None:
    function = emitter.function
    for position, value in enumerate(graph.inputs):
        given = function.field(PTR, function.arguments[0], abi.WORD * position)
        emitter.define(value, words.read_object(function, value.type, given, "data.input"))


class _GraphWriter(Writer):
    """`callees` has the subroutines that have been written, and gains this one if it is one."""

    def __init__(
        self,
        function: Function,
        unit: Graph | Subroutine,
        callees: dict[Subroutine, SubroutineEmitter],
        watch: OpWatcher,
    ) -> None:
        self.graph = graph = unit.graph if isinstance(unit, Subroutine) else unit
        self._callees, flow = callees, ControlFlow(graph)
        rules = {op: rule_for(op) for block in flow.blocks for op in block.ops}
        emitter: Emitter
        if isinstance(unit, Subroutine):
            emitter = callees[unit] = SubroutineEmitter(function, flow, rules, unit)
        else:
            emitter = Emitter(function, flow, rules, graph.counts_work)
            _read_inputs(emitter, graph)
        super().__init__(flow, rules, emitter, Edges(emitter), watch)
        self.positions = graph.positions
        self.edges.unlocked = unlocked_loops(flow, rules, emitter)
        self._plans = _threaded_loops(graph, flow)
        # By the safepoint after which each is made again.
        self._offers: dict[Op, tuple[Loop, Offer]] = {}

    def write(self) -> list[Exit]:
        function, emitter = self.function, self.emitter
        for block in self.flow.blocks:
            function.is_unlocked = block in self.edges.unlocked
            if block is not self.graph.entry:
                self.edges.enter(block)
            if block in self._plans:
                self._offer(self._plans[block])
            self.write_block(block)
        function.is_unlocked = False
        emitter.close()
        return emitter.exits

    def _offer(self, plan: Plan) -> None:
        from pijit.codegen.threads.offers import Offer

        self.emitter.in_loop = True
        offer = Offer(self, plan)
        first = next(op for op in plan.loop.header.ops if not OPS[op.name].elementwise)
        if first.name == "poll":
            self._offers[first] = plan.loop, offer

    def emit(self, op: Op, operands: Sequence[Any]) -> Any:
        if op.name == "invoke":
            return self._callees[callee_of(op)].call_from(self.emitter, op, operands)
        if op.name == "return" and isinstance(self.emitter, SubroutineEmitter):
            return self.emitter.give(operands)
        if op not in self._offers:
            return super().emit(op, operands)
        (loop, offer), emitter = self._offers[op], self.emitter
        with self.function.rarely(
            emitter.builder.icmp_signed("<", emitter.allowance.get(), i64(0))
        ):
            emitter.pause(op)
            emitter.spend(-self.length_of(loop))  # the header will count it again
            offer.repeat()
        return None
