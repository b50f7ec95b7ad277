"""The policy for a function that the sampler has found to be hot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.driver.function import Jit
from pijit.driver.policy import Policy
from pijit.driver.tiering.budget import Budget
from pijit.driver.variants import Variant
from pijit.runtime import _native
from pijit.tools.run.budget import RunBudget


class RunPolicy(Policy):
    is_sampled = True

    def __init__(self, compiled: Jit[..., Any], budget: RunBudget) -> None:
        super().__init__(compiled._options, compiled._journal)
        self._budget = budget

    def budget(self, monitor: _native.Monitor) -> Budget:
        return self._budget

    def has_failed(self, variants: Sequence[Variant]) -> bool:
        """Whether the function has been captured, and found not worth native code or the wait."""
        is_over = bool(variants) or (bool(self._budget.spent) and self._budget.is_spent)
        return is_over and not any(variant.executable for variant in variants)
