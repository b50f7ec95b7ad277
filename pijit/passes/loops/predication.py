"""Loop predication: a check in every iteration of a counted loop becomes checks before the loop.

    loop %i in range(0, %n):                %last = subtract %n, 1
      %k = add %i, 2                        %k_last = add %last, 2 else HOISTED
      %j = bound %k, %size else ...   ->    check %n <= 0 or %k_last < %size else HOISTED
      %x = load %a, %j                      loop %i in range(0, %n):
                                              %k = add %i, 2
                                              %x = load %a, %k

A value that is affine in the loop's index is monotonic, so an ordering that holds in the first and
the last iteration holds in between. The values at both ends are computed with overflow checks, so
none in between wraps. A failure deoptimises to before the loop, as in LICM.

It leaves alone loops with a `break` or a limit that changes, and checks that only some iterations
make: there the new check could deoptimise a program in which the old one never fails.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import NamedTuple

from pijit.errors import Location
from pijit.ir.analysis.control_flow import resolve
from pijit.ir.analysis.induction import Induction, Slopes
from pijit.ir.builder import constant
from pijit.ir.edit import emit_before, remove, stop_failing
from pijit.ir.graph import Block, Op, Value
from pijit.ir.matching import OPPOSITE, ORDERINGS, made_by
from pijit.ir.types import BOOL
from pijit.passes.loops.preheader import Preheader
from pijit.passes.scalar.check_elimination import position

_ZERO, _ONE = constant(0), constant(1)
# The iterations with the least and the greatest index.
_LEAST, _GREATEST = 0, 1


class Predicate(NamedTuple):
    """`left <name> right` must hold in every iteration, unless an exemption is true."""

    name: str
    left: Value
    right: Value
    exemptions: tuple[Value, ...]
    where: Location | None


def predicate_loop(preheader: Preheader, replaced: dict[Value, Value]) -> None:
    """The results of the `bound`s that go are put in `replaced`. Only the loop's body uses them."""
    induction = preheader.induction
    if preheader.anchor and induction and preheader.is_invariant(induction.limit):
        _Predication(preheader, induction, replaced).run()


class _Predication:
    def __init__(
        self, preheader: Preheader, induction: Induction, replaced: dict[Value, Value]
    ) -> None:
        self.preheader, self.induction = preheader, induction
        self.loop, self.ranges, self.emit = preheader.loop, preheader.ranges, preheader.emit
        self.slopes = Slopes([induction.index], preheader.is_invariant, self._current)
        self.clones: tuple[dict[Value, Value], ...] = ({}, {})
        self.predicates: dict[Hashable, tuple[int, Predicate]] = {}
        self.replaced = replaced

    def run(self) -> None:
        flow = self.ranges.flow
        if not self.loop.has_one_exit:
            return
        for block in self.loop.blocks[1:]:
            if flow.loop_of[block] is self.loop and flow.runs_every_iteration(self.loop, block):
                self._rewrite(block)
        for _, predicate in self.predicates.values():
            self._meet(predicate)

    def _rewrite(self, block: Block) -> None:
        checks: set[Op] = set()
        for op in list(block.ops):
            if op.name == "bound" and self._is_affine(index := self._current(op.operands[0])):
                if self.preheader.is_invariant(op.operands[1]):
                    self._take_over_bound(op, index)
                    emit = emit_before(block, op, lambda new: self.preheader.note(new, block))
                    self.replaced[op.result] = position(self.ranges.before(op), op, emit)
                    checks.add(op)
            elif op.name == "check" and self._take_over(op.operands[0], (), op.where):
                checks.add(op)
            elif op.exit and len(op.results) == 1 and self._is_stepping(op):
                self._at_end(op.result, _LEAST)
        remove([block], checks.__contains__)

    def _current(self, value: Value) -> Value:
        return resolve(self.replaced, value)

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

    def _take_over_bound(self, bound: Op, index: Value) -> None:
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
            self._add(Predicate("greater_equal", index, least, (), bound.where))
        if not is_below_size:
            self._add(Predicate("less", index, size, (), bound.where))

    def _take_over(
        self, condition: Value, exemptions: tuple[Value, ...], where: Location | None
    ) -> bool:
        """Take a condition over, if its truth throughout can be told from before the loop."""
        if self.preheader.is_invariant(condition):
            self._check(condition, exemptions, where)
            return True
        if (either := made_by(condition, "logical_or")) and either.operands[0].type == BOOL:
            for exemption, other in (either.operands, either.operands[::-1]):
                if self.preheader.is_invariant(exemption):
                    return self._take_over(other, (*exemptions, exemption), where)
        test = made_by(condition, *ORDERINGS, "equal")
        if test is None or not all(map(self._is_affine, test.operands)):
            return False
        left, right = map(self._current, test.operands)
        for name in ("less_equal", "greater_equal") if test.name == "equal" else (test.name,):
            self._add(Predicate(name, left, right, exemptions, where))
        return True

    def _add(self, predicate: Predicate) -> None:
        """Of predicates that differ by a constant, only the strictest needs a check."""
        for value in (predicate.left, predicate.right):
            self._at_end(value, _LEAST)
        margin = self.ranges.margin(predicate.name, predicate.left, predicate.right)
        key = margin - margin.constant, predicate.exemptions
        if key not in self.predicates or margin.constant < self.predicates[key][0]:
            self.predicates[key] = margin.constant, predicate

    def _meet(self, predicate: Predicate) -> None:
        """Check the end at which the predicate is hardest to meet, or both if that is not known."""
        left, right = self.slopes.constant(predicate.left), self.slopes.constant(predicate.right)
        ends = [_LEAST, _GREATEST]
        if left and right:
            slack = right - left if predicate.name.startswith("less") else left - right
            ends = [_GREATEST if slack.terms.get(0, 0) < 0 else _LEAST]
        for end in ends:
            sides = self._at_end(predicate.left, end), self._at_end(predicate.right, end)
            self._check(self.emit(predicate.name, *sides), predicate.exemptions, predicate.where)

    def _check(
        self, condition: Value, exemptions: tuple[Value, ...], where: Location | None
    ) -> None:
        if self.ranges.after(self.preheader.block).is_sure(condition):
            return
        for exemption in exemptions if self.preheader.is_entered else (*exemptions, self._is_empty):
            condition = self.emit("logical_or", exemption, condition)
        self.preheader.check(condition, where)

    @functools.cached_property
    def _is_empty(self) -> Value:
        return self.emit(OPPOSITE[self.induction.test], self.induction.start, self.induction.limit)
