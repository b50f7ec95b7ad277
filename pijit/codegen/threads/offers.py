"""Emits the way into a threaded loop, which offers its remaining iterations to the thread pool."""

from __future__ import annotations

import functools
import struct
from typing import Any

from pijit import abi
from pijit.codegen import words
from pijit.codegen.function import Function, Llvm, i64
from pijit.codegen.llvm import F64, I1, I64
from pijit.codegen.overlap import overlap
from pijit.codegen.threads.estimates import GUESSED_TRIPS, own_work
from pijit.codegen.threads.plans import Plan, known_trips
from pijit.codegen.threads.worker import Worker, as_word
from pijit.codegen.writer import Writer
from pijit.ir.analysis.carried import Fold
from pijit.ir.analysis.control_flow import Loop
from pijit.ir.analysis.induction import Induction
from pijit.ir.graph import Value

# More iterations than this are left for the next offer.
_MOST_ITERATIONS = 1 << 30


class Offer:
    """Made where the edge into the loop arrives, and leaves the builder at the loop's header."""

    def __init__(self, writer: Writer, plan: Plan) -> None:
        self._writer, self._plan = writer, plan
        self._function, self._builder = writer.function, writer.function.builder
        self._state = self._function.alloca(I64, 2 + len(plan.variables))
        self._block = self._function.block()
        self._function.store(self._builder.zext(self._is_allowed(), I64), self._state)
        self.repeat()
        self._builder.block = self._block
        parameters = plan.loop.header.parameters
        values = self._offer(dict(zip(parameters, self._block.parameters, strict=True)))
        writer.edges.restart(plan.loop.header, [values[p] for p in parameters])

    def repeat(self) -> None:
        """Offer the iterations from the one that the header's parameters stand for."""
        get, parameters = self._writer.emitter.get, self._plan.loop.header.parameters
        self._builder.jump(self._block, *(self._packed(get(p)) for p in parameters))

    def _packed(self, held: Any) -> Llvm:
        return self._builder.pack(*held) if isinstance(held, tuple) else held

    def _is_allowed(self) -> Llvm:
        builder, get, plan = self._builder, self._writer.emitter.get, self._plan
        tests = [builder.not_(overlap(self._function, get(a), get(b))) for a, b in plan.apart]
        tests += [builder.is_nonzero(self._trips(each, get(each.start))) for each in plan.entered]
        return functools.reduce(builder.and_, tests, I1(1))

    def _trips(self, induction: Induction, start: Llvm) -> Llvm:
        """As an unsigned number. It is too low if it would not fit."""
        builder, limit = self._builder, self._writer.emitter.get(induction.limit)
        low, high = (start, limit) if induction.step > 0 else (limit, start)
        last = builder.sub(builder.sub(high, low), i64(0 if induction.inclusive else 1))
        count = builder.add(builder.udiv(last, i64(abs(induction.step))), i64(1))
        is_entered = builder.icmp_signed("<=" if induction.inclusive else "<", low, high)
        return builder.select(is_entered, count, i64(0))

    def _work_of_iteration(self, loop: Loop) -> Llvm:
        builder, work = self._builder, F64(float(own_work(self._writer.flow, loop)))
        for inner in loop.children:
            trips = F64(float(GUESSED_TRIPS))
            if known := known_trips(inner, self._plan.is_invariant):
                count = self._trips(known, self._writer.emitter.get(known.start))
                trips = builder.uitofp(count, F64)
            work = builder.fadd(work, builder.fmul(trips, self._work_of_iteration(inner)))
        return work

    def _offer(self, given: dict[Value, Llvm]) -> dict[Value, Any]:
        """The header's parameters after the iterations that the pool has run."""
        function, builder, plan = self._function, self._builder, self._plan
        emitter, index = self._writer.emitter, plan.induction.index
        starts: dict[Value, Any] = {
            p: builder.unpack(v) if p.dtype.kind == "c" else v for p, v in given.items()
        }
        worker = Worker(self._writer, plan, starts)
        worker.write()
        environment = function.alloca(I64, len(worker.passed) + 1)
        words.write_words(function, worker.passed, environment)
        variables = function.offset(self._state, 2 * abi.WORD)
        held = [as_word(function, variable, starts[variable]) for variable in plan.variables]
        words.write_words(function, held, variables)
        trips = self._trips(plan.induction, starts[index])
        count = function.invoke("llvm.umin.i64", I64, trips, _MOST_ITERATIONS)
        job = worker.function.llvm, environment, _folds(function, plan), self._state
        sizes = int(plan.traits), count, self._work_of_iteration(plan.loop)
        done = function.invoke("pijit_share_loop", I64, function.call, *job, *sizes)
        emitter.check_status(done)
        emitter.spend(function.field(I64, self._state, abi.WORD))
        # The loop's safepoint is due if the pool has stopped for it.
        is_due = builder.is_nonzero(done)
        emitter.allowance.set(builder.select(is_due, i64(-1), emitter.allowance.get()))
        values = {index: builder.add(starts[index], builder.mul(done, i64(plan.induction.step)))}
        for position, variable in enumerate(plan.variables):
            place = function.offset(variables, abi.WORD * position)
            values[variable] = words.read(function, variable.type, place)
        return values


def _folds(function: Function, plan: Plan) -> Llvm:
    folds = [each.fold if each else Fold.LAST for each in plan.variables.values()]
    return function.module.table(struct.pack(f"{1 + len(folds)}q", len(folds), *folds))
