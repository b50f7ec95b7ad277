"""A compiler that charges its time to a bet, and adds no variant that the budget refuses."""

from __future__ import annotations

import time
from typing import Any

from pijit.bytecode.start import Start
from pijit.compiler import Compiler
from pijit.decorator import Jit
from pijit.tools.run.budget import Bet, Budget


class MeteredCompiler(Compiler):
    def __init__(self, compiled: Jit[..., Any], budget: Budget, bet: Bet) -> None:
        super().__init__(compiled.__wrapped__, compiled._options, compiled._journal)
        self._budget, self.bet, self._has_tried = budget, bet, False

    def miss(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        # A running loop that is refused would never ask again, but a function's next call does.
        now, spent = time.thread_time(), self.bet.spent
        if not (start.index or self._budget.allows_variant(now, self.bet)):
            return False
        try:
            return super().miss(table, start, arguments)
        finally:
            self.bet.spent, self._has_tried = spent + time.thread_time() - now, True

    @property
    def has_failed(self) -> bool:
        """Whether compiling has left no native code. A loop may yet be compiled again."""
        if self.variants:
            return not any(variant.executable for variant in self.variants)
        return self._has_tried and not self.journal.stats.compiles
