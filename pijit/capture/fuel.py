"""Fuel: counts the work of one capture, and keeps it in proportion to the size of the program."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Hashable
from types import FunctionType

from pijit.bytecode.callees import calls_by_name
from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import Decoded
from pijit.bytecode.start import is_comprehension, label_of
from pijit.profiling.profile import Part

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
_SMALL_GRAPH = 2800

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
    callees and those of its `part`, and covers only the given `blocks` of its function. The labels
    that are `recursive` are those of the functions that CPython has seen call themselves.
    """

    def __init__(
        self,
        most_steps: float = math.inf,
        part: Part | None = None,
        blocks: Container[int] | None = None,
        recursive: Container[str] = (),
    ) -> None:
        self.most_steps, self._part, self._blocks = most_steps, part, blocks
        self.recursive, self.stored = recursive, frozenset(part.stored if part else ())
        self.steps, self._interpreted, self._restarted_at = 0.0, 0, 0.0
        self.is_low = self.has_lost_structs = False
        self._reached: dict[Hashable, set[int]] = {}
        self._first_visits = 0
        # These are allowed too, for as long as the graph is small, and so quick to build.
        self.extra_steps = 0.0

    def reached_in(self, call: Hashable) -> set[int]:
        """The instructions of an inlined call that have been interpreted."""
        return self._reached.setdefault(call, set())

    def spend(self, reached: set[int], index: int, size: int) -> str | None:
        """Count one instruction, in a graph of this size. Gives any limit that has been passed."""
        self.steps += 1
        self._interpreted += 1
        if index not in reached:
            reached.add(index)
            self._first_visits += 1
        elif self._exceeds(*_BEFORE_LOW_FUEL):
            self.is_low = True
            if self._exceeds(*_BEFORE_GIVING_UP):
                return "too many combinations of types, or of unrolled iterations"
        if size > _SMALL_GRAPH:
            self.extra_steps = 0
        return self._limit_after(-_OF_FIRST_VISITS * self._first_visits)

    def _limit_after(self, more: float) -> str | None:
        return TOO_LARGE if self.steps + more > self.most_steps + self.extra_steps else None

    def _exceeds(self, each: int, besides: int) -> bool:
        return self._interpreted > each * self._first_visits + besides

    def restart(self) -> str | None:
        """A whole pass has been thrown away. Gives the limit that another like it would pass."""
        last, self._restarted_at = self.steps - self._restarted_at, self.steps
        return self._limit_after(_OF_LAST_PASS * last - _OF_FIRST_VISITS * self._first_visits)

    def lose_structs(self) -> None:
        """Capture starts again with none, and some of the work that they wasted is forgiven."""
        self.has_lost_structs = True
        self.most_steps += min(self.steps, self.most_steps / 4)
        self._interpreted, self._restarted_at, self.is_low = 0, self.steps, False

    def charge(self, each: float, count: int = 1) -> None:
        """Count other `Work`. The next instruction finds out if that has passed a limit."""
        self.steps += each * count

    def may_inline(self, callee: Decoded) -> bool:
        size = len(callee.instructions)
        label = label_of(callee.code)
        if self._part and label not in self._part.inlined:
            is_large = size > _SMALL_CALLEE or any(flow(callee).body.loops())
            if label in self._part.called or (is_large and not is_comprehension(callee.code)):
                return False
        return size <= MOST_INSTRUCTIONS and self._first_visits < MOST_INSTRUCTIONS

    def is_other_part(self, callee: object) -> bool:
        called = self._part.called if self._part else ()
        return type(callee) is FunctionType and label_of(callee.__code__) in called

    def outward_calls(self, decoded: Decoded) -> Collection[int]:
        """The calls in this code that are likely to lead to another part of the program."""
        return (
            calls_by_name(decoded, self._part.outward)
            if self.has_other_parts and self._part
            else ()
        )

    @property
    def has_other_parts(self) -> bool:
        return bool(self._part and self._part.called) or self._blocks is not None

    @property
    def is_partial(self) -> bool:
        return self._part is not None

    def excludes(self, block: int) -> bool:
        return self._blocks is not None and block not in self._blocks

    @property
    def versions(self) -> int:
        """How many versions of a block are kept before the variables that differ are boxed."""
        return _VERSIONS_WHEN_LOW if self.is_low else MOST_VERSIONS
