"""Checkpointing: bounds the memory of a long loop's tapes, by running parts of the loop twice.

    forward, in each iteration:             backward, in each iteration:
      if a segment begins:                    run the reverse of the body
        empty the tapes of arrays             if a segment began here:
        save the loop's state                   restore the state of the segment before
      run the body, filling the tapes           replay that segment, filling the tapes

Segments lengthen as they go, so memory grows with the square root of the number of iterations.

The replay is the program slice of the loop that fills the tapes. It gives the same values as the
first run, because all that it reads is saved with the state or is never written again. A loop is
left with its whole tape if that slice touches Python's heap, a container or an array that is
written under two names, or if the backward graph may run more than once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from pijit.autodiff.analysis.overwrites import Overwrites
from pijit.autodiff.backward.tape import Recall, Tape, repeat_op
from pijit.autodiff.jvp import record_of
from pijit.ir.analysis.aliases import is_container, is_view, lenders, root_of
from pijit.ir.analysis.control_flow import Loop, depth_first
from pijit.ir.analysis.induction import induction_of
from pijit.ir.builder import constant
from pijit.ir.edit import make
from pijit.ir.graph import Block, Const, Edge, Op, Value, arguments_in
from pijit.ir.ops import OPS, Effect
from pijit.ir.terms import Emitter, Term, is_array
from pijit.ir.traits import writes_elements
from pijit.ir.types import INT, Array, List

SEGMENT_BYTES = 1 << 24
_MOST_UNCUT_SEGMENTS = 8
_LEAST_BYTES_EACH = 1 << 11
_GUESSED_SIZE = 1 << 14
_GUESSED_INNER_TRIPS = 16
_UNREPEATABLE = Effect.READS_HEAP | Effect.WRITES_HEAP | Effect.WORLD


def _bytes(type: Array) -> int:
    known = math.prod(size for size in type.shape if size is not None)
    return known * (_GUESSED_SIZE if None in type.shape else 1) * type.dtype.itemsize


def plan_checkpoints(recall: Recall, overwrites: Overwrites, loop: Loop) -> Replay | None:
    """For an outermost loop, if cutting it is worth while and replaying it is safe."""
    tapes = [tape for tape in recall.tapes.values() if tape.holds_arrays and tape.block in loop]
    bytes_each = sum(
        _bytes(value.array)
        * _GUESSED_INNER_TRIPS ** (len(recall.paths.loops_around(tape.block)) - 1)
        for tape in tapes
        for value in tape.values
    )
    induction = induction_of(loop)
    count = induction.trip_count if induction else None
    if bytes_each < min(_LEAST_BYTES_EACH, SEGMENT_BYTES):
        return None
    if count is not None and count * bytes_each <= _MOST_UNCUT_SEGMENTS * SEGMENT_BYTES:
        return None
    replay = Replay(recall, overwrites, loop, tapes, max(1, SEGMENT_BYTES // bytes_each))
    return replay if replay.is_safe() else None


def _empty(emitter: Emitter, values: Value) -> None:
    count = emitter.term("list_length", values)
    with emitter.repeat(0, count) as done:
        emitter.do("list_pop", values, count - done - 1)


def _sources(value: Value) -> list[Value]:
    """The value, or what a view is made from."""
    if value.op and is_view(value.op):
        return [source for operand in value.op.operands for source in _sources(operand)]
    return [] if isinstance(value, Const) else [value]


class Replay:
    """The part of a loop that fills some tapes, and the older values that it reads. The first
    segment has `length` iterations."""

    def __init__(
        self, recall: Recall, overwrites: Overwrites, loop: Loop, tapes: list[Tape], length: int
    ) -> None:
        self.recall, self.overwrites, self.loop, self.tapes = recall, overwrites, loop, tapes
        self.iteration, self.length = recall.paths.iterations[loop.header], length
        self.filled = {tape.written: tape.read for tape in tapes}
        needed = [each for each in self._slice() if not isinstance(each, Const)]
        self.ops = {op for op in needed if isinstance(op, Op)}
        self.values = {v: None for v in needed if isinstance(v, Value) and v not in self.filled}
        inside = {value for block in loop.blocks for value in block.definitions()}
        self.older = [value for value in self.values if value not in inside]
        roots = dict.fromkeys(source for value in self.older for source in _sources(value))
        self.carried = [value for value in loop.header.parameters if value in self.values]
        # Older arrays that the loop changes are state too. Those changed later are copied once.
        written = {root_of(op.operands[0]) for op in self.ops if writes_elements(op)}
        self.changed = [root for root in roots if root in written]
        self.fixed = [root for root in roots if root not in written]
        self.copied = [root for root in self.fixed if not self._is_stable(root)]
        self.moving = {v for v in (*self.carried, *self.changed) if not self._is_stable(v)}

    def _is_stable(self, value: Value) -> bool:
        if not is_array(value):
            return True
        is_written = value in self.carried and self.overwrites.classes.is_written(value)
        return not is_written and self.recall.is_stable(self.loop.header.terminator, value)

    def _slice(self) -> list[Op | Value]:
        """All that is needed to fill the tapes and to choose the path."""
        loop, class_of = self.loop, self.overwrites.classes.of
        ops = [op for block in loop.blocks for op in block.ops]
        members = set(ops)
        inside = {parameter for block in loop.blocks for parameter in block.parameters}
        sources = {p: given for p, given in arguments_in(loop.blocks).items() if p in inside}
        writes: dict[object, list[Op]] = {}
        for op in (op for op in ops if writes_elements(op)):
            writes.setdefault(class_of(op.operands[0]), []).append(op)
        wanted = [op for op in ops if op.operands and op.operands[0] in self.filled]
        wanted += [block.terminator for block in loop.blocks if len(self._edges(block)) == 2]

        def needs(each: Op | Value) -> Sequence[Op | Value]:
            if isinstance(each, Op):
                return each.operands
            maker = [each.op] if each.op in members else []
            return [*sources.get(each, ()), *maker, *writes.pop(class_of(each), ())]

        return depth_first([self.iteration, *wanted], needs)

    def _edges(self, block: Block) -> list[Edge]:
        return [edge for edge in block.edges if edge.target in self.loop]

    def is_safe(self) -> bool:
        if any(OPS[op.name].effect & _UNREPEATABLE for op in self.ops):
            return False
        if self._has_hidden_writes():
            return False
        return not any(is_container(v) or self.overwrites.is_shared(v) for v in self.values)

    def _has_hidden_writes(self) -> bool:
        """Whether the loop may change an older array through a view that a call has made."""
        class_of, ops = self.overwrites.classes.of, (op for b in self.loop.blocks for op in b.ops)
        written = {op.operands[0] for op in ops if writes_elements(op)}
        return any(
            not set(map(class_of, others)).isdisjoint(map(class_of, lenders(view)))
            for views, others in ((self.older, written), (written, self.older))
            for view in views
        )

    def emit(self, latch: Block) -> None:
        """`latch` is the empty block by which the backward run goes to the previous iteration."""
        # The loop may be on a path that is not always taken, so a cut holds all a replay reads.
        held = {value: value for value in (*self.carried, *self.fixed, *self.changed)}
        held |= self._copy_before_loop()
        new = make("list_new", type=List(record_of([value.type for value in held.values()])))
        self.recall.region.on_entry(new)
        self._emit_backward(latch, self.recall.residual(new.result), list(held))
        self._emit_cuts(new.result, list(held.values()))

    def _copy_before_loop(self) -> dict[Value, Value]:
        emitter, preheader = Emitter(self.recall.region.graph), self.loop.entries[0].source
        with emitter.before(preheader, preheader.terminator):
            return {root: emitter.wrap(root).copy().value for root in self.copied}

    def _emit_cuts(self, saved: Value, state: Sequence[Value]) -> None:
        emitter, header = Emitter(self.recall.region.graph), self.loop.header
        header.parameters.append(cut := Value(INT))
        self.loop.entries[0].edge.arguments += (constant(0),)
        at_cut, after = Block(), Block([following := Value(INT)])
        with emitter.before(header, header.ops[0]):
            is_cut = emitter.wrap(self.iteration).equals(cut)
            emitter.branch(is_cut.value, Edge(at_cut), Edge(after, (cut,)))
            emitter.block = at_cut
            for values in self.filled:
                _empty(emitter, values)
            item = [emitter.wrap(v).copy() if v in self.moving else v for v in state]
            emitter.do("list_append", saved, *item)
            grown = emitter.apply("maximum", emitter.term("list_length", saved), self.length)
            emitter.go_on_in(after, (grown + cut).value)
        self.loop.back_edges[0].edge.arguments += (following,)

    def _emit_backward(self, latch: Block, saved: Value, state: list[Value]) -> None:
        emitter, variables = self.recall.emitter, self.recall.variables
        entry, segment, at = emitter.graph.entry, Value(INT), state.index(self.iteration)
        with emitter.before(entry, entry.terminator):
            variables.write(entry, segment, (emitter.term("list_length", saved) - 1).value)
        with emitter.before(latch, latch.terminator):
            iteration = emitter.wrap(variables.read(latch, self.iteration))
            current = emitter.wrap(variables.read(latch, segment))
            with emitter.only_if(iteration.equals(emitter.do("list_get", saved, current)[at])):
                for values in self.filled.values():
                    _empty(emitter, values)
                restored = emitter.emit("list_get", saved, (current - 1).value)
                self._emit_loop(dict(zip(state, restored, strict=True)), iteration)
                variables.write(emitter.block, segment, (current - 1).value)
                for tape in self.tapes:
                    top = emitter.term("list_length", tape.read) - 1
                    variables.write(emitter.block, tape.top, top.value)

    def _emit_loop(self, restored: dict[Value, Value], stop: Term) -> None:
        emitter, loop = self.recall.emitter, self.loop
        values = self.filled | {v: new for v, new in restored.items() if v not in self.carried}

        def older(value: Value) -> Value:
            if value in values or isinstance(value, Const):
                return values.get(value, value)
            assert value.op
            return repeat_op(emitter, value.op, [*map(older, value.op.operands)])[0]

        def onward(edge: Edge) -> Edge:
            passed = [values.get(a, a) for a, p in edge.bindings() if p in self.values]
            return Edge(copies[edge.target], tuple(passed))

        values |= {value: older(value) for value in self.older}
        copies, done = {block: Block() for block in loop.blocks}, Block()
        emitter.jump(copies[loop.header], *(restored[value] for value in self.carried))
        for block, copy in copies.items():
            emitter.block = copy
            kept = [parameter for parameter in block.parameters if parameter in self.values]
            copy.parameters = [values.setdefault(p, Value(p.type)) for p in kept]
            if block is loop.header:
                goes_on = emitter.wrap(values[self.iteration]) < stop
                emitter.branch(goes_on.value, Edge(body := Block()), Edge(done))
                emitter.block = body
            for op in (op for op in block.ops[:-1] if op in self.ops):
                emitter.where = op.where
                results = repeat_op(emitter, op, [values.get(v, v) for v in op.operands])
                values.update(zip(op.results, results, strict=True))
            first, *second = map(onward, self._edges(block))
            if second:
                (condition,) = block.terminator.operands
                emitter.branch(values.get(condition, condition), first, *second)
            else:
                emitter.jump(first.target, *first.arguments)
        emitter.block = done
