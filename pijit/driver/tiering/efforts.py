"""How a unit is split when its capture is over budget: the tries, in order.

Its largest callees are left to units of their own, then all but the smallest, or else its loops.
What cannot be split is tried with more time, each try waiting until CPython has spent several times
as long on the unit.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from pijit.bytecode.start import Start
from pijit.driver.artifact import Effort, Extent
from pijit.driver.tiering.budget import Budget

# Seconds for a capture: of a whole program, which has three times as long if it is better whole, of
# a part that is planned to fit, and of a small one.
_FULL, _PLANNED, _BRIEF = 0.35, 0.6, 0.15
_REGION, _ONE_LOOP = Effort(_PLANNED, Extent.REGION), Effort(_BRIEF, Extent.LOOP)
_LONGER = [4**n * _FULL for n in range(1, 4)]
_OF_FUNCTION = (_REGION, Effort(_BRIEF, Extent.SHALLOW), *map(Effort, _LONGER), Effort())
_OF_LOOP = (_REGION, _ONE_LOOP, *(Effort(seconds, Extent.LOOP) for seconds in (_FULL, *_LONGER)))
# The work in CPython that a try waits for, in units of its own time. A region's does not wait.
_WORK_PER_CAPTURE = 3
# What a capture with no limit is taken to cost.
_LONGEST = 100


class Efforts:
    """For the start points of one function."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._left: dict[Hashable, Sequence[Effort]] = {}
        self._first_of_loops: Effort | None = None

    def of(self, start: Start, is_loop: bool) -> Effort:
        if left := self._left.get(_key(start)):
            return left[0]
        first = (
            _REGION
            if self._budget.is_split
            else Effort(_FULL * (1 + 2 * self._budget.is_better_whole))
        )
        first = first._replace(seconds=_BRIEF) if self._budget.is_tight else first
        return self._first_of_loops or first if is_loop else first

    def seconds(self, start: Start, is_loop: bool) -> float:
        return min(self.of(start, is_loop).seconds, _LONGEST)

    def is_brief(self, start: Start) -> bool:
        """Whether a try has failed here, and the next is of a smaller unit."""
        return _key(start) in self._left and self._left[_key(start)][0].seconds <= _PLANNED

    def fail(self, start: Start, is_loop: bool) -> float:
        """The seconds of work to wait for the next try. It is infinite if there is none."""
        failed = self.of(start, is_loop)
        tries = _OF_LOOP if is_loop else () if start.index else _OF_FUNCTION
        left = [
            each
            for each in self._left.get(_key(start), tries)
            if each.extent.value > failed.extent.value or each.seconds > failed.seconds
        ]
        if not left:
            return math.inf
        self._budget.is_split, self._left[_key(start)] = True, left
        self._first_of_loops = _REGION if failed.extent is Extent.WHOLE else _ONE_LOOP
        return 0 if left[0] is _REGION else _WORK_PER_CAPTURE * self.seconds(start, is_loop)

    def widen(self, start: Start) -> float:
        """A part would not pay by itself. Gives the seconds of work to wait for the whole."""
        self._left[_key(start)] = _OF_FUNCTION[2:]
        return _WORK_PER_CAPTURE * self.seconds(start, is_loop=False)

    def take_loops_alone(self, start: Start | None = None) -> None:
        """Those that have not been tried yet, and this one."""
        self._first_of_loops = _ONE_LOOP
        if start:
            self._left[_key(start)] = _OF_LOOP[1:]


def _key(start: Start) -> Hashable:
    return id(start.code), start.index
