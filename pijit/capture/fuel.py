"""Fuel: counts the work of one capture, and keeps it in proportion to the size of the program."""

from __future__ import annotations

from collections.abc import Hashable

# The most instructions in a function with all that it inlines. Later calls are not inlined.
MOST_INSTRUCTIONS = 30_000
# The most versions that one point is compiled in, for states whose types have no join.
MOST_VERSIONS = 8
MOST_RESTARTS = 100

# Unrolling, versions and tries that are thrown away all interpret an instruction again. These say
# how often that may happen on average, and how many steps are allowed besides.
_BEFORE_LOW_FUEL, _BEFORE_GIVING_UP = (4, 3_000), (12, 40_000)
_VERSIONS_WHEN_LOW = 2


class Fuel:
    """Counts are of steps and not of time, so that a program always gives the same graph."""

    def __init__(self) -> None:
        self.steps = 0
        self.is_low = False
        self._reached: set[Hashable] = set()

    def _exceeds(self, each: int, besides: int) -> bool:
        return self.steps > each * len(self._reached) + besides

    def spend(self, context: Hashable) -> str | None:
        """Count one instruction. Gives the limit that has been passed, if any."""
        self.steps += 1
        self._reached.add(context)
        self.is_low |= self._exceeds(*_BEFORE_LOW_FUEL)
        if self._exceeds(*_BEFORE_GIVING_UP):
            return f"{self.steps} steps to interpret {len(self._reached)} instructions"
        return None

    @property
    def may_inline(self) -> bool:
        return len(self._reached) < MOST_INSTRUCTIONS

    @property
    def versions(self) -> int:
        """How many versions of a block are kept before the variables that differ are boxed."""
        return _VERSIONS_WHEN_LOW if self.is_low else MOST_VERSIONS
