"""The queries of range analysis: what is known of a graph's integers at one point of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.graph import Block, Const, Graph, Op, Value
from pijit.ir.matching import CONJUNCTIONS, OPPOSITE, conjoined, is_integer, made_by
from pijit.ir.ops.table import SizeOf
from pijit.ir.types import BOOL, limits_of
from pijit.passes.memory_dependence import Memory
from pijit.passes.range_analysis.size_origins import Sizes
from pijit.symbolic import arithmetic as ints
from pijit.symbolic.inequalities import Case, Inequalities
from pijit.symbolic.integers import Int, IntSymbol
from pijit.symbolic.linear import Linear

# No machine addresses more bytes, so nothing that is really in memory is longer.
LONGEST_IN_MEMORY = 1 << 56

_DEEPEST_CONDITION = 6

# For each ordering: the sign and offset that make `a - b` not negative when it holds.
_ORDERINGS = {"less": (-1, -1), "less_equal": (-1, 0), "greater": (1, -1), "greater_equal": (1, 0)}


class Point(NamedTuple):
    """A place in a block. Ops are timed in the order in which they are learned."""

    block: Block
    time: float = math.inf


class RangeQueries:
    """Each integer is a linear sum of unknowns. Questions are answered for the place `point`."""

    def __init__(self, graph: Graph, flow: ControlFlow) -> None:
        self.graph, self.flow, self.sizes = graph, flow, Sizes(flow)
        self.point = Point(flow.blocks[0], 0)
        self.facts: Inequalities[Point] = Inequalities(self._applies)
        self.forms: dict[Value | SizeOf | IntSymbol, Linear] = {}
        self.proves = self.facts.proves

    def _applies(self, scope: Point) -> bool:
        block, time = self.point
        if scope.block is block:
            return scope.time <= time
        return self.flow.dominates(scope.block, block)

    @functools.cached_property
    def memory(self) -> Memory:
        return Memory(self.graph, self.flow)

    def is_unwritten(self, array: Value) -> bool:
        """Whether nothing in the graph can write to the array."""
        return self.memory.written.isdisjoint(self.memory.aliases.places(array))

    def form(self, value: Value) -> Linear:
        """An integer's or a bool's value."""
        if (form := self.forms.get(value)) is None:
            if isinstance(value, Const):
                form = Linear(int(value.value))
            else:
                form = self.facts.unknown(*limits_of(value.dtype))
            self.forms[value] = form
        return form

    def size(self, array: Value, axis: int) -> Linear:
        origin = self.sizes.origin(array, axis)
        if not isinstance(origin, SizeOf):
            return Linear(origin) if isinstance(origin, int) else self.form(origin)
        if origin not in self.forms:
            self.forms[origin] = self.facts.unknown(0, largest_size(origin.array))
        return self.forms[origin]

    def symbol(self, form: Linear, *, rough: bool = False) -> Int:
        limits = self.facts.rough(form) if rough else self.facts.limits(form)
        return ints.between(*limits, form.divisor, form.constant)

    def unknown(self, symbol: Int, limits: tuple[int, int], cases: Sequence[Case] = ()) -> Linear:
        """A new integer within the limits, about which the symbol tells what is known."""
        if isinstance(symbol, int):
            return Linear(symbol)
        low, high = int(max(symbol.low, limits[0])), int(min(symbol.high, limits[1]))
        if symbol.divisor == 1:
            return self.facts.unknown(low, high, cases)
        step, rest = symbol.divisor, symbol.remainder
        return self.facts.unknown(-((rest - low) // step), (high - rest) // step) * step + rest

    def assume(self, *facts: Linear) -> None:
        """Take it that these sums are not negative wherever the present point dominates."""
        for fact in facts:
            self.facts.assume(fact, self.point)

    def is_within(self, form: Linear, low: int, high: int) -> bool:
        least, most = self.facts.rough(form)
        if least < low and not self.proves(form - low):
            return False
        return most <= high or self.proves(-form + high)

    def is_index(self, index: Linear, size: Linear) -> bool:
        return self.proves(index) and self.proves(size - index - 1)

    def are_equal(self, a: Linear, b: Linear) -> bool:
        return a == b or (self.proves(a - b) and self.proves(b - a))

    def margin(self, name: str, left: Value, right: Value) -> Linear:
        """A sum that is negative exactly when the ordering `name` does not hold."""
        sign, offset = _ORDERINGS[name]
        return (self.form(left) - self.form(right)) * sign + offset

    def compare(self, name: str, left: Value, right: Value) -> bool | None:
        if name in _ORDERINGS:
            margin = self.margin(name, left, right)
            if self.proves(margin):
                return True
            return False if self.proves(-margin - 1) else None
        gap = self.form(left) - self.form(right)
        if self.are_equal(gap, Linear()):
            return name == "equal"
        is_off = gap.divisor and gap.constant % gap.divisor
        return name != "equal" if is_off or self.proves(gap - 1) or self.proves(-gap - 1) else None

    def decide(self, condition: Value, depth: int = _DEEPEST_CONDITION) -> bool | None:
        if isinstance(condition, Const):
            return bool(condition.value)
        op = condition.op
        if op is None or not depth:
            return None
        if _is_comparison(op):
            return self.compare(op.name, *op.operands)
        if not _is_logic(op):
            return None
        parts = [self.decide(operand, depth - 1) for operand in op.operands]
        if op.name == "logical_not":
            return None if parts[0] is None else not parts[0]
        return conjoined(op.name, parts)

    def is_sure(self, condition: Value) -> bool:
        """Whether the condition holds. For an ordering, that is half the work of `decide`."""
        if (test := made_by(condition, *_ORDERINGS)) and _is_comparison(test):
            return self.proves(self.margin(test.name, *test.operands))
        return self.decide(condition) is True

    def settled(self, condition: Value) -> Value:
        """The condition, or the one that it is sure to choose."""
        choice = made_by(condition, "where")
        truth = choice and self.decide(choice.operands[0])
        return condition if choice is None or truth is None else choice.operands[1 if truth else 2]

    def implied(
        self, condition: Value, truth: bool, depth: int = _DEEPEST_CONDITION
    ) -> tuple[Linear, ...]:
        """Sums that are not negative when the condition has this truth."""
        op = self.settled(condition).op
        if op is None or not depth:
            return ()
        if _is_comparison(op):
            name = op.name if truth else OPPOSITE[op.name]
            if name in _ORDERINGS:
                return (self.margin(name, *op.operands),)
            gap = self.form(op.operands[0]) - self.form(op.operands[1])
            if name == "equal":
                return gap, -gap
            return tuple(side - 1 for side in (gap, -gap) if self.proves(side))
        if not _is_logic(op) or CONJUNCTIONS.get(op.name, truth) != truth:
            return ()
        inner = truth != (op.name == "logical_not")
        return tuple(fact for v in op.operands for fact in self.implied(v, inner, depth - 1))


def largest_size(array: Value) -> int:
    """NumPy lets no array span more bytes than an int64 counts, even one that takes no memory."""
    if array.array.ndim == 1 and array.array.is_packed:
        return LONGEST_IN_MEMORY
    return ((1 << 63) - 1) // int(array.dtype.itemsize)


def _is_comparison(op: Op) -> bool:
    return op.name in OPPOSITE and is_integer(op.operands[0])


def _is_logic(op: Op) -> bool:
    return (op.name == "logical_not" or op.name in CONJUNCTIONS) and op.operands[0].type == BOOL
