"""Emits a loop a second time, as a function that runs a range of its iterations in any thread.

Each iteration starts its accumulators afresh, and leaves a record of the loop's variables. The
function gives null where the loop would exit. If it can do so at all, it logs the old contents of
whatever it overwrites in arrays that are not its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit import abi
from pijit.codegen import llvm, words
from pijit.codegen.edges import Edges
from pijit.codegen.emitter import ALLOWANCE, Emitter, static
from pijit.codegen.function import FPE_OVERFLOW, ArrayRef, Function, Llvm, i64
from pijit.codegen.llvm import I1, I32, I64, PTR
from pijit.codegen.llvm.module import Block as LlvmBlock
from pijit.codegen.math import simd
from pijit.codegen.threads.plans import Plan, Traits
from pijit.codegen.writer import Writer
from pijit.errors import CompilerError
from pijit.ir.graph import Block, Const, Edge, Exit, Op, Value

# Chunk, in loops.c
_CURSOR, _END, _WORK = 0, abi.WORD, 2 * abi.WORD
# These have forms that need no GIL, and that fail with no error set.
_HAVE_LONE_FORMS = ("allocate", "allocate_zeroed", "release", "release_all", "run_kernel")


class _LoneFunction(Function):
    def invoke(self, name: str, result: llvm.Type, *arguments: Any, **options: Any) -> Llvm:
        if arguments and arguments[0] is self.call:
            if name.removeprefix("pijit_") not in _HAVE_LONE_FORMS:
                raise CompilerError(f"a threaded loop calls {name}")
            name += "_alone"
        return super().invoke(name, result, *arguments, **options)


class _FailingEmitter(Emitter):
    def exit_block(self, exit: Exit) -> LlvmBlock:
        failure: LlvmBlock = self.function.failure
        return failure


class _IterationEdges(Edges):
    def __init__(self, emitter: Emitter, plan: Plan) -> None:
        super().__init__(emitter)
        self._plan, self.latch = plan, self.function.block()

    def take(self, source: Block, edge: Edge) -> None:
        if edge.target not in self._plan.loop:
            self.builder.branch(self.function.failure)
        elif edge.target is not self._plan.loop.header:
            super().take(source, edge)
        else:
            for root in self.ownership.dropped(source, edge):
                self.emitter.drop(root)
            ends = {parameter: self.emitter.get(value) for value, parameter in edge.bindings()}
            kept = (as_word(self.function, v, ends[v]) for v in self._plan.variables)
            self.builder.jump(self.latch, *kept)


def as_word(function: Function, variable: Value, held: Any) -> Llvm:
    (word,) = words.split(function, variable.type, held)
    return word


class Worker(Writer):
    """`starts` has the caller's value of each parameter of the header. `passed` are the caller's
    values that the function expects in its environment, a word each."""

    def __init__(self, caller: Writer, plan: Plan, starts: dict[Value, Any]) -> None:
        outer, self._plan = caller.function, plan
        parameters = [PTR, I64, I64, PTR, PTR]
        function = _LoneFunction(outer.module, outer.target, "loop", PTR, parameters, outer)
        function.llvm.prefix = "internal "
        emitter = _FailingEmitter(function, caller.flow, caller.rules, caller.emitter.counts_work)
        self._edges = _IterationEdges(emitter, plan)
        super().__init__(caller.flow, caller.rules, emitter, self._edges)
        self.positions = caller.positions
        self._environment, self._from, self._to, self._records, self._chunk = function.arguments
        # Whether the function can fail is known only once it has been written.
        self._logs, self._failures_of_log = llvm.Value(I1, "%logs"), 0
        self.passed: list[Llvm] = []
        self._received: dict[int, Llvm] = {}
        self._starts = {value: self._receive(held) for value, held in starts.items()}
        for block in plan.loop.blocks:
            inside = (edge.arguments for edge in block.edges if edge.target in plan.loop)
            for values in (*(op.operands for op in block.ops), *inside):
                for value in values:
                    if plan.is_invariant(value) and not isinstance(value, Const):
                        emitter.values[value] = self._receive(caller.emitter.get(value))

    def _receive(self, held: Any) -> Any:
        if isinstance(held, ArrayRef):
            data, sizes, strides = self._receive((held.data, held.sizes, held.strides))
            return ArrayRef(held.type, None, data, sizes, strides, region=held.region)
        if isinstance(held, tuple):
            return tuple(map(self._receive, held))
        if isinstance(held, int | llvm.Constant):
            return held
        if id(held) not in self._received:
            place = abi.WORD * len(self.passed)
            self._received[id(held)] = self.function.field(held.type, self._environment, place)
            self.passed.append(held)
        return self._received[id(held)]

    def write(self) -> None:
        function, emitter, plan = self.function, self.emitter, self._plan
        builder, index, top = function.builder, plan.induction.index, function.block()
        (number,) = builder.enter(top, self._from)
        moved = builder.mul(number, i64(plan.induction.step))
        emitter.values[index] = builder.add(self._starts[index], moved)
        for variable, accumulator in plan.variables.items():
            emitter.values[variable] = self._starts[variable]
            if accumulator and accumulator.identity is not None:
                identity = variable.dtype.type(accumulator.identity)
                emitter.values[variable] = simd.constant(variable.dtype, identity)
        for block in plan.loop.blocks:
            if block is not plan.loop.header:
                self.edges.enter(block)
            self.write_block(block)
        builder.block = self._edges.latch
        place = builder.mul(builder.sub(number, self._from), i64(abi.WORD * len(plan.variables)))
        record = function.offset(self._records, place)
        words.write_words(function, builder.block.parameters, record, "log")
        following, end = builder.add(number, i64(1)), function.block()
        builder.pass_to(top, following)
        builder.cbranch(builder.icmp_signed("<", following, self._to), top, end)
        builder.block = end
        function.store(emitter.work, function.offset(self._chunk, _WORK), "log")
        emitter.finish(self._chunk)
        emitter.close()
        function.prologue.define_first(self._logs, "or", f"{I1(int(self._can_fail()))}, 0")

    def _can_fail(self) -> bool:
        """The header's own way out is never taken. A sum may fail as it is folded."""
        label = f"%{self.function.failure.name}"
        ends = [block.terminator.text for block in self.function.llvm.blocks if block.terminator]
        failures = sum(label in text.replace(",", " ").split() for text in ends)
        sums = (each and each.identity is not None for each in self._plan.variables.values())
        return failures > 1 + self._failures_of_log or any(sums)

    def emit(self, op: Op, operands: Sequence[Any]) -> Any:
        function, builder = self.function, self.function.builder
        if op.name == "poll":
            return self._poll(op)
        if op.name == "kernel":
            return self._kernel(op, operands)
        if op in self._plan.unwrapped and op.name == "where":
            function.fail_if(operands[0])
            return operands[2]
        if op in self._plan.unwrapped:
            function.fail_if(builder.icmp_unsigned(">=", *operands))
            return operands[0]
        if op.name == "store" and any(access.op is op for access in self._plan.writes):
            self._log_element(operands[0], operands[2:])
        return super().emit(op, operands)

    def _poll(self, op: Op) -> None:
        function, builder, allowance = self.function, self.function.builder, self.emitter.allowance
        if Traits.IS_BOUNDED not in self._plan.traits and op not in self._plan.loop.header.ops:
            with function.rarely(builder.icmp_signed("<", allowance.get(), i64(0))):
                allowance.set(i64(ALLOWANCE))
                stops = function.invoke("pijit_must_stop", I32, self._chunk, region="log")
                function.fail_if(builder.is_nonzero(stops))

    def _kernel(self, op: Op, operands: Sequence[Any]) -> list[Any]:
        # Imported late, since a program of scalars has no kernel.
        from pijit.codegen.kernels import emit_kernel
        from pijit.codegen.kernels.undo_regions import regions

        function, builder = self.function, self.function.builder
        targets = [access.operand for access in self._plan.writes if access.op is op]

        def log(scope: Any, flats: Any) -> None:
            if targets:
                table = regions(scope, flats, targets)
                with builder.if_then(self._logs):
                    self._require_room("pijit_log_regions", table)

        results = emit_kernel(function, op, operands, self.emitter.spend, True, log)
        if any(nest.signed_sums for nest in op.attrs["kernel"].nests):
            errors = function.load(I32, function.call, "call")
            function.fail_if(builder.is_nonzero(builder.and_(errors, I32(FPE_OVERFLOW))))
        return results

    def _require_room(self, name: str, argument: Any, region: str = "") -> None:
        has_room = self.function.invoke(name, I32, self._chunk, argument, region=region)
        self.function.fail_if(self.function.builder.icmp_signed("==", has_room, I32(0)))
        self._failures_of_log += 1

    def _log_element(self, array: ArrayRef, indices: Sequence[Llvm]) -> None:
        function, builder, size = self.function, self.function.builder, array.type.dtype.itemsize
        address, padded = function.address(array, list(map(static, indices))), max(size, abi.WORD)
        needed = padded + 2 * abi.WORD
        with builder.if_then(self._logs):
            cursor, end = (function.field(I64, self._chunk, at, "log") for at in (_CURSOR, _END))
            with function.rarely(builder.icmp_signed("<", builder.sub(end, cursor), i64(needed))):
                self._require_room("pijit_grow_log", needed, "log")
            entry = function.field(PTR, self._chunk, _CURSOR, "log")
            old = function.load(llvm.integer(8 * size), address, array.region, align=1)
            function.within("log", builder.store(old, entry, align=abi.WORD))
            words.write_words(function, (address, size), function.offset(entry, padded), "log")
            function.store(function.offset(entry, needed), self._chunk, "log")
