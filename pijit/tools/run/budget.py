"""Bounds the time that `pijit run` spends on compiles which may not pay for themselves."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field

# In seconds: what loading NumPy, loading the compiler and a typical compile take.
_NUMPY, _IMPORT, _COMPILE = 0.15, 0.35, 0.25
# What may be lost in all: so many seconds, and this share of the program's time.
_SLACK, _SHARE = 0.2, 0.05
# What one function's variants may cost: so many seconds, and this share of the program's time.
_FIRST_VARIANTS, _SHARE_FOR_VARIANTS = 1.0, 0.5


@dataclass
class Bet:
    """The decision to compile one function, taken with `ahead` seconds of work in sight."""

    ahead: float
    spent: float = 0.0
    is_lost: bool = False


@dataclass
class Budget:
    """A doubtful bet is made only if losing it would fit, and counts as lost from the start.

    A sure one is made whenever the losses so far fit.
    """

    bets: list[Bet] = field(default_factory=list)
    loading: float = 0.0

    @property
    def next_cost(self) -> float:
        return _COMPILE + (0 if self.bets else _IMPORT) + (0 if "numpy" in sys.modules else _NUMPY)

    @property
    def lost(self) -> float:
        """The compiler's import is lost too, until one bet stands."""
        lost = [bet.spent for bet in self.bets if bet.is_lost]
        return sum(lost) + (self.loading if len(lost) == len(self.bets) else 0)

    def program_time(self, now: float) -> float:
        return now - self.loading - sum(bet.spent for bet in self.bets)

    def left(self, now: float, ahead: float) -> float:
        """How much more may be lost."""
        return _SLACK + _SHARE * (self.program_time(now) + ahead) - self.lost

    def allows_variant(self, now: float, bet: Bet) -> bool:
        length = self.program_time(now) + bet.ahead
        return bet.spent <= _FIRST_VARIANTS + _SHARE_FOR_VARIANTS * length
