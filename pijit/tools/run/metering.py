"""A policy that charges its compiles to a bet, and adds no variant that the budget refuses."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pijit.bytecode.start import Start
from pijit.driver.function import Jit
from pijit.driver.policy import Policy
from pijit.driver.variants import Variant
from pijit.tools.run.budget import Bet, Budget


class MeteredPolicy(Policy):
    def __init__(self, compiled: Jit[..., Any], budget: Budget, bet: Bet) -> None:
        super().__init__(compiled._options, compiled._journal)
        self._budget, self.bet, self._has_tried = budget, bet, False

    def admits(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        # A running loop that is refused would never ask again, but a function's next call does.
        return bool(start.index) or self._budget.allows_variant(time.thread_time(), self.bet)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        began = time.thread_time()
        try:
            yield
        finally:
            self.bet.spent += time.thread_time() - began
            self._has_tried = True

    def has_failed(self, variants: Sequence[Variant]) -> bool:
        """Whether compiling has left no native code. A loop may yet be compiled again."""
        if variants:
            return not any(variant.executable for variant in variants)
        return self._has_tried and not self.journal.stats.compiles
