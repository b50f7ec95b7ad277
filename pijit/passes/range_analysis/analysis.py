"""Range analysis: the value of each integer as a linear form, and the inequalities that bind them.

One walk in reverse postorder gives each integer a sum of multiples of unknowns. Branches and checks
add inequalities, each of which holds only where its source dominates. `RangeQueries` answers
questions from them for any point of the graph.

    %n = size %a {axis=0}                   n,  0 <= n
    loop %i in range(1, %n):                i,  1 <= i,  and i <= n - 1 in the body
      %k = subtract %i, 1 else OVERFLOW     i - 1, which cannot overflow: the op is `exact`

Forms are those of exact arithmetic. An op has one only if it is proved not to wrap, or exits when
it would; otherwise its result is a new unknown. There is no fixed point: a loop's variables get
their bounds from induction-variable analysis, and a merge gets the hull of its arguments.

It knows nothing of floats or of values in memory, and of a product of unknowns only its range.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from pijit.ir.analysis.control_flow import ControlFlow, Loop
from pijit.ir.analysis.induction import (
    SLOW_LIMITS,
    Induction,
    StepBounds,
    induction_of,
    slow_variables,
)
from pijit.ir.graph import Block, Const, Graph, Op, Value
from pijit.ir.matching import OPPOSITE, ORDERINGS, is_integer, made_by
from pijit.ir.ops.table import SizeOf
from pijit.ir.traits import can_warn
from pijit.ir.types import INT, Array, limits_of
from pijit.passes.range_analysis.queries import LONGEST_IN_MEMORY, Point, RangeQueries, largest_size
from pijit.passes.range_analysis.transfer import FORMS, Transfer
from pijit.symbolic import arithmetic as ints
from pijit.symbolic.integers import Int
from pijit.symbolic.linear import Linear


class Ranges(RangeQueries):
    """`exact` holds the integer ops that are sure not to overflow, divide by zero or the like.

    This is a cursor: `before` and `after` move it, and give the same object.
    """

    def __init__(self, graph: Graph, flow: ControlFlow) -> None:
        super().__init__(graph, flow)
        self.exact: set[Op] = set()
        self.points: dict[Op, Point] = {}
        self._time = 0
        self._slow = slow_variables(flow) if flow.loops else set()
        self._steps = StepBounds(flow)
        for value in graph.inputs:
            self._declare(value, graph.facts.get(value))
        for block in flow.blocks:
            self._enter(block)
            for op in block.ops:
                self.learn(op, block)

    def before(self, op: Op) -> Ranges:
        """Answer from now on for the place just before this op."""
        self.point = self.points[op]
        return self

    def after(self, block: Block) -> Ranges:
        """Answer from now on for the end of this block."""
        self.point = Point(block)
        return self

    def learn(self, op: Op, block: Block) -> None:
        """Take in an op, which comes after all those of the block that were taken in before."""
        self._time += 2
        self.point = self.points[op] = Point(block, self._time)
        facts: tuple[Linear, ...] = ()
        if op.name == "check":
            facts = self.implied(op.operands[0], True)
        elif op.name == "unbox":
            self._declare(op.result, None)
        elif op.name in FORMS and is_integer(op.result):
            self.forms.pop(op.result, None)
            self.exact.discard(op)
            if found := FORMS[op.name](self, op):
                facts = self._take(op, found)
        if facts:
            self.point = Point(block, self._time + 1)
            self.assume(*facts)

    def _take(self, op: Op, found: Transfer) -> tuple[Linear, ...]:
        low, high = limits_of(op.result.dtype)
        fits = not found.may_overflow or self.is_within(found.form, low, high)
        if fits and found.is_defined:
            self.exact.add(op)
        elif op.exit is None:
            return ()
        self.forms[op.result] = found.form
        if fits or (op.exit and op.exit.may_be_removed):
            return found.facts
        return *found.facts, found.form - low, -found.form + high

    def _declare(self, value: Value, told: tuple[Int, ...] | None) -> None:
        """Give an integer or an array's sizes their unknowns, ahead of all that use them."""
        if isinstance(value.type, Array):
            for axis in (axis for axis, size in enumerate(value.type.shape) if size is None):
                if told:
                    self.forms[SizeOf(value, axis)] = self._declared(told[axis], value)
                self.size(value, axis)
        elif is_integer(value):
            self.form(value)

    def _declared(self, symbol: Int, array: Value) -> Linear:
        if isinstance(symbol, int):
            return Linear(symbol)
        if symbol not in self.forms:
            self.forms[symbol] = self.unknown(symbol, (0, largest_size(array)))
        return self.forms[symbol]

    def _enter(self, block: Block) -> None:
        incoming, loop = self.flow.incoming[block], self.flow.loop_of.get(block)
        if len(incoming) == 1 and len(incoming[0].source.edges) == 2:
            source, edge = incoming[0]
            self.point = Point(block, 0)
            self.assume(*self.implied(source.terminator.operands[0], edge is source.edges[0]))
        if loop and loop.header is block:
            self._enter_loop(loop)
        elif incoming and not self.flow.heads_a_cycle(block):
            self._merge(block)

    def _merge(self, block: Block) -> None:
        def joined(n: int, read: Callable[[Value], Linear], limits: tuple[int, int]) -> Linear:
            incoming = self.flow.incoming[block]
            symbols = [self.after(s).symbol(read(edge.arguments[n])) for s, edge in incoming]
            return self.unknown(functools.reduce(ints.join, symbols), limits)

        for n, parameter in enumerate(block.parameters):
            if is_integer(parameter):
                self.forms[parameter] = joined(n, self.form, self._extent(parameter))
            elif isinstance(parameter.type, Array):
                for axis in range(parameter.type.ndim):
                    if (size := SizeOf(parameter, axis)) == self.sizes.origin(*size):
                        read = functools.partial(self.size, axis=axis)
                        limits = 0, largest_size(parameter)
                        self.forms[SizeOf(parameter, axis)] = joined(n, read, limits)

    def _enter_loop(self, loop: Loop) -> None:
        header, induction = loop.header, induction_of(loop)
        if len(loop.entries) != 1:
            return
        self.point = Point(header, 0)
        starts = dict(zip(header.parameters, loop.entries[0].edge.arguments, strict=True))
        trips = None
        if induction:
            start, step = self.form(induction.start), induction.step
            end = self._furthest(induction)
            if abs(step) == 1:
                trips = (self._rising(induction.index, start, step, end) - start) * step
            else:
                span = max((end - first) // step for first in self.facts.rough(start))
                trips = self.facts.unknown(0, max(span, 0))
                self.forms[induction.index] = start.plus(trips, step)
        for parameter, first in starts.items():
            if parameter.type == INT and not (induction and parameter is induction.index):
                self._follow(loop, parameter, self.form(first), trips)
        if induction is None:
            self._assume_tests_at_the_end(loop, starts)

    def _has_form(self, value: Value) -> bool:
        return value in self.forms or isinstance(value, Const)

    def _extent(self, parameter: Value) -> tuple[int, int]:
        return SLOW_LIMITS if parameter in self._slow else limits_of(parameter.dtype)

    def _assume_tests_at_the_end(self, loop: Loop, starts: dict[Value, Value]) -> None:
        """A condition that is tested before the loop and at its end holds at the header too."""
        (latch, back), *others = loop.back_edges
        carried = dict(zip(back.arguments, loop.header.parameters, strict=True))
        block = latch
        while not others and block is not loop.header:
            (source, edge), *merged = self.flow.incoming[block]
            block = self.flow.dominator[block]
            if merged or len(source.edges) != 2:
                continue
            test = made_by(source.terminator.operands[0], *ORDERINGS)
            if test is None or test.operands[0].type != INT:
                continue
            if not all(v in carried or self._has_form(v) for v in test.operands):
                continue
            name = test.name if edge is source.edges[0] else OPPOSITE[test.name]
            now = [carried.get(v, v) for v in test.operands]
            if all(v in carried or v not in starts for v in test.operands):
                first = self.margin(name, *(starts.get(v, v) for v in now))
                if self.after(loop.entries[0].source).proves(first):
                    self.point = Point(loop.header, 0)
                    self.assume(self.margin(name, *now))

    def _furthest(self, induction: Induction) -> int:
        """A value that no step takes the index beyond."""
        limit, ends = induction.limit, limits_of(INT.dtype)
        if self._has_form(limit):
            ends = self.facts.rough(self.form(limit))
        elif made_by(limit, "list_length", "dict_length", "object_length"):
            ends = 0, LONGEST_IN_MEMORY
        return (ends[1] if induction.step > 0 else ends[0]) + induction.step

    def _rising(self, parameter: Value, start: Linear, sign: int, end: int | None = None) -> Linear:
        """Give a parameter an unknown that never goes back past its start, nor on past an end."""
        (low, high), (least, most) = self._extent(parameter), self.facts.rough(start)
        if sign > 0:
            limits = max(low, least), high if end is None else min(high, max(most, end))
        else:
            limits = low if end is None else max(low, min(least, end)), min(high, most)
        form = self.forms[parameter] = self.facts.unknown(*limits)
        self.assume((form - start) * sign)
        return form

    def _follow(self, loop: Loop, parameter: Value, start: Linear, trips: Linear | None) -> None:
        low, high = self._steps.of(parameter) or self._stride(loop, parameter)
        if low >= 0 or high <= 0:
            self._rising(parameter, start, 1 if low >= 0 else -1)
        else:
            self.forms[parameter] = self.facts.unknown(*self._extent(parameter))
        moved = self.form(parameter) - start
        for sign, most in ((-1, -low), (1, high)):
            if trips and most and isinstance(most, int):
                self.assume((trips * most).plus(moved, -sign))

    def _stride(self, loop: Loop, parameter: Value) -> tuple[float, float]:
        """The step bounds of a parameter to which each iteration adds an invariant value."""
        header, (move, *others) = loop.header, set(loop.next_of(parameter))
        op = made_by(move, "add")
        if op and not others and op.operands[0] is parameter and op.operands[1] in self.forms:
            # A `range` with any step is tested at the header, and its addition cannot wrap.
            is_branch = header.terminator.name == "branch"
            test = is_branch and made_by(self.settled(header.terminator.operands[0]), "less")
            is_range = test and test.operands[0] is parameter and not can_warn(op)
            if (op.exit or is_range) and self.proves(self.form(op.operands[1])):
                return 0, math.inf
        return -math.inf, math.inf
