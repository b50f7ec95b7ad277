"""Replaces the checks that a counted loop makes every turn by checks of its first and last turns.

A value that is affine in the index is monotonic, so what holds at both ends holds in between.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from pijit.errors import Location
from pijit.ir.builder import constant, fold
from pijit.ir.edit import make, stop_failing
from pijit.ir.graph import Block, Op, Value
from pijit.ir.induction import Induction, Slopes
from pijit.ir.matching import OPPOSITE, ORDERINGS, made_by
from pijit.ir.types import BOOL
from pijit.passes.checks import position
from pijit.passes.preheader import Preheader

_ZERO, _ONE = constant(0), constant(1)
# The iterations with the least and the greatest index.
_LEAST, _GREATEST = 0, 1


class Demand(NamedTuple):
    """That `left` and `right` compare as `name` says on every turn, unless an excuse is true."""

    name: str
    left: Value
    right: Value
    excuses: tuple[Value, ...]
    where: Location | None


def hoist_checks(preheader: Preheader, replaced: dict[Value, Value]) -> None:
    """The results of the `bound`s that go are put in `replaced`. Only the loop's body uses them."""
    induction = preheader.induction
    if preheader.anchor and induction and preheader.is_invariant(induction.limit):
        _Hoister(preheader, induction, replaced).run()


class _Hoister:
    def __init__(
        self, preheader: Preheader, induction: Induction, replaced: dict[Value, Value]
    ) -> None:
        self.preheader, self.induction = preheader, induction
        self.loop, self.ranges, self.emit = preheader.loop, preheader.ranges, preheader.emit
        self.slopes = Slopes([induction.index], preheader.is_invariant, self._current)
        self.clones: tuple[dict[Value, Value], ...] = ({}, {})
        self.demands: dict[Hashable, tuple[int, Demand]] = {}
        self.replaced = replaced

    def run(self) -> None:
        flow = self.ranges.flow
        if not self.loop.has_one_exit:
            return
        for block in self.loop.blocks[1:]:
            if flow.loop_of[block] is self.loop and flow.runs_every_iteration(self.loop, block):
                self._rewrite(block)
        for _, demand in self.demands.values():
            self._meet(demand)

    def _rewrite(self, block: Block) -> None:
        ops: list[Op] = []

        def emit(name: str, /, *operands: Value, **attrs: Any) -> Value:
            if folded := fold(name, operands, attrs):
                return folded
            ops.append(op := make(name, *operands, where=block.terminator.where, **attrs))
            self.preheader.note(op, block)
            return op.result

        for op in block.ops:
            if op.name == "bound" and self._is_affine(index := self._current(op.operands[0])):
                if self.preheader.is_invariant(op.operands[1]):
                    self._demand_in_range(op, index)
                    self.replaced[op.result] = position(self.ranges.before(op), op, emit)
                    continue
            elif op.name == "check" and self._demand(op.operands[0], (), op.where):
                continue
            elif op.exit and len(op.results) == 1 and self._is_stepping(op):
                self._at_end(op.result, _LEAST)
            ops.append(op)
        block.ops = ops

    def _current(self, value: Value) -> Value:
        while value in self.replaced:
            value = self.replaced[value]
        return value

    def _is_stepping(self, op: Op) -> bool:
        return self._is_affine(op.result) and not self.preheader.is_invariant(op.result)

    def _is_affine(self, value: Value) -> bool:
        return self.slopes.of(value) is not None

    def _at_end(self, value: Value, end: int) -> Value:
        """The value in one end's iteration. This takes over the overflow checks on its way."""
        value, clones = self._current(value), self.clones[end]
        if self.preheader.is_invariant(value):
            return value
        if value is self.induction.index:
            is_last = (self.induction.step > 0) == (end == _GREATEST)
            return self._last if is_last else self.induction.start
        if value not in clones:
            op = value.op
            assert op is not None
            # Exact at both ends, the op is exact in between.
            for side in (_LEAST, _GREATEST):
                operands = [self._at_end(operand, side) for operand in op.operands]
                self.clones[side][value] = self.emit(op.name, *operands, errors="exit")
            if op not in self.loop.header.ops:  # which runs once more than the body
                stop_failing(op)
        return clones[value]

    @functools.cached_property
    def _last(self) -> Value:
        start, limit, step = self.induction.start, self.induction.limit, self.induction.step
        if not self.induction.inclusive:
            limit = self.emit("subtract" if step > 0 else "add", limit, _ONE, errors="exit")
        if abs(step) == 1:
            return limit
        span = self.emit("subtract", limit, start, errors="exit")
        return self.emit("subtract", limit, self.emit("remainder", span, constant(step)))

    def _demand_in_range(self, bound: Op, index: Value) -> None:
        size, ranges = bound.operands[1], self.ranges.before(bound)
        is_natural = ranges.proves(ranges.form(index))
        is_below_size = ranges.proves(ranges.margin("less", index, size))
        least: Value | None
        if not bound.attrs.get("wraps", True):
            least = None if is_natural else _ZERO
        elif is_natural or ranges.proves(ranges.form(index) + ranges.form(size)):
            least = None
        else:
            least = self.emit("negative", size)
        if least is not None:
            self._add(Demand("greater_equal", index, least, (), bound.where))
        if not is_below_size:
            self._add(Demand("less", index, size, (), bound.where))

    def _demand(self, condition: Value, excuses: tuple[Value, ...], where: Location | None) -> bool:
        """Take a condition over, if its truth on all turns can be told from before the loop."""
        if self.preheader.is_invariant(condition):
            self._check(condition, excuses, where)
            return True
        if (either := made_by(condition, "logical_or")) and either.operands[0].type == BOOL:
            for excuse, other in (either.operands, either.operands[::-1]):
                if self.preheader.is_invariant(excuse):
                    return self._demand(other, (*excuses, excuse), where)
        test = made_by(condition, *ORDERINGS, "equal")
        if test is None or not all(map(self._is_affine, test.operands)):
            return False
        left, right = map(self._current, test.operands)
        for name in ("less_equal", "greater_equal") if test.name == "equal" else (test.name,):
            self._add(Demand(name, left, right, excuses, where))
        return True

    def _add(self, demand: Demand) -> None:
        """Of demands that differ by a constant, only the strictest needs a check."""
        for value in (demand.left, demand.right):
            self._at_end(value, _LEAST)
        margin = self.ranges.margin(demand.name, demand.left, demand.right)
        key = margin - margin.constant, demand.excuses
        if key not in self.demands or margin.constant < self.demands[key][0]:
            self.demands[key] = margin.constant, demand

    def _meet(self, demand: Demand) -> None:
        """Check the end at which the demand is hardest to meet, or both if that is not known."""
        left, right = self.slopes.constant(demand.left), self.slopes.constant(demand.right)
        ends = [_LEAST, _GREATEST]
        if left and right:
            slack = right - left if demand.name.startswith("less") else left - right
            ends = [_GREATEST if slack.terms.get(0, 0) < 0 else _LEAST]
        for end in ends:
            sides = self._at_end(demand.left, end), self._at_end(demand.right, end)
            self._check(self.emit(demand.name, *sides), demand.excuses, demand.where)

    def _check(self, condition: Value, excuses: tuple[Value, ...], where: Location | None) -> None:
        if self.ranges.after(self.preheader.block).is_sure(condition):
            return
        for excuse in excuses if self.preheader.is_entered else (*excuses, self._is_empty):
            condition = self.emit("logical_or", excuse, condition)
        self.preheader.check(condition, where)

    @functools.cached_property
    def _is_empty(self) -> Value:
        return self.emit(OPPOSITE[self.induction.test], self.induction.start, self.induction.limit)
