"""Gets the forward run's values to the backward run: as they are, recomputed, or from a tape.

A tape is a native list that belongs to one block and gains an item each time the block runs. The
backward run never changes it, but keeps the position of the item that matches its own progress.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import field

from pijit.autodiff.backward.branch_tape import BranchTape
from pijit.autodiff.jvp import Linearizer, record_of
from pijit.autodiff.regions import Variables
from pijit.ir.analysis.aliases import is_container, is_view
from pijit.ir.builder import constant
from pijit.ir.edit import append, make
from pijit.ir.graph import Block, Const, Op, Value
from pijit.ir.ops import OPS
from pijit.ir.ops.table import SizeOf, quiet
from pijit.ir.terms import Emitter, Term, is_array, where
from pijit.ir.types import INT, OBJECT, Array, List, Scalar
from pijit.records import dataclass

# Beside the cheap elementwise ops, these cost less to repeat than to store.
_CHEAP = ("bound", "size", "load", "full", "iota", "pack", "gather")
_NEVER_REPEATED = ("box", "unbox", "call_pure", "object_item", "linalg")
_DEEPEST_RECOMPUTATION = 10
_USUAL_SIZE = 1000
# What it costs to keep an array alive, beside its elements, in units of one stored scalar.
_COST_OF_AN_ARRAY = 8


def _cost(values: Iterable[Value]) -> float:
    def one(value: Value) -> float:
        if not isinstance(value.type, Array):
            return 1 if isinstance(value.type, Scalar) else _COST_OF_AN_ARRAY
        count = math.prod(_USUAL_SIZE if size is None else size for size in value.type.shape)
        return _COST_OF_AN_ARRAY + count * value.type.dtype.itemsize / 8

    return sum(map(one, values))


def repeat_op(emitter: Emitter, op: Op, operands: list[Value]) -> tuple[Value, ...]:
    """Emit an op that is known not to fail, since it has run before."""
    if op.name == "bound":
        index, size = map(emitter.wrap, operands)
        wraps = op.attrs.get("wraps", True)
        return (where(index < 0, index + size, index).value if wraps else index.value,)
    exit = emitter.failure() if op.exit and "errors" not in op.attrs else None
    return emitter.emit(op.name, *operands, exit=exit, **quiet(op))


@dataclass(eq=False)
class Tape:
    """`values` are the fields of an item, and `top` is the backward run's variable position."""

    block: Block
    holds_arrays: bool
    values: list[Value] = field(default_factory=list)
    top: Value = field(default_factory=lambda: Value(INT))
    written: Value = field(default_factory=lambda: Value(OBJECT))
    read: Value = field(default_factory=lambda: Value(OBJECT))
    reads: dict[Op, dict[Value, Value]] = field(default_factory=dict)


class Recall:
    """Called with a value of the forward run, it gives that value in the backward graph.

    `residuals` maps the forward values that are used as they are to the backward inputs.
    """

    def __init__(
        self,
        forward: Linearizer,
        paths: BranchTape,
        emitter: Emitter,
        is_stable: Callable[[Op, Value], bool],
    ) -> None:
        self.forward, self.paths, self.emitter = forward, paths, emitter
        self.region, self.is_stable = forward.region, is_stable
        self.variables = Variables()
        self.residuals: dict[Value, Value] = {}
        self.tapes: dict[tuple[Block, bool], Tape] = {}
        self._homes = self.region.homes()
        self._block = self.region.last
        self._known: dict[Hashable, Value] = {}
        self._reads: dict[Tape, Op] = {}
        self._sizes: dict[SizeOf, Value] = {}
        self._originals = self._find_originals()

    def enter(self, block: Block) -> None:
        """What follows is emitted in the reverse of this block."""
        self._block, self._known, self._reads = block, {}, {}

    def __call__(self, value: Value) -> Term:
        value = self._originals.get(value, value)
        if value not in self._known:
            self._known[value] = self._fetch(value)
        return self.emitter.wrap(self._known[value])

    def sizes(self, array: Value) -> list[Value]:
        sizes = [self.forward.primal_size(array, axis) for axis in range(array.array.ndim)]
        return [self(self._measured(n) if isinstance(n, SizeOf) else n).value for n in sizes]

    def residual(self, value: Value) -> Value:
        if isinstance(value, Const):
            return value
        if value not in self.residuals:
            self.residuals[value] = self.emitter.input(value.type)
        return self.residuals[value]

    def write_tapes(self, is_exposed: Callable[[Value], bool]) -> None:
        """Make the forward run fill the tapes, with copies of the arrays that others may write."""
        emitter = Emitter(self.region.graph)
        for tape in self.tapes.values():
            type = List(record_of([value.type for value in tape.values]))
            new = make("list_new", type=type, where=self.region.opening.where)
            self.region.on_entry(new)
            tape.written, tape.read.type = new.result, type
            with emitter.before(tape.block, tape.block.terminator):
                item = [emitter.wrap(v).copy() if is_exposed(v) else v for v in tape.values]
                emitter.do("list_append", tape.written, *item)
            self.residuals[tape.written] = tape.read
            self.emitter.graph.inputs.append(tape.read)
            for op, results in tape.reads.items():
                op.results = tuple(results.get(v) or Value(v.type, op) for v in tape.values)

    def _find_originals(self) -> dict[Value, Value]:
        """Where a rule made a scalar that the function also computes, the function's own."""
        found: dict[Value, Value] = {}
        for block in self.region.blocks:
            ops = [op for op in block.ops if op.name == "libm" or op.name in ("sin", "cos", "exp")]
            ops = [op for op in ops if not is_array(op.result)]
            own = {_key(op): op.result for op in ops if op not in self.forward.helpers}
            found |= {op.result: own[_key(op)] for op in ops if _key(op) in own}
        return found

    def _measured(self, size: SizeOf) -> Value:
        if size not in self._sizes:
            op, home = make("size", size.array, axis=size.axis), self._homes.get(size.array)
            self._sizes[size], self._homes[op.result] = op.result, home or self.region.first
            append(self._homes[op.result], op)
        return self._sizes[size]

    def _keeper(self, value: Value) -> Block | None:
        """The block whose tape would hold the value, or None if its last instance is the one.

        That is the first block after the definition that is in no loop but those around the use.
        """
        if value not in self._homes:
            return None
        flow, loop_of = self.region.flow, self.paths.loop_of
        keeper = block = self._block
        while block is not self._homes[value]:
            block = flow.dominator[block]
            if block not in loop_of or self._block in loop_of[block]:
                keeper = block
        is_last = not self.paths.is_repeated(keeper) and flow.dominates(keeper, self.region.last)
        return None if is_last else keeper

    def _is_at_hand(self, value: Value) -> bool:
        """Whether a value that needs no tape costs the backward run nothing.

        Within one graph, fusion decides whether to store it. Across a call it must be in memory.
        """
        if not self.region.is_subroutine or value not in self._homes or value in self.residuals:
            return True
        if is_view(value.op):
            return False
        is_given = value in self.region.results or (value.op and value.op.name == "watch")
        return bool(is_given) or not is_array(value) or self.paths.is_repeated(self._block)

    def _is_counted(self, value: Value) -> bool:
        progression = self.paths.progressions.get(value)
        return progression is not None and self._block in self.paths.loop_of[progression.header]

    def _is_repeatable(self, value: Value) -> bool:
        op = value.op
        if op is None or value in self.forward.linear or len(op.results) != 1:
            return False
        if is_view(op) or op.name == "size":
            return True
        # Work that only the derivative needs costs the same in either run.
        is_extra = op in self.forward.helpers and op.name not in _NEVER_REPEATED
        is_cheap = OPS[op.name].is_cheap or op.name in _CHEAP
        if not (is_cheap or is_extra) or any(map(is_container, op.operands)):
            return False
        if is_array(value) and self.forward.activity.classes.is_written(value):
            return False
        return all(self.is_stable(op, operand) for operand in op.operands if is_array(operand))

    def _to_store(self, value: Value, depth: int = 0) -> frozenset[Value]:
        """The cheapest values to add to the tapes, so that this one can be had."""
        value = self._originals.get(value, value)
        if value in self._known:
            return frozenset()
        keeper = self._keeper(value)
        if keeper is None and self._is_at_hand(value):
            return frozenset()
        if self._is_counted(value):
            return self._to_store(self.paths.progressions[value].start, depth + 1)
        tape = keeper and self.tapes.get((keeper, is_array(value)))
        if tape and value in tape.values:
            return frozenset()
        if value.op and depth < _DEEPEST_RECOMPUTATION and self._is_repeatable(value):
            parts = frozenset[Value]()
            for operand in dict.fromkeys(value.op.operands):
                parts |= self._to_store(operand, depth + 1)
            if is_view(value.op) or _cost(parts) <= _cost([value]):
                return parts
        return frozenset([value])

    def _fetch(self, value: Value) -> Value:
        emitter, keeper = self.emitter, self._keeper(value)
        if keeper is None and self._is_at_hand(value):
            return self.residual(value)
        if self._is_counted(value):
            progression = self.paths.progressions[value]
            variable = self.paths.iterations[progression.header]
            if value is variable:
                return self.variables.read(emitter.block, variable)
            return (self(progression.start) + self(variable) * progression.step).value
        tape = keeper and self.tapes.get((keeper, is_array(value)))
        if not (tape and value in tape.values) and value not in self._to_store(value):
            assert value.op
            operands = [self(operand).value for operand in value.op.operands]
            (result,) = repeat_op(emitter, value.op, operands)
            if is_array(result):
                result.type = value.type
            return result
        return self._read(keeper, value) if keeper else self.residual(value)

    def _read(self, keeper: Block, value: Value) -> Value:
        key, block = (keeper, is_array(value)), self.emitter.block
        tape = self.tapes.setdefault(key, Tape(*key))
        if value not in tape.values:
            tape.values.append(value)
        if tape not in self._reads:
            is_repeated = self.paths.is_repeated(keeper)
            top = self.variables.read(block, tape.top) if is_repeated else constant(0)
            self._reads[tape] = Op("list_get", (tape.read, top), where=self.emitter.where)
            block.ops.append(self._reads[tape])
        op = self._reads[tape]
        return tape.reads.setdefault(op, {}).setdefault(value, Value(value.type, op))


def _key(op: Op) -> Hashable:
    return op.name, op.attrs.get("name"), op.operands
