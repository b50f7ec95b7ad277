"""Fuel: counts the work of one capture, and keeps it in proportion to the size of the program."""

from __future__ import annotations

import math
from collections.abc import Container, Hashable
from types import FunctionType

from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import Decoded
from pijit.bytecode.start import is_comprehension, label_of

# The most instructions in a function with all that it inlines. Later calls are not inlined.
MOST_INSTRUCTIONS = 30_000
# The most versions that one point is compiled in, for states whose types have no join.
MOST_VERSIONS = 8
MOST_RESTARTS = 100
SECONDS_PER_STEP = 0.00008

# Unrolling, versions and tries that are thrown away all interpret an instruction again. These say
# how often that may happen on average, and how many steps are allowed besides.
_BEFORE_LOW_FUEL, _BEFORE_GIVING_UP = (4, 3_000), (12, 40_000)
_VERSIONS_WHEN_LOW = 2
# An instruction's first interpretation is progress, so this much of it is not held to the budget.
_OF_FIRST_VISITS = 0.6
# The next pass over a graph takes at least this share of the steps of the last, as a rule.
_OF_LAST_PASS = 0.6
# A callee with no loop and so few instructions costs less to inline than to call.
_SMALL_CALLEE = 60

TOO_LARGE = "with all that it calls, it would take too long to compile in one piece"


class Work:
    """What takes time beside instructions, in steps. One instruction is one step."""

    OP = 0.25
    LIBRARY_CALL = 2.0  # its result's type is found by probing, or remembered
    VISIT = 0.0625  # a variable or a leaf, in a join
    SNAPSHOT_VALUE = 0.125


class Fuel:
    """Counts are of steps and not of time, so that a program always gives the same graph.

    A unit that is too large for `most_steps` can be made smaller: it then inlines only small
    callees and those whose labels are `inlined`, and covers only the given `blocks` of its
    function. It never inlines those that are to be `called`.
    """

    def __init__(
        self,
        most_steps: float = math.inf,
        inlined: Container[str] | None = None,
        blocks: Container[int] | None = None,
        called: Container[str] = (),
    ) -> None:
        self.most_steps, self._inlined, self._blocks = most_steps, inlined, blocks
        self.steps, self._interpreted, self._restarted_at = 0.0, 0, 0.0
        self._called, self.is_low = called, False
        self.has_lost_structs = False
        self._reached: set[Hashable] = set()

    def _exceeds(self, each: int, besides: int) -> bool:
        return self._interpreted > each * len(self._reached) + besides

    def spend(self, context: Hashable) -> str | None:
        """Count one instruction. Gives the limit that has been passed, if any."""
        self.steps += 1
        self._interpreted += 1
        self._reached.add(context)
        self.is_low |= self._exceeds(*_BEFORE_LOW_FUEL)
        if self._exceeds(*_BEFORE_GIVING_UP):
            return "too many combinations of types, or of unrolled iterations"
        if self.steps - _OF_FIRST_VISITS * len(self._reached) > self.most_steps:
            return TOO_LARGE
        return None

    def restart(self) -> str | None:
        """A whole pass has been thrown away. Gives the limit that another like it would pass."""
        last, self._restarted_at = self.steps - self._restarted_at, self.steps
        ahead = _OF_LAST_PASS * last - _OF_FIRST_VISITS * len(self._reached)
        return TOO_LARGE if self.steps + ahead > self.most_steps else None

    def lose_structs(self) -> None:
        """Capture starts again with none, and the work that they wasted is not held against it."""
        self.has_lost_structs = True
        self.most_steps += self.steps
        self._interpreted, self._restarted_at, self.is_low = 0, self.steps, False

    def charge(self, each: float, count: int = 1) -> None:
        """Count other `Work`. The next instruction finds out if that has passed a limit."""
        self.steps += each * count

    def may_inline(self, callee: Decoded) -> bool:
        size = len(callee.instructions)
        label = label_of(callee.code)
        if self._inlined is not None and label not in self._inlined:
            is_large = size > _SMALL_CALLEE or any(flow(callee).body.loops())
            if label in self._called or (is_large and not is_comprehension(callee.code)):
                return False
        return size <= MOST_INSTRUCTIONS and len(self._reached) < MOST_INSTRUCTIONS

    def is_other_part(self, callee: object) -> bool:
        return type(callee) is FunctionType and label_of(callee.__code__) in self._called

    @property
    def has_other_parts(self) -> bool:
        return bool(self._called) or self._blocks is not None

    @property
    def is_partial(self) -> bool:
        return self._inlined is not None

    def excludes(self, block: int) -> bool:
        return self._blocks is not None and block not in self._blocks

    @property
    def versions(self) -> int:
        """How many versions of a block are kept before the variables that differ are boxed."""
        return _VERSIONS_WHEN_LOW if self.is_low else MOST_VERSIONS
