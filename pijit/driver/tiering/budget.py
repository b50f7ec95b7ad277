"""How much may be spent on compiling, for one decorated function and all that runs beneath it.

Nobody knows how long a job will go on. The decorator says that it will take some seconds, so that
much is wagered on a unit that would save most of the time, and little on one that would not. Past
that, compiling is paid for out of the work that has been counted. A unit whose own past would have
repaid it is always compiled, which at worst doubles the time spent on it (the ski-rental rule).

Seconds here are estimates from counts, never readings of a clock: where a loop runs can change the
last bits of its sums.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pijit.driver.artifact import Estimate
    from pijit.runtime import _native

SECOND = 10**9
# A threshold that no count of nanoseconds reaches.
NEVER = 2**62

# What may be lost outright: so many seconds, a share of the work done after the horizon, and a
# share of the time saved.
_SLACK, _OF_WORK, _OF_SAVINGS = 0.7, 0.2, 0.25
# The seconds that a job is taken to have ahead of it.
HORIZON = 3.0
# Code that has run for some time is expected to run for at most this many times as long again.
_FUTURE = 30
# A longer build waits for some work even if it has been asked for, in case the job is brief.
_LONGEST_UNPROVEN = 1.5
# What a unit that has not been captured yet is expected to save of its own time.
_LIKELY_SHARE = 0.7
# The most that the units of a split program are expected to save together.
_OF_PARTS = 0.7


class Budget:
    def __init__(self, monitor: _native.Monitor | None) -> None:
        self._monitor = monitor
        self.spent = 0.0
        # Whether the program is too large to compile whole.
        self.is_split = False
        # Whether it was too large for the first try, which is made with no profile.
        self.has_failed = False
        # Whether probes have found it to work on arrays, whose operations gain by being fused.
        self.has_arrays = False
        # Whether generators do much of its work. They too lose much if they are not inlined.
        self.has_generators = False
        # Whether it has a long recursion, which is captured many times over before it settles.
        self.recurs = False
        # The share of the program's time that its units are expected to save.
        self._share = 0.0

    @property
    def work(self) -> float:
        return self._monitor.work / SECOND if self._monitor else 0

    @property
    def is_better_whole(self) -> bool:
        return self.has_generators or (self.has_arrays and not self.recurs)

    @property
    def is_tight(self) -> bool:
        """Whether a first capture is to be brief."""
        return False

    def part(self, worked: float) -> float:
        """What share of the program's time this is, were it all in CPython."""
        whole = self.work + (self._monitor.saved / SECOND if self._monitor else 0)
        return min(worked / whole, 1) if whole else 0

    def left(self, share: float = 0) -> float:
        """The seconds that may yet go on code that saves this share of the program's time."""
        saved = self._monitor.saved / SECOND if self._monitor else 0
        earned = _OF_WORK * max(self.work - HORIZON, 0) + _OF_SAVINGS * saved
        wager = HORIZON * min(self._share + share, _OF_PARTS if self.is_split else 1) ** 2
        return _SLACK + earned + wager - self.spent

    def wait_to_capture(self, seconds: float, part: float = 0) -> float:
        """How much more a unit must work in CPython before a capture this long may be tried."""
        return max(seconds / 2 - self.left(_LIKELY_SHARE * part), 0) / _OF_WORK

    def wait_to_build(self, estimate: Estimate, worked: float, is_asked_for: bool) -> float:
        """The same for a build. A unit that `is_asked_for` is the decorated function's own."""
        cost, share = estimate.build_seconds, estimate.share
        part = 1 if is_asked_for else self.part(worked)
        to_afford = (cost - self.left(share * part**0.5)) / _OF_WORK
        is_trusted = is_asked_for and cost <= _LONGEST_UNPROVEN
        to_trust = 0 if is_trusted else cost / (_FUTURE * share) - worked
        wait = min(max(to_afford, to_trust), cost / share - worked)
        return wait if wait > cost / 4 else 0  # after any wait, the graph is captured again

    @contextlib.contextmanager
    def metering(self) -> Iterator[None]:
        """Is around each compile. This budget needs only the estimates."""
        yield

    def charge(self, seconds: float, share: float | None = None) -> None:
        """For a compile whose code, if it gave any, is to save this share of the program's time."""
        self.spent += seconds
        self._share = min(self._share + (share or 0), 1)
