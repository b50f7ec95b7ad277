"""Sums of unknown integers with constant factors."""

from __future__ import annotations

import math


class Linear:
    """`constant + sum(factor * unknown)`. An unknown is its number, and no factor is zero."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[int, int] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}

    def plus(self, other: Linear, factor: int) -> Linear:
        """`self + other * factor`."""
        terms = dict(self.terms)
        for unknown, theirs in other.terms.items():
            if total := terms.get(unknown, 0) + theirs * factor:
                terms[unknown] = total
            else:
                terms.pop(unknown, None)
        return Linear(self.constant + other.constant * factor, terms)

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        return self.plus(other, 1)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + -other if isinstance(other, int) else self.plus(other, -1)

    def __mul__(self, factor: int) -> Linear:
        if factor in (0, 1):
            return self if factor else Linear()
        return Linear(self.constant * factor, {u: f * factor for u, f in self.terms.items()})

    def __neg__(self) -> Linear:
        return self * -1

    def __floordiv__(self, divisor: int) -> Linear:
        """The rounded-down quotient by a divisor of `self.divisor`."""
        return Linear(self.constant // divisor, {u: f // divisor for u, f in self.terms.items()})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Linear):
            return NotImplemented
        return self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __repr__(self) -> str:
        return " + ".join([*(f"{f}*u{u}" for u, f in self.terms.items()), str(self.constant)])

    @property
    def divisor(self) -> int:
        """The greatest integer that divides every factor, or zero for a constant."""
        return math.gcd(*self.terms.values())

    @property
    def number(self) -> int | None:
        return None if self.terms else self.constant
