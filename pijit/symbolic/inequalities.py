"""Finds bounds for a linear sum from inequalities between its unknowns.

An inequality is filed under its newest unknown. To bound a sum, that unknown is replaced by one of
its bounds, which names only older ones, until a constant is left. That suits loops, whose counters
are newer than their limits. The search has a budget, so it may miss a bound but never makes one up.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from typing import Generic, NamedTuple, TypeVar

from pijit.records import dataclass
from pijit.symbolic.integers import Bound
from pijit.symbolic.linear import Linear

Scope = TypeVar("Scope")

_STEPS = 48
_FACTS_TRIED = 6
_FACTS_SCANNED = 32
_CONSEQUENCES = 2


class Case(NamedTuple):
    """A value that an unknown may have, and sums that are not negative when it does."""

    value: Linear
    given: tuple[Linear, ...] = ()


@dataclass
class _Unknown(Generic[Scope]):
    low: int
    high: int
    cases: Sequence[Case]
    below: list[tuple[Linear, Scope]] = field(default_factory=list)
    above: list[tuple[Linear, Scope]] = field(default_factory=list)


class Inequalities(Generic[Scope]):
    """Each inequality has a scope, and counts only while `applies(scope)` is true."""

    def __init__(self, applies: Callable[[Scope], bool]) -> None:
        self._applies = applies
        self._unknowns: list[_Unknown[Scope]] = []
        self._steps = 0

    def unknown(self, low: int, high: int, cases: Sequence[Case] = ()) -> Linear:
        """A new unknown in this range, which has the value of one of the cases if there are any."""
        self._unknowns.append(_Unknown(low, high, cases))
        return Linear(0, {len(self._unknowns) - 1: 1})

    def assume(self, fact: Linear, scope: Scope, depth: int = _CONSEQUENCES) -> None:
        """Take it that `fact >= 0`."""
        if not fact.terms or self.rough(fact)[0] >= 0:
            return
        fact //= fact.divisor
        newest = max(fact.terms)
        factor, unknown = fact.terms[newest], self._unknowns[newest]
        (unknown.below if factor > 0 else unknown.above).append((fact, scope))
        if depth and len(fact.terms) > 1:
            # From `a <= i` and `i < b` it follows that `a < b`, which is filed elsewhere.
            for other in list(self._bounds(newest, -factor, ())):
                implied = (fact * abs(other.terms[newest])).plus(other, abs(factor))
                self.assume(implied, scope, depth - 1)

    def rough(self, total: Linear) -> tuple[int, int]:
        """The range that follows from those of the unknowns alone."""
        low = high = total.constant
        for number, factor in total.terms.items():
            unknown = self._unknowns[number]
            low += factor * (unknown.low if factor > 0 else unknown.high)
            high += factor * (unknown.high if factor > 0 else unknown.low)
        return low, high

    def proves(self, total: Linear) -> bool:
        """Whether `total >= 0`."""
        self._steps = _STEPS
        return self._lowest(total, 0, ()) >= 0

    def limits(self, total: Linear) -> tuple[int, int]:
        self._steps = _STEPS // 2
        low = self._lowest(total, math.inf, ())
        self._steps = _STEPS // 2
        return low, -self._lowest(-total, math.inf, ())

    def _bounds(self, number: int, sign: int, given: tuple[Linear, ...]) -> Iterator[Linear]:
        """Inequalities in which this is the newest unknown, with a factor of this sign."""
        for fact in given:
            if fact.terms.get(number, 0) * sign > 0 and max(fact.terms) == number:
                yield fact
        unknown, found = self._unknowns[number], 0
        filed = unknown.below if sign > 0 else unknown.above
        for fact, scope in filed[: -_FACTS_SCANNED - 1 : -1]:
            if self._applies(scope):
                yield fact
                if (found := found + 1) == _FACTS_TRIED:
                    break
        yield Linear(-unknown.low, {number: 1}) if sign > 0 else Linear(unknown.high, {number: -1})

    def _lowest(self, total: Linear, goal: Bound, given: tuple[Linear, ...]) -> int:
        """A lower bound. The search ends as soon as one reaches the goal."""
        best, most = self.rough(total)
        if best >= goal or best == most or self._steps <= 0 or most < goal < math.inf:
            return best
        self._steps -= 1
        newest = max(total.terms)
        factor = total.terms[newest]
        for fact in self._bounds(newest, factor, given):
            scale = abs(fact.terms[newest])
            rest = (total * scale).plus(fact, -abs(factor))
            best = max(best, -(-self._lowest(rest, (goal - 1) * scale + 1, given) // scale))
            if best >= goal:
                return best
        if cases := self._unknowns[newest].cases:
            others, worst = total - Linear(0, {newest: factor}), most
            for value, conditions in cases:
                if worst > best:
                    rest = others.plus(value, factor)
                    worst = min(worst, self._lowest(rest, goal, given + conditions))
            best = max(best, worst)
        return best
