"""The compile budget of `pijit run`: one for the whole script, on tighter terms, and by the clock.

Nobody has asked for these compiles. So less may be lost, and more is wagered only on code that is
plain arithmetic.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pijit.driver.tiering.budget import HORIZON, Budget

if TYPE_CHECKING:
    from pijit.driver.artifact import Estimate

# In seconds: what loading NumPy, loading the compiler and a typical compile take.
_NUMPY, _IMPORT, _COMPILE = 0.15, 0.2, 0.2
# What may be lost in all: so many seconds, and this share of the program's time.
_SLACK, _SHARE = 0.2, 0.05
_NOTHING = 1e-9


class RunBudget(Budget):
    """The sampler says how many seconds of work are `ahead`, and whether it `is_sure` of a gain."""

    def __init__(self) -> None:
        super().__init__(None)
        self.ahead, self.is_sure = 0.0, False
        self._metered = 0.0

    @property
    def work(self) -> float:
        return time.thread_time() - self._metered

    @property
    def next_cost(self) -> float:
        loading = (0 if self._metered else _IMPORT) + (0 if "numpy" in sys.modules else _NUMPY)
        return _COMPILE + loading

    @property
    def is_spent(self) -> bool:
        """A function that waits for its compile is slower than one that has been left alone."""
        return self.left() < (self.next_cost / 2 if self.spent else 0)

    @property
    def is_tight(self) -> bool:
        return not self.is_sure

    @contextlib.contextmanager
    def metering(self) -> Iterator[None]:
        began = time.thread_time()
        try:
            yield
        finally:
            self._metered += time.thread_time() - began

    def lose(self, seconds: float) -> None:
        """For a cost that is spread over the program's own time, where no clock can find it."""
        self._metered += seconds

    def left(self, share: float = 0) -> float:
        horizon = max(self.ahead, self.work / 2, HORIZON) if self.is_sure else 0
        wager = horizon * (share or self._share) ** 2
        return _SLACK + _SHARE * (self.work + self.ahead) + wager - self._metered

    def wait_to_build(self, estimate: Estimate, worked: float, is_asked_for: bool) -> float:
        """Nothing is wagered on a graph that has not seen all of its function."""
        if estimate.observes or (estimate.breaks and estimate.guesses):
            return max(estimate.build_seconds - self.left(_NOTHING), 0) / _SHARE
        return super().wait_to_build(estimate, worked, is_asked_for)

    def charge(self, seconds: float, share: float | None = None) -> None:
        """Code that has been built lets more be wagered, and each compile that gives none, less."""
        self.spent += seconds
        self._share = self._share / 2 if share is None else share or self._share

    def wait_to_capture(self, seconds: float, part: float = 0) -> float:
        """The first capture of plain arithmetic is made whatever loading the compiler has cost."""
        return 0 if self.is_sure and not self.spent else super().wait_to_capture(seconds, 0)
