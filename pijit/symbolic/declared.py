"""The public `Symbol`, with which a user declares what holds for a size in every call."""

from __future__ import annotations

import operator
from typing import Any

from pijit.records import dataclass
from pijit.symbolic.integers import IntSymbol


@dataclass(frozen=True, eq=False)
class Symbol:
    """A size with `min <= size <= max` and `size % divisor == remainder`.

    One object stands for one size: axes declared with the same Symbol must be equal.
    """

    name: str = "n"
    min: int = 1
    max: int | None = None
    divisor: int = 1
    remainder: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"a Symbol's name must be a string, not {type(self.name).__name__}")
        for key in ("min", "divisor", "remainder", *(() if self.max is None else ("max",))):
            object.__setattr__(self, key, self._integer(key, getattr(self, key)))
        if fault := self._fault():
            raise ValueError(f"Symbol {self.name!r}: {fault}")

    def _integer(self, key: str, value: Any) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"Symbol {self.name!r}: {key} must be an integer, not {value!r}")
        return operator.index(value)

    def _fault(self) -> str | None:
        if self.divisor < 1:
            return f"divisor must be at least 1, not {self.divisor}"
        if not 0 <= self.remainder < self.divisor:
            return f"remainder must be from 0 to {self.divisor - 1}, not {self.remainder}"
        if self.min < 0:
            return f"min must not be negative, and is {self.min}"
        if self.max is not None and self.min > self.max:
            return f"min ({self.min}) is above max ({self.max})"
        if (symbol := self.as_symbol()).low > symbol.high:
            return f"no size from {self.min} to {self.max} is {self._form()}"
        return None

    def _form(self) -> str:
        multiple = f"a multiple of {self.divisor}"
        return f"{multiple} plus {self.remainder}" if self.remainder else multiple

    def violation(self, size: int) -> str | None:
        """The rule that this size breaks, in words, if it breaks one."""
        if size < self.min:
            return f"{self.name} must be at least {self.min} (min={self.min})"
        if self.max is not None and size > self.max:
            return f"{self.name} must be at most {self.max} (max={self.max})"
        if size % self.divisor != self.remainder:
            rule = f"divisor={self.divisor}, remainder={self.remainder}"
            return f"{self.name} must be {self._form()} ({rule})"
        return None

    def as_symbol(self) -> IntSymbol:
        """A new unknown integer with these facts."""
        return IntSymbol(self.min, self.max, self.divisor, self.remainder, name=self.name)
