"""Integers known by a range, a divisor and remainder, and a linear relation to another one."""

from __future__ import annotations

import itertools
import math
from dataclasses import field

from pijit.records import dataclass

_numbers = itertools.count()

Bound = int | float  # an integer or an infinity


@dataclass(frozen=True)
class Relation:
    """Says that an integer equals `base * scale + offset`. A base has no relation itself."""

    base: IntSymbol
    scale: int = 1
    offset: int = 0

    def __str__(self) -> str:
        scale = f"*{self.scale}" if self.scale != 1 else ""
        return f"={self.base.name}{scale}" + (f"{self.offset:+}" if self.offset else "")


@dataclass(frozen=True, eq=False, repr=False)
class IntSymbol:
    """One unknown integer: `min <= n <= max`, and `n % divisor == remainder`.

    A bound of None is infinite. The bounds are drawn in to the nearest values that fit.
    """

    min: int | None = None
    max: int | None = None
    divisor: int = 1
    remainder: int = 0
    relation: Relation | None = None
    name: str = field(default_factory=lambda: f"s{next(_numbers)}")

    def __post_init__(self) -> None:
        if self.min is not None:
            object.__setattr__(self, "min", self.min + (self.remainder - self.min) % self.divisor)
        if self.max is not None:
            object.__setattr__(self, "max", self.max - (self.max - self.remainder) % self.divisor)

    @property
    def low(self) -> Bound:
        return -math.inf if self.min is None else self.min

    @property
    def high(self) -> Bound:
        return math.inf if self.max is None else self.max

    def __contains__(self, number: int) -> bool:
        return self.low <= number <= self.high and number % self.divisor == self.remainder

    def __repr__(self) -> str:
        parts = [f"[{self.low},{self.high}]"]
        if self.divisor != 1:
            parts.append(f"{self.divisor}N" + (f"+{self.remainder}" if self.remainder else ""))
        if self.relation:
            parts.append(str(self.relation))
        return f"{self.name}<{'|'.join(parts)}>"


Int = int | IntSymbol
